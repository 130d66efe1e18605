"""Choose the columns of a table, or the fields of JSON objects, that hold the prompt and its secrets."""

import re
from collections.abc import Sequence

from ..._internal.errors import InputError
from .names import is_field_name

PROMPT_NAMES = ("text", "prompt", "question", "query", "instruction", "input", "message", "content")
CHAT_NAMES = ("messages", "conversation", "conversations")
_MARKED_TEXT_NAMES = ("full_text", "source_text")  # as datasets of marked secrets call it
_NAMES = "|".join(PROMPT_NAMES)
_PROMPT_NAME = re.compile(rf"(user[ _-]?)?({_NAMES})(s|[ _-]?text)?")
_PLAIN_NAME = re.compile(r"([^\W\d][\w.:()/%-]{0,59}( [\w.:()/%#-]{1,20}){0,3}(?<!\.)|#)?")


def folded(name: str) -> str:
    """A column's name without what people vary freely: letter case, and spaces around it."""
    return name.strip().casefold()


def prompt_columns(names: Sequence[str], column: str | None) -> list[int]:
    """The positions of the names that could be the prompt's: `column`, or else a customary name."""
    if column is None:
        customary = [i for i, name in enumerate(names) if _PROMPT_NAME.fullmatch(folded(name))]
        chats = [i for i, name in enumerate(names) if folded(name) in CHAT_NAMES]
        return customary or chats or [i for i, name in enumerate(names) if folded(name) in _MARKED_TEXT_NAMES]
    exact = [i for i, name in enumerate(names) if name == column]
    return exact or _named(names, column) or [i for i, name in enumerate(names) if path_below(name, column)]


def path_below(name: str, column: str | None) -> str | None:
    """What is left of a dotted path such as `body.messages`, if it leads into the column `name`."""
    if column is None or not name.strip() or not folded(column).startswith(f"{folded(name)}."):
        return None
    return column.split(".", name.count(".") + 1)[-1]


def prompt_column(names: Sequence[str], column: str | None, flag: str = "--column") -> int:
    """The position of the prompt's column: the one that is named so, or else the only one. `flag` named it."""
    found = prompt_columns(names, column)
    if column is None and len(names) == 1:
        return 0
    if len(found) == 1:
        return found[0]
    if len({names[i] for i in found}) == 1:
        whose = "prompt's" if flag == "--column" else "id's"
        raise InputError(f"{len(found)} columns have the name of the {whose} column. Rename all but one.")
    problem = "cannot tell which column holds the prompts" if column is None else f"no single column is '{column}'"
    raise InputError(f"{problem}. {listing(names)} Pick one with {flag}.")


def fields_beside(names: Sequence[str], values: Sequence[object], prompt: int, above: str = "") -> dict[str, object]:
    """The fields but the prompt's, any of which may mark its secrets. `above` is the dotted path to them."""
    if (count := len(_named(names, "secrets"))) > 1:
        raise InputError(f"{count} columns are named 'secrets'. Rename all but one.")
    return {above + name: value for i, (name, value) in enumerate(zip(names, values, strict=True)) if i != prompt}


def are_plain_names(cells: Sequence[str]) -> bool:
    """Whether every cell is as short as a column's name."""
    return all(_PLAIN_NAME.fullmatch(cell.strip()) for cell in cells)


def _named(names: Sequence[str], wanted: str) -> list[int]:
    return [i for i, name in enumerate(names) if folded(name) == folded(wanted)]


def listing(names: Sequence[str]) -> str:
    """A sentence that gives the names, unless they may be prompts."""
    if all(map(is_field_name, names)):
        return f"The columns are {', '.join(repr(name.strip()) for name in names if name.strip()) or 'unnamed'}."
    return "This line looks like data: if it is, add a header above it that names the columns."
