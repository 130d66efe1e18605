"""Readers of plain text, JSON Lines, JSON and Parquet, and finding the prompt's field in a series of objects."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from ..._internal.errors import InputError
from .. import limits
from .chats import chat_in, is_tree, spells_chat, system_beside
from .columns import fields_beside, folded, listing, path_below, prompt_column, prompt_columns
from .mark_fields import SECRET_FIELDS, holds_marks
from .names import is_field_name
from .source import NotJsonError, PromptFile, RawPrompt, at, parse_cell, parse_json

_ANSWER = re.compile("output|response|completion", re.IGNORECASE)


def read_objects(file: PromptFile, values: Iterable[tuple[int, object]]) -> Iterator[RawPrompt]:
    """`values` come with their numbers. The first object settles the field, so that prompts never mix fields."""
    column = file.column
    for number, value in values:
        with at(place := file.place(number)):
            if isinstance(value, dict):
                if column is None:
                    column = _first_field(value)
                elif file.column is None and not prompt_columns(list(value), column):
                    name = repr(folded(column)) if is_field_name(column) else "for the prompt"
                    raise InputError(f"no field {name}, as in the {file.unit}s above. Add it.")
                own_id = file.id_column and field_of(value, file.id_column, flag="--id-column")[0]
                raw = RawPrompt(place, *field_of(value, column), id=own_id)
            elif not isinstance(value, str) and not chat_in(value):
                raise InputError(f"a JSON {type(value).__name__}. Write a string, an object or a list of messages.")
            elif file.column is not None:
                raise InputError(f"not an object, so it has no field '{file.column}'. Drop --column.")
            elif file.id_column is not None:
                raise InputError(f"not an object, so it has no field '{file.id_column}'. Drop --id-column.")
            else:
                raw = RawPrompt(place, value, literal=isinstance(value, str))
        yield replace(raw, system=system_beside(value)) if is_log(raw.text) else raw


def is_log(value: object) -> bool:
    """Whether `value` may be a conversation, and not a plain prompt."""
    return isinstance(value, list | dict) or spells_chat(value)


def field_of(value: Any, path: str | None, flag: str = "--column") -> tuple[object, dict[str, object]]:
    """What a dotted path leads to, and the other fields on the way there, by dotted name and the nearest last."""
    fields: dict[str, object] = {}
    above = ""
    while path:
        while isinstance(value, str):  # traces encode their JSON twice
            value = parse_cell(value)
        step, _, rest = path.partition(".")
        if isinstance(value, list) and step.isdecimal() and int(step) < len(value):
            value, path, above = value[int(step)], rest, f"{above}{step}."
        elif isinstance(value, dict):
            names, inner = list(map(str, value)), list(value.values())
            found = prompt_column(names, path, flag)
            fields |= fields_beside(names, inner, found, above)
            above += f"{names[found]}."
            value, path = inner[found], path_below(names[found], path)
        else:
            raise InputError(f"no object here has the field '{path}'. Add it, or pick another with {flag}.")
    return value, fields


def _first_field(value: dict[str, Any]) -> str:
    names = list(value)
    if not prompt_columns(names, None):
        chats = list(_chat_paths(value))
        if len(asked := [path for path in chats if not _ANSWER.search(path)] or chats) == 1:
            return asked[0]
    return names[prompt_column(names, None)]


def _chat_paths(value: dict[str, Any]) -> Iterator[str]:
    for name, inner in value.items():
        if isinstance(inner, dict) and not is_tree(inner):
            yield from (f"{name}.{path}" for path in _chat_paths(inner))
        elif chat_in(inner) or spells_chat(inner):
            yield name


def read_text(file: PromptFile) -> Iterator[RawPrompt]:
    if file.column is not None or file.id_column is not None:
        flag = "--id-column" if file.column is None else "--column"
        raise InputError(f"{file.path} is plain text and has no columns. Drop {flag}, or rename it to .csv or .tsv.")
    for number, line in _lines(file, file.text()):
        yield RawPrompt(file.place(number), line.rstrip(), literal=True)


def read_json_lines(file: PromptFile) -> Iterator[RawPrompt]:
    return read_objects(file, json_lines(file, file.text()))


def json_lines(file: PromptFile, text: str) -> Iterator[tuple[int, object]]:
    for number, line in _lines(file, text):
        with at(file.place(number)):
            if (line.lstrip().startswith("[") and not spells_chat(line)) or line.strip() == "{":
                raise InputError("a JSON list or indented JSON. Name the file .json, or write one value on each line.")
            value = parse_json(line)
        yield number, value


def _lines(file: PromptFile, text: str) -> Iterator[tuple[int, str]]:
    limits.require_within(file.path, rows=text.count("\n"))
    # Not `splitlines`, which also breaks at U+2028 and form feeds. Files joined by `cat` keep their byte-order marks.
    for number, line in enumerate(text.replace("\n\ufeff", "\n").split("\n"), start=1):
        if line.strip():
            yield number, line


def read_json(file: PromptFile) -> Iterable[RawPrompt]:
    text = file.text()
    if not text.strip():
        return []
    try:
        value = parse_json(text)
    except NotJsonError as error:
        if _is_json(text.lstrip().partition("\n")[0]):
            return read_objects(file, json_lines(file, text))
        raise file.error(error.line, str(error)) from None
    except InputError as error:
        raise InputError(f"{file.path}: {error}") from None
    with at(str(file.path)):
        items, column = _unwrapped(value, file.column) or ([value], file.column)
    limits.require_within(file.path, rows=len(items))
    return read_objects(replace(file, column=column, unit="item"), enumerate(items, start=1))


def _is_json(line: str) -> bool:
    try:
        parse_json(line)
    except InputError:
        return False
    return True


def _unwrapped(value: Any, column: str | None) -> tuple[list[Any], str | None] | None:
    """The list of items, and the part of `column` that applies to each. None if `value` is itself the only item."""
    if isinstance(value, list):
        return None if chat_in(value) and column is None else (value, column)
    if not isinstance(value, dict):
        return None
    names = list(value)
    named = [names[i] for i in prompt_columns(names, column)]
    if column is not None and named:
        return _unwrapped(value[named[0]], path_below(named[0], column))
    if any(map(is_tree, value.values())):
        return None
    lists = [name for name in names if _holds_items(value[name]) and not holds_marks(name, value[name])]
    tables = [name for name in lists if isinstance(value[name][0], dict)]
    if not named and tables and all(chat_in(value[name]) or value[name] is system_beside(value) for name in tables):
        return None  # one request, perhaps with its answer
    if named:  # a list of tags beside the prompts is no rival, but a list of objects may be
        candidates = list(dict.fromkeys(named + [name for name in tables if _has_prompts(value[name])]))
    else:
        candidates = tables or lists
    if len(candidates) > 1:
        raise InputError(
            f"several fields could hold the prompts. {listing(candidates)} Pick one with --column NAME, or NAME.FIELD "
            "for a list of objects."
        )
    if not candidates:
        # A list of strings beside a conversation, deeper down, would be its tags. So only a sole field is opened.
        return _unwrapped(value[names[0]], column) if len(names) == 1 else None
    found = _unwrapped(value[candidates[0]], column)
    if found and not named and any(chat_in(inner) for inner in value.values()):
        return None
    if found and any(holds_marks(name, value[name]) for name in names if folded(name) in SECRET_FIELDS):
        raise InputError("the secrets lie outside the list of prompts. Put them in each prompt's own object.")
    return found


def _holds_items(value: object) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], str | dict | list)


def _has_prompts(objects: list[Any]) -> bool:
    return bool(prompt_columns(list(objects[0]), None))


def read_parquet(file: PromptFile) -> Iterator[RawPrompt]:
    import pyarrow

    try:
        yield from read_objects(replace(file, unit="row"), _parquet_rows(file))
    except InputError:
        raise
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError):  # their messages may quote a value
        raise InputError(f"{file.path} is damaged, cut short or not Parquet. Export it again.") from None


def _parquet_rows(file: PromptFile) -> Iterator[tuple[int, object]]:
    import pyarrow
    import pyarrow.parquet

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
        for row, values in enumerate(zip(*map(_arrow_values, table.columns), strict=True), start=first + 1):
            if any(value not in (None, "") for value in values):
                yield row, dict(zip(names, values, strict=True))
        first += table.num_rows


def _arrow_size(array: Any) -> int:
    """In bytes, with each dictionary written out."""
    import pyarrow.compute

    if pyarrow.types.is_dictionary(array.type):
        lengths = pyarrow.compute.binary_length(array.dictionary).take(array.indices)
        return int(pyarrow.compute.sum(lengths).as_py() or 0)
    if pyarrow.types.is_struct(array.type):
        return sum(map(_arrow_size, array.flatten()))
    return _arrow_size(array.values) if hasattr(array, "values") else int(array.nbytes)


def _arrow_values(column: Any) -> list[Any]:
    import pyarrow

    if pyarrow.types.is_temporal(column.type):  # never a prompt, and Python cannot hold every one
        return [valid or None for valid in column.is_valid().to_pylist()]
    return list(column.to_pylist())
