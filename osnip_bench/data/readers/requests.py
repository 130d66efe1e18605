"""A whole request in the form of Chat Completions: its fields beside the messages, its calls' ids, and its texts."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from ..._internal.errors import InputError
from ..conversations import Part, Path
from ..prompts import is_unicode
from .chats import chat_in, chat_of, fields_of
from .mark_fields import FACTS, SECRET_FIELDS
from .messages import Aside, as_text, converted
from .source import Fields, parse_json, parsed

Origin = TypeVar("Origin")
DEFINITIONS = ("tools", "response_format")
"""These are the developer's, and the same for every user."""
_USER = ("user", "safety_identifier", "prompt_cache_key")
_AS_METADATA = ("prediction", "web_search_options", "prompt", "stop", "stop_sequences")
_TOOLS = ("tools", "functions", "gen_ai.tool.definitions")
_STEADY, _CHANGING = (*_TOOLS, "response_format", "config"), (*_USER, *_AS_METADATA, "metadata")
SENT_FIELDS = _STEADY, _CHANGING
"""The fields that are sent beside the messages. Those of the first group are long, and seldom differ between rows."""
_NOT_SENT = re.compile(rf"(?i).*api.?key.*|authorization(_token)?|cookie|headers|{'|'.join(SECRET_FIELDS)}|{FACTS}")
_PLAIN_KEY = re.compile(r"[A-Za-z_$][A-Za-z_.-]{0,40}(\d{1,3}[A-Za-z_.-]{0,20})?")


def beside_messages(request: Fields, marks: str | None) -> tuple[Fields, bool]:
    """Convert the fields beside the messages, and tell whether metadata was left out that `marks` does not name."""
    given = {
        name: parsed(value)
        for name, value in request.items()
        if name in _STEADY + _CHANGING and value not in ("", None)
    }
    given = (fields_of(config) if isinstance(config := given.get("config"), dict) else {}) | given
    beside: Fields = {name: as_text(given[name]) for name in _USER if name in given}
    if tools := [tool for name in _TOOLS for tool in _tools(given.get(name))]:
        beside["tools"] = tools
    if isinstance(given.get("response_format"), dict):
        beside["response_format"] = _without_nulls(given["response_format"])
    if not isinstance(given.get("prompt"), dict):  # which has the variables of a template
        given.pop("prompt", None)
    metadata = given.get("metadata") or {}
    metadata = metadata if isinstance(metadata, dict) else {"metadata": metadata}
    flat, has_left_out = dict[str, str](), False
    for path, value in leaves(metadata | {name: given[name] for name in _AS_METADATA if name in given}):
        names = [str(step) for step in path]
        if marks and f"metadata.{names[0]}" in marks:
            continue
        if any(map(_NOT_SENT.fullmatch, names)):
            has_left_out = True
        elif all(_PLAIN_KEY.fullmatch(step) for step in path if isinstance(step, str)):
            flat[".".join(names)] = as_text(value)
        else:  # the key is data too
            flat[f"field_{len(flat) + 1}"] = as_text(f"{'.'.join(names)}: {value}")
    beside |= {"metadata": flat} if flat else {}
    return json.loads(as_text(beside)), has_left_out


def _tools(tools: object) -> Iterator[Fields]:
    """Yield each tool as a function. A provider's own tool keeps its settings, as its description."""
    for tool in tools if isinstance(tools, list) else [tools] if tools else []:
        tool = _without_nulls(tool) if isinstance(tool, dict) else {"description": str(tool)}
        fields = fields_of(tool)
        if declared := fields.get("functiondeclarations") or fields.get("function_declarations"):
            yield from _tools(declared)
            continue
        fields = fields_of(fields["function"]) if isinstance(fields.get("function"), dict) else fields
        function: Fields = {"name": re.sub(r"\s", "_", str(fields.pop("name", fields.get("type", "tool"))))}
        schemas = [
            fields.pop(name) for name in ("parameters", "input_schema", "parametersjsonschema") if name in fields
        ]
        settings = {name: value for name, value in fields.items() if not _NOT_SENT.fullmatch(name)}
        settings = {name: settings[name] for name in settings if name not in ("type", "strict", "cache_control")}
        description = " ".join(as_text(value) for _, value in leaves(settings))
        function |= {"description": description} if description else {}
        function |= {"parameters": _schema(parsed(schemas[0]))} if schemas else {}
        yield {"type": "function", "function": function}


def _schema(value: Any, name: str = "") -> Any:
    """Spell the types as JSON Schema does. Gemini's are in capitals."""
    if isinstance(value, dict):
        return {key: _schema(inner, key) for key, inner in value.items()}
    return value.lower() if name == "type" and isinstance(value, str) else value


def _without_nulls(value: Any) -> Any:
    """Drop the nulls that Parquet adds for other rows' fields."""
    if isinstance(value, dict):
        return {key: _without_nulls(inner) for key, inner in value.items() if inner is not None or key == "default"}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value


def leaves(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Yield each string and number at any depth, with its path."""
    if isinstance(value, dict | list):
        for step, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(inner, (*path, step))
    elif value is not None and not isinstance(value, bool):
        yield path, value


def paired(messages: Iterable[tuple[Fields, Origin]]) -> list[tuple[Fields, Origin]]:
    """Give each call an id of its own and a result, and each result a call. A server refuses a request without."""
    done: list[tuple[Fields, Origin]] = []
    waiting: list[tuple[str, Fields]] = []  # each call that has no result yet, after the id that the log gave it
    ids: set[str] = set()

    def named(call: Fields) -> Fields:
        name = call["id"]
        while not name or name in ids:
            name = f"call_{len(ids) + 1}" + ("_" + name if name.startswith("call_") else "")
        ids.add(name)
        waiting.append((call["id"], call | {"id": name}))
        return waiting[-1][1]

    def close() -> None:
        done.extend(({"role": "tool", "tool_call_id": call["id"], "content": ""}, done[-1][1]) for _, call in waiting)
        waiting.clear()

    for message, origin in messages:
        if message["role"] == "tool":
            given, name = message["tool_call_id"], message["name"]
            fitting = [pair for pair in waiting if pair[0] == given] or [p for p in waiting if not (p[0] and given)]
            if not fitting:
                close()
                call = {"id": given, "type": "function", "function": {"name": "tool", "arguments": "{}"}}
                done.append(({"role": "assistant", "content": None, "tool_calls": [named(call)]}, origin))
            pair = next((p for p in fitting if p[1]["function"]["name"] == name), (fitting or waiting)[0])
            waiting.remove(pair)
            done.append(({"role": "tool", "tool_call_id": pair[1]["id"], "content": message["content"]}, origin))
            continue
        last: Fields = {}
        if done and _continues(done[-1][0], message):
            last, origin = done.pop()
        else:
            close()
        if last or "tool_calls" in message:
            calls = [*last.get("tool_calls", ()), *map(named, message.get("tool_calls", ()))]
            content = last.get("content") or message["content"] or (None if calls else "")
            message = last | message | {"content": content} | ({"tool_calls": calls} if calls else {})
        done.append((message, origin))
    close()
    return done


def _continues(last: Fields, message: Fields) -> bool:
    """Tell whether two messages are one turn of the model. Responses has an item for its reasoning and each call."""
    in_both = any(last.get(name) and message.get(name) for name in ("content", "reasoning_content", "name"))
    return (
        last["role"] == message["role"] == "assistant" and not in_both and ("tool_calls" in last or not last["content"])
    )


def parts_of(message: Fields, number: int, is_secret: Callable[[str], bool]) -> Iterator[Part]:
    """Yield the texts of a message, which has the index `number`. Names and keys are texts only if `is_secret`."""
    path: Path = ("messages", number)
    for name in ("name", "reasoning_content"):
        if name in message:
            yield Part(message[name], "other", (*path, name))
    position = "tool-result" if message["role"] == "tool" else message["role"]
    for steps, text in leaves(message["content"], (*path, "content")):
        if steps[-1] != "type":
            yield Part(str(text), "other" if isinstance(text, Aside) else position, steps)
    for index, call in enumerate(message.get("tool_calls", ())):
        function, at = call["function"], (*path, "tool_calls", index, "function")
        if is_secret(function["name"]):
            yield Part(function["name"], "tool-call", (*at, "name"))
        for steps, text in _arguments(function["arguments"], is_secret):
            yield Part(text, "tool-call", (*at, "arguments", *steps))


def request_texts(value: object) -> list[Part] | None:
    """Return every string that may be a text of a request in any shape, or None if `value` is no request."""
    if not chat_in(parsed(value)):
        return None
    chat = chat_of(value)
    parts = [Part(str(text), "other", path) for path, text in leaves(beside_messages(chat.fields, None)[0])]
    messages = paired((message, None) for raw in chat.messages for message in converted(raw).messages)
    for number, (message, _) in enumerate(messages):
        parts += parts_of(message, number, lambda name: False)
        parts += parts_of(message, number, lambda name: True)
    return list(dict.fromkeys(parts))


def _arguments(written: str, is_secret: Callable[[str], bool]) -> list[tuple[Path, str]]:
    """Split arguments into their strings and numbers, if that leaves out nothing but the names of parameters."""
    try:
        if isinstance(parse_json(written), dict | list):
            value = json.loads(written, parse_int=str, parse_float=str, parse_constant=str)  # as they are spelt
            found = list(leaves(value))
            is_plain = all(_PLAIN_KEY.fullmatch(key) and not is_secret(key) for key in _keys(value))
            if is_plain and all(is_unicode(text) for _, text in found):
                return found
    except InputError:
        pass
    return [((), written)]


def _keys(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        yield from value
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _keys(inner)
