"""SanText against its exact distribution."""

import numpy as np
import pytest
import tiny_lexicon
from lexicon_checks import counts, exact_distances, fit, ready, sent

from osnip_bench.defenses.santext import SanText


@pytest.fixture
def lexicon(tmp_path):
    return tiny_lexicon.build(tmp_path / "lexicon.json")


def test_the_sampler_follows_its_distribution(lexicon):
    defense = ready(SanText(lexicon=lexicon))
    d, observed = exact_distances(defense)[defense.vocabulary.ids["fox"]], counts(defense, "fox")
    assert fit(observed, np.exp(-3 * d / 2)) > 0.001 > fit(observed, np.exp(-2.5 * d / 2))


@pytest.mark.parametrize(("options", "expected"), [({}, "Zork 42, fox!"), ({"oov": "drop"}, "fox")])
def test_numbers_count_as_unknown_words(lexicon, options, expected):
    assert sent(ready(SanText(lexicon=lexicon, epsilon=1e6, **options)), "Zork 42, fox!") == expected
