"""Reads a chat request as it reached the server: the text that arrived for each part, and the JSON in it."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from osnip_bench import Conversation


def parsed(text: object) -> dict[str, Any] | list[Any] | None:
    """Return the object or the array that a text spells in JSON, or None."""
    if not isinstance(text, str) or not text.lstrip().startswith(("{", "[")):
        return None
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def keys_of(value: Any) -> Any:
    """Return a JSON value with None in the place of each text and number."""
    if isinstance(value, dict):
        return {name: keys_of(inner) for name, inner in value.items()}
    return list(map(keys_of, value)) if isinstance(value, list) else None


def tool_texts(request: Mapping[str, Any]) -> dict[tuple[str, int], object]:
    """Return the arguments of each tool call and the content of each result, by their kind and their number."""
    messages = [message for message in request.get("messages") or () if isinstance(message, dict)]
    calls = [call for message in messages for call in message.get("tool_calls") or ()]
    arguments = [_at(call, ("function", "arguments"), {}) for call in calls]
    results = [_content(message) for message in messages if message.get("role") in ("tool", "function")]
    kinds: dict[str, Sequence[object]] = {"call": arguments, "result": results}
    return {(kind, number): text for kind, texts in kinds.items() for number, text in enumerate(texts)}


def _content(message: Mapping[str, Any]) -> object:
    content = message.get("content")
    return "".join(_at(part, ("text",), {}) or "" for part in content) if isinstance(content, list) else content


def arrived(
    conversation: Conversation, request: Mapping[str, Any], expected: Mapping[int, str]
) -> dict[int, str | None]:
    """Find the text that arrived for some parts, which are `expected` by their index. None stands for one not found.

    A proxy may draw new stand-ins for each request, and may put messages of its own before the others.
    """
    shift = len(request.get("messages") or ()) - len(conversation.request["messages"])
    opened: dict[str, Any] = {}
    anywhere, found = None, {}
    for index, text in expected.items():
        path = conversation.parts[index].path
        moved = (path[0], int(path[1]) + max(shift, 0), *path[2:]) if path[0] == "messages" else path
        found[index] = _at(request, moved, opened)
        if found[index] != text and (shift or found[index] is None):
            anywhere = set(_texts(request)) if anywhere is None else anywhere
            found[index] = text if text in anywhere else found[index]
    return found


def _at(value: Any, path: Sequence[str | int], opened: dict[str, Any]) -> str | None:
    """Follow a path, on into JSON that is a string. `opened` keeps each such string parsed."""
    for step in path:
        if isinstance(value, str):
            value = opened[value] if value in opened else opened.setdefault(value, parsed(value))
        try:
            value = value[step]
        except (LookupError, TypeError):
            return None
    return json.dumps(value) if type(value) in (int, float) else value if isinstance(value, str) else None


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
        value = parsed(value)
    for inner in value.values() if isinstance(value, Mapping) else value if isinstance(value, list) else ():
        yield from _texts(inner)
