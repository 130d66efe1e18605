"""InferDPT against worked values and its exact distribution."""

import json

import numpy as np
import pytest
import tiny_lexicon
from lexicon_checks import counts, fit, ready, sent

from osnip_bench import Model, Request
from osnip_bench.defenses.inferdpt import EXTRACTION, InferDpt, adjacency, noise_divisor, random_radius


@pytest.fixture
def lexicon(tmp_path):
    return tiny_lexicon.build(tmp_path / "lexicon.json")


@pytest.mark.parametrize(("epsilon", "z"), [(1.5, 1.5), (2, 9.12), (2.5, 9.34847), (6, 9.38295), (14, 9.40117)])
def test_the_noise_divisor(epsilon, z):
    assert noise_divisor(epsilon) == pytest.approx(z, abs=1e-5)


def test_the_worked_probabilities():
    candidates, probabilities = adjacency(np.array([0, 0.3, 0.6, 0.9]), 0.75, 6)
    assert candidates.tolist() == [0, 1, 2]
    assert probabilities == pytest.approx([0.7184, 0.2164, 0.0652], abs=1e-4)


def test_the_radius_has_the_mean_square_of_a_laplace_vector():
    generator = np.random.default_rng(0)
    squares = [random_radius(np.array([1.0, 2, 3]), generator) ** 2 for _ in range(20_000)]
    assert np.mean(squares) == pytest.approx(2 * (1 + 4 + 9), rel=0.03)


def test_the_sampler_follows_its_distribution(tmp_path):
    """On a line, the radius is exponential, so it can be integrated out by its quantiles."""
    places = np.array([0, 0.1, 0.3, 0.6, 1, 2, 10])
    path = tmp_path / "line.json"
    path.write_text(json.dumps({word: [place] for word, place in zip("abcdefg", places, strict=True)}))
    observed = counts(ready(InferDpt(lexicon=path)), "a")

    def exact(epsilon):
        radii = -10 / 9.38295 * np.log((np.arange(100_000) + 0.5) / 100_000)[:, None]
        weights = np.exp(epsilon / 2 * (1 - places / radii)) * (places < radii)
        return (weights / weights.sum(1, keepdims=True)).mean(0)

    assert fit(observed, exact(6)) > 0.001 > fit(observed, exact(5))


def test_numbers_are_uniform_from_1_to_1000(lexicon):
    defense, generator = ready(InferDpt(lexicon=lexicon)), np.random.default_rng(0)
    observed = np.bincount([int(defense.replace("42", generator)) for _ in range(20_000)])
    assert len(observed) == 1001
    assert fit(observed, np.array([0] + [1] * 1000)) > 0.001


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "fox dog the river"),
        ({"keep_stopwords": True}, "fox dog 's the river Whom"),
        ({"oov": "keep"}, " Zork,  fox-dog's\nthe river? Whom "),
    ],
)
def test_what_is_kept(lexicon, options, expected):
    defense = ready(InferDpt(lexicon=lexicon, epsilon=1e6, **options))  # so that a word is its own replacement
    assert sent(defense, " Zork,  fox-dog's\nthe river? Whom ") == expected


def test_stop_words_change_unless_kept(lexicon):
    for keep in (False, True):
        defense = ready(InferDpt(lexicon=lexicon, epsilon=1, keep_stopwords=keep))
        assert (set(sent(defense, "the " * 20).split()) == {"the"}) == keep


@pytest.mark.parametrize("local", [False, True])
def test_the_local_model_writes_the_answer(lexicon, tiny_model, tiny_folders, local):
    folder = str(tiny_folders("qwen3")) if local else None
    defense = ready(InferDpt(lexicon=lexicon, local_model=folder), tiny_model)
    model, request = Model(folder, "cpu") if local else tiny_model, Request("Name a {river}.", None, 6)
    assert defense.fingerprint().get("local_model") == (model.revision if local else None)
    assert "extractor" not in vars(defense)
    asked = EXTRACTION.format(answer="The {sun}.", prompt=request.prompt)
    assert defense.finish("The {sun}.", request) == model.answer([asked], 6)[0]
    assert defense.answer_alone(request) == model.answer([request.prompt], 6)[0] != defense.finish("No.", request)
