"""The lexicon, and what holds for every defense that draws from one."""

import json
import math

import numpy as np
import pytest
import tiny
import tiny_lexicon
import torch
from lexicon_checks import ready, sent
from scipy.spatial.distance import cdist

from osnip_bench import InputError
from osnip_bench.defenses._shared import lexicon as module
from osnip_bench.defenses._shared.lexicon import load_lexicon, pairwise_distances
from osnip_bench.defenses.custext import CusText
from osnip_bench.defenses.dyntext import DynText
from osnip_bench.defenses.inferdpt import InferDpt, random_radius
from osnip_bench.defenses.santext import SanText

each_defense = pytest.mark.parametrize("kind", [InferDpt, DynText, SanText, CusText])


@pytest.fixture
def lexicon(tmp_path):
    return tiny_lexicon.build(tmp_path / "lexicon.json")


def test_distances_are_euclidean_even_far_from_the_origin():
    vectors = torch.randn(50, 16, generator=torch.Generator().manual_seed(0)) + 1000
    assert pairwise_distances(vectors).numpy() == pytest.approx(cdist(vectors, vectors), rel=1e-4)


def test_a_word_is_nearer_to_itself_than_to_its_twin():
    table = pairwise_distances(torch.tensor([[1.0, 2], [1, 2], [3, 4]]))
    assert table.argmin(1).tolist() == [0, 1, 2]


def test_tables_and_the_fingerprint_follow_the_content(lexicon, tmp_path, monkeypatch):
    builds = []
    monkeypatch.setattr(module, "pairwise_distances", lambda v: builds.append(v) or pairwise_distances(v))
    copy = tiny_lexicon.build(tmp_path / "copy.json")
    assert np.array_equal(load_lexicon(lexicon).distances, load_lexicon(copy).distances)
    assert len(builds) == 1
    assert SanText(lexicon=lexicon).fingerprint() == SanText(lexicon=copy).fingerprint()
    copy.write_text(json.dumps({"a": [0, 0], "b": [3, 4]}))
    assert load_lexicon(copy).distances.tolist() == [[0, 5], [5, 0]]
    assert SanText(lexicon=lexicon).fingerprint() != SanText(lexicon=copy).fingerprint()


@each_defense
@pytest.mark.parametrize(
    ("content", "fault"),
    [
        ("", "is empty"),
        ("{}", "is empty"),
        ('{"a": [1, 2], "b": [1]}', "is ragged: 'b'"),
        ('{"a": [1], "b": [NaN]}', "NaN.*'b'"),
        ('{"a": [1], "b": [1e300]}', "beyond.*'b'"),
        ('{"a": ["1"]}', "no list of numbers for 'a'"),
        ('{"a": []}', "no list of numbers"),
        ('{"a": [1], "b": [1]}', "one distinct vector"),
        ("[1]", "not a JSON object"),
        ('{"a": [1', "not JSON"),
        (None, "no lexicon file"),
    ],
)
def test_a_bad_lexicon_is_refused_before_setup(kind, content, fault, tmp_path):
    path = tmp_path / "bad.json"
    if content is not None:
        path.write_text(content)
    with pytest.raises(InputError, match=fault) as error:
        kind(lexicon=path).fingerprint()
    assert str(path) in str(error.value)


@each_defense
@pytest.mark.parametrize("epsilon", [0, -1, math.inf, math.nan])
def test_a_bad_budget_is_refused(kind, epsilon):
    with pytest.raises(InputError, match="epsilon="):
        kind(epsilon=epsilon)


@each_defense
def test_a_prefix_gets_the_same_draws_and_another_key_others(kind, lexicon):
    defense, words = ready(kind(lexicon=lexicon)), " ".join(tiny.SENTENCES).split()
    whole = sent(defense, " ".join(words))
    assert all(whole.startswith(sent(defense, " ".join(words[:length]))) for length in range(0, len(words), 7))
    assert sent(defense, " ".join(words), seed=1) != whole


@each_defense
def test_empty_long_and_foreign_text(kind, lexicon):
    defense, foreign = ready(kind(lexicon=lexicon)), "密码 🙂\u200d e\u0301\x00 שלום\r\n"
    assert sent(defense, "") == ""
    assert len(sent(defense, "fox " * 5000).split()) == 5000
    assert sent(defense, foreign) == ("" if kind is InferDpt else foreign)


@pytest.mark.real
def test_the_default_lexicon():
    defense = ready(InferDpt())
    lexicon, generator = defense.vocabulary, np.random.default_rng(0)
    assert (len(lexicon), lexicon.words[-1]) == (11_000, "bypass")
    happy = lexicon.distances[lexicon.ids["happy"]]
    shares = [(happy < random_radius(defense.scales, generator)).mean() for _ in range(10_000)]
    assert np.mean(shares) == pytest.approx(0.084, abs=0.01)
