"""Chat logs, exports and traces: finding the messages and their roles, and what `--roles` names."""

import re
from typing import Any, NamedTuple

from ..._internal.errors import InputError
from ..conversations import POSITIONS
from .columns import CHAT_NAMES, folded
from .source import Fields, parse_cell, parsed

ROLES = {
    "user": ("user", "human", "prompter"),
    "system": ("system", "developer"),
    "tool": ("tool", "function", "ipython", "observation"),
    "assistant": ("assistant", "gpt", "chatgpt", "model", "ai", "bot", "function_call"),
}
ROLE_OF = {name: role for role, names in ROLES.items() for name in names}
EVERY_ROLE = "all"
ROLE_NAMES = (*POSITIONS, "tool", EVERY_ROLE)
_ROLE_FIELDS = ("role", "from")
_MAYBE_ROLE_FIELDS = ("sender", "author", "speaker", "type")  # which other data has too, so only a known role counts
_CHAT_FIELDS = (*CHAT_NAMES, "chat_messages", "mapping", "input", "contents", "gen_ai.input.messages")
SYSTEM_FIELD = re.compile(r"system(_?(prompt|instructions?))?|instructions|gen_ai\.system_instructions")
_ANSWER_ITEMS = ("_call", "reasoning", "item_reference", "mcp_list_tools", "_approval_request", "_approval_response")

# Quotes may follow backslashes, as JSON is often encoded again.
_KNOWN_ROLE = rf"""\\*["'](?:{"|".join(ROLE_OF)})\\*["']"""
_MESSAGE = re.compile(
    rf"""["'](?:role|from|sender|author|speaker)\\*["']\s*:\s*{_KNOWN_ROLE}|["']type\\*["']\s*:\s*\\*["']human\\*["']""",
    re.IGNORECASE,
)
_OTHER_MESSAGE = re.compile(r"""HumanMessage|[\[(]\\*["'](?:user|human)\\*["'],""")


class Chat(NamedTuple):
    """A request as its row has it."""

    messages: list[Any]
    first: int
    """The number of its first message: 0 if that is a system prompt from a field of its own, and else 1."""
    fields: Fields
    """What stands beside the messages."""


def position_of(role: str) -> str:
    return "tool-result" if role == "tool" else role if role in ROLES else "other"


def chosen_roles(roles: str | None) -> set[str]:
    """Return the positions that `--roles` names, and any role of the file's own."""
    names = {ROLE_OF.get(name, name) for name in map(folded, (roles or EVERY_ROLE).split(","))}
    if not all(names):
        raise InputError("--roles has an empty name. Write roles with commas between, as in user,system,tool.")
    if EVERY_ROLE in names or names >= ROLES.keys():
        names.update(POSITIONS)
    return (names | {"tool-call", "tool-result"} if "tool" in names else names) - {"tool", EVERY_ROLE}


def roles_in_effect(roles: str | None) -> str:
    """Give what a record of conversations says of `--roles`."""
    chosen = chosen_roles(roles)
    listed = [position for position in POSITIONS if position in chosen] + sorted(chosen - set(POSITIONS))
    return EVERY_ROLE if chosen >= set(POSITIONS) else ",".join(listed)


def chat_in(value: object) -> list[Any] | None:
    """Return the messages, if `value` is a list or a tree of them, or a request that holds one."""
    if is_tree(value) and isinstance(value, dict):
        return [node["message"] for node in value.values() if node["message"]] or [{"role": "system"}]
    if isinstance(value, dict):
        fields = fields_of(value)
        return next(filter(None, (chat_in(fields.get(name)) for name in _CHAT_FIELDS)), None)
    if not isinstance(value, list) or not value:
        return None
    if any(role_of(message, surely=True) is not None for message in value):
        return value
    return value if all(map(role_of, value)) and any(role_of(message) == "user" for message in value) else None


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
    fields = fields_of(value)
    named = fields_of(config) | fields if isinstance(config := fields.get("config"), dict) else fields
    system = next((inner for name, inner in named.items() if inner and SYSTEM_FIELD.fullmatch(name)), None)
    if isinstance(system, str | list | dict) and any(chat_in(parsed(inner)) for inner in fields.values()):
        return system
    return next(filter(None, map(system_beside, fields.values())), None)


def chat_of(value: object, system: object = None, beside: Fields | None = None) -> Chat:
    """Return a conversation, or the one that its JSON spells, however often that was encoded."""
    while isinstance(value, str):
        value = parse_cell(value)
    listed = [] if value == [] else chat_in(value)
    if listed is None:
        raise InputError(
            'JSON that is not a conversation, or not one at its top level. Write a list of {"role", "content"} '
            "objects, or lead to one with --column OUTER.INNER."
        )
    system, fields = system or system_beside(value), beside or {}
    while isinstance(value, dict) and not is_tree(value):
        fields = fields_of(value)
        value = fields.pop(next(name for name in _CHAT_FIELDS if chat_in(fields.get(name))))
    return Chat([{"role": "system", "content": system}, *listed], 0, fields) if system else Chat(listed, 1, fields)


def role_of(message: object, surely: bool = False) -> str | None:
    """Return the role, if there is one. `surely` leaves out the fields that data other than messages has too."""
    if not isinstance(message, dict):
        return None
    fields = fields_of(message)
    for name in _ROLE_FIELDS:
        if isinstance(role := fields.get(name), str):
            return ROLE_OF.get(folded(role), folded(role))
    if surely:
        return None
    for name in _MAYBE_ROLE_FIELDS:
        role = fields.get(name)
        if found := ROLE_OF.get(folded(role)) if isinstance(role, str) else role_of(role, surely=True):
            return found
    if list(fields) == ["parts"]:  # Gemini lets the user go unnamed
        return "user"
    kind = str(fields.get("type"))
    return "tool" if kind.endswith("_call_output") else "assistant" if kind.endswith(_ANSWER_ITEMS) else None


def fields_of(value: dict[Any, Any]) -> Fields:
    """Return the fields by folded name, without the nulls that Parquet adds for other messages' fields."""
    return {folded(str(name)): inner for name, inner in value.items() if inner is not None}
