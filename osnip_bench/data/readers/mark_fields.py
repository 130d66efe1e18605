"""Find the field that marks a prompt's secrets, under our names or under those of other tools."""

import logging
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ..._internal.errors import InputError
from .columns import folded, listing, path_below, prompt_columns
from .doubts import Doubts
from .names import is_field_name
from .secrets import holds, listed, parts_of
from .source import RawPrompt, at, parse_cell

logger = logging.getLogger(__name__)

SECRET_FIELDS = ("secrets", "secret", "privacy_mask", "pii_units", "pii", "pii_spans", "pii_entities")
SPAN_FIELDS = ("spans", "entities", "ents", "label", "labels", "annotations")
"""These hold other things too, such as a class, so they are read only if each item has offsets."""

_TELLING_NAME = re.compile(r"pii|secret|sensitiv|priva|(?<!id)entit|(?<![a-z])(phi|ner)(?![a-z])")
_FLAGS = ("true", "false", "yes", "no", "y", "n", "0", "1", "0.0", "1.0", "none", "null", "nan", "n/a")
_TOKEN_TAG = re.compile(r"[BI]-\w+")
_SEPARATOR = "||"


def with_marks(path: object, raws: Iterable[RawPrompt], column: str | None, doubts: Doubts) -> Iterator[RawPrompt]:
    """Each raw prompt with the marks of `column`, or else of a customary field.

    Other fields that look like marks are a doubt, or only a warning once the user has picked `column`.
    """
    passed_over: dict[str, None] = {}
    names: dict[str, None] = {}
    seen = False
    for raw in raws:
        with at(raw.place):
            name, marks = _customary(raw.fields) if column is None else named_field(raw.fields, column)
            if lenient := name is not None and _last(name if column is None else column) != "secrets":
                marks = _translated(marks)
        seen |= name is not None
        names |= dict.fromkeys(raw.fields)
        for other, value in raw.fields.items():
            if other == name or not looks_like_marks(other, value, raw.text):
                continue
            field = f"the field {other!r}" if is_field_name(other) else "a field"
            if column is None:
                cause = f"Rows in which {field} looks like marked secrets, and is not read"
                remedy = "Put all the marks in one field, and name it with --secrets-column."
                doubts.add("unread-marks", raw.place, cause, remedy)
            else:
                passed_over[field] = None
        yield replace(raw, secrets=marks, lenient=lenient)
    if column is not None and not seen:
        others = f"{listing(list(names))} " if names else ""
        raise InputError(f"{path}: no prompt has the field '{column}'. {others}Pick one with --secrets-column.")
    for field in passed_over:
        logger.warning("%s: %s looks like marked secrets, and --secrets-column leaves it out.", path, field)


def holds_marks(name: str, value: object) -> bool:
    """Whether a field of this name and value is read without --secrets-column."""
    if _last(name) in SPAN_FIELDS:
        items = _parsed(value)
        return isinstance(items, list) and bool(items) and all(map(_has_offsets, items))
    if _last(name) == "secrets":
        return value is not None
    return _last(name) in SECRET_FIELDS and isinstance(value, list | str) and not _is_flag(value)


def _customary(fields: Mapping[str, object]) -> tuple[str | None, object]:
    """Of two fields with one name, the one nearer to the prompt counts."""
    found = [name for name in reversed(list(fields)) if holds_marks(name, fields[name])]
    name = min(found, key=lambda name: (*SECRET_FIELDS, *SPAN_FIELDS).index(_last(name)), default=None)
    return name, None if name is None else fields[name]


def named_field(fields: Mapping[str, object], column: str) -> tuple[str | None, object]:
    """Return the field that `column` names or leads into, and the value there, or else two Nones."""
    names = list(fields)
    found = prompt_columns(names, column) or [i for i, name in enumerate(names) if _last(name) == folded(column)]
    if not found:
        return None, None
    name = names[found[-1]]
    value = fields[name]
    if path := path_below(name, column):
        value = _parsed(value)
        if isinstance(value, list):
            value = {str(number): item for number, item in enumerate(value)}
        inner, value = named_field(value, path) if isinstance(value, dict) else (None, None)
        if inner is None:
            return None, None
    return name, value


def _translated(marks: object) -> list[object]:
    """Another tool's marks as a list, without the fields that only it needs, such as a score."""
    if isinstance(marks, str) and not marks.lstrip().startswith(("[", "{")):
        return [value.strip() for value in marks.split(_SEPARATOR) if value.strip()]
    return [parts_of(mark, strict=False) if isinstance(mark, dict) else mark for mark in listed(marks)]


def looks_like_marks(name: str, value: object, prompt: object) -> bool:
    """Whether a field that is not read may mark secrets in `prompt`, which is a text or a conversation."""
    value = _parsed(value)
    telling, of_spans = bool(_TELLING_NAME.search(folded(name))), _last(name) in SPAN_FIELDS
    if isinstance(value, int | float) and not isinstance(value, bool):
        value = str(value).removesuffix(".0")
        telling &= len(value) > 2 or _last(name) in SECRET_FIELDS  # a count or a level may well occur in a prompt
    if isinstance(value, str):
        return telling and any(_occurs(piece, prompt) for piece in re.split("[|,;]", value)[:1000])
    if not isinstance(value, list | dict) or not value:
        return False
    if telling:
        return True
    if isinstance(value, dict):
        parts = parts_of(value, strict=False)
        if _has_offsets(value) or all(str(parts.get(part)).isdecimal() for part in ("start", "end")):
            return True
        if of_spans and isinstance(parts.get("text"), str) and _occurs(parts["text"], prompt):
            return True
        return any(
            looks_like_marks(f"{key}.{_last(name)}" if of_spans else str(key), inner, prompt)
            for key, inner in value.items()
        )
    return any(
        bool(_TOKEN_TAG.fullmatch(item))
        if isinstance(item, str)
        else (_has_offsets(item) and (len(item) > 2 or of_spans))
        or looks_like_marks(_last(name) if of_spans else "", item, prompt)
        for item in value[:1000]
    )


def _occurs(value: str, prompt: object) -> bool:
    return bool(value.strip()) and not _is_flag(value) and holds(str(prompt), value.strip())


def _has_offsets(mark: object) -> bool:
    parts = parts_of(mark, strict=False)
    return all(type(parts.get(part)) in (int, float) for part in ("start", "end"))


def _is_flag(value: object) -> bool:
    return isinstance(value, str) and folded(value) in _FLAGS


def _parsed(value: object) -> Any:
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        with suppress(InputError):
            return parse_cell(value)
    return value


def _last(name: str) -> str:
    return folded(name.rpartition(".")[2])
