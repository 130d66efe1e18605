"""A defense that stands between the application and the provider, and gets whole requests."""

from __future__ import annotations

import re
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from rapidfuzz.distance import LCSseq

from ..data.conversations import Conversation
from .defense import Request, TextDefense

if TYPE_CHECKING:
    from ..keys import Key

Provider = Callable[[Any, Sequence[str]], dict[str, Any]]
"""Takes the body of a call as it arrived, and the call's other texts. It returns the assistant's message."""
ACKNOWLEDGED = "Noted."
"""What the provider answers where only the request is measured."""
_PUNCTUATION = ".,;:!?\"'()"


class ProxyDefense(TextDefense):
    """This defense takes whole requests in the form of Chat Completions, and passes them on to the provider."""

    aim = "secrets"

    @abstractmethod
    def relay(self, request: dict[str, Any], provider: Provider) -> dict[str, Any] | None:
        """Send one request through, and return the message that the application gets, or None if it is refused.

        Call `provider(body, texts)` for each call that reaches the provider, with its headers and query as `texts`.
        All of that is scored, so leave out credentials. It returns the assistant's message. If the request has
        `stream`, take that message in pieces.
        """

    def rewrite(self, text: str, key: Key) -> str:
        """Give the user's message as it arrives. Attacks get all else that arrives too."""
        return self._round_trip(text, lambda _: ACKNOWLEDGED)[0]

    def finish(self, answer: str, request: Request) -> str:
        """Send the prompt again and have the provider answer so, as a proxy restores only within one request."""
        first = request.rewrite
        if first is None or not first.original.strip():
            return answer
        if first.blocked:
            return ""
        return self._round_trip(first.original, lambda sent: _in_terms_of(sent, answer, first.text))[1]

    def _round_trip(self, text: str, answer: Callable[[str], str]) -> tuple[str, str]:
        """Return what arrived for a plain prompt, and what came back."""
        arrived = [""]

        def provider(body: Any, _: Sequence[str]) -> dict[str, Any]:
            said = [message for message in messages_in(body) if message.get("role") == "user"]
            arrived.extend(_text_of(message) for message in said[-1:])
            return {"role": "assistant", "content": answer(arrived[-1])}

        message = self.relay(dict(Conversation.of(text).request), provider) if text.strip() else None
        return arrived[-1], _text_of(message or {})


def messages_in(body: Any) -> list[dict[str, Any]]:
    """List the messages of a call to the provider. One that is no chat request has none."""
    messages = body.get("messages") if isinstance(body, dict) else None
    return messages if isinstance(messages, list) and all(isinstance(one, dict) for one in messages) else []


def _text_of(message: dict[str, Any]) -> str:
    content = message.get("content")
    if isinstance(content, list):
        return "\n".join(str(block.get("text", "")) for block in content if isinstance(block, dict))
    return content if isinstance(content, str) else ""


def _in_terms_of(sent: str, answer: str, first: str) -> str:
    """Put the stand-ins of `sent` into an answer to `first`, as a proxy may draw new ones for each request."""
    old, new = ([word.strip(_PUNCTUATION) for word in text.split()] for text in (first, sent))
    renamed: dict[str, str] = {}
    i = j = 0
    for block in LCSseq.editops(old, new).as_matching_blocks():
        olds, news = old[i : block.a], new[j : block.b]
        renamed |= zip(olds, news, strict=True) if len(olds) == len(news) else {" ".join(olds): " ".join(news)}
        i, j = block.a + block.size, block.b + block.size
    if not (names := sorted(filter(None, renamed), key=len, reverse=True)):
        return answer
    return re.sub(rf"(?<!\w)(?:{'|'.join(map(re.escape, names))})(?!\w)", lambda found: renamed[found[0]], answer)
