"""Columns and fields: which could be the prompt's, which a message may show, and the paths that lead to them."""

import re
from collections.abc import Collection, Hashable, Iterable, Iterator
from functools import lru_cache
from typing import Any

import jmespath

from ..._internal.errors import InputError
from ..words import fold
from .source import Cells, Fields, parsed, readable

PROMPT_NAMES = ("text", "prompt", "question", "query", "instruction", "input", "message", "content")
CHAT_NAMES = ("messages", "conversation", "conversations")
_MARKED_TEXT_NAMES = ("full_text", "source_text")  # as datasets of marked secrets call it
_PROMPT_NAME = re.compile(rf"(user[ _-]?)?({'|'.join(PROMPT_NAMES)})(s|[ _-]?text)?")
_COMMON = """
    account address after anonymized answer assistant at author before birth body card case category chat code comment
    completion content context conversation created credit customer data date description email entity entities first
    full id index input instruction key kind label lang language last line location mask masked message meta metadata
    model name no note number of original output person phone pii privacy prompt query question raw redacted reply
    request response rewritten role row sanitized score secret security sentence session social source span status
    subject summary system tag target task text ticket time timestamp title topic turn type unit url user utterance uuid
    value
"""
_WORDS = frozenset(_COMMON.split())
_Trail = tuple[tuple[Fields, str], ...]


@lru_cache(maxsize=1024)  # every row asks about the same names
def folded(name: Hashable) -> str:
    """Return a name without what people vary freely: letter case, the form of accents, and spaces around it."""
    return fold(str(name).strip())


@lru_cache(maxsize=1024)
def last_name(path: str) -> str:
    return folded(str(path).rpartition(".")[2])


@lru_cache(maxsize=1024)
def path_below(name: str, path: str) -> str | None:
    """Return what is left of a path such as `body.messages` or `turns[]`, if it leads into the field `name`."""
    if not name.strip() or not folded(path).startswith((f"{folded(name)}.", f"{folded(name)}[")):
        return None
    cut = list(re.finditer(r"[.\[]", path))[name.count(".") + name.count("[") :]
    return path[cut[0].start() :].removeprefix(".") if cut else None


def prompt_columns(names: Collection[str], column: str | None) -> list[str]:
    """Return the names that could be the prompt's: those that `column` leads to, or else the customary ones."""
    if column is None:
        customary = [name for name in names if _PROMPT_NAME.fullmatch(folded(name))]
        chats = [name for name in names if folded(name) in CHAT_NAMES]
        return customary or chats or [name for name in names if folded(name) in _MARKED_TEXT_NAMES]
    if column in names:
        return [column]
    named = [name for name in names if folded(name) == folded(column)]
    return named or sorted((name for name in names if path_below(str(name), column)), key=len)[-1:]


def is_named_in(name: str, path: str | None) -> bool:
    """Return whether a JMESPath expression such as `[subject, body]` mentions `name`."""
    return bool(path and re.search(r'[\[|"(]', path) and name in re.findall(r'(?<=")[^"]+(?=")|\w+', path))


def is_common_name(name: str) -> bool:
    """Return whether `name` is made only of words that columns are often named by, and so gives nothing away."""
    words = re.split(r"[ _.-]", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name.strip()).casefold())
    return len(words) <= 4 and all(word in _WORDS or word.removesuffix("s") in _WORDS for word in words)


@lru_cache(maxsize=1024)
def is_field_name(name: str) -> bool:
    """Return whether a JSON object's key is one that a program would choose."""
    return is_common_name(name) or bool(re.fullmatch(r"[^\W\d][\w.:/\[\]-]{0,59}", name.strip()))


def listing(names: Iterable[str]) -> str:
    """Return a sentence with the names that cannot be data. A table's first row may be data, so less of it shows."""
    given = [str(name).strip() for name in names]
    if not isinstance(names, Cells) and all(map(is_field_name, given)):
        return f"The columns are {', '.join(map(repr, given[:30])) or 'none'}."
    if not (shown := [repr(name) for name in given if is_common_name(name)]):
        return f"It has {len(given)} name(s), which may be data: if they are, add a header above them."
    others = f", and {len(given) - len(shown)} whose name may be data" if len(shown) < len(given) else ""
    return f"The columns are {', '.join(shown[:30])}{others}."


class MissingError(InputError):
    """The row has nothing at the path."""


def follow(value: Any, path: str, flag: str) -> tuple[Any, Fields, list[Fields] | None]:
    """Return what a path such as `body.messages` leads to, and the other fields on the way, by dotted name.

    Names are followed in any letter case, and through cells that hold JSON. What they cannot say is JMESPath.
    If that gives a list, the third result has the fields around each of its items.
    """
    fields: Fields = {}
    above, rest = "", path
    has_operator = "|" in path and "|" in re.sub(r"\[[^]]*]", "", path)  # whose sides both begin at the row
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
