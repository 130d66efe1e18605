"""Text in figures: a user's words drawn as they are, and each point's name in a free place near it."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise

import numpy as np
from matplotlib.axes import Axes
from matplotlib.font_manager import FontProperties, findfont, get_font

from .._internal.printable import printable

_CELL = 2
"""Places are sought on a grid of this many typographic points."""
_MARKER = 3
"""A marker takes this many cells around its centre."""
_OVER_TEXT, _OVER_LINE, _LEADER_OVER_TEXT = 50, 1, 2.5
"""What a place costs for each cell that it covers. A cell of distance from the point costs 1."""


def plain(text: str, wrap: int | None = None) -> str:
    """Escape text for matplotlib, so that `$` starts no formula and what the font lacks shows as its escape."""
    shown = "".join(letter if ord(letter) in _glyphs() else ascii(letter)[1:-1] for letter in printable(text))
    shown = textwrap.fill(shown, wrap, break_on_hyphens=False) if wrap else shown
    if shown.startswith("_"):  # a legend drops such a label
        shown = f" {shown}"
    return shown.replace("$", r"\$")


@cache
def _glyphs() -> frozenset[int]:
    return frozenset(get_font(findfont(FontProperties())).get_charmap())


@dataclass(frozen=True)
class Name:
    text: str
    point: tuple[float, float]
    colour: str


def write_names(axes: Axes, names: Sequence[Name]) -> None:
    """Write each name clear of the others and of the points, with a thin line to its point. The first choose first.

    The figure's layout must be final.
    """
    pixels, frame = _CELL * axes.figure.dpi / 72, axes.get_window_extent()
    shape = int(frame.width / pixels), int(frame.height / pixels)

    def cells(points: object) -> np.ndarray:
        return (axes.transData.transform(np.asarray(points, dtype=float)) - frame.p0) / pixels

    taken, lines = np.zeros(shape), np.zeros(shape)
    for line in axes.lines:
        corners = cells(line.get_xydata())
        for start, end in pairwise(corners):
            lines[_along(start, end, shape)] = 1
        if line.get_marker() != "None":
            for x, y in corners.astype(int):
                taken[max(x - _MARKER, 0) : x + _MARKER + 1, max(y - _MARKER, 0) : y + _MARKER + 1] = 1
    for name in names:
        text = axes.text(0, 0, plain(name.text), size="small", color=name.colour, ha="center", va="center", zorder=5)
        size = np.minimum(
            np.ceil(np.array(text.get_window_extent().size) / pixels).astype(int) + np.array([3, 1]), shape
        )
        point = cells(name.point)
        corner = _best_corner(point, size, taken, lines)
        taken[corner[0] : corner[0] + size[0], corner[1] : corner[1] + size[1]] = 1
        nearest = np.clip(point, corner, corner + size)
        lines[_along(point, nearest, shape)] = 1
        centre, end = axes.transData.inverted().transform(np.array([corner + size / 2, nearest]) * pixels + frame.p0)
        text.set_position(centre)
        axes.plot(*zip(name.point, end, strict=True), color=name.colour, linewidth=0.6, zorder=2)


def _best_corner(point: np.ndarray, size: np.ndarray, taken: np.ndarray, lines: np.ndarray) -> np.ndarray:
    """The lower left corner of the cheapest box of that size."""
    width, height = size
    sums = np.pad((_OVER_TEXT * taken + _OVER_LINE * lines).cumsum(0).cumsum(1), ((1, 0), (1, 0)))
    covered = sums[width:, height:] - sums[:-width, height:] - sums[width:, :-height] + sums[:-width, :-height]
    corners = np.indices(covered.shape).reshape(2, -1).T
    ends = np.clip(point, corners, corners + size)
    distance = np.linalg.norm(ends - point, axis=1)
    off_centre = np.abs(corners[:, 1] + height / 2 - point[1])
    cost = covered.ravel() + distance + 0.2 * off_centre
    cheap = cost.argsort(kind="stable")[:2000]
    crossed = taken[_along(point, ends[cheap], taken.shape)].mean(0) * distance[cheap]
    return corners[cheap[(cost[cheap] + _LEADER_OVER_TEXT * crossed).argmin()]]


def _along(start: np.ndarray, ends: np.ndarray, shape: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """The cells of the straight lines from `start` to `ends`, as indices."""
    steps = np.linspace(np.broadcast_to(start, ends.shape), ends, 2 + min(int(np.abs(ends - start).max()), max(shape)))
    inside = np.clip(steps, 0, np.array(shape) - 1).astype(int)
    return inside[..., 0], inside[..., 1]
