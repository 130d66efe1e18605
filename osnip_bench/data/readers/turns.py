"""The second step: from a row to the texts that it sends, with doubts about what it sends beside them."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from ..._internal.errors import InputError
from ..words import fold
from .chats import ROLE_OF, SYSTEM_FIELD, Chat, chat_in, chat_of, fields_of, is_tree, quotes_chat, system_beside
from .columns import CHAT_NAMES, PROMPT_NAMES, MissingError, follow, is_field_name, last_name, listing, prompt_columns
from .source import Cells, Fields, PromptFile, parsed
from .user_reader import reader_hint

_ANSWER = re.compile("output|response|completion", re.IGNORECASE)
_SPEAKER_FIELDS = ("role", "from", "sender", "author", "speaker")
_SENT_FIELDS = (*CHAT_NAMES, "history", "image", "images", "attachments")


class Text(NamedTuple):
    """A plain prompt, and the fields around it in a list's item."""

    value: object
    fields: Fields


def default_column(row: Fields) -> str:
    """Return the path of the prompts, if the first row leaves no doubt about it."""
    names = prompt_columns(row, None)
    if sorted(names) == ["input", "instructions"]:  # a request of Responses
        return "input"
    if len(names) == 1:
        return names[0]
    nested = dict(_nested_paths(row))
    asked = [path for path in nested if not _ANSWER.search(path)]
    chats = [path for path in asked or nested if nested[path]]
    # A nested text is the prompt only if no field above it could be: those hold no more than a word of ASCII.
    is_alone = all(re.fullmatch("[!-~]*", value) for value in row.values() if isinstance(value, str))
    if not names and len(found := chats or (asked if is_alone else [])) == 1:
        return found[0]
    if len(row) == 1 and not isinstance(row, Cells):
        return next(iter(row))
    example = next((f", as in --column '{path}'" for path in asked if is_field_name(path)), "")
    raise InputError(
        f"cannot tell which column holds the prompts ({', '.join(PROMPT_NAMES)}). {listing(row)} "
        f"Pick one with --column{example}. {reader_hint()}"
    )


def _nested_paths(row: Fields, above: str = "") -> Iterator[tuple[str, bool]]:
    """Yield each path that may lead to prompts, and whether it leads to a conversation."""
    for name, value in row.items():
        if isinstance(value, dict) and not is_tree(value):
            yield from _nested_paths(value, f"{above}{name}.")
        elif chat_in(parsed(value)):
            yield f"{above}{name}", True
        elif isinstance(value, list) and value and isinstance(value[0], dict) and not prompt_columns(value[0], "start"):
            yield from _nested_paths(value[0], f"{above}{name}[].")
        elif isinstance(value, str) and prompt_columns([name], None):
            yield f"{above}{name}", False


def messages_in(row: Any, column: str | None, is_first: bool) -> tuple[list[Text | Chat], Fields]:
    """Return what the row sends, and the fields beside that."""
    if column is None:
        if not isinstance(row, str) and not chat_in(row):
            raise InputError(
                f"a JSON {type(row).__name__}, and no string, object or list of messages. If it is a list of prompts, "
                f"name the file .json. {reader_hint('isinstance(row, str | dict)', 'row')}"
            )
        return [Text(row, {}) if isinstance(row, str) else chat_of(row)], {}
    if isinstance(row, str):
        raise InputError(f"plain text, which has no field '{column}'. Drop --column, or rename a table to .csv.")
    try:
        value, fields, around = follow(row, column, "--column")
    except MissingError:
        if is_first:
            raise
        name = re.split(r"[.\[]", column)[0] if is_field_name(column) else "FIELD"
        hint = reader_hint(f'"{name}" in row', "row")
        raise InputError(f"no field {name!r} with prompts, as in the rows above. Remove such rows. {hint}") from None
    if around is None or chat_in(value):
        return _sent(value, column, row, {}, _request(fields, column)), fields
    items = zip(value, around, strict=True)
    return [sent for item, beside in items if item for sent in _sent(item, column, row, beside, {})], fields


def _request(fields: Fields, column: str) -> Fields:
    """Return the fields of the innermost object on the way to `column`. Those further out are the log's own."""
    paths = (column[: dot.end()].casefold() for dot in reversed(list(re.finditer(r"\.", column))))
    above = next((path for path in paths if any(name.casefold().startswith(path) for name in fields)), "")
    return fields_of({name[len(above) :]: value for name, value in fields.items() if name.casefold().startswith(above)})


def _sent(value: Any, column: str, row: Any, beside: Fields, request: Fields) -> list[Text | Chat]:
    """Each cell is read by its own shape, as a trace has calls of models among calls of tools."""
    is_log = last_name(column) in CHAT_NAMES
    if value in ([], {}, "[]", "{}") or (is_log and value in (None, "", "null")):
        return []
    if chat_in(parsed(value)) or (is_log and isinstance(value, str) and quotes_chat(value)):
        return [chat_of(value, system_beside(row), request)]
    if isinstance(value, str) and last_name(column) == "input" and _is_of_responses(request):
        return [chat_of([{"role": "user", "content": value}], request.get("instructions"), request)]
    if isinstance(value, list | dict):
        paths = [path for path, _ in _nested_paths({column: value})] or [f"{column}[]"]
        example = f", as in --column '{paths[0]}'" if is_field_name(paths[0]) else ""
        raise InputError(
            f"the prompt is a {type(value).__name__}, not text or a conversation. Lead to the text with "
            f"--column{example}. {reader_hint()}"
        )
    return [Text(value, beside)]


def _is_of_responses(request: Fields) -> bool:
    """Tell whether an `input` that is a string is sent with more than a model's name."""
    is_sent = "model" in request and any(request.get(name) for name in ("tools", "user", "metadata"))
    return is_sent or bool(request.get("instructions"))


def doubt_row(file: PromptFile, place: str, fields: Fields) -> None:
    """Note what shows that a row with a plain prompt is not the user's, or not all that was sent."""
    named = [(last_name(name), value) for name, value in fields.items() if isinstance(value, str | list | dict)]
    speakers = (ROLE_OF.get(fold(str(value).strip())) for name, value in named if name in _SPEAKER_FIELDS)
    if next(filter(None, speakers), "user") != "user":
        cause = "Rows of the model, the system or a tool, which are scored as the user's prompts"
        remedy = "Remove them, or pass --accept mixed-roles if the defense is meant to protect them too."
        file.doubt("mixed-roles", place, cause, remedy)
    if not file.column and any(name in _SENT_FIELDS or SYSTEM_FIELD.fullmatch(name) for name, value in named if value):
        cause = "Rows with a system prompt, a conversation or an attachment beside the prompt, which is not scored"
        file.doubt("unread-text", place, cause, "Name the one column to score with --column.")
