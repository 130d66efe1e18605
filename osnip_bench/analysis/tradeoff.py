"""What leaks against what is kept, for any defense: `analyze frontier` on records."""

from collections.abc import Sequence

from matplotlib.lines import Line2D

from .._internal.errors import InputError
from ..records.schema import Record
from ..report.plot import RATES, Chart, charts, draw, styles
from ..report.tables.frontier import frontiers
from .figure import Analysis, Row, canvas, plain

_ENDS = ("", "_low", "_high")


def present(records: Sequence[Record], bare: bool = False) -> Analysis:
    found = charts(every := frontiers(records))
    if not found:
        raise InputError(
            "No defense in these records has both an attack and a utility on the same model. Make them with: "
            "osnip-bench run --defense gaussian:scale=1+2+4 --attack auto --benchmark kept"
        )
    title = "What leaks against what is kept (measured)"
    drawn = [chart.frontier for chart in found]
    absent = [f"Not drawn, for lack of a utility on that data: {each.setting}." for each in every if each not in drawn]
    absent += [f"Not drawn, as few attacks ran: {', '.join(each.left_out)}." for each in every if each.left_out]
    note = " ".join([*(chart.caption for chart in found), *absent])
    heights = [4.4 + 0.2 * ((len(chart.marks) + 1) // 2) for chart in found]
    figure = canvas(title, note, (10, sum(heights) + 0.6 + 0.16 * len(note) / 140))
    rows = figure.add_gridspec(2 * len(found), 1, height_ratios=[h for total in heights for h in (4.2, total - 4.2)])
    for place, chart in enumerate(found):
        panels = rows[2 * place].subgridspec(1, len(chart.rates))
        for column, rate in enumerate(chart.rates):
            draw(axes := figure.add_subplot(panels[column]), chart, rate)
            if len(found) > 1:
                axes.set_title(plain(chart.frontier.setting, 70), fontsize="small")
        looks, legend = styles(chart), figure.add_subplot(rows[2 * place + 1])
        handles = [Line2D([], [], linestyle="", **looks[mark.point.defense]) for mark in chart.marks]
        names = [plain(f"{number}  {mark.point.defense}", 65) for number, mark in enumerate(chart.marks, 1)]
        legend.legend(handles, names, loc="center", ncols=2, fontsize=9, frameon=False)
        legend.set_axis_off()
    findings = [f"{mark.point.defense}: {mark.text}." for chart in found for mark in chart.marks]
    findings += [part for chart in found for part in _warnings(chart)] + absent
    return Analysis(figure, title, note, findings, {"frontier": [row for chart in found for row in _rows(chart)]})


def _warnings(chart: Chart) -> list[str]:
    shown, column = [mark.point for mark in chart.marks], chart.frontier.costs[chart.utility]
    notes = [note for note in column.notes if note.startswith("! ")]
    if absent := [point.defense for point in chart.frontier.points if point not in shown and not point.is_control]:
        notes.append(f"! {', '.join(absent)}: Not drawn, for lack of an attack's result or of {column.heading}.")
    return notes


def _rows(chart: Chart) -> list[Row]:
    """Rates are from 0 to 1, as in the other figures' files."""
    options = {point.defense: sweep.option for sweep in chart.frontier.sweeps for point in sweep.points}
    rows = []
    for number, mark in enumerate(chart.marks, 1):
        point, option = mark.point, options.get(mark.point.defense, "")
        assert point.winner is not None
        spec = point.winner.spec
        row: Row = {"model": spec.model["name"], "data": spec.data["name"], "point": number, "defense": point.defense}
        row |= {"role": point.role, "option": option, "value": spec.defense.options.get(option, "")}
        row |= {"attack": point.winner.labels.task, "prompts": spec.data["count"]}
        for name, ends in {**{rate: mark.rates.get(rate) for rate in RATES}, "utility": mark.utility}.items():
            row |= {name + end: ends[place] / 100 if ends else "" for place, end in enumerate(_ENDS)}
        rows.append(row | {"measure": chart.utility, "other_data": point.other_data.get(chart.utility, "")})
    return rows
