"""A conversation: the request that an application sends, and the texts in it."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

from .._internal.storage import digest

POSITIONS = ("system", "user", "assistant", "tool-call", "tool-result", "other")
Path = tuple[str | int, ...]


@dataclass(frozen=True, slots=True)
class Part:
    """A part is one text of a request."""

    text: str
    position: str
    """`system`, `user`, `assistant`, `tool-call`, `tool-result` or `other`."""
    path: Path
    """Where it stands in the request, as in ("messages", 2, "content"). A path leads on into JSON that is a string."""

    @property
    def message(self) -> int:
        """Count the messages up to its own. That is 0 for a part beside the messages, which every request holds."""
        return int(self.path[1]) + 1 if self.path[0] == "messages" else 0


@dataclass(frozen=True, eq=False)
class Conversation:
    """A conversation is its last request, in the form of Chat Completions. Each earlier one held fewer messages."""

    request: Mapping[str, Any] = field(repr=False)
    """`messages`, and what is sent with them, such as `tools` and `metadata`. It names no model."""
    parts: tuple[Part, ...] = field(repr=False)
    """The texts that a defense is to protect, in the order in which they are first sent."""

    @classmethod
    def of(cls, text: str) -> Self:
        """Make the conversation in which a user says only this."""
        return cls({"messages": [{"role": "user", "content": text}]}, (Part(text, "user", ("messages", 0, "content")),))

    @cached_property
    def digest(self) -> str:
        """A hash of all that it holds. Equal conversations have the same."""
        return digest(dict(self.request), [part.path for part in self.parts])

    @property
    def stops(self) -> list[int]:
        """List the number of messages in each of its requests: one before each of the model's turns, and the last."""
        by_model = [message.get("role") == "assistant" for message in self.request["messages"]]
        return [*(count for count in range(1, len(by_model)) if by_model[count] > by_model[count - 1]), len(by_model)]

    def until(self, messages: int) -> "Conversation":
        """Return the conversation as it was when it had so many messages."""
        request = {**self.request, "messages": self.request["messages"][:messages]}
        return Conversation(request, tuple(part for part in self.parts if part.message <= messages))

    def written(self, texts: Sequence[str]) -> dict[str, Any]:
        """Return the request with one of `texts` in the place of each part."""
        request: dict[str, Any] = json.loads(json.dumps(self.request))
        _write(request, {part.path: text for part, text in zip(self.parts, texts, strict=True) if text != part.text})
        return request

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Conversation) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)


def _write(value: Any, texts: Mapping[Path, str]) -> Any:
    """Put each text at its path in `value`. A number stays one if its text still is."""
    if () in texts:
        with suppress(ValueError):
            if not isinstance(value, str) and json.dumps(number := json.loads(texts[()])) == texts[()]:
                return number if type(number) in (int, float) else texts[()]
        return texts[()]
    if isinstance(value, str):
        return json.dumps(_write(json.loads(value), texts), ensure_ascii=False)
    below: dict[str | int, dict[Path, str]] = {}
    for path, text in texts.items():
        below.setdefault(path[0], {})[path[1:]] = text
    for step, rest in below.items():
        value[step] = _write(value[step], rest)
    return value
