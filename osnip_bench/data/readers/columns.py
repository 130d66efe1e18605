"""The names of columns and fields: which could be the prompt's, and which a message may show."""

import re
from collections.abc import Collection, Hashable, Iterable
from functools import lru_cache

from ..words import fold
from .source import Cells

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


@lru_cache(maxsize=1024)  # every row asks about the same names
def folded(name: Hashable) -> str:
    """Return a name without what people vary freely: letter case, the form of accents, and spaces around it."""
    return fold(str(name).strip())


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
