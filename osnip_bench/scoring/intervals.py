"""Metrics with 95% intervals, from the Bayesian bootstrap over distinct prompts with all their keys.

A bootstrap knows only the outcomes that it has seen, so it fails on rare ones. For a share, it therefore holds one
more prompt: a full hit for the upper bound, and a full miss for the lower. A share's own bounds are computed exactly,
in `gaffke.py`. Differences and other measures are resampled.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ..keys import seeded_generator
from ..plugins.benchmark import Measure
from ..records.schema import Estimate, Metric, Sample
from .gaffke import bounds

RESAMPLES = 1000
_QUANTILES = {"median": 0.5, "p95": 0.95}


def with_value(samples: Sequence[Sample], name: str) -> list[Sample]:
    """Keep the samples in which a measure is defined."""
    return [sample for sample in samples if sample.values.get(name, (0, 0))[1] > 0]


def summarize(
    samples: Sequence[Sample], measures: Mapping[str, Measure], control: Sequence[Sample] | None = None
) -> dict[str, Metric]:
    """Estimate a metric for each measure and each value. `a/b` becomes the entry `b` in the breakdown of `a`.

    With the non-private samples as `control`, each also gets that value, and a paired interval on the difference.
    """
    seen = dict.fromkeys(name for sample in samples for name in sample.values)
    metrics: dict[str, Metric] = {}
    for name in [*measures, *sorted(name for name in seen if name not in measures)]:
        parent, slash, entry = name.partition("/")
        metric = estimate(samples, name, measures.get(parent, Measure(unit="number")), control)
        if slash:
            owner = metrics.setdefault(parent, Metric(value=None, n=0))
            owner.by = (owner.by or {}) | {entry: metric}
        else:
            metrics[name] = metric
    return metrics


def estimate(samples: Sequence[Sample], name: str, measure: Measure, control: Sequence[Sample] | None = None) -> Metric:
    counted = with_value(samples, name)
    if not counted:
        return Metric(value=None, n=0, unit=measure.unit)
    groups = sorted({sample.group for sample in counted})
    n = round(sum(sample.values[name][1] for sample in counted))
    metric = Metric(**interval(counted, name, measure).model_dump(), n=n, unit=measure.unit)
    indices = {sample.index for sample in counted}
    paired = [sample for sample in with_value(control or [], name) if sample.index in indices]
    if paired and {sample.index for sample in paired} == indices:
        defended, clean = (resample(side, name, measure, groups) for side in (counted, paired))
        metric.baseline, metric.difference = clean.value, (defended - clean).estimate()
        if metric.difference.low == metric.difference.high == 0:  # a number has no bounds but those that were seen
            defended, clean = (resample(side, name, measure, groups, extremes=True) for side in (counted, paired))
            metric.difference = (defended - clean).estimate()
        metric.ratio = defended.value / clean.value if measure.relative and clean.value else None
    return metric


def interval(samples: Sequence[Sample], name: str, measure: Measure) -> Estimate:
    """Estimate one measure from samples that all have it."""
    group, part, whole = _columns(samples, name)
    groups, place = np.unique(group, return_inverse=True)
    if not _is_share(measure, part / whole):
        return resample(samples, name, measure, groups.tolist()).estimate()
    value, (low, high) = float(part.sum() / whole.sum()), bounds(np.bincount(place, part), np.bincount(place, whole))
    return Estimate(value=value, low=min(low, value), high=max(high, value))


@dataclass(frozen=True)
class Resampled:
    """Holds a statistic, and its values `[RESAMPLES]` with the added prompt at its lowest and at its highest."""

    value: float
    lows: np.ndarray
    highs: np.ndarray

    def __sub__(self, other: "Resampled") -> "Resampled":
        return Resampled(self.value - other.value, self.lows - other.highs, self.highs - other.lows)

    def estimate(self) -> Estimate:
        if not len(self.lows):
            return Estimate(value=self.value)
        low, high = float(np.quantile(self.lows, 0.025)), float(np.quantile(self.highs, 0.975))
        return Estimate(value=self.value, low=min(low, self.value), high=max(high, self.value))


def resample(
    samples: Sequence[Sample], name: str, measure: Measure, groups: list[int], extremes: bool = False, added: float = 1
) -> Resampled:
    """Bootstrap one measure. Equal `groups` get equal resamples, which pairs them. `added` scales the added prompt.

    With `extremes`, a measure that is no share gets that prompt too, at the least and the greatest value seen.
    """
    group, part, whole = _columns(samples, name)
    place, values, weights = np.searchsorted(groups, group), part / whole, _weights(len(groups))
    is_share = _is_share(measure, values)
    none = np.empty(0)
    if measure.aggregate == "sum":
        return Resampled(float(part.sum()), none, none)
    if measure.aggregate in _QUANTILES:
        quantile = _QUANTILES[measure.aggregate]
        value, order = float(np.quantile(values, quantile)), values.argsort()
        reached = weights[:, place[order]].cumsum(axis=1)
        lows = highs = values[order][(reached < quantile * reached[:, -1:]).sum(axis=1)]
    else:
        totals = np.stack([np.bincount(place, column, len(groups)) for column in (part, whole)], axis=1)
        parts, wholes = np.einsum("gc,gr->cr", totals, weights.T[:-1])
        # As large as the prompt that a token or a secret lies in, on average: those with many count for more.
        size = added * (totals[:, 1] ** 2).sum() / whole.sum() if is_share or extremes else 0.0
        extra, ends = size * weights[:, -1].astype(np.float64), (0, 1) if is_share else (values.min(), values.max())
        value = float(part.sum() / whole.sum())
        lows, highs = ((parts + end * extra) / (wholes + extra) for end in ends)
        if measure.aggregate == "exp":
            value, lows, highs = math.exp(value), np.exp(lows), np.exp(highs)
    return Resampled(value, lows, highs) if is_share or len(groups) > 1 else Resampled(value, none, none)


def _columns(samples: Sequence[Sample], name: str) -> tuple[np.ndarray, ...]:
    """The group, part and whole of each sample. They are sorted, so that no sum depends on the samples' order."""
    groups = np.array([sample.group for sample in samples], dtype=np.float64)
    parts, wholes = (np.array([sample.values[name][side] for sample in samples], dtype=np.float64) for side in (0, 1))
    order = np.lexsort((wholes, parts, groups))
    return groups[order], parts[order], wholes[order]


def _is_share(measure: Measure, values: np.ndarray) -> bool:
    return measure.unit == "rate" and measure.aggregate == "mean" and values.min() >= 0 and values.max() <= 1


@lru_cache(maxsize=1)
def _weights(groups: int) -> np.ndarray:
    """`[RESAMPLES, groups + 1]`, exponential. Each column is the exact quantiles, shuffled, to steady the tails."""
    quantiles = -np.log1p(-(np.arange(RESAMPLES) + 0.5) / RESAMPLES).astype(np.float32)
    weights = np.tile(quantiles, (groups + 1, 1))
    return seeded_generator("bootstrap", groups).permuted(weights, axis=1, out=weights).T
