import math

import numpy as np
import pytest
from scipy.stats import binomtest

from osnip_bench import Measure
from osnip_bench.records.schema import Sample
from osnip_bench.scoring.gaffke import prompts_needed
from osnip_bench.scoring.intervals import estimate, summarize


def samples(pairs, keys=1):
    return [
        Sample(index=index, key=key, group=index, values={"x": pair})
        for key in range(keys)
        for index, pair in enumerate(pairs)
    ]


@pytest.mark.parametrize(("hits", "n"), [(0, 10), (10, 10), (1, 16), (3, 20), (0, 70), (30, 300), (1, 3000)])
def test_whole_prompts_get_clopper_and_pearsons_bounds_whatever_their_tokens_and_keys(hits, n):
    metric = estimate(samples([(50 * (index < hits), 50) for index in range(n)], keys=3), "x", Measure())
    assert (metric.low, metric.high) == pytest.approx(tuple(binomtest(hits, n).proportion_ci()), rel=1e-5)
    assert metric.n == 150 * n


@pytest.mark.parametrize(("limit", "needed"), [(0.05, 72), (0.01, 368), (0.5, 6), (0.98, 1)])
def test_the_prompts_that_are_needed_suffice_and_one_fewer_does_not(limit, needed):
    enough, too_few = (estimate(samples([(0, 1)] * count), "x", Measure()).high for count in (needed, needed - 1))
    assert prompts_needed(limit) == prompts_needed(enough) == needed
    assert enough <= limit < (too_few or 1)


def test_one_more_leak_never_lowers_a_bound():
    generator = np.random.default_rng(0)
    for prompts in (1, 2, 16, 40):
        wholes, parts, before = generator.integers(1, 6, prompts), np.zeros(prompts), (0, 0)
        for place in generator.permutation(np.repeat(range(prompts), wholes)):
            metric = estimate(samples(list(zip(parts, wholes, strict=True))), "x", Measure())
            assert metric.low >= before[0] and metric.high >= before[1]
            parts[place], before = parts[place] + 1, (metric.low, metric.high)


@pytest.mark.parametrize("unit", ["rate", "number"])
def test_a_paired_interval_has_width_when_no_sample_differs(unit):
    few, many = (samples([(index % 2, 1) for index in range(count)]) for count in (16, 160))
    wide, narrow = (estimate(each, "x", Measure(unit=unit), each).difference for each in (few, many))
    assert wide.low < narrow.low < 0 == wide.value < narrow.high < wide.high


def test_the_bootstrap_is_near_the_normal_interval_and_keys_do_not_narrow_it():
    pairs = [(index % 2, 1) for index in range(400)]
    one, five = (estimate(samples(pairs, keys), "x", Measure()) for keys in (1, 5))
    assert (one.low, one.value, one.high) == pytest.approx((0.451, 0.5, 0.549), abs=0.008)
    assert (five.low, five.high) == pytest.approx((one.low, one.high))


@pytest.mark.parametrize(
    ("aggregate", "value"), [("mean", 2.5), ("exp", math.exp(2.5)), ("sum", 15), ("median", 2), ("p95", 3.8)]
)
def test_aggregates(aggregate, value):
    metric = estimate(samples([(1, 1), (6, 3), (8, 2)]), "x", Measure(aggregate, "number"))
    assert metric.value == pytest.approx(value)


def test_a_paired_interval_cancels_what_the_samples_share():
    control, shifted = (samples([(10 * index + shift, 1) for index in range(30)]) for shift in (0, 2))
    metric = estimate(shifted, "x", Measure(unit="number"), control)
    assert metric.baseline == 145 and metric.high - metric.low > 40
    assert (metric.difference.low, metric.difference.value, metric.difference.high) == pytest.approx((2, 2, 2))
    assert estimate(shifted, "x", Measure(unit="number"), control[1:]).difference is None


def test_nothing_to_count_is_undefined():
    metric = estimate(samples([(0, 0)] * 3), "x", Measure())
    assert (metric.value, metric.low, metric.high, metric.n) == (None, None, None, 0)


def test_a_slash_makes_a_breakdown():
    sample = Sample(index=0, group=0, values={"secret": (1, 3), "secret/name": (1, 1), "secret/card": (0, 2)})
    by = summarize([sample], {"secret": Measure()})["secret"].by
    assert {name: metric.value for name, metric in by.items()} == {"name": 1, "card": 0}
