import pytest

from osnip_bench import Metric
from osnip_bench.gate.baseline import default_tolerance
from osnip_bench.gate.comparison import Reading


def passes(name, expected, measured, n, unit="rate", dtype="float32"):
    metric = Metric(value=round(expected, 6), n=n, unit=unit)
    return Reading(name, unit, metric.value, measured, default_tolerance(dtype, name, metric).around(metric)).passed


@pytest.mark.parametrize("way", [1, -1])
def test_a_few_flips_pass_and_one_more_fails(way):
    assert passes("secret", 20 / 43, (20 + way) / 43, 43) and not passes("secret", 20 / 43, (20 + 2 * way) / 43, 43)
    assert passes("top1", 1 / 3, (300 + 3 * way) / 900, 900) and not passes("top1", 1 / 3, (300 + 4 * way) / 900, 900)


def test_a_rate_over_few_items_can_still_fail():
    assert not passes("secret", 0, 1, 1) and not passes("secret", 0, 0.1, 10, dtype="bfloat16")


def test_numbers_are_held_relatively_and_counts_exactly():
    assert passes("perplexity", 2000, 2005, 5000, "number") and not passes("perplexity", 20, 20.2, 5000, "number")
    assert not passes("truncated", 3, 4, 100, "count")


def test_half_precision_gets_more_room():
    assert passes("top1", 0.5, 0.51, 900, dtype="bfloat16") and not passes("top1", 0.5, 0.51, 900)
