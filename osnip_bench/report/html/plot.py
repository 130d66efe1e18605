"""A frontier's points as an SVG that sits inside the page.

Points are numbered, and the page lists their names beside the picture, so matplotlib never draws a user's text.
"""

import io
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from markupsafe import Markup
from matplotlib import style
from matplotlib.figure import Figure

from ..tables.frontier import Frontier
from ..tables.notes import metric_entry
from ..tables.table import Entry

UTILITIES = {
    "agreement": "Agreement (%)",
    "retained": "Accuracy retained (%)",
    "ppl_change": "Non-private / private PPL (%)",
}
"""The measures that can give the vertical axis, with its title. Of equally full ones, the first does."""
_COLOURS = {"dim": "#565f6e", "rule": "#d9dde4", "accent": "#1f57b8", "text": "#1b1f27"}
"""Each becomes the page's CSS variable of that name, so that the plot follows a dark theme."""
_STYLE = {
    "svg.hashsalt": "osnip-bench",  # the same ids every time
    **dict.fromkeys(("axes.labelcolor", "xtick.color", "ytick.color"), _COLOURS["dim"]),
    **dict.fromkeys(("axes.edgecolor", "grid.color"), _COLOURS["rule"]),
}
_TAG_ROOM = 0.06
"""The distance that a point's number keeps from all else, as a share of the axes."""


@dataclass(frozen=True)
class Mark:
    """A plotted defense. `x` and `y` are a value and the ends of its interval, in %."""

    defense: str
    attack: str
    x: list[float]
    y: list[float]
    leaked: str
    utility: str


@dataclass(frozen=True)
class Plot:
    marks: list[Mark]
    svg: Markup
    caption: str


def privacy_plot(frontiers: Sequence[Frontier]) -> Plot | None:
    """Of the first frontier in which a defense has both privacy and utility."""
    for frontier in frontiers:
        ranked = [point for point in frontier.points if point.leaked is not None]
        counts = {name: sum(name in point.costs for point in ranked) for name in UTILITIES}
        utility = max(counts, key=counts.__getitem__)
        if not counts[utility]:
            continue
        marks, absent = [], []
        for point in frontier.points:
            if point.winner is None or utility not in point.costs:
                absent.append(point.defense)
                continue
            leaked, cost = metric_entry(point.winner, "leaked"), point.costs[utility]
            y = _ends(cost)
            if utility == "ppl_change":  # a rise has no upper limit, so it becomes a share of which more is better
                y = [100 / max(1 + change / 100, 0.01) for change in y]
            text = f"{frontier.costs[utility].heading} {cost.text}"
            marks.append(Mark(point.defense, point.winner.labels.task, _ends(leaked), y, leaked.text, text))
        note = f" Not shown, for lack of one of the two: {', '.join(absent)}." if absent else ""
        with style.context(["default", _STYLE]):
            return Plot(marks, _inline_svg(draw(marks, UTILITIES[utility])), f"{frontier.setting}.{note}")
    return None


def draw(marks: Sequence[Mark], ylabel: str) -> Figure:
    figure = Figure(figsize=(4.6, 3.8), layout="constrained")
    axes = figure.subplots()
    top = max(100, *(max(mark.y) for mark in marks))
    axes.set(xlabel="Leaked to the strongest attack (%)", ylabel=ylabel, xlim=(-4, 108), ylim=(-0.04 * top, 1.1 * top))
    axes.grid()
    axes.set_axisbelow(True)
    taken = [(mark.x[0] / 100, mark.y[0] / top) for mark in marks]
    leader = {"arrowstyle": "-", "color": _COLOURS["dim"], "linewidth": 0.5, "shrinkA": 0}
    for number, mark in enumerate(marks, 1):
        (x, *across), (y, *up) = mark.x, mark.y
        axes.plot(across, [y, y], [x, x], up, color=_COLOURS["accent"], alpha=0.45, linewidth=1)
        axes.plot(x, y, "o", color=_COLOURS["accent"], gid=f"point-{number}")
        taken.append(_free_place(x / 100, y / top, taken))
        tag = 100 * taken[-1][0], top * taken[-1][1]
        axes.annotate(str(number), (x, y), tag, color=_COLOURS["text"], ha="center", va="center", arrowprops=leader)
    return figure


def _ends(entry: Entry) -> list[float]:
    found = entry.estimate
    assert found is not None and found.value is not None
    return [found.value if end is None else end for end in (found.value, found.low, found.high)]


def _free_place(x: float, y: float, taken: Sequence[tuple[float, float]]) -> tuple[float, float]:
    """The nearest place for a point's number, since defenses that fail crowd into one corner."""
    around = (
        (x + ring * _TAG_ROOM * math.cos(step * math.pi / 8), y + ring * _TAG_ROOM * math.sin(step * math.pi / 8))
        for ring in (1.1 + half / 2 for half in range(30))
        for step in range(2, 18)
    )
    inside = (place for place in around if min(place) > 0 and max(place) < 1.06)
    return next((place for place in inside if all(math.dist(place, other) >= _TAG_ROOM for other in taken)), (x, y))


def _inline_svg(figure: Figure) -> Markup:
    """The page's content policy forbids inline styles, so each becomes attributes."""
    stream = io.StringIO()
    figure.savefig(
        stream, format="svg", transparent=True, metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
    )
    svg = re.sub(r"\A.*?(?=<svg)|<style.*?</style>", "", stream.getvalue(), flags=re.DOTALL)
    svg = re.sub(r'style="([^"]*)"', lambda found: re.sub(r"([\w-]+): ([^;]+);?", r'\1="\2"', found[1]), svg)
    for name, colour in _COLOURS.items():
        svg = svg.replace(f'"{colour}"', f'"var(--{name})"')
    return Markup(svg)
