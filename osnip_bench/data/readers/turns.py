"""The second step: from a row to the texts that it sends, with doubts about what it sends beside them."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any

from ..._internal.errors import InputError
from .. import limits
from ..prompts import is_unicode
from ..words import fold
from .chats import ROLE_OF, ROLES, SYSTEM_FIELD, Message, chat_in, is_tree, messages_of, quotes_chat, system_beside
from .columns import CHAT_NAMES, PROMPT_NAMES, MissingError, follow, is_field_name, last_name, listing, prompt_columns
from .mark_fields import has_marks
from .source import Cells, Fields, PromptFile, parsed
from .user_reader import reader_hint

_ANSWER = re.compile("output|response|completion", re.IGNORECASE)
_SPEAKER_FIELDS = ("role", "from", "sender", "author", "speaker")
_SENT_FIELDS = (*CHAT_NAMES, "history", "image", "images", "attachments")


def default_column(row: Fields) -> str:
    """Return the path of the prompts, if the first row leaves no doubt about it."""
    names = prompt_columns(row, None)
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


def messages_in(row: Any, column: str | None, is_first: bool) -> tuple[list[Message], Fields]:
    """Return what the row sends, and the fields beside that. A plain prompt is a message whose number is None."""
    if column is None:
        if not isinstance(row, str) and not chat_in(row):
            raise InputError(
                f"a JSON {type(row).__name__}, and no string, object or list of messages. If it is a list of prompts, "
                f"name the file .json. {reader_hint('isinstance(row, str | dict)', 'row')}"
            )
        return [Message(None, "user", row, {})] if isinstance(row, str) else messages_of(row), {}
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
        return _messages(value, column, row, {}), fields
    items = zip(value, around, strict=True)
    return [message for item, beside in items if item for message in _messages(item, column, row, beside)], fields


def _messages(value: Any, column: str, row: Any, beside: Fields) -> list[Message]:
    """Each cell is read by its own shape, as a trace has calls of models among calls of tools."""
    is_log = last_name(column) in CHAT_NAMES
    if value in ([], {}, "[]", "{}") or (is_log and value in (None, "", "null")):
        return []
    if chat_in(parsed(value)) or (is_log and isinstance(value, str) and quotes_chat(value)):
        return messages_of(value, system_beside(row))
    if isinstance(value, list | dict):
        paths = [path for path, _ in _nested_paths({column: value})] or [f"{column}[]"]
        example = f", as in --column '{paths[0]}'" if is_field_name(paths[0]) else ""
        raise InputError(
            f"the prompt is a {type(value).__name__}, not text or a conversation. Lead to the text with "
            f"--column{example}. {reader_hint()}"
        )
    return [Message(None, "user", value, beside)]


def checked(text: object) -> str:
    """Return the prompt, if it is text that a model can take."""
    if isinstance(text, bytes):  # as older programs write Parquet's strings
        with suppress(UnicodeDecodeError):
            text = text.decode()
    if text is None or (isinstance(text, str) and not text.strip()):
        raise InputError("the prompt is empty or missing. Fill it in, or remove the row.")
    if not isinstance(text, str):
        raise InputError(f"the prompt is {type(text).__name__}, not text. Quote it, or pick another with --column.")
    if len(text) > limits.PROMPT_CHARACTERS:
        raise InputError(f"the prompt is over the limit of {limits.PROMPT_CHARACTERS:,} characters. Shorten it.")
    if not is_unicode(text):
        raise InputError("the prompt holds a lone surrogate (\\ud800 to \\udfff), often half of an emoji. Remove it.")
    return text


def doubt_message(file: PromptFile, place: str, message: Message, roles: Collection[str] | None) -> None:
    """Note what is not scored of a conversation's message. Roles that the user left out with --roles are no doubt."""
    if message.role in (roles or ["user"]):
        if message.has_unread_part:
            cause = "Messages with a part that is not scored, such as an image, a file or a tool call"
            remedy = "Write it as a text part, or pass --accept unread-text if it holds nothing private."
            file.doubt("unread-text", place, cause, remedy)
    elif roles is None and message.role not in ROLES:
        remedy = "Name every role that is sent with --roles."
        file.doubt("unread-text", place, "Messages of an unknown role, which are not scored", remedy)
    elif roles is None and (has_marks(message.fields) or not message.is_blank or message.has_unread_part):
        cause = "System, tool and assistant messages, which the server sees too but are not scored"
        remedy = f"--roles {','.join(ROLES)} scores them too, and --roles user says that only the user's turns count."
        file.doubt("unread-text", place, cause, remedy)
        if has_marks(message.fields):
            file.doubt("unread-text", place, "Those of them that mark secrets", "Add their role to --roles.")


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
