"""Gaffke's bounds on a share, computed without resampling.

Give each prompt an exponential weight, and add one unseen prompt: a full hit for the upper bound, a full miss for the
lower. A bound is a quantile of the weighted share. That share exceeds `t` when the weighted sum of `part - t * whole`
is positive, and the chance of that follows from the sum's moment generating function.
"""

import math
from collections.abc import Callable

import numpy as np

TAIL = 0.025
"""The chance that the truth lies beyond one end of the interval."""
_STEP = 1 / 3
_NODES = (np.arange(256) + 0.5) * _STEP
# Where one prompt outweighs the rest, the integrand swings on for long. A smooth end to the sum cancels the swings.
_TAPER = np.exp(-30 * (_NODES / _NODES[-1]) ** 8)


def bounds(parts: np.ndarray, wholes: np.ndarray) -> tuple[float, float]:
    """Return the 95% interval of `parts.sum() / wholes.sum()`, to five digits. Each entry is one prompt."""
    return 1 - _upper(wholes - parts, wholes), _upper(parts, wholes)


def prompts_needed(limit: float) -> int:
    """Count the fewest prompts, with one trial each and no hit, whose upper bound is at most `limit`."""
    near = math.floor(math.log(TAIL) / math.log1p(-limit)) if limit < 1 else 1
    return next(count for count in range(max(near, 1), near + 3) if _without_hits(count) <= limit)


def _without_hits(prompts: int) -> float:
    return -math.expm1(math.log(TAIL) / prompts)


def _unseen_size(wholes: np.ndarray) -> float:
    """Return the largest size seen, or up to four times that where the sizes are uneven.

    A sample from a long tail seldom holds the largest prompts. The factor was chosen by simulating such tails.
    """
    unevenness = 1 - wholes.mean() ** 2 / (wholes**2).mean()
    return float(wholes.max() * (1 + 3 * unevenness**2))


def _upper(parts: np.ndarray, wholes: np.ndarray) -> float:
    value, unseen = float(parts.sum() / wholes.sum()), _unseen_size(wholes)
    if value > 1 - 1e-12:
        return 1.0
    if value == 0 and wholes.min() == unseen:
        return _without_hits(len(wholes))
    # Prompts with equal numbers make one term. A complex number holds the pair, as it sorts faster than a row.
    kinds, counts = np.unique((np.append(parts, unseen) + 1j * np.append(wholes, unseen)) / unseen, return_counts=True)

    def excess(share: float) -> float:
        """The square root makes it nearly linear, so that the search takes few steps."""
        return math.sqrt(-min(_log_chance(kinds.real - share * kinds.imag, counts), 0)) - math.sqrt(-math.log(TAIL))

    return _root(excess, value, 1.0, float(unseen / (wholes.sum() + unseen)) * (1 - value), 1e-8)


def _log_chance(terms: np.ndarray, counts: np.ndarray) -> float:
    """The log of the chance that the sum of `terms`, each `counts` times with exponential weights, is positive.

    The chance is the integral of M(s) / (2 pi i s) along a vertical line, where M(s) is the product of 1 / (1 - s *
    term). On the line through the saddle point, the integrand is a narrow bell.
    """
    terms = terms / terms.max()
    saddle = _root(lambda s: s * float(counts @ (terms / (1 - s * terms))) - 1, 0.0, 1.0, 0.5, 1e-3)
    tilted = terms / (1 - saddle * terms)
    width = (float(counts @ tilted**2) + saddle**-2) ** -0.5
    tilted, powers = width * np.append(tilted, -1 / saddle), np.append(counts, 1.0)
    area = 0.0
    for nodes, taper in zip(_NODES.reshape(-1, 32), _TAPER.reshape(-1, 32), strict=True):
        slopes = np.outer(nodes, tilted)
        heights = np.exp(-0.5 * np.log1p(slopes**2) @ powers)
        area += float((heights * taper) @ np.cos(np.arctan(slopes) @ powers))
        if heights[-1] < 1e-9:
            break
    return math.log(area * _STEP * width / (math.pi * saddle)) - float(counts @ np.log1p(-saddle * terms))


def _root(rising: Callable[[float], float], low: float, high: float, step: float, tolerance: float) -> float:
    """Where a rising function crosses 0: secant steps from `low`, and bisection where one would leave the bracket.

    It never evaluates `high`, which is a pole. SciPy's solvers would add their import to the start of every run.
    """
    last, last_value, point = low, rising(low), low + step
    while abs(value := rising(point)) > tolerance and high - low > 1e-15:
        low, high = (point, high) if value < 0 else (low, point)
        secant = point - value * (point - last) / (value - last_value) if value != last_value else low
        last, last_value, point = point, value, secant if low < secant < high else (low + high) / 2
    return point
