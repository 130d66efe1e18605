"""The rows of plain text, JSON Lines, JSON and Parquet."""

from collections.abc import Iterator
from json import JSONDecodeError
from typing import Any

from ..._internal.errors import InputError
from .. import limits
from .chats import chat_in
from .columns import listing, path_below, prompt_columns
from .mark_fields import has_marks
from .source import PromptFile, Row, at, parse_json, parsed


def read_text(file: PromptFile) -> Iterator[Row]:
    return (Row(row.place, row.value.rstrip()) for row in _lines(file, file.text()))


def read_json_lines(file: PromptFile, text: str | None = None) -> Iterator[Row]:
    streamed = (row for row in file.numbered(file.lines or ()) if row.value.strip())
    for row in streamed if file.lines else _lines(file, text or file.text()):
        with at(row.place):
            if row.value.strip() in ("[", "{"):
                raise InputError("a JSON list or indented JSON. Name the file .json, or write one value on each line.")
            value = parse_json(row.value)
        yield Row(row.place, value)


def _lines(file: PromptFile, text: str) -> Iterator[Row]:
    limits.require_within(file.path, rows=text.count("\n"))
    # Not `splitlines`, which also breaks at U+2028 and form feeds. Files joined by `cat` keep their byte-order marks.
    return (row for row in file.numbered(text.replace("\n\ufeff", "\n").split("\n")) if row.value.strip())


def read_json(file: PromptFile) -> Iterator[Row]:
    text = file.text()
    try:
        value = parse_json(text) if text.strip() else []
    except InputError as error:
        if not isinstance(error.__cause__, JSONDecodeError):
            raise InputError(f"{file.path}: {error}") from None
        if isinstance(parsed(first := text.lstrip().partition("\n")[0]), dict | list) or first.startswith('"'):
            return read_json_lines(file, text)
        raise file.error(error.__cause__.lineno, str(error)) from None
    with at(str(file.path)):
        items, file.column = _unwrapped(value, file.column) or ([value], file.column)
    limits.require_within(file.path, rows=len(items))
    file.unit = "item"
    return file.numbered(items)


def _unwrapped(value: Any, column: str | None) -> tuple[list[Any], str | None] | None:
    """Return the list of rows, and the part of `column` that applies to each. None if `value` is the only row."""
    if isinstance(value, list):
        is_whole = column.startswith(("[]", "[*]", "[?")) if column else chat_in(value)
        return None if is_whole else (value, column)
    if not isinstance(value, dict) or has_marks(value):
        return None
    names = prompt_columns(value, column)
    if column is not None and names:
        return _unwrapped(value[names[0]], path_below(names[0], column))
    if any(map(chat_in, value.values())):
        return None  # one request, perhaps with its answer
    lists = [name for name, inner in value.items() if isinstance(inner, list) and inner]
    tables = [name for name in lists if isinstance(value[name][0], dict)]
    if names:  # a list of tags beside the prompts is no rival, but a list of objects may be
        names += [name for name in tables if name not in names and prompt_columns(value[name][0], None)]
    elif len(value) == 1:
        names = list(value)
    if len(names := names or tables or lists) > 1:
        raise InputError(
            f"several fields could hold the prompts. {listing(names)} Pick one with --column NAME, or NAME.FIELD "
            "for a list of objects."
        )
    return _unwrapped(value[names[0]], column) if names else None


def read_parquet(file: PromptFile) -> Iterator[Row]:
    import pyarrow.parquet

    file.unit = "row"
    metadata = pyarrow.parquet.read_metadata(pyarrow.BufferReader(file.content))
    groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
    chunks = [group.column(number) for group in groups for number in range(group.num_columns)]
    limits.require_within(
        file.path,
        size=sum(chunk.total_uncompressed_size for chunk in chunks),
        rows=metadata.num_rows,
        cells=sum(chunk.num_values for chunk in chunks),
    )
    # The stated size counts a repeated string once. As a dictionary, it can be measured before it is repeated.
    repeated = {chunk.path_in_schema for chunk in chunks if chunk.has_dictionary_page}
    reader = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(file.content), read_dictionary=sorted(repeated))
    if len(set(names := reader.schema_arrow.names)) < len(names):
        raise InputError(f"{file.path} has two columns of the same name. Rename one.")
    size = first = 0
    for number in range(len(groups)):
        table = reader.read_row_group(number, use_threads=False)
        size += sum(_arrow_size(array) for column in table.columns for array in column.chunks)
        limits.require_within(file.path, size=size)
        columns = [
            [valid or None for valid in column.is_valid().to_pylist()]
            if pyarrow.types.is_temporal(column.type)  # never a prompt, and Python cannot hold every one
            else column.to_pylist()
            for column in table.columns
        ]
        for row, values in enumerate(zip(*columns, strict=True), start=first + 1):
            if any(value not in (None, "") for value in values):
                yield Row(file.place(row), dict(zip(names, values, strict=True)))
        first += table.num_rows


def _arrow_size(array: Any) -> int:
    """Return the size in bytes, with each dictionary written out."""
    import pyarrow.compute

    if pyarrow.types.is_dictionary(array.type):
        lengths = pyarrow.compute.binary_length(array.dictionary).take(array.indices)
        return int(pyarrow.compute.sum(lengths).as_py() or 0)
    if pyarrow.types.is_struct(array.type):
        return sum(map(_arrow_size, array.flatten()))
    return _arrow_size(array.values) if hasattr(array, "values") else int(array.nbytes)
