"""Chat logs, exports and traces: finding the messages, and the role and the text of each."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from ..._internal.errors import InputError
from .columns import CHAT_NAMES, folded
from .source import Fields, parse_cell, parsed

ROLES = {
    "user": ("user", "human", "prompter"),
    "system": ("system", "developer"),
    "tool": ("tool", "function", "ipython", "observation"),
    "assistant": ("assistant", "gpt", "chatgpt", "model", "ai", "bot", "function_call"),
}
ROLE_OF = {name: role for role, names in ROLES.items() for name in names}
_ROLE_FIELDS = ("role", "from")
_MAYBE_ROLE_FIELDS = ("sender", "author", "speaker", "type")  # which other data has too, so only a known role counts
_CHAT_FIELDS = (*CHAT_NAMES, "chat_messages", "mapping", "input", "contents", "gen_ai.input.messages")
SYSTEM_FIELD = re.compile(r"system(_?(prompt|instructions?))?|instructions|gen_ai\.system_instructions")
_CONTENT_FIELDS = ("content", "value", "text", "parts", "output", "result", "response", "data")
_TEXT_PARTS = (
    *("text", "input_text", "output_text", "multimodal_text", "code", "execution_output"),
    *("human", "system", "audio_transcription"),
)
_UNREAD = object()
_RESULT_TYPES = ("tool_result", "tool-result", "tool_call_response")
_RESULT_FIELDS = ("functionresponse", "function_response", "toolresult")
_UNREAD_FIELDS = (
    *("tool_calls", "toolcalls", "function_call", "arguments", "action", "additional_kwargs"),
    *("attachments", "files", "images", "audio", "reasoning_content", "summary"),
)
"""What a message may send beside its content."""
_ANSWER_ITEMS = ("_call", "reasoning", "item_reference", "mcp_list_tools", "_approval_request", "_approval_response")

# Quotes may follow backslashes, as JSON is often encoded again.
_KNOWN_ROLE = rf"""\\*["'](?:{"|".join(ROLE_OF)})\\*["']"""
_MESSAGE = re.compile(
    rf"""["'](?:role|from|sender|author|speaker)\\*["']\s*:\s*{_KNOWN_ROLE}|["']type\\*["']\s*:\s*\\*["']human\\*["']""",
    re.IGNORECASE,
)
_OTHER_MESSAGE = re.compile(r"""HumanMessage|[\[(]\\*["'](?:user|human)\\*["'],""")


class Message(NamedTuple):
    """One message. `role` is a key of `ROLES`, or else as the file has it. `number` is None for a plain prompt."""

    number: int | None
    role: str
    content: object
    fields: Fields

    @property
    def has_unread_part(self) -> bool:
        """Tell whether it sends something that `text` leaves out, such as an image or a tool call's arguments."""
        inner = self.content if isinstance(self.content, dict) else {}  # LangChain nests a message's fields
        if any(self.fields.get(name) or inner.get(name) for name in _UNREAD_FIELDS):
            return True
        is_result = self.role == "tool"
        return _UNREAD in _parts(self.content, is_result) and not (is_result and self.text() == _as_json(self.content))

    @property
    def is_blank(self) -> bool:
        content = self.content.get("parts", self.content) if isinstance(self.content, dict) else self.content
        return not any(content) if isinstance(content, list) else not content

    def text(self) -> str:
        """Return the text, which is empty for an image alone. A tool's result that is not text is written as JSON."""
        parts: list[Any] = [part for part in _parts(self.content) if part is not _UNREAD]
        is_text = all(isinstance(part, str) for part in parts)
        if not is_text and (self.role == "user" or (self.role != "tool" and self.content is not None)):
            remedy = 'Write a string, or {"type", "text"} parts.'
            raise InputError(f"message {self.number} has no readable content. {remedy}")
        text = "\n".join(filter(None, parts)) if is_text else ""
        return _as_json(self.content) if self.role == "tool" and not text and not self.is_blank else text


def chosen_roles(roles: str) -> set[str]:
    """Return the roles that `--roles` names."""
    names = [folded(name) for name in roles.split(",")]
    if not all(names):
        raise InputError("--roles has an empty name. Write roles with commas between, as in user,system,tool.")
    return {ROLE_OF.get(name, name) for name in names}


def chat_in(value: object) -> list[Any] | None:
    """Return the messages, if `value` is a list or a tree of them, or a request that holds one."""
    if is_tree(value) and isinstance(value, dict):
        return [node["message"] for node in value.values() if node["message"]] or [{"role": "system"}]
    if isinstance(value, dict):
        fields = _fields(value)
        return next(filter(None, (chat_in(fields.get(name)) for name in _CHAT_FIELDS)), None)
    if not isinstance(value, list) or not value:
        return None
    if any(_role(message, surely=True) is not None for message in value):
        return value
    return value if all(map(_role, value)) and any(_role(message) == "user" for message in value) else None


def is_tree(value: object) -> bool:
    """Tell whether `value` maps ids to nodes that each hold a message, as where an edit starts a new branch."""
    nodes = value.values() if isinstance(value, dict) else ()
    return bool(nodes) and all(
        isinstance(node, dict) and "message" in node and ("parent" in node or "children" in node) for node in nodes
    )


def quotes_chat(text: str) -> bool:
    """Tell whether a prompt looks like a conversation that a program wrote out, in a form that is read or not."""
    return text.lstrip().startswith(tuple("[{(\"'")) and bool(_MESSAGE.search(text) or _OTHER_MESSAGE.search(text))


def system_beside(value: object) -> object:
    """Return the system prompt of a request that keeps it in a field of its own, beside the messages."""
    if not isinstance(value, dict):
        return None
    fields = _fields(value)
    system = next((inner for name, inner in fields.items() if inner and SYSTEM_FIELD.fullmatch(name)), None)
    if isinstance(system, str | list | dict) and any(chat_in(parsed(inner)) for inner in fields.values()):
        return system
    return next(filter(None, map(system_beside, fields.values())), None)


def messages_of(value: object, system: object = None) -> list[Message]:
    """Return the messages of a conversation, or of its JSON, however often that was encoded."""
    while isinstance(value, str):
        value = parse_cell(value)
    listed = [] if value == [] else chat_in(value)
    if listed is None:
        raise InputError(
            'JSON that is not a conversation, or not one at its top level. Write a list of {"role", "content"} '
            "objects, or lead to one with --column OUTER.INNER."
        )
    messages = [Message(0, "system", system, {})] if (system := system or system_beside(value)) else []
    return messages + [part for number, message in enumerate(listed, start=1) for part in _split(message, number)]


def _split(message: Any, number: int) -> Iterator[Message]:
    """Yield the message, after any results of tools that it carries as parts."""
    role = _role(message)
    if role is None:
        raise InputError(f"message {number} has no role. Give it one, such as user or assistant.")
    fields = _fields(message)
    content = _content(fields)
    if isinstance(content, dict) and content.get("content_type") == "user_editable_context":
        role, content = "system", [content.get(name) or "" for name in ("user_profile", "user_instructions")]
    if isinstance(content, list):
        yield from (
            Message(number, "tool", _content(_fields(part)) or part, {}) for part in filter(_is_result, content)
        )
        content = [part for part in content if not _is_result(part)]
    yield Message(number, role, content, fields)


def _is_result(part: object) -> bool:
    fields = _fields(part) if isinstance(part, dict) else {}
    return fields.get("type") in _RESULT_TYPES or any(name in fields for name in _RESULT_FIELDS)


def _content(fields: Fields) -> object:
    found = [fields[name] for name in _CONTENT_FIELDS if name in fields]
    return next(filter(None, found), found[0] if found else None)


def _parts(content: object, is_result: bool = False) -> Iterator[object]:
    """Yield what stands in each part that should be text, and `_UNREAD` for each other part."""
    if isinstance(content, list):
        yield from (part for item in content for part in _parts(item, is_result))
    elif not isinstance(content, dict):
        yield content
    elif fields := _fields(content):
        kind = fields.get("type", fields.get("content_type"))
        inside = [fields[name] for name in ("text", "content", "parts") if name in fields]
        # Some logs give no type, and name the part's only field for its kind, as in {"inline_data": ...}.
        is_text = bool(inside) if kind is None else kind in _TEXT_PARTS
        # A tool's own object, such as {"text": "Found", "customer": ...}, is read as a part that holds only its text.
        if not is_text or (is_result and len(fields) > 1 and kind is None and "role" not in fields):
            yield _UNREAD
        if is_text:
            yield from _parts(inside[0] if inside else None, is_result)


def _as_json(content: object) -> str:
    return json.dumps(content, ensure_ascii=False, default=str)


def _role(message: object, surely: bool = False) -> str | None:
    """Return the role, if there is one. `surely` leaves out the fields that data other than messages has too."""
    if not isinstance(message, dict):
        return None
    fields = _fields(message)
    for name in _ROLE_FIELDS:
        if isinstance(role := fields.get(name), str):
            return ROLE_OF.get(folded(role), folded(role))
    if surely:
        return None
    for name in _MAYBE_ROLE_FIELDS:
        role = fields.get(name)
        if found := ROLE_OF.get(folded(role)) if isinstance(role, str) else _role(role, surely=True):
            return found
    kind = str(fields.get("type"))
    return "tool" if kind.endswith("_call_output") else "assistant" if kind.endswith(_ANSWER_ITEMS) else None


def _fields(value: dict[Any, Any]) -> Fields:
    """Return the fields by folded name, without the nulls that Parquet adds for other messages' fields."""
    return {folded(str(name)): inner for name, inner in value.items() if inner is not None}
