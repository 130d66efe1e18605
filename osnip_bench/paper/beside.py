"""One of the paper's tables with what it reports under each measured row, and the known cause of each gap."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from operator import itemgetter

from ..assessment.selection import grouped
from ..records.schema import Estimate
from ..report.tables.table import MISSING, Entry, Table
from .reported import ReportedTable, Value, reported
from .tables import CROSS, TICK

Check = tuple[Entry, Mapping[str, Entry]]
"""A row that tests a cause: its label, and its cells by column."""
NEAR_THE_ENDS = 5
"""Where the paper reports a rate of 0 or 100%, ours may lie this many points off."""


def beside(table: Table, model: str, methods: Mapping[str, str], checks: Mapping[str, Sequence[Check]]) -> Table:
    """Add the reported rows and the checks. `methods` gives the paper's name for each of its defenses in `table`."""
    paper = reported().tables[table.name]
    names = table.columns.index("Method") if "Method" in table.columns else 0
    by_metric = "Metric" in table.columns
    columns = table.columns[1 if names == 0 else table.labels :]
    rows, gaps, defense = [], [], ""
    for row in table.rows:
        name, cells = row[names], dict(zip(table.columns, row, strict=True))
        defense = name.text or defense
        suffix = f" {cells['Metric'].text}" if by_metric else ""
        method = methods.get(defense, defense) + suffix
        heading = Entry(method, defense if defense in methods else name.detail)
        rows.append([heading, Entry("measured"), *(cells[column] for column in columns)])
        others = list(checks.get(method, ())) if defense in methods else []
        if defense in methods and method in paper.rows:
            others.insert(0, _reported_row(paper, method, model))
            gaps += _gaps(paper, method, model, cells)
        rows += [[Entry(""), label, *(found.get(c, Entry("")) for c in columns)] for label, found in others]
    notes = [f"Gap for {', '.join(name for name, _ in same)} {same[0][1]}" for same in grouped(gaps, itemgetter(1))]
    notes = [*(notes or ["No compared figure lies outside what the paper reports."]), *paper.notes, *table.notes]
    subtitle = table.subtitle if model in table.subtitle else f"{model} · {table.subtitle}"
    title = table.title.replace("(measured", "(measured and reported")
    return replace(
        table, title=title, subtitle=subtitle, columns=["Method", "Source", *columns], labels=2, rows=rows, notes=notes
    )


def _same_model(paper: ReportedTable, method: str, model: str) -> str | None:
    return next((name for name in paper.rows[method] if name.lower() == model.rpartition("/")[2].lower()), None)


def _reported_row(paper: ReportedTable, method: str, model: str) -> Check:
    """Show the figures for this model, or else for the paper's smallest, over their range across its models."""
    models = list(paper.rows[method])
    shown, has_range = _same_model(paper, method, model) or models[-1], len(models) > 1
    cells = {}
    for column in paper.columns:
        value = paper.values(method, column)[shown]
        detail = "–".join(dict.fromkeys(map(_text, paper.span(method, column)))) if has_range else ""
        cells[column] = Entry(_text(value), detail, Estimate(value=value) if isinstance(value, float) else None)
    return Entry(f"reported, {shown}", "range over its models" if has_range else ""), cells


def _text(value: Value) -> str:
    return f"{value:,.7g}" if isinstance(value, float) else value or MISSING


def _gaps(paper: ReportedTable, method: str, model: str, cells: Mapping[str, Entry]) -> list[tuple[str, str]]:
    """Word the gaps of one row, each after its method. Columns that differ alike, for one cause, share a sentence."""
    columns: dict[str, list[str]] = {}
    for column in paper.compared:
        if gap := _gap(paper, method, model, column, cells[column]):
            columns.setdefault(f"{gap}. {paper.cause(method, column, gap, model)}", []).append(column)
    return [(method, f"({', '.join(names)}): {sentence}") for sentence, names in columns.items()]


def _gap(paper: ReportedTable, method: str, model: str, column: str, entry: Entry) -> str:
    """Say how a figure differs from the paper's for this model, or else from those for all its models. Or say ""."""
    by_model, same = paper.values(method, column), _same_model(paper, method, model)
    values = [by_model[same]] if same else list(by_model.values())
    if entry.text in (TICK, CROSS):
        return "" if entry.text in values else f"{entry.text} where the paper has {values[0]}"
    numbers, ours = [value for value in values if isinstance(value, float)], entry.estimate
    if not numbers or ours is None or ours.value is None:
        return ""
    low, high = min(numbers), max(numbers)
    if high <= 0.01 or low == high == 100:
        low, high = low - NEAR_THE_ENDS, high + NEAR_THE_ENDS
    if low <= ours.value <= high:
        return ""
    reaches = ours.low is not None and ours.high is not None and ours.low <= high and ours.high >= low
    side = "higher" if ours.value > high else "lower"
    return f"{side} than reported, though within our interval" if reaches else f"{side} than reported"
