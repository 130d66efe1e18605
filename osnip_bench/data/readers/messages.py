"""One message of any API or export, in the form of Chat Completions."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ..._internal.errors import InputError
from .chats import ROLES, fields_of, role_of
from .source import Fields, checked

_CONTENT = ("content", "value", "text", "parts", "output", "result", "response", "data")
_TEXT = re.compile("((in|out)put_|multimodal_|summary_|reasoning_)?text|code|execution_output|human|system|refusal")
_MEDIA = re.compile("(input_)?(image|audio|video|file)(_url|_asset_pointer)?|computer_screenshot")
_CALL = re.compile(r"(\w+_)?tool_use|tool[-_]call|function_call")
_RESULT = re.compile(r"(\w+_)?tool[-_]result|tool_call_response")
_CALL_FIELDS = ("function", "custom", "functioncall", "function_call", "tooluse", "executablecode")
_RESULT_FIELDS = ("functionresponse", "function_response", "toolresult", "codeexecutionresult")
_OUTPUTS = ("output", "outputs", "results", "error")
_NO_TEXT = {
    *("type", "content_type", "id", "call_id", "tool_call_id", "tool_use_id", "toolcallid", "tooluseid", "index"),
    *("name", "toolname", "status", "is_error", "cache_control", "signature", "encrypted_content"),
    *("media_type", "thoughtsignature", "thought_signature"),
}
"""The fields by which an API keeps its books."""


class Aside(str):
    """A text that is not its speaker's own, such as a document. Its position is `other`."""

    __slots__ = ()


@dataclass(slots=True)
class Converted:
    """What one message sends. Its role is a key of `ROLES`, or else as the file has it."""

    role: str
    messages: list[Fields]
    """The results of tools that it carries, and then itself. Calls and results may still lack their ids."""
    has_media: bool


def converted(message: Any) -> Converted:
    """Convert a message. An error's words follow "message N"."""
    if (role := role_of(message)) is None:
        raise InputError("has no role. Give it one, such as user or assistant.")
    fields = fields_of(message)
    if isinstance(inner := fields.get("data"), dict) and "content" in inner:  # as LangChain nests them
        fields = fields_of(inner)
    if isinstance(inner := fields.get("additional_kwargs"), dict):
        fields = fields_of(inner) | {name: value for name, value in fields.items() if value or name == "content"}
    content, sent = _first(fields, *_CONTENT), _Sent()
    if isinstance(content, dict) and content.get("content_type") == "user_editable_context":
        role, content = "system", [content.get(name) or "" for name in ("user_profile", "user_instructions")]
    if role == "tool" and not (isinstance(content, list) and content and all(map(_is_result, content))):
        sent.result(fields)
    elif role == "assistant" and role_of(message, surely=True) is None and str(fields.get("type")).count("_"):
        sent.item(fields)
    elif fields.get("type") == "reasoning":
        sent.part(fields)
    elif fields.get("from") == "function_call":
        sent.call({"arguments": content})
    elif content is not None or (role == "user" and not any(name in message for name in _CONTENT)):
        sent.part(content)
    sent.beside(fields)
    own = sent.message(role, fields, is_list=isinstance(content, list) and any(map(_is_typed_text, content)))
    is_unread = not (own or sent.results or any(name in message for name in _CONTENT))
    is_unread = is_unread and any(_strings({name: fields[name] for name in fields.keys() - {"role", "from"}}))
    return Converted(role, sent.results + own, sent.has_media or is_unread)


def texts_in(message: Fields) -> list[str]:
    """Return the texts of a converted message's content."""
    content = message["content"]
    return [part["text"] for part in content] if isinstance(content, list) else [content] if content else []


def as_text(value: object) -> str:
    """Return a string as it is, and anything else as JSON."""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    return checked(text) if text.strip() else ""


class _Sent:
    """Gathers what one message sends, by kind."""

    def __init__(self) -> None:
        self.texts: list[str] = []
        self.reasoning: list[str] = []
        self.calls: list[Fields] = []
        self.results: list[Fields] = []
        self.has_media = False

    def part(self, part: object) -> None:
        if isinstance(part, str):
            self.texts.append(as_text(part))
        elif isinstance(part, list | tuple):
            for inner in part:
                if inner is not None:
                    self.part(inner)
        elif not isinstance(part, dict):
            raise InputError('has no readable content. Write a string, or {"type", "text"} parts.')
        elif fields := fields_of(part):
            self._object(fields, _kind(fields))

    def _object(self, fields: Fields, kind: str) -> None:
        source = fields.get("source")
        if _is_result(fields):
            self.result(_within(fields, _RESULT_FIELDS))
        elif _CALL.fullmatch(kind) or fields.keys() & set(_CALL_FIELDS):
            self.call(fields)
        elif kind in ("thinking", "reasoning", "thoughts") or fields.get("thought") is True:
            self.reasoning += _strings(fields)
        elif kind == "search_result" or (isinstance(source, dict) and source.get("type") in ("text", "content")):
            self.texts += map(Aside, _strings(fields))
            self.has_media |= isinstance(source, dict) and any(map(_is_media, _listed(source.get("content"))))
        # Some logs give no type, and name the part's only field for its kind, as in {"inline_data": ...}.
        elif (not kind or kind == "audio_transcription" or _TEXT.fullmatch(kind)) and (
            inside := [fields[name] for name in ("text", "content", "parts", "refusal") if name in fields]
        ):
            self.part(inside[0])
            self.has_media |= not kind and len(fields.keys() - _NO_TEXT - {"role", "thought"}) > 1
            self.texts += map(Aside, _strings(fields.get("citations")))
        elif kind != "redacted_thinking" and not _TEXT.fullmatch(kind):  # which only its provider can read
            self.has_media = True

    def call(self, fields: Fields) -> str:
        fields = _within(fields, _CALL_FIELDS)
        rest = {name: value for name, value in fields.items() if name not in _NO_TEXT and name not in _OUTPUTS}
        arguments = next((rest[name] for name in ("arguments", "args", "input") if name in rest), rest)
        name = re.sub(r"\s", "_", as_text(_first(fields, "name", "toolname", "type") or "tool"))
        function = {"name": name, "arguments": as_text(arguments) or "{}"}
        self.calls.append({"id": _id(fields), "type": "function", "function": function})
        return name

    def item(self, fields: Fields) -> None:
        """Read an item of Responses that is a call. Some hold their own results."""
        if fields["type"] == "image_generation_call":
            self.has_media = True
        elif fields["type"] != "item_reference":
            self.call(fields)
            if outputs := [as_text(fields[name]) for name in _OUTPUTS if fields.get(name)]:
                self.calls[-1]["result"] = "\n".join(outputs)

    def result(self, fields: Fields) -> None:
        content = _first(fields, "response", *_CONTENT)
        self.has_media |= bool(fields.get("response") and fields.get("parts"))
        if content is None:
            content = {name: value for name, value in fields.items() if name not in {*_NO_TEXT, "role", "from"}} or ""
        if isinstance(content, dict) and "content_type" in content and "parts" in content:
            content = content["parts"]
        self.has_media |= any(map(_is_media, _listed(content)))
        parts = [part for part in _listed(content) if not _is_media(part)]
        if len(parts) < len(_listed(content)) or all(isinstance(part, str) or _is_bare_text(part) for part in parts):
            content = "\n".join(as_text(part["text"] if _is_bare_text(part) else part) for part in parts)
        message = {"role": "tool", "tool_call_id": _id(fields), "content": as_text(content)}
        self.results.append(message | {"name": _first(fields, "name", "toolname")})

    def beside(self, fields: Fields) -> None:
        """Read what a message sends beside its content."""
        for call in _listed(_first(fields, "tool_calls", "toolcalls", "function_call") or None):
            self.call(fields_of(call) if isinstance(call, dict) else {"arguments": call})
        self.reasoning += _strings(_first(fields, "reasoning_content", "reasoning", "thinking", "thinking_blocks"))
        self.texts += _strings(fields.get("refusal"))
        for attached in _listed(fields.get("attachments")):
            if isinstance(attached, dict) and attached.get("extracted_content"):
                self.texts += map(Aside, _strings([attached.get("file_name"), attached["extracted_content"]]))
            else:
                self.has_media = True
        self.has_media |= any(fields.get(name) for name in ("files", "images", "audio"))

    def message(self, role: str, fields: Fields, is_list: bool) -> list[Fields]:
        """Return the message, if it holds anything. A list of parts stays one, as a gateway may treat it otherwise."""
        texts = [text if role in ROLES else Aside(text) for text in self.texts if text]
        own: Fields = {"role": "assistant" if self.calls else role if role in ("system", "assistant") else "user"}
        if texts and (is_list or len(texts) > 1):
            own["content"] = [{"type": "text", "text": text} for text in texts]
        else:
            own["content"] = texts[0] if texts else None if self.calls else ""
        if role_of(fields, surely=True) not in (None, "tool") and fields.get("name"):
            own["name"] = as_text(str(fields["name"]))
        if self.reasoning:
            own["reasoning_content"] = as_text("\n".join(self.reasoning))
        if self.calls:
            own["tool_calls"] = self.calls
        results = [
            {"role": "tool", "tool_call_id": call["id"], "content": as_text(call.pop("result")), "name": None}
            for call in self.calls
            if "result" in call
        ]
        if self.calls and self.results:  # a provider's own tool, whose result is in the message that calls it
            results, self.results = results + self.results, []
        return [own, *results] if texts or len(own) > 2 else []


def _first(fields: Fields, *names: str) -> Any:
    found = [fields[name] for name in names if name in fields]
    return next(filter(None, found), found[0] if found else None)


def _within(fields: Fields, names: tuple[str, ...]) -> Fields:
    """Lift the fields of the object that one of `names` holds."""
    inner = _first(fields, *names)
    outer = {name: value for name, value in fields.items() if name not in names}
    return outer | fields_of(inner) if isinstance(inner, dict) else fields


def _id(fields: Fields) -> str:
    return as_text(str(_first(fields, "call_id", "tool_call_id", "tool_use_id", "toolcallid", "tooluseid", "id") or ""))


def _listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _kind(part: object) -> str:
    return str(part.get("type") or part.get("content_type") or "") if isinstance(part, dict) else ""


def _is_result(part: object) -> bool:
    return isinstance(part, dict) and bool(_RESULT.fullmatch(_kind(part)) or fields_of(part).keys() & _RESULT_FIELDS)


def _is_typed_text(part: object) -> bool:
    return isinstance(part, dict) and part.get("type") == "text" and "text" in part


def _is_bare_text(part: object) -> bool:
    """Tell a text part from a tool's own object, such as {"text": "Found", "customer": ...}."""
    if not isinstance(part, dict) or not _TEXT.fullmatch(_kind(part) or "text"):
        return False
    filled = {name for name, value in part.items() if value} - {"type", "content_type", "cache_control"}
    return "text" in part and filled <= {"text"}


def _is_media(part: Any) -> bool:
    """Tell a part that is not text from a tool's own object, such as {"type": "file", "owner": ...}."""
    source = part.get("source") if isinstance(part, dict) else None
    if isinstance(source, dict) and source.get("type") in ("base64", "url", "file"):
        return True
    holders = {"data", "image_url", "input_audio", "file", "file_id", "file_data", "file_url", "asset_pointer"}
    return bool(_MEDIA.fullmatch(_kind(part)) and part.keys() & holders)


def _strings(value: object) -> Iterator[str]:
    """Yield the texts at any depth, but those by which an API keeps its books."""
    if isinstance(value, str) and value.strip():
        yield checked(value)
    elif isinstance(value, list):
        for inner in value:
            yield from _strings(inner)
    elif isinstance(value, dict) and not _is_media(value) and _kind(value) != "redacted_thinking":
        yield from _strings([inner for name, inner in fields_of(value).items() if name not in _NO_TEXT])
