"""Chat logs: the user's turns in a list of messages."""

import re
from collections.abc import Iterator
from typing import Any

from ..._internal.errors import InputError
from .columns import CHAT_NAMES, folded
from .source import parse_cell

_ROLE_FIELDS = ("role", "from")
_CONTENT_FIELDS = ("content", "value", "text", "parts")
_USER_ROLES = ("user", "human", "prompter")
_OTHER_ROLES = ("system", "developer", "assistant", "gpt", "chatgpt", "model", "ai", "bot", "tool", "function")
_TEXT_PARTS = (None, "text", "input_text")
_OPENING = re.compile(r"""\s*(\[\s*)?\{\s*["']""")
_ROLE = re.compile(r"""["'](role|from)["']\s*:""", re.IGNORECASE)


def chat_in(value: object) -> list[Any] | None:
    """The messages, if `value` is a list of them or a request that holds one."""
    if isinstance(value, dict):
        chats = (chat_in(inner) for name, inner in _fields(value).items() if name in CHAT_NAMES)
        return next((chat for chat in chats if chat), None)
    if isinstance(value, list) and any(_role(message) is not None for message in value):
        return value
    return None


def spells_chat(value: object) -> bool:
    """Whether `value` is text that looks like the JSON of a conversation, even a broken one."""
    return isinstance(value, str) and bool(_OPENING.match(value) and _ROLE.search(value))


def messages_of(value: object) -> list[Any]:
    """The messages of a conversation, or of its JSON."""
    value = parse_cell(value) if isinstance(value, str) else value
    messages = [] if value == [] else chat_in(value)
    if messages is None:
        raise InputError('not a conversation, as the others are. Write a list of {"role", "content"} objects.')
    return messages


def has_unknown_role(messages: list[Any]) -> bool:
    return any(_role(message) not in (*_USER_ROLES, *_OTHER_ROLES) for message in messages)


def user_turns(messages: list[Any]) -> Iterator[tuple[str, object]]:
    """The text and the secrets of each user turn. One with no text, such as an image or a tool's result, is none."""
    for number, message in enumerate(messages, start=1):
        role = _role(message)
        if role is None:
            raise InputError(f"message {number} has no role. Give it one, such as user or assistant.")
        if role in _USER_ROLES:
            fields = _fields(message)
            content = next((fields[name] for name in _CONTENT_FIELDS if name in fields), None)
            parts = [_part_text(part, number) for part in (content if isinstance(content, list) else [content])]
            if (text := "\n".join(filter(None, parts))).strip():
                yield text, fields.get("secrets")


def _part_text(part: object, number: int) -> str:
    if isinstance(part, dict):
        fields = _fields(part)
        # Some logs give no type, and name the part's only field for its kind, as in {"inline_data": ...}.
        if fields.get("type") not in _TEXT_PARTS or not fields.keys() & {"type", "text", "parts", "content"}:
            return ""
        part = fields.get("text")
    if not isinstance(part, str):
        raise InputError(f'message {number} has no readable content. Write a string, or {{"type", "text"}} parts.')
    return part


def _role(message: object) -> str | None:
    fields = _fields(message) if isinstance(message, dict) else {}
    return next((folded(fields[name]) for name in _ROLE_FIELDS if isinstance(fields.get(name), str)), None)


def _fields(value: dict[Any, Any]) -> dict[str, Any]:
    """The fields by folded name, without the nulls that Parquet adds for other messages' fields."""
    return {folded(str(name)): inner for name, inner in value.items() if inner is not None}
