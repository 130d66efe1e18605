"""A frontier as a picture, for the page and for `analyze frontier`. Every figure in it is an assessment's."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..assessment.assess import Assessment
from ..assessment.deleting import ways_of_deleting
from ..assessment.measured import USEFULNESS
from ..records.schema import Estimate
from .lettering import Name, write_names
from .tables.breaks import BREAKS, REMOVED
from .tables.frontier import Frontier
from .tables.notes import WARNING, doubt_notes
from .tables.table import number
from .tables.verdict import short_name

UTILITIES = {
    "kept": "Prompt's effect on the answer kept (%)",
    "agree": "Answers' meaning kept (%)",
    "lookup": "Right answers on a secret kept (%)",
    "agreement": "Agreement (%)",
    "retained": "Accuracy retained (%)",
    "ppl_change": "Non-private / private PPL (%)",
}
"""The measures that can give the horizontal axis, with its title."""
_REMOVED_AXIS = "Harmless words removed (%)"
"""A chart of its own has this axis, on which less is better."""
RATES = {"leaked": "words", "secret": "secrets", "fact": "facts"}
"""The rates that can give the vertical axis, and what each counts."""
COLOURS = {"dim": "#565f6e", "rule": "#d9dde4", "accent": "#1f57b8", "page": "#fffffe"}
"""On the page, each becomes the CSS variable of that name, so that the plot follows a dark theme."""
_MEASURED = (COLOURS["accent"], "#c85500", "#008a64", "#bb5592", "#997400", "#8466d4", "#1f89a8", "#d6404e")
"""Names are written in them too, so each can be read on a light page and on a dark one."""
Ends = list[float]
"""A value and the ends of its interval, in %."""


@dataclass(frozen=True)
class Mark:
    """A mark is one plotted setting of a defense."""

    point: Assessment
    utility: Ends
    rate: Ends
    """The frontier's rate."""
    other_data: str
    """The data that its utility rests on, if that is not what was attacked."""
    text: str
    """Its numbers, in words."""

    @property
    def across(self) -> Ends:
        """Return where its utility is drawn. As in the comparison with deleting words, a negative share is 0."""
        return [max(end, 0) for end in self.utility]

    @property
    def role(self) -> str:
        """Return `control`, `reference`, or `own` for a defense that the user measured."""
        return "control" if self.point.role != "defense" else "reference" if self.point.is_reference else "own"

    @property
    def is_doubted(self) -> bool:
        return self.point.role == "defense" and not self.point.is_trusted


@dataclass(frozen=True)
class Chart:
    frontier: Frontier
    utility: str
    marks: list[Mark]

    @property
    def title(self) -> str:
        against = "the harmless words removed" if self.utility == REMOVED else "what is kept"
        return f"The {RATES[self.frontier.rate]} that get out, against {against} (measured)"

    @property
    def caption(self) -> list[str]:
        """List the caption's sentences. The last says what was measured, and the others how to read the picture."""
        parts = [
            f"The bottom {'left' if self.utility == REMOVED else 'right'} is best, and pale bars are 95% intervals."
        ]
        if any(mark.point.role == "deleting" for mark in self.marks):
            parts.append("A dashed line simply deletes words, and a defense must lie below it.")
        if any(mark.role == "reference" for mark in self.marks):
            parts.append("Hollow points came with the package, and were not measured in this run.")
        if any(mark.is_doubted for mark in self.marks):
            parts.append("A name that ends in (?) has a rate in doubt, which may be too low.")
        if any(mark.utility[0] < 0 for mark in self.marks):
            parts.append("A point that keeps less than nothing is drawn at 0.")
        if elsewhere := [f"{mark.point.defense} ({mark.other_data})" for mark in self.marks if mark.other_data]:
            parts.append(f"Utility rests on other data than the attacks for {', '.join(elsewhere)}.")
        judged = [mark for mark in self.marks if mark.role == "own"] or self.marks
        if len(tried := {task for mark in judged for task in mark.point.tried}) == 1:
            attacks = f"Only {min(tried)} ran on the defenses measured here, and another attack may read more"
        else:
            attacks = "Each point is at the worst of the attacks that ran on it"
        return [*parts, f"{attacks} ({self.frontier.setting})."]

    @property
    def warnings(self) -> list[str]:
        """List the doubts that block a pass, as the leaderboard words them, and the defenses that are not drawn."""
        points, shown = self.frontier.points, [mark.point for mark in self.marks]
        notes = doubt_notes(points, blocking=True)
        if self.utility not in (*USEFULNESS, REMOVED):
            notes += [note for note in self.frontier.costs[self.utility].notes if "[other-samples]" in note]
        judged = [point for point in points if not (point.is_reference and self.utility == REMOVED)]
        if absent := [point.defense for point in judged if point not in shown and point.role == "defense"]:
            notes.append(f"{WARNING}{', '.join(absent)}: Not drawn, for lack of a rate or of this utility.")
        return notes


def charts(frontiers: Sequence[Frontier]) -> list[Chart]:
    """Make a chart for each frontier in which a defense has both its aim's rate and a utility, and one for `removed`.

    One whose utility all rests on other data gives way to any that has its own.
    """
    found = []
    for frontier in frontiers:
        useful = _chart(frontier)
        # A defense of the whole prompt is meant to remove words, so it gets this chart only if it has no other.
        removed = _removed_chart(frontier) if frontier.aim == "secrets" or not useful else None
        found += [chart for chart in (useful, removed) if chart]
    return [chart for chart in found if not all(mark.other_data for mark in chart.marks)] or found


def _chart(frontier: Frontier) -> Chart | None:
    attacked = [point for point in frontier.points if frontier.rate in point.rates]
    defenses = [point for point in attacked if point.role == "defense"]
    judged = [point for point in defenses if not point.is_reference] or defenses
    judged = judged or [point for point in attacked if point.role != "control"]
    counts = Counter(point.usefulness.measure for point in judged if point.usefulness) or Counter(
        name for name in UTILITIES for point in judged if _utility(point, name, frontier)
    )
    if not counts:
        return None
    utility = max(UTILITIES, key=counts.__getitem__)
    return Chart(frontier, utility, [mark for point in attacked if (mark := _mark(point, utility, frontier))])


def _removed_chart(frontier: Frontier) -> Chart | None:
    if frontier.other_rate:
        return None
    if any("secret" in point.rates for point in frontier.points):
        frontier = replace(frontier, other_rate="secret")
    attacked = [point for point in frontier.points if frontier.rate in point.rates]
    marks = [mark for point in attacked if (mark := _mark(point, REMOVED, frontier))]
    return Chart(frontier, REMOVED, marks) if any(mark.role == "own" for mark in marks) else None


def _utility(point: Assessment, name: str, frontier: Frontier) -> Ends:
    """Empty if it was not measured."""
    if name == REMOVED:
        return _ends(point.utility(f"{BREAKS}/{REMOVED}"), 100)
    if name in USEFULNESS:
        return _ends(point.share(name), 100)
    ends = _ends(frontier.costs[name].entry(point.defense).estimate, 1) if name in frontier.costs else []
    if name == "ppl_change":  # a rise has no upper limit, so it becomes a share of which more is better
        return [100 / max(1 + change / 100, 0.01) for change in ends]
    return ends


def _mark(point: Assessment, utility: str, frontier: Frontier) -> Mark | None:
    if not (ends := _utility(point, utility, frontier)):
        return None
    if utility in (*USEFULNESS, REMOVED):
        record = point.benchmark(BREAKS if utility == REMOVED else utility)
    else:
        record = frontier.costs[utility].records.get(point.defense)
    other_data = record.spec.data["name"] if record and point.is_on_other_data(record) else ""
    rates = [
        f"{number(found.value)}% of the {RATES[rate]} ({found.record.labels.task})"
        for rate in sorted(RATES, key=lambda rate: rate != frontier.rate)
        if (found := point.rates.get(rate))
    ]
    cost = f"removes {ends[0]:.1f}% of the harmless words" if utility == REMOVED else f"keeps {ends[0]:.1f}%"
    text = f"Lets out {' and '.join(rates)}; {cost}" + (f" on {other_data}" if other_data else "")
    return Mark(point, ends, _ends(point.rates[frontier.rate].metric, 100), other_data, text)


def _ends(found: Estimate | None, scale: float) -> Ends:
    if found is None or found.value is None:
        return []
    return [scale * (found.value if end is None else end) for end in (found.value, found.low, found.high)]


def height(chart: Chart, width: float) -> float:
    """Return the height in inches that leaves room for every name at that width."""
    return min(0.8 * width, 3.2) + 0.42 * len(_names(chart)) / width


def draw(figure: Figure, panels: Sequence[tuple[Axes, Chart]]) -> None:
    """Draw each chart into its axes. This fixes the figure's layout, so everything else must be there already."""
    for axes, chart in panels:
        _draw_points(axes, chart)
    figure.draw_without_rendering()
    figure.set_layout_engine("none")
    for axes, chart in panels:
        write_names(axes, _names(chart))


def _draw_points(axes: Axes, chart: Chart) -> None:
    looks, rate = _looks(chart), chart.frontier.rate
    if chart.utility == REMOVED:  # a sanitizer removes a few percent
        right, title, name = max(1, *(max(mark.utility) for mark in chart.marks)), _REMOVED_AXIS, REMOVED
    else:
        right, title, name = max(100, *(mark.utility[0] for mark in chart.marks)), UTILITIES[chart.utility], rate
    axes.set(xlabel=title, ylabel=f"{RATES[rate].capitalize()} that get out (%)", ylim=(-5, 115))
    axes.set_xlim(-0.04 * right, 1.05 * right)
    axes.set_yticks(range(0, 101, 20))
    axes.grid(color=COLOURS["rule"], linewidth=0.5)
    axes.set_axisbelow(True)
    for line in _lines(chart):
        corners, deletes = [(mark.across[0], mark.rate[0]) for mark in line], line[-1].point.role == "deleting"
        if deletes and chart.utility in USEFULNESS:  # the assessment's line, down to deleting everything
            chance = line[-1].point.rates[rate].metric.floor if rate == "fact" else 0
            corners = sorted([(0, 100 * (chance or 0)), *corners])
        axes.plot(
            *zip(*corners, strict=True),
            "--" if deletes else "-",
            color=looks[line[-1].point]["color"],
            linewidth=1.6 if line[-1].role == "own" else 1.1,
        )
    for place, mark in enumerate(chart.marks, 1):
        (x, *across), (y, *up), look = mark.across, mark.rate, looks[mark.point]
        axes.plot(across, [y, y], [x, x], up, color=look["color"], alpha=0.2, linewidth=2, solid_capstyle="butt")
        axes.plot(x, y, gid=f"{name}-point-{place}", **look)


def _looks(chart: Chart) -> dict[Assessment, dict[str, Any]]:
    """How each setting is drawn. The settings of a sweep look alike."""
    first = {point: sweep[0] for _, sweep in chart.frontier.sweeps for point in sweep}
    colours: dict[Assessment, str] = {}
    found: dict[Assessment, dict[str, Any]] = {}
    for mark in chart.marks:
        if mark.role == "own":
            colour = colours.setdefault(first.get(mark.point, mark.point), _MEASURED[len(colours) % len(_MEASURED)])
            found[mark.point] = {"color": colour, "marker": "o", "markersize": 6, "zorder": 4}
        else:
            look = {"marker": "o", "markerfacecolor": COLOURS["page"]} if mark.role == "reference" else {"marker": "s"}
            found[mark.point] = {"color": COLOURS["dim"], "markersize": 4, "zorder": 3, **look}
    return found


def _lines(chart: Chart) -> list[list[Mark]]:
    """The sweeps, and each way of deleting words, which starts at no defense. Utility from other data is on no line."""
    marks = {mark.point: mark for mark in chart.marks if not mark.other_data}
    lines = [sweep for _, sweep in chart.frontier.sweeps if sweep[0].role != "deleting"]
    joined = [[marks[point] for point in line if point in marks] for line in lines]
    controls = [mark for point, mark in marks.items() if point.role == "control"]
    joined += [[*controls, *way] for way in _ways(list(marks.values()))]
    return [line for line in joined if len(line) > 1]


def _ways(marks: Sequence[Mark]) -> list[list[Mark]]:
    drops: dict[Any, Mark] = {mark.point: mark for mark in marks if mark.point.role == "deleting"}
    return [[drops[point] for point in way] for way in ways_of_deleting(list(drops))]


def _names(chart: Chart) -> list[Name]:
    """A line of deleting words has one name. Two defenses whose short names are equal keep their whole ones."""
    looks, shared = _looks(chart), Counter(short_name(mark.point.defense) for mark in chart.marks)
    texts: dict[Assessment, str] = {}
    for mark in chart.marks:
        name = short_name(mark.point.defense)
        if mark.point.role == "control":
            texts[mark.point] = "no defense"
        elif mark.point.role != "deleting":
            texts[mark.point] = (mark.point.defense if shared[name] > 1 else name) + (" (?)" if mark.is_doubted else "")
    for way in _ways(chart.marks):
        middle = way[len(way) // 2].point
        order = middle.newest.spec.defense.options.get("by", "random")
        texts[middle] = "deleting words" if order == "random" else f"deleting by {order}"
    return [
        Name(texts[mark.point], (mark.across[0], mark.rate[0]), looks[mark.point]["color"])
        for mark in sorted(chart.marks, key=lambda mark: mark.role != "own")
        if mark.point in texts
    ]
