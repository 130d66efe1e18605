"""DynText against worked values and its exact distribution."""

import math

import numpy as np
import pytest
import tiny_lexicon
from lexicon_checks import counts, exact_distances, fit, ready, sent

from osnip_bench import InputError
from osnip_bench.defenses.dyntext import DynText, list_probabilities, list_sizes, noise_scale, smoothing_rate
from osnip_bench.keys import seeded_generator


@pytest.fixture
def lexicon(tmp_path):
    return tiny_lexicon.build(tmp_path / "lexicon.json")


def test_the_worked_values():
    assert smoothing_rate(0.5, 1e-5) == pytest.approx(0.0204816, abs=1e-7)
    assert noise_scale(np.array([1, 2]), 0.5, 1e-5) == pytest.approx([9.68961, 2 * 9.68961], abs=1e-4)
    assert list_sizes(np.array([10, 14, 20]), 4).tolist() == [5, 3, 1]
    probabilities = list_probabilities(np.array([0, 0.3, 0.6, 0.9, 1]), 3, 2.5)
    assert probabilities == pytest.approx([0.4776, 0.3148, 0.2076], abs=1e-4)


def test_the_list_sizes_equal_those_of_plain_loops(lexicon):
    defense = ready(DynText(lexicon=lexicon, k=10))
    d = exact_distances(defense)
    near = [row.argsort()[:10] for row in d]
    threshold = np.mean([sorted(row)[10] for row in d])
    f = [sum(row < threshold) for row in d]
    local = [max(abs(f[x] - f[y]) for y in near[x]) for x in range(len(d))]
    smooth = np.array([max(local[y] * math.exp(-0.0204816 * d[x, y]) for y in near[x]) for x in range(len(d))])
    noisy = seeded_generator(0).normal(f, 9.68961 * smooth)
    expected = [math.floor(10 * (1 - (x - min(noisy)) / (max(noisy) - min(noisy)))) + 1 for x in noisy]
    assert defense.sizes.tolist() == expected
    assert ready(DynText(lexicon=lexicon, k=10), seed=1).sizes.tolist() != expected


def test_the_sampler_follows_its_distribution(lexicon):
    defense = ready(DynText(lexicon=lexicon))
    word = defense.vocabulary.ids["fox"]
    d, observed = exact_distances(defense)[word], counts(defense, "fox")
    radius = np.sort(d)[defense.sizes[word]]
    right, wrong = (np.exp(epsilon / 2 * (1 - d / radius)) * (d < radius) for epsilon in (2.5, 5))
    assert fit(observed, right) > 0.001 > fit(observed, wrong)


def test_stop_words_and_unknown_words_stay_and_numbers_change(lexicon):
    defense, text = ready(DynText(lexicon=lexicon)), "The  Zork of\nfox, 3.5 "
    assert sent(defense, text) == text
    assert 1 <= int(sent(defense, "123456")) <= 1000


@pytest.mark.parametrize(
    "options", [{"epsilon_f": 0}, {"epsilon_f": math.inf}, {"delta": 0}, {"delta": 1}, {"k": 0}, {"k": 199}]
)
def test_bad_options_are_refused(lexicon, options):
    with pytest.raises(InputError, match=f"{next(iter(options))}="):
        ready(DynText(lexicon=lexicon, **options))
