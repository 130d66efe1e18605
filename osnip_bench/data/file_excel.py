"""Excel workbooks: choose the sheet, and read its cells as text."""

import datetime
import io
import logging
import re
import warnings
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

from osnip_bench.data import file_limits
from osnip_bench.data.file_columns import folded
from osnip_bench.data.file_records import PromptFile, Record, with_lf
from osnip_bench.data.file_tables import HEADER_WITHIN, Row, find_header, no_header, table_records
from osnip_bench._internal.errors import InputError, suggest

logger = logging.getLogger(__name__)


class _NoValue(str):
    """Stands for a cell that has an error or an uncalculated formula. It is a fault only where it is needed."""


def excel_records(file: PromptFile) -> Iterator[Record]:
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
    for record in table_records(file, rows[0], header, (row for row in below if row.filled)):
        if isinstance(record.text, _NoValue) or isinstance(record.secrets, _NoValue):
            raise InputError(
                f"{record.place}: the cell holds an error, or a formula with no saved result. Recalculate and save "
                "the workbook. If it is a prompt that begins with =, + or -, type an apostrophe before it."
            )
        yield record


def _chosen_sheet(file: PromptFile) -> tuple[str, list[Row]]:
    import openpyxl

    with zipfile.ZipFile(io.BytesIO(file.content)) as archive:  # which never unpacks more than the stated size
        file_limits.require_within(file.path, size=sum(member.file_size for member in archive.infolist()))
    # One view has the results of formulas, and only the other shows that a cell with no result is a formula.
    results, formulas = (
        openpyxl.load_workbook(io.BytesIO(file.content), read_only=True, data_only=only, keep_links=False)
        for only in (True, False)
    )

    def rows(name: str) -> Iterator[Row]:
        return _rows(file, results[name], formulas[name])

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
    if len(filled) > 1:
        logger.warning("%s: only the sheet '%s' is read. --sheet picks another.", file.path, found[0])
    return (found[0], list(rows(found[0]))) if found else ("", [])


def _rows(file: PromptFile, results: Any, formulas: Any) -> Iterator[Row]:
    for sheet in (results, formulas):
        sheet.reset_dimensions()  # some programs state a wrong size, which would cut the sheet
    size = count = 0
    for number, (found, written) in enumerate(zip(results.rows, formulas.rows, strict=True), start=1):
        cells = [_text(cell, source.data_type == "f") for cell, source in zip(found, written, strict=True)]
        size, count = size + sum(map(len, cells)), count + len(cells)  # a repeated string is stored once
        file_limits.require_within(file.path, size=size, rows=number, cells=count)
        while cells and not cells[-1].strip():
            cells.pop()
        if cells:
            yield Row(number, cells)


def _text(cell: Any, is_formula: bool) -> str:
    value = cell.value
    if cell.data_type == "e" or (is_formula and value is None and cell.data_type != "str"):
        return _NoValue("#")
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        return _number(value, cell.number_format or "")
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    # This is how a workbook spells a CR.
    return with_lf(str(value).replace("_x000D_", "\r"))


def _number(value: float, shown: str) -> str:
    """With the 15 digits that Excel keeps. Formats that change the meaning, 000 and %, are followed."""
    if shown.endswith("%"):
        return f"{100 * value:.15g}%"
    if abs(value) < 1e21 and value == int(value):
        return str(int(value)).zfill(len(shown) if re.fullmatch("0+", shown) else 0)
    return f"{value:.15g}"
