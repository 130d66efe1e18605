"""Readers of CSV, TSV and Excel: choose the delimiter or the sheet, find the header, and read the rows below it."""

import csv
import datetime
import io
import logging
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from ..._internal.errors import InputError, suggest
from .. import limits
from .chats import system_beside
from .columns import (
    PROMPT_NAMES,
    are_plain_names,
    fields_beside,
    folded,
    listing,
    path_below,
    prompt_column,
    prompt_columns,
)
from .mark_fields import holds_marks
from .names import header_listing
from .objects import field_of, is_log
from .source import PromptFile, RawPrompt, at, with_lf

logger = logging.getLogger(__name__)

HEADER_WITHIN = 20  # rows that are not empty
_NO_DELIMITER = "\0"  # which decoded text never holds
_LINE = re.compile(r"[^\n]*+\n+|[^\n]+")
_SENTENCE_END = re.compile(r"\s\S*[.?!]$|[。？！]$")
_EXCEL_HINT = re.compile(r'"?sep=([^"\r\n])"?[,;\t]*(?=\r?\n)', re.IGNORECASE)


@dataclass(frozen=True)
class Row:
    """The cells of a row that is not empty, and the line on which it starts."""

    line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)


def read_csv(file: PromptFile) -> Iterator[RawPrompt]:
    return _read_delimited(file, ",;\t|")


def read_tsv(file: PromptFile) -> Iterator[RawPrompt]:
    return _read_delimited(file, "\t,;|")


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
    columns = f" {header_listing(first.cells)}" if first else ""
    return InputError(
        f"{file.path}: no header names a column {wanted}.{columns} If the file has a header, give the column's name "
        f"with --column{advice}. If it has none, add one, or use a .txt file with one prompt per line."
    )


@contextmanager
def _showing_no_data(header: Row) -> Iterator[None]:
    """A JSON object's keys are surely names, but a table's first row may be data, so errors list less of it."""
    try:
        yield
    except InputError as error:
        raise InputError(str(error).replace(listing(header.cells), header_listing(header.cells))) from None


def read_table(file: PromptFile, first: Row, header: Row, rows: Iterable[Row]) -> Iterator[RawPrompt]:
    """A raw prompt for each of the rows below `header`. `first` is the table's first row, which may be a title."""
    with at(file.place(header.line)), _showing_no_data(header):
        text = prompt_column(header.cells, file.column)
        ids = None if file.id_column is None else prompt_column(header.cells, file.id_column, "--id-column")
    if header != first and first.filled >= header.filled:  # too wide to be surely a title
        cause = f"{file.unit.capitalize()}s above the header, which may be prompts and are not read"
        remedy = "Move the header to the top, or remove what is above it."
        file.doubts.add("unread-text", file.place(first.line), cause, remedy, header.line - first.line)
    elif header != first:
        logger.warning(
            "%s: the header is on %s %d, so what is above it is not read.", file.path, file.unit, header.line
        )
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
            written = row.cells[text] if path is None and "\r" in row.cells[text] else None
            found, inner = field_of(row.cells[text] if written is None else with_lf(written), path)
            fields = fields_beside(header.cells, row.cells, text)
            fields |= {f"{header.cells[text]}.{name}": value for name, value in inner.items()}
            own_id = None
            if ids is not None:
                own_id, _ = field_of(row.cells[ids], path_below(header.cells[ids], file.id_column), flag="--id-column")
        system = system_beside(dict(zip(header.cells, row.cells, strict=True))) if is_log(found) else None
        yield RawPrompt(place, found, fields, id=own_id, written=written, system=system)


def _read_delimited(file: PromptFile, delimiters: str) -> Iterator[RawPrompt]:
    text = file.text(keep_crlf=True)
    limits.require_within(file.path, rows=text.count("\n"))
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
    rows = _minding_quotes(file, (row for row in rows if row.line > header.line), delimiter, spaced)
    yield from read_table(file, tops[delimiter][0], header, rows)


def _minding_quotes(file: PromptFile, rows: Iterable[Row], delimiter: str, spaced: bool) -> Iterator[Row]:
    """The rows, with a doubt where a quote that was meant as text may have joined several into one."""
    # In prose, a space or the line's end follows a comma.
    cut = re.compile(re.escape(delimiter) + ("" if spaced or delimiter == "\t" else "(?! |$)"))
    for row in rows:
        if "\n" in (written := delimiter.join(row.cells)) and (len(row.cells) > 1 or delimiter == "\t"):
            lines = [line for line in written.split("\n") if line.strip()]
            if len(lines) > 1 and all(len(cut.findall(line)) >= len(row.cells) - 1 for line in lines):
                file.doubts.add(
                    "joined-rows",
                    file.place(row.line),
                    "Rows in which a quoted cell runs over lines that look like rows of their own",
                    'If its quotes are text, put double quotes around the cell, and write those inside as "". '
                    "If it is one cell, pass --accept joined-rows.",
                )
        yield row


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
    with suppress(_QuotingError):
        for row in islice(_rows(file, text, delimiter), HEADER_WITHIN):
            top.append(row)
    return top


class _QuotingError(InputError):
    """The quotes of a row do not pair up, under one delimiter."""


def _rows(file: PromptFile, text: str, delimiter: str, spaced: bool = False) -> Iterator[Row]:
    too_wide = f"the row is over the limit of {limits.COLUMNS:,} cells. Keep only the columns that you need."
    line, cuts, passed = 1, 0, 0

    def lines() -> Iterator[str]:
        nonlocal cuts, passed
        for found in _LINE.finditer(text):
            # Before the row is built. The bound is looser, as these may lie inside a quoted cell.
            if (cuts := cuts + (each := found[0]).count(delimiter)) > 50 * limits.COLUMNS:
                raise file.error(line, too_wide)
            passed += each.count("\n")
            yield each

    reader = csv.reader(lines(), delimiter=delimiter, skipinitialspace=spaced, strict=True)
    try:
        for cells in reader:
            if len(cells) > limits.COLUMNS:
                raise file.error(line, too_wide)
            if "".join(cells).strip():
                yield Row(line, cells)
            line, cuts = passed + 1, 0
    except csv.Error:
        raise _QuotingError(
            f"{file.place(line)}: a quoted cell is not closed, or goes on after its closing quote. "
            'Put double quotes around the whole cell, and write each one inside it as "".'
        ) from None


class _NoValue(str):
    """Stands for a cell that has an error or an uncalculated formula. It is a fault only where it is needed."""


def read_excel(file: PromptFile) -> Iterator[RawPrompt]:
    try:
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which hold no text
            name, rows = _chosen_sheet(file)
    except InputError:
        raise
    except Exception:  # openpyxl's errors share no base class, and may quote a cell
        raise InputError(
            f"{file.path} is damaged, has a password or is not an .xlsx workbook. Save it again as .xlsx or CSV."
        ) from None
    if not rows:
        return
    file = replace(file, path=f"{file.path}, sheet '{name}'", unit="row")
    header = find_header(rows[:HEADER_WITHIN], file.column)
    if header is None:
        raise no_header(file, rows[:HEADER_WITHIN])
    # No delimiter can cut a cell here, so what lies to the right of the header is a note, and no lost text.
    width = len(header.cells)
    below = (Row(row.line, (row.cells + [""] * width)[:width]) for row in rows if row.line > header.line)
    for raw in read_table(file, rows[0], header, (row for row in below if row.filled)):
        marks = [cell for name, cell in raw.fields.items() if holds_marks(name, cell)]
        if any(isinstance(cell, _NoValue) for cell in (raw.text, raw.id, *marks)):
            raise InputError(
                f"{raw.place}: the cell holds an error, or a formula with no saved result. Recalculate and save "
                "the workbook. If it is a prompt that begins with =, + or -, type an apostrophe before it."
            )
        yield raw


def _chosen_sheet(file: PromptFile) -> tuple[str, list[Row]]:
    import openpyxl

    with zipfile.ZipFile(io.BytesIO(file.content)) as archive:  # which never unpacks more than the stated size
        limits.require_within(file.path, size=sum(member.file_size for member in archive.infolist()))
    # One view has the results of formulas, and only the other shows that a cell with no result is a formula.
    results, formulas = (
        openpyxl.load_workbook(io.BytesIO(file.content), read_only=True, data_only=only, keep_links=False)
        for only in (True, False)
    )

    def rows(name: str) -> Iterator[Row]:
        return _sheet_rows(file, results[name], formulas[name])

    names = [sheet.title for sheet in results.worksheets]
    if file.sheet is not None:
        found = [name for name in names if folded(name) == folded(file.sheet)]
        if not found:
            raise InputError(f"{file.path} has no sheet '{file.sheet}' for --sheet. {suggest(file.sheet, names)}")
        return found[0], list(rows(found[0]))
    tops = {name: list(islice(rows(name), HEADER_WITHIN)) for name in names if results[name].sheet_state == "visible"}
    filled = [name for name, top in tops.items() if top]
    found = [name for name in filled if find_header(tops[name], file.column)] or filled
    if len(found) > 1:
        raise InputError(
            f"{file.path}: the sheets {', '.join(map(repr, found))} could each hold the prompts. Pick one with --sheet."
        )
    if unread := [name for name in filled if name not in found]:
        place = f"sheet {names.index(unread[0]) + 1}"
        file.doubts.add(
            "unread-text", place, "Sheets that are not read", "Name the one to read with --sheet.", len(unread)
        )
    return (found[0], list(rows(found[0]))) if found else ("", [])


def _sheet_rows(file: PromptFile, results: Any, formulas: Any) -> Iterator[Row]:
    for sheet in (results, formulas):
        sheet.reset_dimensions()  # some programs state a wrong size, which would cut the sheet
    size = count = 0
    for number, (found, written) in enumerate(zip(results.rows, formulas.rows, strict=True), start=1):
        cells = [_cell_text(cell, source.data_type == "f") for cell, source in zip(found, written, strict=True)]
        size, count = size + sum(map(len, cells)), count + len(cells)  # a repeated string is stored once
        limits.require_within(file.path, size=size, rows=number, cells=count)
        while cells and not cells[-1].strip():
            cells.pop()
        if cells:
            yield Row(number, cells)


def _cell_text(cell: Any, is_formula: bool) -> str:
    value = cell.value
    if cell.data_type == "e" or (is_formula and value is None and cell.data_type != "str"):
        return _NoValue("#")
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        return _number_text(value, cell.number_format or "")
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    # This is how a workbook spells a CR.
    return with_lf(str(value).replace("_x000D_", "\r"), keep_crlf=True)


def _number_text(value: float, shown: str) -> str:
    """With the 15 digits that Excel keeps. Formats that change the meaning, 000 and %, are followed."""
    if shown.endswith("%"):
        return f"{100 * value:.15g}%"
    if abs(value) < 1e21 and value == int(value):
        return str(int(value)).zfill(len(shown) if re.fullmatch("0+", shown) else 0)
    return f"{value:.15g}"
