"""What gets out against what is kept, for any defense: `analyze frontier` on records."""

from collections.abc import Sequence

from ..._internal.errors import InputError
from ...assessment.selection import current
from ...records.schema import Record
from ...report.lettering import plain
from ...report.plot import RATES, Chart, charts, draw, height
from ...report.tables.frontier import frontiers
from ...report.tables.notes import WARNING, doubt_notes
from ...report.tables.table import interval_columns
from .figure import COLUMN, PAGE, Analysis, Row, canvas

_ENDS = ("", "_low", "_high")
_WIDTH = 9
_IN_A_COLUMN = 16
"""A bare figure with more points than this takes both columns."""


def present(records: Sequence[Record], bare: bool = False) -> Analysis:
    every = frontiers(current(records)[0])
    if not (found := charts(every)):
        raise InputError(
            "No defense in these records has both an attack and a utility on the same model. Make them with: "
            "osnip-bench run --defense gaussian:scale=1+2+4 --attack auto --benchmark kept"
        )
    title = found[0].title if len(found) == 1 else "What gets out, against what is kept (measured)"
    drawn = [chart.frontier.points for chart in found]
    absent = [
        f"Not drawn, for lack of a rate or a utility on that data: {frontier.setting}."
        for frontier in every
        if frontier.points not in drawn
    ]
    absent += [f"Not drawn, as few attacks ran: {', '.join(names)}." for names in (f.left_out for f in every) if names]
    warnings = [warning for chart in found for warning in chart.warnings]
    sentences = [sentence for chart in found for sentence in chart.caption]
    sentences += [warning.removeprefix(WARNING) for warning in warnings] + absent
    note = " ".join(dict.fromkeys(sentences))
    width = COLUMN if sum(len(chart.marks) for chart in found) <= _IN_A_COLUMN else PAGE
    heights = [height(chart, width) if bare else 1 + height(chart, _WIDTH) for chart in found]
    size = (_WIDTH, sum(heights) + 0.6 + 0.16 * len(note) / 130)
    figure = canvas(title, note, size, (width, sum(heights)) if bare else None)
    panels = list(zip(figure.subplots(len(found), squeeze=False, height_ratios=heights)[:, 0], found, strict=True))
    if len({chart.frontier.setting for chart in found}) > 1:
        for axes, chart in panels:
            axes.set_title(plain(chart.frontier.setting, 50 if bare else 130), fontsize="small")
    draw(figure, panels)
    findings = [f"{mark.point.defense}: {mark.text}." for chart in found for mark in chart.marks]
    doubts = [doubt for chart in found for doubt in doubt_notes(chart.frontier.points, blocking=False)]
    findings += dict.fromkeys([*warnings, *doubts, *absent])
    return Analysis(figure, title, note, findings, {"frontier": [row for chart in found for row in _rows(chart)]})


def _rows(chart: Chart) -> list[Row]:
    """Give the rows of the CSV file. Rates are from 0 to 1, as in the other figures' files."""
    options = {point: option for option, sweep in chart.frontier.sweeps for point in sweep}
    rows = []
    for number, mark in enumerate(chart.marks, 1):
        point, option = mark.point, options.get(mark.point, "")
        record = point.rates[chart.frontier.rate].record
        row: Row = {"model": point.conditions.model, "data": point.conditions.data, "point": number}
        row |= {"defense": point.defense, "role": mark.role}
        row |= {"option": option, "value": record.spec.defense.options.get(option, "")}
        row |= {"attack": record.labels.task, "prompts": record.spec.data["count"]}
        for rate in RATES:
            row |= interval_columns(rate, point.rates[rate].metric if rate in point.rates else None)
        row |= {f"utility{suffix}": end / 100 for suffix, end in zip(_ENDS, mark.utility, strict=True)}
        row |= {"measure": chart.utility, "other_data": mark.other_data, "aim": chart.frontier.aim}
        rows.append(row | {"doubts": " ".join(doubt.name for doubt in point.doubts)})
    return rows
