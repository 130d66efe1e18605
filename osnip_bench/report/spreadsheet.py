"""Tables as one tidy CSV file: a line for each cell, and one for each note."""

import csv
import io
from collections.abc import Iterator, Sequence

from .._internal.printable import printable
from ..records.schema import Estimate
from .table import Table

FIELDS = ("table", "title", "setting", "row", "column", "value", "low", "high", "text", "detail")
Line = tuple[str | float | None, ...]


def as_csv(tables: Sequence[Table]) -> str:
    """`value`, `low` and `high` are unrounded and in the table's unit. They are empty where there is no number."""
    stream = io.StringIO()
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(FIELDS)
    for table in tables:
        for line in _lines(table):
            writer.writerow(map(spreadsheet_field, (table.name, table.title, table.subtitle, *line)))
    return stream.getvalue()


def _lines(table: Table) -> Iterator[Line]:
    above = [""] * table.labels
    for row in table.rows:
        # A blank name repeats the one above it, and an indented one qualifies it.
        names = [
            f"{last}, {entry.text.strip()}" if entry.text.startswith("  ") else entry.text or last
            for entry, last in zip(row, above, strict=False)
        ]
        above = names
        for column, entry in zip(table.columns[table.labels :], row[table.labels :], strict=True):
            found = entry.estimate or Estimate(value=None)
            yield " | ".join(names), column, found.value, found.low, found.high, entry.text, entry.detail
    for note in table.notes:
        yield "", "note", None, None, None, note, ""


def spreadsheet_field(content: str | float | None) -> str:
    """A spreadsheet would run text that starts like a formula. Tabs and line ends are written as their escapes."""
    if not isinstance(content, str):
        return "" if content is None else f"{content:.10g}"
    text = printable(content)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
