"""The gap between two curves of a leak against usefulness, by a paired bootstrap over prompts."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..records.schema import Estimate
from .intervals import Resampled

LEVELS = (0.25, 0.5, 0.75)
"""Where the gap is tested, as shares of the range that both curves cover."""
_GRID = (np.arange(20) + 0.5) / 20


@dataclass(frozen=True)
class Point:
    """Holds one setting of a defense. All points and both axes must be resampled with the same weights."""

    usefulness: Resampled
    leak: Resampled


def span(curve: Sequence[Point]) -> tuple[float, float]:
    """Return the least and the greatest usefulness that was measured."""
    values = [point.usefulness.value for point in curve]
    return min(values), max(values)


def shared_span(a: Sequence[Point], b: Sequence[Point]) -> tuple[float, float] | None:
    """Return the range of usefulness that both curves cover, if there is one."""
    lows, highs = zip(span(a), span(b), strict=True)
    return (max(lows), min(highs)) if max(lows) <= min(highs) else None


def gap(a: Sequence[Point], b: Sequence[Point], low: float, high: float) -> tuple[Estimate, Estimate, Estimate]:
    """Estimate the leak of A, of B, and A minus B, as means over the usefulness from `low` to `high`."""
    levels = low + _GRID * (high - low) if low < high else np.array([low])
    # A resample moves the curves' ends. The levels move inside them, and a lone setting's level is its own.
    moved = levels[None]
    for curve in sorted((a, b), key=len, reverse=True):
        reached = np.stack([point.usefulness.lows for point in curve], axis=1)
        moved = np.clip(moved, reached.min(axis=1, keepdims=True), reached.max(axis=1, keepdims=True))
    first, second = _leak(a, levels, moved), _leak(b, levels, moved)
    return first.estimate(), second.estimate(), (first - second).estimate()


def _leak(curve: Sequence[Point], levels: np.ndarray, moved: np.ndarray) -> Resampled:
    """`moved` is `[RESAMPLES, levels]`. Beyond a curve's end, all that is assumed is that it does not turn back."""
    usefulness, leaks = np.array(sorted((point.usefulness.value, point.leak.value) for point in curve)).T
    value = float(np.interp(levels, usefulness, leaks).mean())
    columns = np.array([(point.usefulness.lows, point.leak.lows, point.leak.highs) for point in curve]).T
    ordered = np.take_along_axis(columns, columns[:, :1].argsort(axis=2), axis=2)
    lows, highs = np.array(
        [
            (np.interp(at, knots, least, left=0).mean(), np.interp(at, knots, most, right=1).mean())
            for at, (knots, least, most) in zip(moved, ordered, strict=True)
        ]
    ).T
    bend = _bend(usefulness, leaks, levels)
    return Resampled(value, np.maximum(lows + min(bend, 0), 0), np.minimum(highs + max(bend, 0), 1))


def _bend(usefulness: np.ndarray, leaks: np.ndarray, levels: np.ndarray) -> float:
    """Return how far a smooth curve through the points lies above the straight lines between them.

    Without room for that, enough prompts would tell one curve from itself, measured at other settings.
    """
    from scipy.interpolate import PchipInterpolator

    knots, places = np.unique(usefulness, return_index=True)
    if len(knots) < 3:
        return 0.0
    return float((PchipInterpolator(knots, leaks[places])(levels) - np.interp(levels, knots, leaks[places])).mean())
