"""The wire of a proxy, which gets whole requests. This module does not import torch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import deepcopy
from functools import cached_property
from typing import Any

from .._internal.errors import PluginError
from .._internal.storage import digest
from ..alignment import Rewrite
from ..data.conversations import Conversation
from ..keys import Key
from ..plugins.client import Answering, Exchange, Message
from ..plugins.defense import Request, Turn
from ..plugins.proxy import ACKNOWLEDGED, ProxyDefense, messages_in
from ..registry.calls import blaming
from .arrivals import Arrivals, Call, closest, texts_in
from .text_wire import TextWire
from .wire import Numbers

INVENTED = "Why do leaves change their colour?"


def _acknowledge(_: Any) -> dict[str, Any]:
    return {"role": "assistant", "content": ACKNOWLEDGED}


class ProxyWire(TextWire):
    """This wire sends a conversation as an application does, request by request, and keeps all that arrives."""

    defense: ProxyDefense
    _timed: Rewrite | None = None

    @property
    def follows_turns(self) -> bool:
        return True

    def converse(
        self, conversation: Conversation, key_number: int, copy: int = 0, first: int = 1
    ) -> tuple[list[Rewrite], Turn]:
        name = digest("conversation", self._seed, key_number, copy, conversation.digest)[:16]
        position = conversation.parts[-1].position if conversation.parts else "user"
        return self._arrived(conversation, f"on the conversation of prompt {first}"), Turn(position, name, {})

    def rewrite(self, texts: Sequence[str], keys: Sequence[Key], numbers: Numbers = None) -> list[Rewrite]:
        return [
            self._arrived(Conversation.of(text), f"on prompt {number}")[0] if text.strip() else Rewrite(text, text)
            for text, number in zip(texts, numbers or range(1, len(texts) + 1), strict=True)
        ]

    def exchange(self, chat: str | Conversation, key_number: int, answer: Answering, stream: bool) -> Exchange | None:
        request = (Conversation.of(chat) if isinstance(chat, str) else chat).request
        answers: dict[int, dict[str, Any]] = {}

        def recorded(body: dict[str, Any]) -> dict[str, Any]:
            answers[id(body)] = answer(body)
            return answers[id(body)]

        calls, final = self._relay(request, recorded, "on a chat request", stream)
        if final is None:
            return None
        sent = closest([call for call in calls if messages_in(call.body)], request)[0].body
        return Exchange(sent, answers[id(sent)], final, streamed=bool(sent.get("stream")))

    def message(self, text: str, output: Any) -> Message:
        message = super().message(text, output)
        self._timed = message.rewrite
        return message

    def finish(self, answer: str, request: Request) -> str:
        """The time of `raw_output` covers the way back, so a request that is timed is not sent again."""
        return answer if self._timed and request.rewrite is self._timed else super().finish(answer, request)

    @cached_property
    def _boilerplate(self) -> set[str]:
        """What arrives beside an invented prompt: the model's name, the usual headers, a system message."""
        calls, _ = self._relay(Conversation.of(INVENTED).request, _acknowledge, "on an invented request")
        return set[str]().union(*map(texts_in, calls)) - {INVENTED}

    def _arrived(self, conversation: Conversation, when: str) -> list[Rewrite]:
        """Send the requests after a refused one too, as a proxy may look only at the newest message."""
        arrivals, messages = Arrivals(conversation, self._boilerplate), conversation.request["messages"]
        for count in conversation.stops:
            calls, _ = self._relay({**conversation.request, "messages": messages[:count]}, _acknowledge, when)
            arrivals.add(count, calls)
        return arrivals.rewrites()

    def _relay(
        self, request: Mapping[str, Any], answer: Answering, when: str, stream: bool = False
    ) -> tuple[list[Call], dict[str, Any] | None]:
        """Return the calls that one request caused, and the message that came back."""
        calls: list[Call] = []
        failures: list[Exception] = []

        def provider(body: Any, texts: Sequence[str]) -> dict[str, Any]:
            calls.append(call := Call(deepcopy(body), list(texts)))
            try:
                return deepcopy(answer(call.body)) if messages_in(body) else _acknowledge(body)
            except Exception as error:  # no fault of the proxy's, which may finish its request
                failures.append(error)
                return _acknowledge(body)

        asked = {name: deepcopy(value) for name, value in request.items() if name not in ("stream", "stream_options")}
        with self.draws.watching(), blaming(self.who, when):
            final = self.defense.relay(asked | ({"stream": True} if stream else {}), provider)
        if failures:
            raise failures[0]
        if not isinstance(final, dict | None):
            raise PluginError(f"{self.who} returned a {type(final).__name__} and no message, {when}.")
        if final is not None and not any(messages_in(call.body) for call in calls):
            raise PluginError(
                f"{self.who} answered a request that never reached the provider, {when}. For a refusal, return None."
            )
        return calls, final
