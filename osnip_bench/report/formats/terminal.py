"""Tables for a terminal. Names and notes are never read as markup."""

import io
import sys
from collections.abc import Iterator, Sequence

import rich.table
from rich import box
from rich.console import Console
from rich.text import Text

from ..._internal.printable import printable
from ..tables.table import Entry, Table

FILE_WIDTH = 120


def plain_console() -> Console:
    return Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else FILE_WIDTH)


def print_tables(tables: Sequence[Table], console: Console) -> None:
    for number, table in enumerate(tables):
        if number:
            console.print()
        console.print(Text(printable(table.title), style="bold"))
        if table.subtitle:
            console.print(Text(printable(table.subtitle), style="dim"))
        for grid in _grids(table, console.width) if table.columns else ():
            console.print()
            console.print(grid, crop=False)
        if table.notes:
            console.print()
        for note in table.notes:
            console.print(Text(printable(note)))


def as_text(tables: Sequence[Table], width: int = FILE_WIDTH) -> str:
    stream = io.StringIO()
    print_tables(tables, Console(file=stream, width=width, color_system=None, force_jupyter=False))
    return "\n".join(line.rstrip() for line in stream.getvalue().splitlines())


def _grids(table: Table, width: int) -> Iterator[rich.table.Table]:
    """A table that is too wide goes on below, with its names repeated.

    Names fold in a narrow terminal. Numbers are never cut: the table grows past the edge instead.
    """
    header, rows = [Text(printable(name)) for name in table.columns], [[*map(_text, row)] for row in table.rows]
    widths = [
        max(line.cell_len for cell in cells for line in cell.split()) for cells in zip(header, *rows, strict=True)
    ]
    for numbers in _parts(widths, table.labels, max(width, FILE_WIDTH)):
        grid = rich.table.Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        for place in range(table.labels):
            grid.add_column(header[place], overflow="fold", min_width=min(widths[place], 11))
        for place in numbers:
            grid.add_column(header[place], justify="right", no_wrap=True, min_width=widths[place])
        if (least := sum((column.min_width or 0) + 2 for column in grid.columns) - 2) > width:
            grid.width = least
        for row in rows:
            grid.add_row(*row[: table.labels], *(row[place] for place in numbers))
        yield grid


def _parts(widths: Sequence[int], labels: int, width: int) -> list[list[int]]:
    """The columns of numbers, in runs that fit beside the names. Those get half of the width at most."""
    room = width + 2 - min(sum(widths[:labels]) + 2 * labels, width // 2)
    parts: list[list[int]] = [[]]
    for place in range(labels, len(widths)):
        if parts[-1] and sum(widths[other] + 2 for other in [*parts[-1], place]) > room:
            parts.append([])
        parts[-1].append(place)
    return parts


def _text(entry: Entry) -> Text:
    text = Text(printable(entry.text))
    return text.append(f"\n{printable(entry.detail)}", style="dim") if entry.detail else text
