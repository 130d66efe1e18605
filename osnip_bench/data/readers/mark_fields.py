"""The third step begins: gather the marks from every field that holds them, under our names or other tools'."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from ..._internal.errors import InputError
from ..occurrences import holds
from ..prompts import is_unicode
from .columns import folded, last_name
from .secrets import FORMS, Mark
from .source import parse_cell, parsed, readable

SECRET_FIELDS = ("secrets", "secret", "privacy_mask", "pii_units", "pii", "pii_spans", "pii_entities")
FACTS = "facts"
SPAN_FIELDS = ("spans", "entities", "ents", "label", "labels", "annotations")
"""These hold other things too, such as a class, so a bare value in them is no mark."""
_PARTS = {
    "start": ("start", "start_position", "start_offset", "startoffset", "start_char", "begin", "beginoffset"),
    "end": ("end", "end_position", "end_offset", "endoffset", "end_char"),
    "text": ("text", "value", "entity_value", "span_text"),
    "type": ("type", "entity_type", "entity_group", "label", "labels", "types", "category", "tag"),
}
_TELLING_NAME = re.compile(r"pii|secret|sensitiv|priva|(?<!id)entit|(?<![a-z])(phi|ner)(?![a-z])")
_MISSING = ("", "NA", "N/A", "n/a", "<NA>", "NaN", "nan", "None", "none", "NULL", "null")
_FLAGS = ("true", "false", "yes", "no", "y", "n", "0", "1", "0.0", "1.0")
_JSON_OPENING = re.compile(r"""\s*[\[{]\s*["'\[{(]""")


def marks_in(name: str, value: Any, is_chosen: bool = False) -> list[Mark]:
    """Return the marks of one field, if its name is customary or the user chose it."""
    name = last_name(name)
    if not is_chosen and name not in (*SECRET_FIELDS, *SPAN_FIELDS):
        return []
    if isinstance(value := parsed(readable(value)), str) and _JSON_OPENING.match(value):
        try:
            parse_cell(value)
        except InputError as error:
            raise InputError(f"the secrets begin as a JSON list, but: {error}") from None
    if str(value).strip() in _MISSING or (name != "secrets" and str(value).strip().lower() in _FLAGS):
        return []
    items = value if isinstance(value, list | tuple) else [value]
    is_plain = is_chosen and not any(isinstance(item, list | dict) for item in items)
    return list(_marks(items, None, name == "secrets", takes_values=is_plain or name not in SPAN_FIELDS))


def facts_in(fields: dict[str, Any]) -> tuple[str, ...]:
    """Return the sentences of the field `facts`: a list, or one sentence."""
    facts: list[object] = []
    for value in (parsed(readable(value)) for name, value in fields.items() if last_name(name) == FACTS):
        if isinstance(value, str) and _JSON_OPENING.match(value):
            raise InputError('the facts begin as a JSON list, and are none. Write ["One fact.", "Another."].')
        facts += value if isinstance(value, list | tuple) else [value]
    facts = [fact for fact in facts if str(fact).strip() not in _MISSING]
    if not all(isinstance(fact, str) and is_unicode(fact) for fact in facts):
        raise InputError("a fact is not text. Give `facts` a list of sentences, or rename that field.")
    return tuple(dict.fromkeys(str(fact).strip() for fact in facts))


def has_marks(fields: object) -> bool:
    """Return whether an object has a field of marks, even of faulty ones."""
    with suppress(InputError):
        return isinstance(fields, dict) and any(marks_in(name, value) for name, value in fields.items())
    return True


def _marks(items: Any, label: str | None, strict: bool, takes_values: bool) -> Iterator[Mark]:
    """Yield the marks in a list, however deep. `label` is the name under which an object holds the list."""
    found = [_parts(item, strict, takes_values) for item in items]
    for item, parts in zip(items, found, strict=True):
        if parts:
            yield Mark({"label": label} | parts, strict)
        elif item is None or item != item:  # a gap, which a data frame writes as NaN
            continue
        elif isinstance(item, dict) and (takes_values or not any(found)):
            for name, inner in item.items():
                yield from _marks([inner], label if name in _PARTS["text"] else str(name), strict, takes_values)
        elif isinstance(item, list | tuple) and (takes_values or not any(found)):
            yield from _marks(item, label, strict, takes_values)
        elif (takes_values or any(found)) and type(item) in (str, int, float):
            values = [_value(item)] if strict else filter(None, map(str.strip, _value(item).split("||")))
            yield from (Mark({"text": value, "label": label}, strict) for value in values)
        elif takes_values or any(found):
            raise InputError(f"a secret is a {type(item).__name__} that cannot be understood. {FORMS}")


def _parts(item: object, strict: bool = False, takes_values: bool = False) -> dict[str, Any]:
    """Return the parts of `item` under our names, if it is one mark. Only `strict` keeps those of no known name."""
    if isinstance(item, list | tuple) and len(item) in (2, 3):
        is_span = all(re.fullmatch(r"-?\d+(\.0)?", str(offset)) for offset in item[:2])
        is_span &= isinstance(item[2], str) and not item[2].isspace() if item[2:] else not isinstance(item[0], str)
        return dict(zip(("start", "end", "label"), item, strict=False)) if is_span else {}
    if not isinstance(item, dict):
        return {}
    given = {folded(name): value for name, value in item.items() if value is not None}
    parts: dict[str, Any] = {}
    for part, names in _PARTS.items():
        if values := [given.pop(name) for name in names if name in given]:
            parts[part] = next(iter(values[0]), None) if part == "type" and isinstance(values[0], list) else values[0]
    has_offset = "start" in parts or "end" in parts
    if "entity" in given:  # a type beside offsets, and else the text
        parts.setdefault("type" if has_offset else "text", given.pop("entity"))
    if type(parts.get("text")) in (str, int, float):
        parts["text"] = _value(parts["text"])
    is_value = isinstance(parts.get("text"), str) and (takes_values or "type" in parts)
    return (parts | given if strict else parts) if has_offset or is_value or (strict and parts) else {}


def _value(item: object) -> str:
    return str(int(item) if isinstance(item, float) and item.is_integer() else item)


def looks_like_marks(name: str, value: Any, prompt: str) -> bool:
    """Return whether a field from which no mark was read may yet mark secrets in `prompt`."""
    value, telling = parsed(value), bool(_TELLING_NAME.search(folded(name)))
    if telling and type(value) in (str, int, float):
        pieces = [piece.strip() for piece in re.split("[|,;]", _value(value))[:1000]]
        shortest = 1 if isinstance(value, str) else 3  # a count or a level may well occur in a prompt
        values = (piece for piece in pieces if piece not in _MISSING and folded(piece) not in _FLAGS)
        return any(len(piece) >= shortest and holds(prompt, piece) for piece in values)
    if not isinstance(value, list | dict) or not value:
        return False
    parts = _parts(value, takes_values=(of_spans := last_name(name) in SPAN_FIELDS))
    has_offsets = all(_value(parts.get(end)).isdecimal() for end in ("start", "end"))
    is_filled = any(value.values() if isinstance(value, dict) else value)
    if (is_filled and (telling or last_name(name) in ("spans", "ents"))) or (
        has_offsets and (isinstance(value, dict) or len(value) > 2)
    ):
        return True
    if isinstance(value, list):
        tags = (item for item in value if isinstance(item, str) and re.fullmatch(r"[BI]-\w+", item))
        return any(tags) or any(looks_like_marks(name, item, prompt) for item in value[:1000])
    is_listed = of_spans and "text" in parts and holds(prompt, str(parts["text"]))
    return is_listed or any(looks_like_marks(str(key), inner, prompt) for key, inner in value.items())
