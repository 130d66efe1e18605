"""Tables: find the header of a CSV or TSV file, and read the rows below it."""

import csv
import io
import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from osnip_bench.data import file_limits
from osnip_bench.data.file_columns import (
    PROMPT_NAMES,
    are_plain_names,
    folded,
    listing,
    path_below,
    prompt_column,
    prompt_columns,
    secrets_column,
    warn_of_roles,
)
from osnip_bench.data.file_objects import field_of
from osnip_bench.data.file_records import PromptFile, Record, at
from osnip_bench._internal.errors import InputError

logger = logging.getLogger(__name__)

HEADER_WITHIN = 20  # rows that are not empty
_NO_DELIMITER = "\0"  # which decoded text never holds
_SENTENCE_END = re.compile(r"\s\S*[.?!]$|[。？！]$")
_EXCEL_HINT = re.compile(r'"?sep=([^"\n])"?[,;\t]*(?=\n)', re.IGNORECASE)


@dataclass(frozen=True)
class Row:
    """The cells of a row that is not empty, and the line on which it starts."""

    line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)


def csv_records(file: PromptFile) -> Iterator[Record]:
    return _delimited_records(file, ",;\t|")


def tsv_records(file: PromptFile) -> Iterator[Record]:
    return _delimited_records(file, "\t,;|")


def find_header(rows: Sequence[Row], column: str | None) -> Row | None:
    """The first row that names the prompt's column, and that has no more than a title above it."""
    alone = None
    for index, row in enumerate(rows):
        if not prompt_columns(row.cells, column):
            continue
        # Below a row that is as full, a cell such as "question" is more likely a value than a name.
        if column is None and any(above.filled >= max(row.filled, 2) for above in rows[:index]):
            break
        # A cell on its own, such as "Prompts", may be the title of a wider header.
        if row.filled == 1:
            alone = alone or row
        elif alone is None or are_plain_names(row.cells):
            return row
    return alone


def no_header(file: PromptFile, top: Sequence[Row] = (), advice: str = "") -> InputError:
    """The error for a table in which `find_header` finds none."""
    wanted = f"'{file.column}'" if file.column is not None else f"for the prompts ({', '.join(PROMPT_NAMES)})"
    first = next((row for row in top if row.filled > 1), None)
    columns = f" {listing(first.cells)}" if first and are_plain_names(first.cells) else ""
    return InputError(
        f"{file.path}: no header names a column {wanted}.{columns} If the file has a header, give the column's name "
        f"with --column{advice}. If it has none, add one, or use a .txt file with one prompt per line."
    )


def table_records(file: PromptFile, first: Row, header: Row, rows: Iterable[Row]) -> Iterator[Record]:
    """A record for each of the rows below `header`. `first` is the table's first row, which may be a title."""
    with at(file.place(header.line)):
        text, secrets = prompt_column(header.cells, file.column), secrets_column(header.cells)
    if header != first:
        logger.warning(
            "%s: the header is on %s %d, so what is above it is not read.", file.path, file.unit, header.line
        )
    warn_of_roles(file.path, header.cells, header.cells[text])
    path = path_below(header.cells[text], file.column)
    if file.column is None and any(
        len(name.split()) > 6 or _SENTENCE_END.search(name.strip()) for name in header.cells
    ):
        raise file.error(
            header.line,
            "this may be a header or data. If it is the header, name the prompts' column with --column. "
            "If not, add a header above it.",
        )
    named = max(i for i, name in enumerate(header.cells) if name.strip() or i == text) + 1
    for row in rows:
        if header.filled > 1 and list(map(folded, row.cells)) == list(map(folded, header.cells)):
            continue  # Exports joined end to end repeat their header.
        if len(row.cells) != len(header.cells) or any(cell.strip() for cell in row.cells[named:]):
            expected = named if len(row.cells) == len(header.cells) else len(header.cells)
            raise file.error(
                row.line,
                f"{len(row.cells)} cell(s), but the header on {file.unit} {header.line} has {expected}. Give each "
                "column one cell, and put double quotes around a prompt that holds the delimiter or a line break.",
            )
        with at(place := file.place(row.line)):
            found = field_of(row.cells[text], path, None if secrets is None else row.cells[secrets])
        yield Record(place, *found)


def _delimited_records(file: PromptFile, delimiters: str) -> Iterator[Record]:
    text = file.text()
    file_limits.require_within(file.path, rows=text.count("\n"))
    if hint := _EXCEL_HINT.match(text):
        text, delimiters = text[hint.end() :], hint[1] + delimiters.replace(hint[1], "")
    if file.delimiter is not None:
        delimiters = "\t" if file.delimiter.lower() in ("tab", "\\t") else file.delimiter
        if len(delimiters) != 1 or delimiters in '"\r\n':
            raise InputError(f"--delimiter {file.delimiter!r} is not one character, such as ';', or the word tab.")
    # The limit is global, and its default of 128 kB is less than a long prompt.
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    tops = {delimiter: _top(file, text, delimiter) for delimiter in delimiters}
    if not any(tops.values()) and not any(_rows(file, text, delimiters[0])):
        return
    delimiter, header = _layout(file, tops)
    # A header typed as "id, text" shows that the space after a delimiter is no part of the cell.
    spaced = len(header.cells) > 1 and all(cell.startswith(" ") for cell in header.cells[1:])
    # With one column, nothing shows which delimiter the writer would have quoted, so none may cut a prompt.
    rows = _rows(file, text, delimiter if len(header.cells) > 1 else _NO_DELIMITER, spaced)
    yield from table_records(file, tops[delimiter][0], header, (row for row in rows if row.line > header.line))


def _layout(file: PromptFile, tops: dict[str, list[Row]]) -> tuple[str, Row]:
    """The delimiter and the header, from the first rows as each delimiter splits them."""
    named = {delimiter: row for delimiter, top in tops.items() if (row := find_header(top, file.column))}
    wide = {delimiter: row for delimiter, row in named.items() if row.filled > 1}
    # These name no column of prompts. They are chosen so that the error can list the columns that they have.
    grids = {delimiter: row for delimiter, top in tops.items() if (row := _top_of_grid(top))}
    if named and file.column is not None:
        grids = {}
    if headers := wide or grids or named:
        delimiter, header = min(headers.items(), key=lambda item: (item[1].line, -len(item[1].cells)))
        if header.filled == 1 and file.column is None:
            _refuse_second_name(file, header, tops[delimiter])
        return delimiter, header
    raise no_header(file, advice=", and any unusual delimiter with --delimiter")


def _top_of_grid(top: Sequence[Row]) -> Row | None:
    """The first row of several cells, if they read as names and every row below has as many."""
    header = next((row for row in top if row.filled > 1), None)
    # A space after the delimiter is how prose looks: "Hello, world".
    if header is None or not are_plain_names(header.cells) or any(cell.startswith(" ") for cell in header.cells):
        return None
    return header if {len(row.cells) for row in top if row.line > header.line} == {len(header.cells)} else None


def _refuse_second_name(file: PromptFile, header: Row, top: Sequence[Row]) -> None:
    below = next((row for row in top if row.line > header.line), None)
    if below and below.filled == 1 and prompt_columns(below.cells, None):
        raise file.error(below.line, f"this line or line {header.line} may be the header. Name it with --column.")


def _top(file: PromptFile, text: str, delimiter: str) -> list[Row]:
    top: list[Row] = []
    # A wrong delimiter makes sound quoting look broken. Under the right one, the full read reports the fault.
    with suppress(InputError):
        for row in islice(_rows(file, text, delimiter), HEADER_WITHIN):
            top.append(row)
    return top


def _rows(file: PromptFile, text: str, delimiter: str, spaced: bool = False) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=spaced, strict=True)
    line = 1
    try:
        for cells in reader:
            if (row := Row(line, cells)).filled:
                yield row
            line = reader.line_num + 1
    except csv.Error:
        raise file.error(
            line,
            "a quoted cell is not closed, or goes on after its closing quote. "
            'Put double quotes around the whole cell, and write each one inside it as "".',
        ) from None
