"""The likelihoods that text defenses state, against their samplers."""

import math
from collections import Counter

import numpy as np
import pytest
import tiny_lexicon
from lexicon_checks import counts, fit, ready, sent

from osnip_bench import PluginError, TextDefense
from osnip_bench.defenses.custext import CusText
from osnip_bench.defenses.dyntext import DynText
from osnip_bench.defenses.inferdpt import InferDpt
from osnip_bench.defenses.santext import SanText
from osnip_bench.serving.wires import connect
from osnip_bench.testing import check_defense


@pytest.fixture
def lexicon(tmp_path):
    return tiny_lexicon.build(tmp_path / "lexicon.json")


class Resampled(SanText):
    """It inherits a likelihood that is no longer its own."""

    def sample(self, word, generator):
        return (word + 1) % len(self.vocabulary)


class Stating(TextDefense):
    """It sends the text as it is."""

    fault: str = "nan"
    """What it states."""

    def rewrite(self, text, key):
        return text

    def likelihoods(self, received):
        return {"nan": {received: math.nan}, "log": {received: -1.0}, "list": [1.0], "half": {received: 0.5}}[
            self.fault
        ]


@pytest.mark.parametrize(("kind", "options"), [(CusText, {}), (DynText, {"k": 20}), (InferDpt, {}), (SanText, {})])
def test_it_is_the_distribution_of_the_sampler(kind, options, lexicon):
    defense = ready(kind(lexicon=lexicon, **options))
    other = ready(kind(lexicon=lexicon, **options, epsilon=defense.epsilon * 2))
    right, wrong = (
        np.array([each.likelihoods(received).get("fox", 0) for received in defense.vocabulary.words])
        for each in (defense, other)
    )
    observed = counts(defense, "fox", 5000)
    assert right.sum() == pytest.approx(1, abs=1e-4)
    assert fit(observed, right) > 0.001 > fit(observed, wrong)


def test_words_that_are_not_sampled(lexicon):
    kept, dropping = ready(CusText(lexicon=lexicon, keep_stopwords=True)), ready(InferDpt(lexicon=lexicon))
    assert kept.likelihoods("Zork") == {"Zork": 1}
    assert kept.likelihoods("the")["the"] == 1
    assert all("the" not in kept.likelihoods(word) for word in kept.vocabulary.words if word != "the")
    assert dropping.likelihoods("Zork") == dropping.likelihoods("1001") == {}
    assert Counter(dropping.likelihoods(sent(dropping, "17")).values()) == {0.001: 1001}


def test_a_subclass_with_another_sampler_is_caught(lexicon, tiny_model, caplog):
    with pytest.raises(AssertionError, match=r"`likelihoods` is truthful.*arrived as"):
        check_defense(Resampled(lexicon=lexicon), tiny_model)
    assert connect(ready(SanText(lexicon=lexicon)), tiny_model).likelihoods("fox")
    assert connect(ready(Resampled(lexicon=lexicon)), tiny_model).likelihoods("fox") is None
    assert caplog.text.count("states a wrong likelihood") == 1


@pytest.mark.parametrize(("fault", "said"), [("nan", "NaN"), ("log", "outside"), ("list", "dict"), ("half", "0.5")])
def test_a_bad_likelihood_is_caught(fault, said, tiny_model):
    with pytest.raises(AssertionError, match=f"`likelihoods` is truthful.*{said}"):
        check_defense(Stating(fault=fault), tiny_model)


def test_nan_fails_an_attack(tiny_model):
    with pytest.raises(PluginError, match="NaN"):
        connect(Stating(), tiny_model).likelihoods("fox")
