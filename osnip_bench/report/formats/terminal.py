"""Tables for a terminal. Names and notes are never read as markup."""

import io
import sys
from collections.abc import Sequence
from dataclasses import replace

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
        for part in _parts(table, max(console.width, FILE_WIDTH)):
            console.print()
            console.print(_grid(part, console.width), crop=False)
        if table.notes:
            console.print()
        for note in table.notes:
            console.print(Text(printable(note)))


def as_text(tables: Sequence[Table], width: int = FILE_WIDTH) -> str:
    stream = io.StringIO()
    print_tables(tables, Console(file=stream, width=width, color_system=None, force_jupyter=False))
    return "\n".join(line.rstrip() for line in stream.getvalue().splitlines())


def _parts(table: Table, width: int) -> list[Table]:
    """A table that is too wide goes on below, with its names repeated."""
    if not table.columns:
        return []
    widths = [_widest(table, place) + 2 for place in range(len(table.columns))]
    names = list(range(table.labels))
    room = width + 2 - min(sum(widths[: table.labels]), width // 2)
    return [
        replace(
            table,
            columns=[table.columns[place] for place in names + part],
            rows=[[row[place] for place in names + part] for row in table.rows],
        )
        for part in _filled(widths, table.labels, room)
    ]


def _filled(widths: Sequence[int], first: int, room: int) -> list[list[int]]:
    """The columns from `first` on, in runs that fit `room`."""
    parts: list[list[int]] = [[]]
    for place in range(first, len(widths)):
        if parts[-1] and sum(widths[other] for other in [*parts[-1], place]) > room:
            parts.append([])
        parts[-1].append(place)
    if len(parts) > 1 and len(parts[-1]) == 1 and len(parts[-2]) > 2 and sum(widths[-2:]) <= room:
        parts[-1].insert(0, parts[-2].pop())  # no column is left on its own
    return parts


def _widest(table: Table, place: int) -> int:
    lines = [line for row in table.rows for line in _text(row[place]).plain.splitlines()]
    return max(Text(line).cell_len for line in [printable(table.columns[place]), *lines])


def _grid(table: Table, width: int) -> rich.table.Table:
    """Names fold in a narrow terminal. Numbers are never cut: the table grows past the edge instead."""
    grid = rich.table.Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    rows = [[_text(entry) for entry in row] for row in table.rows]
    least = 0
    for place, name in enumerate(table.columns):
        widest = _widest(table, place)
        if place < table.labels:
            grid.add_column(Text(printable(name)), overflow="fold", min_width=min(widest, 11))
        else:
            grid.add_column(Text(printable(name)), justify="right", no_wrap=True, min_width=widest)
        least += (grid.columns[-1].min_width or 0) + 2
    if least - 2 > width:
        grid.width = least - 2
    for row in rows:
        grid.add_row(*row)
    return grid


def _text(entry: Entry) -> Text:
    text = Text(printable(entry.text))
    return text.append(f"\n{printable(entry.detail)}", style="dim") if entry.detail else text
