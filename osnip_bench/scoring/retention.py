"""The mean over several tasks, and how much of it a defense retains."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..keys import seeded_generator
from ..records.schema import Estimate, Record
from .intervals import RESAMPLES, wilson


@dataclass(frozen=True)
class Retention:
    average: Estimate
    difference: Estimate
    """From the non-private average."""
    retained: Estimate
    """RP: the average over the non-private one."""
    above_floor: Estimate
    """The same, counted from the floor. Undefined if the non-private interval includes the floor."""


def headline_metric(record: Record) -> str:
    return next(iter(record.metrics))


def retention(defended: Sequence[Record], control: Sequence[Record], floor: Sequence[Record] | None) -> Retention:
    """Each has a record for each task, in one order. All get the same resamples, so the intervals are paired."""
    own, clean = _averages(defended), _averages(control)
    above_floor = Estimate(value=None)
    if floor is not None:
        lowest = _averages(floor)
        if lowest[0] < np.quantile(clean[1:], 0.025):
            above_floor = _ratio(own - lowest, clean - lowest)
    average = _estimate(own)
    if average.value in (0, 1):  # resampling shows nothing there
        distinct = sum(len({sample.group for sample in record.samples}) for record in defended)
        average.low, average.high = wilson(float(own[0]), distinct)
    return Retention(average, _estimate(own - clean), _ratio(own, clean), above_floor)


def _averages(records: Sequence[Record]) -> np.ndarray:
    """`[1 + RESAMPLES]`: the mean of the tasks' headlines on the samples themselves, and then on each resample."""
    means = []
    for record in records:
        name = headline_metric(record)
        totals = np.zeros((1 + max(sample.group for sample in record.samples), 2))
        for sample in record.samples:
            totals[sample.group] += sample.values.get(name, (0, 0))
        generator = seeded_generator("average", record.labels.task)
        draws = (totals[generator.integers(len(totals), size=len(totals))].sum(0) for _ in range(RESAMPLES))
        sums = np.stack([totals.sum(0), *draws])
        means.append(sums[:, 0] / np.maximum(sums[:, 1], 1e-12))
    return np.mean(means, axis=0)


def _ratio(part: np.ndarray, whole: np.ndarray) -> Estimate:
    """Where the whole may be zero, a ratio has no bounds."""
    if whole[0] <= 0:
        return Estimate(value=None)
    defined = whole > 0
    return _estimate(part[defined] / whole[defined]) if defined.mean() > 0.975 else Estimate(value=part[0] / whole[0])


def _estimate(values: np.ndarray) -> Estimate:
    low, high = np.quantile(values[1:], [0.025, 0.975])
    return Estimate(value=float(values[0]), low=float(low), high=float(high))
