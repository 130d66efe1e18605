"""Find the field that marks a prompt's secrets, under our names or under those of other tools."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ..._internal.errors import InputError
from .columns import folded, listing, path_below, prompt_columns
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


def with_marks(path: object, raws: Iterable[RawPrompt], column: str | None) -> Iterator[RawPrompt]:
    """Each raw prompt with the marks of `column`, or else of a customary field. Warns of marks that are not read."""
    unread: dict[str, None] = {}
    names: dict[str, None] = {}
    absent: Counter[str] = Counter()
    seen = False
    for raw in raws:
        with at(raw.place):
            name, marks = _customary(raw.fields) if column is None else _named(raw.fields, column)
            if name is not None and _last(name if column is None else column) != "secrets":
                given = _translated(marks)
                marks = [mark for mark in given if not _is_absent(mark, raw.text)]
                absent.update([raw.place] * (len(given) - len(marks)))
        seen |= name is not None
        names |= dict.fromkeys(raw.fields)
        for other, value in raw.fields.items():
            if other != name and other not in unread and _looks_like_marks(other, value, raw.text):
                unread[other] = None
        yield replace(raw, secrets=marks, fields={})
    if column is not None and not seen:
        others = f"{listing(list(names))} " if names else ""
        raise InputError(f"{path}: no prompt has the field '{column}'. {others}Pick one with --secrets-column.")
    for other in unread:
        logger.warning(
            "%s: the field %r looks like marked secrets, and is not read. --secrets-column picks the one to read.",
            path,
            other[:60],
        )
    if absent:
        logger.warning(
            "%s: a listed secret does not occur in its prompt, and is left out. Secrets with that: %d.",
            next(iter(absent)),
            absent.total(),
        )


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


def _named(fields: Mapping[str, object], column: str) -> tuple[str | None, object]:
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
        inner, value = _named(value, path) if isinstance(value, dict) else (None, None)
        if inner is None:
            return None, None
    return name, value


def _translated(marks: object) -> list[object]:
    """Another tool's marks as a list, without the fields that only it needs, such as a score."""
    if isinstance(marks, str) and not marks.lstrip().startswith(("[", "{")):
        return [value.strip() for value in marks.split(_SEPARATOR) if value.strip()]
    return [parts_of(mark, strict=False) if isinstance(mark, dict) else mark for mark in listed(marks)]


def _is_absent(mark: object, prompt: object) -> bool:
    """Lists that a model wrote often hold a value in other words than the prompt's."""
    value = mark.get("text") if isinstance(mark, dict) and "start" not in mark else mark
    return isinstance(value, str) and isinstance(prompt, str) and not holds(prompt, value)


def _looks_like_marks(name: str, value: object, prompt: object) -> bool:
    value = _parsed(value)
    telling = bool(_TELLING_NAME.search(folded(name)))
    if isinstance(value, str):
        first = value.partition(_SEPARATOR)[0].strip()
        return telling and bool(first) and not _is_flag(first) and isinstance(prompt, str) and holds(prompt, first)
    if not isinstance(value, list | dict) or not value:
        return False
    if telling or (_has_offsets(value) and isinstance(value, dict)):
        return True
    if isinstance(value, dict):
        return any(_looks_like_marks(str(key), inner, prompt) for key, inner in value.items())
    return any(
        bool(_TOKEN_TAG.fullmatch(item))
        if isinstance(item, str)
        else (_has_offsets(item) and (len(item) > 2 or _last(name) in SPAN_FIELDS))
        or _looks_like_marks("", item, prompt)
        for item in value[:1000]
    )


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
