"""A .json file: a list, an object that wraps one, or JSON Lines under another name."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from osnip_bench.data import file_limits
from osnip_bench.data.file_chats import chat_in
from osnip_bench.data.file_columns import folded, listing, path_below, prompt_columns, secrets_column
from osnip_bench.data.file_lines import json_lines
from osnip_bench.data.file_objects import object_records
from osnip_bench.data.file_records import PromptFile, Record, at
from osnip_bench.data.file_values import NotJsonError, parse_json
from osnip_bench._internal.errors import InputError


def json_records(file: PromptFile) -> Iterable[Record]:
    text = file.text()
    if not text.strip():
        return []
    try:
        value = parse_json(text)
    except NotJsonError as error:
        if _is_json(text.lstrip().partition("\n")[0]):
            return object_records(file, json_lines(file, text))
        raise file.error(error.line, str(error)) from None
    except InputError as error:
        raise InputError(f"{file.path}: {error}") from None
    with at(str(file.path)):
        items, column = _unwrapped(value, file.column) or ([value], file.column)
    file_limits.require_within(file.path, rows=len(items))
    return object_records(replace(file, column=column, unit="item"), enumerate(items, start=1))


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
    lists = [name for name in names if _holds_items(value[name]) and folded(name) != "secrets"]
    tables = [name for name in lists if isinstance(value[name][0], dict)]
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
    if found and secrets_column(names) is not None:
        raise InputError("the secrets lie outside the list of prompts. Put them in each prompt's own object.")
    return found


def _holds_items(value: object) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], str | dict | list)


def _has_prompts(objects: list[Any]) -> bool:
    return bool(prompt_columns(list(objects[0]), None))
