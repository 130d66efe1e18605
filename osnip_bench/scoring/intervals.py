"""Metrics with 95% intervals, bootstrapped over distinct prompts with all their keys."""

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np

from ..keys import seeded_generator
from ..plugins.benchmark import Measure
from ..records.schema import Estimate, Metric, Sample

RESAMPLES = 1000
Z = 1.959964
_QUANTILES = {"median": 0.5, "p95": 0.95}


def wilson(rate: float, n: int) -> tuple[float, float]:
    centre, spread = rate + Z**2 / (2 * n), Z * math.sqrt(rate * (1 - rate) / n + Z**2 / (4 * n**2))
    low, high = ((centre + sign * spread) / (1 + Z**2 / n) for sign in (-1, 1))
    return (low if rate > 0 else 0.0), (high if rate < 1 else 1.0)


def summarize(
    samples: Sequence[Sample], measures: Mapping[str, Measure], control: Sequence[Sample] | None = None
) -> dict[str, Metric]:
    """A metric for each measure and each value. `a/b` becomes the entry `b` in the breakdown of `a`.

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
    counted = [sample for sample in samples if sample.values.get(name, (0, 0))[1] > 0]
    if not counted:
        return Metric(value=None, n=0, unit=measure.unit)
    groups = sorted({sample.group for sample in counted})
    value, draws = _bootstrap(counted, name, measure, groups)
    low, high = _bounds(draws)
    is_share = measure.unit == "rate" and measure.aggregate == "mean"
    if is_share and (value in (0, 1) or low is None) and 0 <= value <= 1:
        low, high = wilson(value, len(groups))
    if measure.aggregate == "sum":
        low = high = None
    n = round(sum(sample.values[name][1] for sample in counted))
    metric = Metric(value=value, low=low, high=high, n=n, unit=measure.unit)

    indices = {sample.index for sample in counted}
    paired = [sample for sample in control or [] if sample.index in indices and sample.values.get(name, (0, 0))[1] > 0]
    if paired and {sample.index for sample in paired} == indices:
        metric.baseline, clean_draws = _bootstrap(paired, name, measure, groups)
        low, high = (None, None) if measure.aggregate == "sum" else _bounds(draws - clean_draws)
        metric.difference = Estimate(value=value - metric.baseline, low=low, high=high)
        metric.ratio = value / metric.baseline if measure.relative and metric.baseline else None
    return metric


def _bootstrap(samples: Sequence[Sample], name: str, measure: Measure, groups: list[int]) -> tuple[float, np.ndarray]:
    """The statistic, and its value in each resample. Equal `groups` get equal resamples, which pairs them."""
    rows = sorted((sample.group, *sample.values[name]) for sample in samples)
    group, part, whole = (np.array(column, dtype=np.float64) for column in zip(*rows, strict=True))
    place = np.searchsorted(groups, group)
    counts = _resampled_counts(len(groups))
    if measure.aggregate in _QUANTILES:
        values, quantile = part / whole, _QUANTILES[measure.aggregate]
        results = np.array([np.quantile(np.repeat(values, row[place]), quantile) for row in counts])
    else:
        totals = np.stack([np.bincount(place, part), np.bincount(place, whole)], axis=1)
        sums = np.concatenate([np.einsum("rg,gc->rc", block, totals) for block in np.array_split(counts, 16)])
        results = sums[:, 0] if measure.aggregate == "sum" else sums[:, 0] / sums[:, 1]
        results = np.exp(results) if measure.aggregate == "exp" else results
    return float(results[0]), results[1:] if len(groups) > 1 else results[:0]


@lru_cache(maxsize=1)
def _resampled_counts(groups: int) -> np.ndarray:
    """`[1 + RESAMPLES, groups]`: how often each group is drawn. The first row is the sample itself."""
    generator, counts = seeded_generator("bootstrap", groups), np.ones((1 + RESAMPLES, groups), dtype=np.uint8)
    for row in counts[1:]:
        row[:] = np.bincount(generator.integers(groups, size=groups), minlength=groups)
    return counts


def _bounds(draws: np.ndarray) -> tuple[float | None, float | None]:
    if not len(draws):
        return None, None
    low, high = np.quantile(draws, [0.025, 0.975])
    return float(low), float(high)
