"""The difference between two records of the same prompts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ..plugins.benchmark import Measure
from ..records.schema import Estimate, Record, Sample
from .intervals import interval, resample, with_value


@dataclass(frozen=True)
class Paired:
    a: Estimate
    b: Estimate
    difference: Estimate
    prompts: int
    """The distinct prompts on which both have a value."""
    unpaired: int
    """Those on which only one has, and which are left out."""


def pair(a: Record, b: Record, name: str) -> Paired | None:
    """Estimate A minus B, paired by prompt. Return None if no prompt has the metric in both, or samples lack it."""
    sides = [with_value(record.samples, name) for record in (a, b)]
    first, second = ({sample.group for sample in side} for side in sides)
    if not (shared := first & second) or not (measure := _measure((a, b), sides, name)):
        return None
    groups, sides = sorted(shared), [[sample for sample in side if sample.group in shared] for side in sides]
    one, other = (resample(side, name, measure, groups) for side in sides)
    difference = (one - other).estimate() if len(groups) > 1 else Estimate(value=one.value - other.value)
    if _is_point(difference):  # no bounds but those that were seen
        wide = [resample(side, name, measure, groups, extremes=True) for side in sides]
        difference = (wide[0] - wide[1]).estimate()
    if _is_point(difference):  # one measurement that every sample repeats, such as a set-up time
        difference = Estimate(value=difference.value)
    of_a, of_b = (interval(side, name, measure) for side in sides)
    return Paired(of_a, of_b, difference, len(groups), len(first ^ second))


def _is_point(estimate: Estimate) -> bool:
    """Whether its interval has no width but what rounding gave it."""
    return estimate.low is not None and estimate.high is not None and math.isclose(estimate.low, estimate.high)


def _measure(records: Sequence[Record], sides: Sequence[list[Sample]], name: str) -> Measure | None:
    """A record does not say how its samples were aggregated. This is the way that gives both stored values."""
    for aggregate in ("mean", "median", "p95", "exp"):
        measure = Measure(aggregate, records[0].metrics[name].unit)
        if all(gives(side, name, measure, record.value(name)) for record, side in zip(records, sides, strict=True)):
            return measure
    return None


def gives(samples: list[Sample], name: str, measure: Measure, stored: float | None) -> bool:
    """Tell whether the samples, aggregated by `measure`, give the value that a record stored."""
    try:
        value = resample(samples, name, measure, sorted({sample.group for sample in samples})).value
    except OverflowError:
        return False
    return stored is not None and math.isclose(value, stored, rel_tol=1e-6, abs_tol=1e-9)
