"""The difference between two records of the same prompts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ..plugins.benchmark import Measure
from ..records.schema import Estimate, Record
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
    if not (shared := first & second) or not (measure := measure_behind((a, b), name)):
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


def measure_behind(records: Sequence[Record], name: str) -> Measure | None:
    """Find the aggregate that gives each record's stored value of a metric, as a record does not name it."""
    if (metric := records[0].metric(name)) is None:
        return None
    measures = [Measure(way, metric.unit, metric.ratio is not None) for way in ("mean", "median", "p95", "sum", "exp")]
    if metric.unit == "count":
        measures.sort(key=lambda measure: measure.aggregate != "sum")
    return next((measure for measure in measures if all(_gives(record, name, measure) for record in records)), None)


def _gives(record: Record, name: str, measure: Measure) -> bool:
    if not (samples := with_value(record.samples, name)) or (stored := record.value(name)) is None:
        return False
    try:
        value = resample(samples, name, measure, sorted({sample.group for sample in samples})).value
    except OverflowError:
        return False
    return math.isclose(value, stored, rel_tol=1e-6, abs_tol=1e-9)
