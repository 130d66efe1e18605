"""The mean over several tasks, and how much of it a defense retains."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..keys import seeded_generator
from ..plugins.benchmark import Measure
from ..records.schema import Estimate, Record
from .intervals import Resampled, resample, with_value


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
    """Compare the means over tasks. Each list has a record for each task, in one order, and all are paired."""
    kept, clean = _average(defended), _average(control)
    above_floor = Estimate(value=None)
    if floor is not None:
        lowest = _average(floor)
        if lowest.value < (clean.estimate().low or 0):
            above_floor = _ratio(kept - lowest, clean - lowest)
    return Retention(kept.estimate(), (kept - clean).estimate(), _ratio(kept, clean), above_floor)


def _average(records: Sequence[Record]) -> Resampled:
    """The mean of the tasks' headlines. The tasks share one added prompt."""
    tasks = []
    for record in records:
        name = headline_metric(record)
        counted = with_value(record.samples, name)
        task = resample(counted, name, Measure(), sorted({sample.group for sample in counted}), True, 1 / len(records))
        # Tasks of one size get the same resamples, and must not move together.
        order = seeded_generator("average", record.labels.task).permutation(len(task.lows))
        tasks.append((task.value, task.lows[order], task.highs[order]))
    values, lows, highs = zip(*tasks, strict=True)
    if not all(map(len, lows)):
        return Resampled(float(np.mean(values)), np.empty(0), np.empty(0))
    return Resampled(float(np.mean(values)), np.mean(lows, axis=0), np.mean(highs, axis=0))


def _ratio(part: Resampled, whole: Resampled) -> Estimate:
    """Where the whole may be zero, a ratio has no bounds."""
    if whole.value <= 0:
        return Estimate(value=None)
    defined = whole.lows > 0
    if not len(defined) or defined.mean() <= 0.975:
        return Estimate(value=part.value / whole.value)
    lows, highs = part.lows[defined] / whole.highs[defined], part.highs[defined] / whole.lows[defined]
    return Resampled(part.value / whole.value, lows, highs).estimate()
