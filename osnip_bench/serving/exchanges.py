"""The way back of a chat request: the defense's last step on each text of the model's message."""

import json
from collections.abc import Callable, Mapping
from typing import Any


def finished(message: Mapping[str, Any], finish: Callable[[str], str]) -> dict[str, Any]:
    """Return the model's message with `finish` applied to its content, and to each value in its tool calls."""
    final = dict(message)
    if isinstance(message.get("content"), str):
        final["content"] = finish(message["content"])
    if calls := message.get("tool_calls"):
        final["tool_calls"] = [
            call | {"function": call["function"] | {"arguments": _arguments(call["function"]["arguments"], finish)}}
            for call in calls
        ]
    return final


def _arguments(arguments: str, finish: Callable[[str], str]) -> str:
    """A value may hold a quote, so it is put back into the parsed arguments. What is no JSON is one text."""

    def each(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: each(inner) for name, inner in value.items()}
        if isinstance(value, list):
            return list(map(each, value))
        if isinstance(value, str):
            return finish(value)
        if type(value) in (int, float) and (text := finish(str(value))) != str(value):
            return int(text) if text.isascii() and text.isdigit() and not text.startswith("0") else text
        return value

    try:
        parsed = json.loads(arguments)
    except ValueError:
        return finish(arguments)
    return json.dumps(each(parsed), ensure_ascii=False)
