"""Find the prompt in each of a series of objects: JSON's, or the rows of Parquet or of a Hub dataset."""

from collections.abc import Iterable, Iterator
from typing import Any

from osnip_bench.data.file_chats import chat_in, spells_chat
from osnip_bench.data.file_columns import (
    folded,
    path_below,
    prompt_column,
    prompt_columns,
    secrets_column,
    warn_of_roles,
)
from osnip_bench.data.file_records import PromptFile, Record, at
from osnip_bench.data.file_values import parse_cell
from osnip_bench._internal.errors import InputError


def object_records(file: PromptFile, values: Iterable[tuple[int, object]]) -> Iterator[Record]:
    """`values` come with their numbers. The first object settles the field, so that prompts never mix fields."""
    column = file.column
    for count, (number, value) in enumerate(values):
        with at(place := file.place(number)):
            if isinstance(value, dict):
                if column is None:
                    column = _first_field(value)
                elif file.column is None and not prompt_columns(list(value), column):
                    raise InputError(f"no field {folded(column)!r}, as in the {file.unit}s above. Add it.")
                if count == 0:
                    warn_of_roles(file.path, list(value), column)
                record = Record(place, *field_of(value, column))
            elif not isinstance(value, str) and not chat_in(value):
                raise InputError(f"a JSON {type(value).__name__}. Write a string, an object or a list of messages.")
            elif file.column is not None:
                raise InputError(f"not an object, so it has no field '{file.column}'. Drop --column.")
            else:
                record = Record(place, value, literal=isinstance(value, str))
        yield record


def field_of(value: Any, path: str | None, secrets: object = None) -> tuple[object, object]:
    """What a dotted path leads to, and the nearest `secrets` on the way there."""
    while path:
        value = parse_cell(value) if isinstance(value, str) else value
        step, _, rest = path.partition(".")
        if isinstance(value, list) and step.isdecimal() and int(step) < len(value):
            value, path = value[int(step)], rest
        elif isinstance(value, dict):
            names, inner = list(map(str, value)), list(value.values())
            found, marks = prompt_column(names, path), secrets_column(names)
            secrets = secrets if marks is None or inner[marks] is None else inner[marks]
            value, path = inner[found], path_below(names[found], path)
        else:
            raise InputError(f"no object here has the field '{path}'. Add it, or pick another with --column.")
    return value, secrets


def _first_field(value: dict[str, Any]) -> str:
    names = list(value)
    if not prompt_columns(names, None) and len(chats := list(_chat_paths(value))) == 1:
        return chats[0]
    return names[prompt_column(names, None)]


def _chat_paths(value: dict[str, Any]) -> Iterator[str]:
    for name, inner in value.items():
        if isinstance(inner, dict):
            yield from (f"{name}.{path}" for path in _chat_paths(inner))
        elif chat_in(inner) or spells_chat(inner):
            yield name
