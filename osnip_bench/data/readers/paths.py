"""Follow a path, such as `body.messages` or `comments[].text`, into a row. What names cannot say is JMESPath."""

import re
from collections.abc import Iterator
from typing import Any

import jmespath

from ..._internal.errors import InputError
from .columns import is_named_in, listing, path_below, prompt_columns
from .source import parsed, readable

Fields = dict[str, Any]
_Trail = tuple[tuple[Fields, str], ...]


class MissingError(InputError):
    """The row has nothing at the path."""


def follow(value: Any, path: str, flag: str) -> tuple[Any, Fields, list[Fields] | None]:
    """Return what `path` leads to, and the other fields on the way there, by dotted name.

    If JMESPath gives a list, the third result has the fields around each of its items.
    """
    fields: Fields = {}
    above, rest = "", path
    has_operator = "|" in re.sub(r"\[[^]]*]", "", path)  # whose sides both begin at the row
    while rest:
        value = parsed(value)
        inner = {str(number): item for number, item in enumerate(value)} if isinstance(value, list) else value
        names = prompt_columns(inner, rest) if isinstance(inner, dict) else []
        if len(names) > 1:
            raise InputError(f"{len(names)} columns have the name that {flag} gives. Rename all but one.")
        if not names or (has_operator and path_below(names[0], rest)):
            found, around = _search(value, rest, flag)
            if found is None:
                others = listing(value) if isinstance(value, dict) else "No object is there."
                raise MissingError(f"no single column is '{rest}'. {others} Pick one with {flag}.")
            if isinstance(value, dict):
                fields |= {f"{above}{name}": other for name, other in value.items() if not is_named_in(name, rest)}
            if isinstance(found, list):
                return found, fields, [around.get(id(item), {}) for item in found]
            return found, fields | around.get(id(found), {}), None
        fields |= {f"{above}{name}": other for name, other in inner.items() if name != names[0]}
        above, value, rest = f"{above}{names[0]}.", readable(inner[names[0]]), path_below(names[0], rest) or ""
    return value, fields, None


def _search(value: Any, path: str, flag: str) -> tuple[Any, dict[int, Fields]]:
    """Return JMESPath's result, and the fields around each of its items, by the item's identity."""
    if isinstance(value, dict):
        value = {name: parsed(inner) if is_named_in(name, path) else inner for name, inner in value.items()}
    try:
        found = jmespath.search(path, value)
    except (ValueError, TypeError):  # whose words may quote the row
        if re.search(r"[\[|]", path):
            raise InputError(f"{flag} is no column, and no JMESPath that fits this row. Correct it.") from None
        return None, {}
    wanted = set(map(id, found if isinstance(found, list) else [found]))
    return found, {
        key: {name: other for fields, step in trail for name, other in fields.items() if name != step}
        for inner in (value.values() if isinstance(value, dict) else [value])
        for key, trail in _trails(inner, ())
        if key in wanted
    }


def _trails(value: Any, trail: _Trail) -> Iterator[tuple[int, _Trail]]:
    yield id(value), trail
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _trails(inner, (*trail, (value, name)))
    elif isinstance(value, list):
        for inner in value:
            yield from _trails(inner, trail)
