"""A whole chat request as the local model's tokens. What its template would drop is written into the messages."""

import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property
from itertools import groupby
from typing import Any

from jinja2 import TemplateError

from .._internal.errors import InputError
from .generation import templated
from .tokenizer import Tokenizer

Chat = Mapping[str, Any]
_BREAK = "\ue000break\ue000"
"""Stands inside a special token that a text spells, so that the two halves are tokenized apart."""
_PROBE: Chat = {
    "tools": [{"type": "function", "function": {"name": "f", "description": "probe0", "parameters": {}}}],
    "messages": [
        {"role": "system", "content": "probe1"},
        {"role": "user", "content": "probe2"},
        {
            "role": "assistant",
            "content": "probe3",
            "tool_calls": [
                {"id": "call00001", "type": "function", "function": {"name": "f", "arguments": '{"a": "probe4"}'}}
            ],
        },
        {"role": "tool", "tool_call_id": "call00001", "content": "probe5"},
        {"role": "assistant", "content": "probe6"},
        {"role": "user", "content": "probe7"},
    ],
}
_PROBED = 8


def content_of(message: Mapping[str, Any]) -> str:
    """Return a message's text. A part that is no text, such as an image, stands as its type."""
    content = message.get("content") or message.get("refusal") or ""
    if not isinstance(content, list):
        return content if isinstance(content, str) else json.dumps(content, ensure_ascii=False)
    return "\n".join(
        str(part.get("text", part.get("refusal", f"[{part.get('type')}]")) if isinstance(part, dict) else part)
        for part in content
    )


def calls_in(message: Mapping[str, Any]) -> list[tuple[str, str]]:
    """List the name and the arguments of each tool that a message calls."""
    calls = [call.get("function") or call.get("custom") or call for call in message.get("tool_calls") or ()]
    calls += [message["function_call"]] if message.get("function_call") else []
    given = [(str(call.get("name", "")), call.get("arguments", call.get("input", ""))) for call in calls]
    return [(name, text if isinstance(text, str) else json.dumps(text, ensure_ascii=False)) for name, text in given]


def _native(chat: Chat) -> Chat:
    """The form that templates take: contents are strings, and arguments are objects."""
    messages = []
    for message in chat["messages"]:
        role = "system" if message["role"] == "developer" else message["role"]
        if role == "function":
            raise ValueError("No template knows this role.")
        messages.append({**message, "role": role, "content": content_of(message)})
        messages[-1].pop("tool_calls", None)
        if calls := calls_in(message):
            messages[-1]["tool_calls"] = [
                {**call, "function": {"name": name, "arguments": json.loads(arguments)}}
                for call, (name, arguments) in zip(message.get("tool_calls") or (), calls, strict=True)
            ]
    return {"messages": messages, "tools": chat.get("tools") or None}


def _tools_as_text(chat: Chat, system: str = "system") -> Chat:
    """Only text, in roles that alternate. `system` is the role that takes the instructions and the tools."""
    turns, roles = [], {"system": system, "developer": system, "assistant": "assistant"}
    for message in chat["messages"]:
        role, text = message["role"], content_of(message)
        if role in ("tool", "function"):
            text = f"<tool_response>\n{text}\n</tool_response>"
        calls = [
            f'<tool_call>\n{{"name": "{name}", "arguments": {arguments}}}\n</tool_call>'
            for name, arguments in calls_in(message)
        ]
        turns.append((roles.get(role, "user"), "\n".join(filter(None, [text, *calls]))))
    if tools := chat.get("tools"):
        listed = "\n".join(json.dumps(tool.get("function", tool), ensure_ascii=False) for tool in tools)
        place = int(chat["messages"][0]["role"] in ("system", "developer"))
        turns.insert(place, (system, f"You may call these tools:\n<tools>\n{listed}\n</tools>"))
    if system == "user" and turns[0][0] != "user":
        turns.insert(0, ("user", ""))
    merged = groupby(turns, lambda turn: turn[0])
    return {"messages": [{"role": role, "content": "\n\n".join(text for _, text in run)} for role, run in merged]}


def _without_system(chat: Chat) -> Chat:
    return _tools_as_text(chat, "user")


class ChatTemplate:
    """Renders requests in the form of Chat Completions, up to where the model's answer begins."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer

    def text(self, chat: Chat) -> str:
        """Use the first form of the request that the template takes, and shows in full."""
        if not self._tokenizer.hf.chat_template:
            turns = _tools_as_text(chat)["messages"]
            return "".join(f"{turn['role'].title()}: {turn['content']}\n\n" for turn in turns) + "Assistant:"
        for form in self._forms if _uses_tools(chat) else (_native, *self._forms):
            if (text := self._rendered(form, chat)) is not None and (form in self._forms or _shows(text, chat)):
                return text
        raise InputError("The model's chat template cannot show a whole conversation. Use another model, or --server.")

    def encode(self, chat: Chat) -> list[int]:
        """Return the request's tokens. A special token that one of its texts spells stays text."""
        hf, written = self._tokenizer.hf, json.dumps(chat, ensure_ascii=False)
        if self._special:
            written = re.sub(self._special, lambda found: found[0][0] + _BREAK + found[0][1:], written)
        pieces = hf(self.text(json.loads(written)).split(_BREAK), add_special_tokens=False)["input_ids"]
        return [*([] if hf.chat_template else self._tokenizer.prefix), *(token for ids in pieces for token in ids)]

    @cached_property
    def _special(self) -> str:
        added = self._tokenizer.hf.added_tokens_decoder.values()
        return "|".join(re.escape(token.content) for token in added if token.special and len(token.content) > 1)

    @cached_property
    def _forms(self) -> list[Callable[[Chat], Chat]]:
        """The forms in which the template shows every text of a request with tools."""
        shown = {form: self._rendered(form, _PROBE) or "" for form in (_native, _tools_as_text, _without_system)}
        return [form for form, text in shown.items() if all(f"probe{number}" in text for number in range(_PROBED))]

    def _rendered(self, form: Callable[[Chat], Chat], chat: Chat) -> str | None:
        with suppress(TemplateError, TypeError, ValueError):
            return templated(self._tokenizer, **form(chat))
        return None


def _uses_tools(chat: Chat) -> bool:
    return bool(chat.get("tools")) or any(
        calls_in(message) or message["role"] == "tool" for message in chat["messages"]
    )


def _shows(text: str, chat: Chat) -> bool:
    return all(content_of(message).strip() in text for message in chat["messages"])
