"""The rows of CSV, TSV and Excel: choose the delimiter or the sheet, find the header, and read the rows below it."""

import csv
import datetime
import io
import logging
import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, islice
from typing import Any, NamedTuple

from ..._internal.errors import InputError, suggest
from .. import limits
from .columns import PROMPT_NAMES, folded, is_named_in, listing, prompt_columns
from .source import Cells, PromptFile, Row, with_lf

logger = logging.getLogger(__name__)

HEADER_WITHIN = 20  # rows that are not empty
_NO_DELIMITER = "\0"  # which decoded text never holds
_LINE = re.compile(r"[^\n]*+\n+|[^\n]+")
_SENTENCE_END = re.compile(r"\s\S*[.?!]$|[。？！]$")
_PLAIN_NAME = re.compile(r"([^\W\d][\w.:()/%-]{0,59}( [\w.:()/%#-]{1,20}){0,3}(?<!\.)|#)?")
_TWICE = InputError("two columns have the name of one that is needed. Rename all but one.")
_NO_VALUE = "\0#"  # which no workbook's text holds
_UNCALCULATED = InputError(
    "the cell holds an error, or a formula with no saved result. Recalculate and save the workbook. If it is a prompt "
    "that begins with =, + or -, type an apostrophe before it."
)
_EXCEL_HINT = re.compile(r'"?sep=([^"\r\n])"?[,;\t]*(?=\r?\n)', re.IGNORECASE)


class Line(NamedTuple):
    """The cells of a row that is not empty, and the line on which it starts."""

    number: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)

    @property
    def has_plain_names(self) -> bool:
        return all(_PLAIN_NAME.fullmatch(folded(cell)) for cell in self.cells)


def _find_header(file: PromptFile, rows: Sequence[Line]) -> Line | None:
    """Return the first row that names the prompt's column, and that has no more than a title above it."""
    alone = None
    for index, row in enumerate(rows):
        is_named = any(prompt_columns(row.cells, name) for name in file.header or [file.column])
        if not is_named and not any(is_named_in(cell, file.column) for cell in row.cells):
            continue
        # Below a row that is as full, a cell such as "question" is more likely a value than a name.
        if file.column is None and any(above.filled >= max(row.filled, 2) for above in rows[:index]):
            break
        # A cell on its own, such as "Prompts", may be the title of a wider header.
        if row.filled == 1:
            alone = alone or row
        elif alone is None or row.has_plain_names:
            return row
    return alone


def _no_header(file: PromptFile, top: Sequence[Line] = ()) -> InputError:
    wanted = f"'{file.column}'" if file.column else f"for the prompts ({', '.join(file.header or PROMPT_NAMES)})"
    columns = next((f" {listing(Cells.fromkeys(row.cells))}" for row in top if row.filled > 1), "")
    return InputError(
        f"{file.path}: no header names a column {wanted}.{columns} If the file has a header, give the column's name "
        "with --column, and a text file's unusual delimiter with --delimiter. If it has none, add one."
    )


def _table(file: PromptFile, first: Line, header: Line, rows: Iterable[Line]) -> Iterator[Row]:
    """Yield the rows below `header`. `first` is the table's first row, which may be a title."""
    if header != first and first.filled >= header.filled:  # too wide to be surely a title
        cause = f"{file.unit.capitalize()}s above the header, which may be prompts and are not read"
        remedy = "Move the header to the top, or remove what is above it."
        file.doubt("unread-text", file.place(first.number), cause, remedy, header.number - first.number)
    elif header != first:
        logger.warning("%s: the header is on %s %d, so what is above is not read.", file.path, file.unit, header.number)
    is_prose = any(len(name.split()) > 6 or _SENTENCE_END.search(name.strip()) for name in header.cells)
    if is_prose and file.column is None and not file.header:
        remedy = "If it is the header, name the prompts' column with --column. If not, add a header above it."
        raise file.error(header.number, f"this may be a header or data. {remedy}")
    named = max(i for i, name in enumerate(header.cells) if name.strip()) + 1
    names = [name if name.strip() else f"column_{i}" for i, name in enumerate(header.cells[:named], start=1)]
    repeated = {name: _TWICE for name, count in Counter(names).items() if count > 1}
    again = list(map(folded, header.cells)) if header.filled > 1 else None
    for row in rows:
        if again and folded(row.cells[0]) == again[0] and list(map(folded, row.cells)) == again:
            continue  # Exports joined end to end repeat their header.
        if len(row.cells) != len(header.cells) or "".join(row.cells[named:]).strip():
            expected = named if len(row.cells) == len(header.cells) else len(header.cells)
            raise file.error(
                row.number,
                f"{len(row.cells)} cell(s), but the header on {file.unit} {header.number} has {expected}. Give each "
                "column one cell, and put double quotes around a prompt that holds the delimiter or a line break.",
            )
        values = [_UNCALCULATED if cell == _NO_VALUE else with_lf(cell) for cell in row.cells]
        cells = Cells(zip(names, values, strict=False), **repeated)
        cells.written = {with_lf(cell): cell for cell in row.cells if "\r" in cell}
        yield Row(file.place(row.number), cells)


def read_delimited(file: PromptFile, delimiters: str) -> Iterator[Row]:
    """Yield the rows of CSV or TSV. Of two `delimiters` that fit the header equally well, the first is taken."""
    text = file.text(keep_crlf=True)
    limits.require_within(file.path, rows=text.count("\n"))
    if hint := _EXCEL_HINT.match(text):
        text, delimiters = text[hint.end() :], hint[1] + delimiters.replace(hint[1], "")
    if file.delimiter is not None:
        delimiters = "\t" if file.delimiter.lower() in ("tab", "\\t") else file.delimiter
        if len(delimiters) != 1 or delimiters in '"\r\n':
            raise InputError(f"--delimiter {file.delimiter!r} is not one character, such as ';', or the word tab.")
    # The limit is global, and its default of 128 kB is less than a long prompt.
    csv.field_size_limit(max(csv.field_size_limit(), limits.LINE_BYTES))
    tops = {sign: list(islice(_rows(file, text, sign, is_trial=True), HEADER_WITHIN)) for sign in delimiters}
    if not any(tops.values()) and not any(_rows(file, text, delimiters[0])):
        return
    delimiter, header = _layout(file, tops)
    # A header typed as "id, text" shows that the space after a delimiter is no part of the cell.
    spaced = len(header.cells) > 1 and all(cell.startswith(" ") for cell in header.cells[1:])
    # With one column, nothing shows which delimiter the writer would have quoted, so none may cut a prompt.
    rows = _rows(file, text, delimiter if len(header.cells) > 1 else _NO_DELIMITER, spaced)
    rows = _minding_quotes(file, (row for row in rows if row.number > header.number), delimiter, spaced)
    yield from _table(file, tops[delimiter][0], header, rows)


def _minding_quotes(file: PromptFile, rows: Iterable[Line], delimiter: str, spaced: bool) -> Iterator[Line]:
    """Yield the rows, with a doubt where a quote that was meant as text may have joined several into one."""
    # In prose, a space or the line's end follows a comma.
    cut = re.compile(re.escape(delimiter) + ("" if spaced or delimiter == "\t" else "(?! |$)"))
    for row in rows:
        if "\n" in (written := delimiter.join(row.cells)) and (len(row.cells) > 1 or delimiter == "\t"):
            lines = [line for line in written.split("\n") if line.strip()]
            if len(lines) > 1 and all(len(cut.findall(line)) >= len(row.cells) - 1 for line in lines):
                cause = "Rows in which a quoted cell runs over lines that look like rows of their own"
                remedy = 'If its quotes are text, put double quotes around the cell, and write those inside as "". '
                remedy += "If it is one cell, pass --accept joined-rows."
                file.doubt("joined-rows", file.place(row.number), cause, remedy)
        yield row


def _layout(file: PromptFile, tops: dict[str, list[Line]]) -> tuple[str, Line]:
    """Return the delimiter and the header, from the first rows as each delimiter splits them."""
    named = {delimiter: row for delimiter, top in tops.items() if (row := _find_header(file, top))}
    wide = {delimiter: row for delimiter, row in named.items() if row.filled > 1}
    # These name no column of prompts. They are chosen so that the error can list the columns that they have.
    grids = {delimiter: row for delimiter, top in tops.items() if (row := _top_of_grid(top))}
    if named and file.column is not None:
        grids = {}
    if headers := wide or grids or named:
        delimiter, header = min(headers.items(), key=lambda item: (item[1].number, -len(item[1].cells)))
        below = next((row for row in tops[delimiter] if row.number > header.number), None)
        if file.column is None and below and header.filled == below.filled == 1 and prompt_columns(below.cells, None):
            raise file.error(below.number, f"this or line {header.number} may be the header. Name it with --column.")
        return delimiter, header
    raise _no_header(file)


def _top_of_grid(top: Sequence[Line]) -> Line | None:
    """Return the first row of several cells, if they read as names and every row below has as many."""
    header = next((row for row in top if row.filled > 1), None)
    # A space after the delimiter is how prose looks: "Hello, world".
    if header is None or not header.has_plain_names or any(cell.startswith(" ") for cell in header.cells):
        return None
    return header if {len(row.cells) for row in top if row.number > header.number} == {len(header.cells)} else None


def _rows(file: PromptFile, text: str, delimiter: str, spaced: bool = False, is_trial: bool = False) -> Iterator[Line]:
    """Yield the rows under one delimiter. A trial ends quietly at bad quoting, which a wrong delimiter causes too."""
    too_wide = f"the row is over the limit of {limits.COLUMNS:,} cells. Keep only the columns that you need."
    line, cuts, passed = 1, 0, 0

    def lines() -> Iterator[str]:
        nonlocal cuts, passed
        for written in map(re.Match.group, _LINE.finditer(text)):
            # Before the row is built. The bound is looser, as these may lie inside a quoted cell.
            if (cuts := cuts + written.count(delimiter)) > 50 * limits.COLUMNS:
                raise file.error(line, too_wide)
            passed += written.count("\n")
            yield written

    reader = csv.reader(lines(), delimiter=delimiter, skipinitialspace=spaced, strict=True)
    try:
        for cells in reader:
            if len(cells) > limits.COLUMNS:
                raise file.error(line, too_wide)
            if "".join(cells).strip():
                yield Line(line, cells)
            line, cuts = passed + 1, 0
    except csv.Error:
        if not is_trial:
            raise InputError(
                f"{file.place(line)}: a quoted cell is not closed within {limits.LINE_BYTES:,} characters, or goes on "
                'after its closing quote. Put double quotes around the whole cell, and write each one inside it as "".'
            ) from None


def read_excel(file: PromptFile) -> Iterator[Row]:
    with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which hold no text
        name, rows = _chosen_sheet(file)
    if not rows:
        return
    file.path, file.unit = f"{file.path}, sheet '{name}'", "row"
    if (header := _find_header(file, rows[:HEADER_WITHIN]) or _top_of_grid(rows[:HEADER_WITHIN])) is None:
        raise _no_header(file, rows[:HEADER_WITHIN])
    width, below = len(header.cells), [row for row in rows if row.number > header.number]
    if wider := [file.place(row.number) for row in below if len(row.cells) > width]:
        cause = "Rows with cells to the right of the header, which are not read"
        file.doubt("unread-text", wider[0], cause, "Name their column in the header, or clear them.", len(wider))
    cut = (Line(row.number, (row.cells + [""] * width)[:width]) for row in below)
    yield from _table(file, rows[0], header, (row for row in cut if row.filled))


def _chosen_sheet(file: PromptFile) -> tuple[str, list[Line]]:
    import openpyxl

    with zipfile.ZipFile(io.BytesIO(file.content)) as archive:  # which never unpacks more than the stated size
        limits.require_within(file.path, size=sum(member.file_size for member in archive.infolist()))
    # One view has the results of formulas, and only the other shows that a cell with no result is a formula.
    results, formulas = (
        openpyxl.load_workbook(io.BytesIO(file.content), read_only=True, data_only=only, keep_links=False)
        for only in (True, False)
    )

    def rows(name: str) -> Iterator[Line]:
        return _sheet_rows(file, results[name], formulas[name])

    names = [sheet.title for sheet in results.worksheets]
    if file.sheet is not None:
        found = [name for name in names if folded(name) == folded(file.sheet)]
        if not found:
            raise InputError(f"{file.path} has no sheet '{file.sheet}' for --sheet. {suggest(file.sheet, names)}")
        return found[0], list(rows(found[0]))
    tops = {name: list(islice(rows(name), HEADER_WITHIN)) for name in names}
    filled = [name for name, top in tops.items() if top]
    visible = [name for name in filled if results[name].sheet_state == "visible"] or filled
    found = [name for name in visible if _find_header(file, tops[name])] or visible
    if len(found) > 1:
        raise InputError(
            f"{file.path}: the sheets {', '.join(map(repr, found))} could each hold the prompts. Pick one with --sheet."
        )
    if unread := [name for name in filled if name not in found]:
        place, remedy = f"sheet {names.index(unread[0]) + 1}", "Name the one to read with --sheet."
        file.doubt("unread-text", place, "Sheets, hidden or not, that are not read", remedy, len(unread))
    return (found[0], list(rows(found[0]))) if found else ("", [])


def _sheet_rows(file: PromptFile, results: Any, formulas: Any) -> Iterator[Line]:
    for sheet in (results, formulas):
        sheet.reset_dimensions()  # some programs state a wrong size, which would cut the sheet
    size = 0
    for count in accumulate(map(len, results.values)):  # first, as a few far cells stand for millions of empty ones
        limits.require_within(file.path, cells=count)
    for number, (found, written) in enumerate(zip(results.rows, formulas.rows, strict=True), start=1):
        cells = [_cell_text(cell, source.data_type == "f") for cell, source in zip(found, written, strict=True)]
        size += sum(map(len, cells))  # a repeated string is stored once
        limits.require_within(file.path, size=size, rows=number)
        while cells and not cells[-1].strip():
            cells.pop()
        if cells:
            yield Line(number, cells)


def _cell_text(cell: Any, is_formula: bool) -> str:
    value = cell.value
    if cell.data_type == "e" or (is_formula and value is None and cell.data_type != "str"):
        return _NO_VALUE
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
    """Write the 15 digits that Excel keeps. Formats that change the meaning, 000 and %, are followed."""
    if shown.endswith("%"):
        return f"{100 * value:.15g}%"
    if abs(value) < 1e21 and value == int(value):
        return str(int(value)).zfill(len(shown) if re.fullmatch("0+", shown) else 0)
    return f"{value:.15g}"
