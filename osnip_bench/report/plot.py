"""A frontier as a picture, for the page and for `analyze frontier`.

Points are numbered, and their names are listed beside the picture, so nothing here draws a user's text.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from matplotlib.axes import Axes

from .tables.frontier import Frontier, Point
from .tables.notes import metric_entry
from .tables.table import Entry

UTILITIES = {
    "kept": "Kept: the prompt's effect on the answer (%)",
    "agreement": "Agreement (%)",
    "retained": "Accuracy retained (%)",
    "ppl_change": "Non-private / private PPL (%)",
}
"""The measures that can give the horizontal axis, with its title. Without `kept`, the fullest does."""
RATES = {"leaked": "Content words leaked (%)", "secret": "Secrets leaked (%)"}
COLOURS = {"dim": "#565f6e", "rule": "#d9dde4", "accent": "#1f57b8", "text": "#1b1f27", "page": "#fffffe"}
"""On the page, each becomes the CSS variable of that name, so that the plot follows a dark theme."""
_OWN = (COLOURS["accent"], "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
_TAG_ROOM = 0.05
"""The distance that a point's number keeps from all else, as a share of the axes."""
Ends = list[float]
"""A value and the ends of its interval, in %."""


@dataclass(frozen=True)
class Mark:
    """A plotted setting."""

    point: Point
    utility: Ends
    rates: dict[str, Ends]
    """Those of `RATES` that are defined."""
    text: str
    """Its numbers, in words."""


@dataclass(frozen=True)
class Chart:
    frontier: Frontier
    utility: str
    marks: list[Mark]
    caption: str

    @property
    def rates(self) -> list[str]:
        return [rate for rate in RATES if any(rate in mark.rates for mark in self.marks)]


def charts(frontiers: Sequence[Frontier]) -> list[Chart]:
    """One for each frontier in which a defense has both privacy and utility.

    One whose utility all rests on other data gives way to any that has its own.
    """
    found = []
    for frontier in frontiers:
        attacked = [point for point in frontier.points if point.leaked is not None]
        counts = {name: sum(name in point.costs for point in attacked) for name in UTILITIES}
        utility = "kept" if counts["kept"] else max(counts, key=counts.__getitem__)
        if counts[utility]:
            marks = [_mark(p, utility, frontier) for p in frontier.points if p.winner and utility in p.costs]
            found.append(Chart(frontier, utility, marks, _caption(frontier, utility, marks)))
    return [chart for chart in found if any(chart.utility not in m.point.other_data for m in chart.marks)] or found


def _mark(point: Point, utility: str, frontier: Frontier) -> Mark:
    assert point.winner is not None
    entries = {rate: metric_entry(point.winner, rate) for rate in RATES if point.winner.value(rate) is not None}
    ends = _ends(point.costs[utility])
    if utility == "ppl_change":  # a rise has no upper limit, so it becomes a share of which more is better
        ends = [100 / max(1 + change / 100, 0.01) for change in ends]
    parts = [f"{frontier.costs[utility].heading} {point.costs[utility].text}"]
    parts[0] += f" on {point.other_data[utility]}" if utility in point.other_data else ""
    parts += [f"{rate.capitalize()} {entry.text}" for rate, entry in entries.items()]
    rates = {rate: _ends(entry) for rate, entry in entries.items()}
    return Mark(point, ends, rates, f"{', '.join(parts)} ({point.winner.labels.task})")


def _ends(entry: Entry) -> Ends:
    found = entry.estimate
    assert found is not None and found.value is not None
    return [found.value if end is None else end for end in (found.value, found.low, found.high)]


def _caption(frontier: Frontier, utility: str, marks: Sequence[Mark]) -> str:
    shown, heading = [mark.point for mark in marks], frontier.costs[utility].heading
    parts = ["The bottom right is best. Each point is under its strongest attack, and thin lines are 95% intervals."]
    if any(point.is_drop for point in shown):
        parts.append("Grey squares are controls. The dashed line deletes words at random: a defense must lie below it.")
    if any(point.role == "reference" for point in shown):
        parts.append("Hollow points are the package's reference points, which were not measured in this run.")
    parts.append(f"{frontier.setting}.")
    parts += [note for note in frontier.costs[utility].notes if note.startswith(f"{heading}: ")]
    parts += [note[2:] for note in frontier.costs[utility].notes if "[other-" in note]
    if absent := [point.defense for point in frontier.points if point not in shown and not point.is_control]:
        parts.append(f"Not shown, for lack of one of the two: {', '.join(absent)}.")
    return " ".join(parts)


def styles(chart: Chart) -> dict[str, dict[str, Any]]:
    """How each setting is drawn, by its name. The settings of a sweep look alike."""
    first = {point.defense: sweep.points[0].defense for sweep in chart.frontier.sweeps for point in sweep.points}
    colours: dict[str, str] = {}
    found: dict[str, dict[str, Any]] = {}
    for point in (mark.point for mark in chart.marks):
        if point.role == "own":
            colour = colours.setdefault(first.get(point.defense, point.defense), _OWN[len(colours) % len(_OWN)])
            found[point.defense] = {"color": colour, "marker": "o", "markersize": 7, "zorder": 4}
        else:
            look = {"marker": "o", "markerfacecolor": COLOURS["page"]} if point.role == "reference" else {"marker": "s"}
            found[point.defense] = {"color": COLOURS["dim"], "markersize": 5, "zorder": 3, **look}
    return found


def draw(axes: Axes, chart: Chart, rate: str) -> None:
    """One of `RATES` against the chart's utility."""
    marks, looks = {mark.point.defense: mark for mark in chart.marks if rate in mark.rates}, styles(chart)
    left = min(0, *(mark.utility[0] for mark in marks.values()))
    width = max(100, *(mark.utility[0] for mark in marks.values())) - left
    axes.set(xlabel=UTILITIES[chart.utility], ylabel=RATES[rate], ylim=(-4, 108))
    axes.set_xlim(left - 0.04 * width, left + 1.08 * width)
    axes.grid(color=COLOURS["rule"])
    axes.set_axisbelow(True)
    for line in _lines(chart):
        if len(joined := [marks[point.defense] for point in line if point.defense in marks]) > 1:
            is_drop = line[-1].is_drop
            axes.plot(
                [mark.utility[0] for mark in joined],
                [mark.rates[rate][0] for mark in joined],
                "--" if is_drop else "-",
                color=looks[joined[-1].point.defense]["color"],
                linewidth=2 if any(point.role == "own" for point in line) else 1.2,
                gid=f"{rate}-drop" if is_drop else None,
            )
    taken = [((mark.utility[0] - left) / width, mark.rates[rate][0] / 100) for mark in marks.values()]
    leader = {"arrowstyle": "-", "color": COLOURS["dim"], "linewidth": 0.5, "shrinkA": 0}
    for number, mark in enumerate(chart.marks, 1):
        if rate not in mark.rates:
            continue
        (x, *across), (y, *up), look = mark.utility, mark.rates[rate], looks[mark.point.defense]
        axes.plot(across, [y, y], [x, x], up, color=look["color"], alpha=0.45, linewidth=1)
        axes.plot(x, y, gid=f"{rate}-point-{number}", **look)
        taken.append(_free_place((x - left) / width, y / 100, taken))
        tag, is_own = (left + width * taken[-1][0], 100 * taken[-1][1]), mark.point.role == "own"
        font = {"color": COLOURS["text" if is_own else "dim"], "weight": "bold" if is_own else "normal", "size": 9}
        axes.annotate(str(number), (x, y), tag, ha="center", va="center", arrowprops=leader).set(**font)


def _lines(chart: Chart) -> list[list[Point]]:
    """The sweeps, and `drop`'s line, which starts at no defense. Utility from other data is on no line."""
    points = chart.frontier.points
    lines = [sweep.points for sweep in chart.frontier.sweeps if not sweep.points[0].is_drop]
    if drops := [point for point in points if point.is_drop]:
        drops.sort(key=lambda point: point.records[0].spec.defense.options.get("share", 0))
        lines.append([*(point for point in points if point.is_control), *drops])
    return [[point for point in line if chart.utility not in point.other_data] for line in lines]


def _free_place(x: float, y: float, taken: Sequence[tuple[float, float]]) -> tuple[float, float]:
    """The nearest place for a point's number, since defenses that fail crowd into one corner."""
    around = (
        (x + ring * _TAG_ROOM * math.cos(step * math.pi / 8), y + ring * _TAG_ROOM * math.sin(step * math.pi / 8))
        for ring in (1.1 + half / 2 for half in range(30))
        for step in range(-2, 14)
    )
    inside = (place for place in around if min(place) > 0 and max(place) < 1.06)
    return next((place for place in inside if all(math.dist(place, other) >= _TAG_ROOM for other in taken)), (x, y))
