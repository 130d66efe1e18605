"""The wire of a defense that sends text. This module does not import torch."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

from .._internal.errors import PluginError
from .._internal.storage import digest
from ..alignment import Rewrite, Spans, trimmed
from ..data.conversations import Conversation
from ..data.prompts import Prompt
from ..keys import Key
from ..model.tokenizer import Tokens
from ..plugins.attack import Transcriber
from ..plugins.client import Answering, Exchange, Message
from ..plugins.defense import Reads, Request, TextDefense, Turn
from ..registry.calls import blaming
from .exchanges import finished
from .likelihoods import disagreement, fault_in, probe_words
from .wire import Head, Numbers, Wire

if TYPE_CHECKING:
    from torch import Tensor

log = logging.getLogger(__name__)
NEW_TOKENS = 256
"""What `finish` is told of the length of a chat's answer."""


class _Clear(TextDefense):
    reads = "token"

    def rewrite(self, text: str, key: Key) -> str:
        return text


class TextMessage(Message):
    rewrite: Rewrite
    received: Tokens

    @cached_property
    def targets(self) -> list[range]:
        if not self.rewrite.edits:
            return super().targets
        received, rewrite = Spans(self.received.spans), self.rewrite
        return [received.overlapping(*rewrite.follow(*trimmed(rewrite.original, *span))) for span in self.tokens.spans]


def bare_message(rewrite: Rewrite) -> Message:
    """Make the message for an attack that uses no model: it has no tokens and no embeddings."""
    return Message(Tokens([], []), cast("Tensor", None), rewrite, kind="text")


class TextWire(Wire):
    """This wire carries a rewritten text, which the server tokenizes. A text is rewritten once for each key."""

    carries = "text"
    is_text = True
    undefended = _Clear
    defense: TextDefense

    @cached_property
    def _rewrites(self) -> dict[tuple[int, int, str], Rewrite]:
        return {}

    def send(self, texts: Sequence[str], key_number: int, numbers: Numbers = None, head: Head = None) -> list[Message]:
        return self.messages(self.sent(texts, key_number, numbers), head)

    def send_shared(
        self, texts: Sequence[str], key_number: int, numbers: Sequence[int], copy: int = 0
    ) -> list[Message]:
        return self.messages(self.sent(texts, key_number, numbers, copy))

    def sent(self, texts: Sequence[str], key_number: int, numbers: Numbers = None, copy: int = 0) -> list[Rewrite]:
        """Protect each text as `send` does, without tokenizing it."""
        numbered = zip(texts, numbers or range(1, len(texts) + 1), strict=True)
        fresh = {text: number for text, number in numbered if (key_number, copy, text) not in self._rewrites}
        keys = [self.key(text, key_number, copy) for text in fresh]
        for rewrite in self.rewrite(list(fresh), keys, list(fresh.values())):
            self._rewrites[key_number, copy, rewrite.original] = rewrite
        return [self._rewrites[key_number, copy, text] for text in texts]

    def sent_in(
        self, prompts: Sequence[Prompt], key_number: int, numbers: Numbers = None, copy: int = 0
    ) -> list[Rewrite]:
        rows = list(zip(prompts, numbers or range(1, len(prompts) + 1), strict=True))
        alone = {prompt.text: number for prompt, number in rows if not (prompt.conversation and self.follows_turns)}
        by_text = dict(zip(alone, self.sent(list(alone), key_number, list(alone.values()), copy), strict=True))

        def rewrite(prompt: Prompt, number: int) -> Rewrite:
            if not (prompt.conversation and self.follows_turns):
                return by_text[prompt.text]
            if (name := (key_number, copy, prompt.conversation)) not in self._conversations:
                first = max(1, number - prompt.part)
                self._conversations[name], self._last_turns[name] = self.converse(
                    prompt.conversation, key_number, copy, first
                )
            return self._conversations[name][prompt.part]

        return [rewrite(*row) for row in rows]

    @property
    def follows_turns(self) -> bool:
        """Whether what is sent for a text may depend on its conversation. If not, equal texts are rewritten once."""
        return type(self.defense).rewrite_turn is not TextDefense.rewrite_turn

    @cached_property
    def _conversations(self) -> dict[tuple[int, int, Conversation], list[Rewrite]]:
        return {}

    @cached_property
    def _last_turns(self) -> dict[tuple[int, int, Conversation], Turn]:
        """Each waits for one `exchange`, which then rewrites nothing again. `finish` may use up a turn's state."""
        return {}

    def converse(
        self, conversation: Conversation, key_number: int, copy: int = 0, first: int = 1
    ) -> tuple[list[Rewrite], Turn]:
        """Rewrite each part in order, and give the last turn too. Errors number the parts from `first`."""
        turn = Turn("user", digest("conversation", self._seed, key_number, copy, conversation.digest)[:16], {})
        key, rewrites = self.key(conversation.digest, key_number, copy), []
        for number, part in enumerate(conversation.parts, start=first):
            turn = replace(turn, position=part.position)
            rewrites.append(self.rewrite_turn(part.text, key, turn, number))
        return rewrites, turn

    def rewrite_turn(self, text: str, key: Key, turn: Turn, number: int) -> Rewrite:
        with self.draws.watching(), blaming(self.who, f"on prompt {number}"):
            change = self.defense.rewrite_turn(text, key, turn)
        return self._checked(text, change, number)

    def exchange(self, chat: str | Conversation, key_number: int, answer: Answering, stream: bool) -> Exchange | None:
        conversation, turn = Conversation.of(chat) if isinstance(chat, str) else chat, None
        if not isinstance(chat, str) and (turn := self._last_turns.pop((key_number, 0, chat), None)):
            rewrites = self._conversations[key_number, 0, chat]
        elif self.follows_turns and not isinstance(chat, str):
            rewrites, turn = self.converse(conversation, key_number)
        else:
            rewrites = self.sent([part.text for part in conversation.parts], key_number)
        sent = conversation.written([rewrite.text for rewrite in rewrites])
        last = rewrites[-1] if rewrites else Rewrite("", "")
        request, raw = Request(last.original, last, NEW_TOKENS, turn), answer(sent)
        return Exchange(sent, raw, finished(raw, lambda text: self.finish(text, request)))

    def apply(
        self, texts: Sequence[str], keys: Sequence[Key], numbers: Numbers = None, head: Head = None
    ) -> list[Message]:
        return self.messages(self.rewrite(texts, keys, numbers), head)

    def rewrite(self, texts: Sequence[str], keys: Sequence[Key], numbers: Numbers = None) -> list[Rewrite]:
        """Protect each text as `apply` does, without tokenizing it."""
        numbers = numbers or range(1, len(texts) + 1)
        changes = self._call(numbers, self.defense.rewrite_batch, texts, keys)
        return [self._checked(*row) for row in zip(texts, changes, numbers, strict=True)]

    def _sends_the_same(self, text: str, keys: Sequence[Key], number: int) -> bool:
        first, second = self.rewrite([text] * 2, keys, [number] * 2)
        return first.text == second.text

    def raw_output(self, text: str, key: Key) -> Any:
        with blaming(self.who, "on prompt 1"):
            return self.defense.rewrite(text, key)

    def message(self, text: str, output: Any) -> Message:
        return self.messages([self._checked(text, output, 1)])[0]

    def payload(self, message: Message) -> str:
        assert message.rewrite is not None
        return message.rewrite.text

    def size(self, message: Message) -> int:
        return len(self.payload(message).encode())

    def receive(self, message: Message) -> Tensor:
        return self.model.embed(self.model.tokenizer.encode(self.payload(message)))

    def for_reading(self, text: str, tokens: Tokens, key_number: int, head: Head) -> Message:
        return replace(self.send([text], key_number)[0], tokens=tokens)

    def likelihoods(self, received: str) -> Mapping[str, float] | None:
        return (self.stated(received) or {}) if self._states_truly else None

    def stated(self, received: str) -> Mapping[str, float] | None:
        """Return the likelihoods that the defense states, checked for their form alone."""
        with blaming(self.who, "in likelihoods"):
            stated = self.defense.likelihoods(received)
        if stated is not None and (fault := fault_in(stated)):
            raise PluginError(f"{self.who} returned {fault}.")
        return stated

    @cached_property
    def _states_truly(self) -> bool:
        """Whether the defense's sampler agrees with the likelihoods that it states, as a subclass's may not."""
        words = probe_words(self.model.tokenizer)
        if all(self.stated(word) is None for word in words):
            return False
        if fault := disagreement(self.stated, self.rewrite, words, 8 if self.defense.slow else 64):
            log.warning("%s states a wrong likelihood, so attacks sample it instead. %s", self.who, fault)
        return not fault

    def _checked(self, text: str, change: Any, number: int) -> Rewrite:
        try:
            rewrite = Rewrite(text, change)
            rewrite.text.encode()
        except ValueError as error:
            fault = "a lone surrogate, which is not text" if isinstance(error, UnicodeError) else error
            raise PluginError(f"{self.who} returned {fault}, on prompt {number}.") from None
        return rewrite

    def messages(self, rewrites: Sequence[Rewrite], head: Head = None) -> list[Message]:
        """Tokenize what was sent."""
        tokenizer = self.model.tokenizer.after(head)
        clean = tokenizer.split_all([rewrite.original for rewrite in rewrites])
        received = tokenizer.split_all([rewrite.text for rewrite in rewrites])
        return [
            TextMessage(tokens, self.model.embed(arrived.ids), rewrite, arrived, kind=self.defense.kind)
            for tokens, rewrite, arrived in zip(clean, rewrites, received, strict=True)
        ]


class _SlowClear(_Clear):
    slow = True


class TranscribedWire(TextWire):
    """This wire carries the text that an attacker reads in the vectors of another wire."""

    def __init__(self, vectors: Wire, transcribe: Transcriber) -> None:
        stand_in = _SlowClear() if vectors.defense.slow else _Clear()
        super().__init__(stand_in, vectors.model, key_scope=vectors.key_scope)
        self.who, self._vectors, self._transcribe = vectors.who, vectors, transcribe

    @property
    def reads(self) -> Reads:
        return self._vectors.reads

    def rewrite(self, texts: Sequence[str], keys: Sequence[Key], numbers: Numbers = None) -> list[Rewrite]:
        sent = [message.embeddings for message in self._vectors.apply(texts, keys, numbers)]
        return list(map(Rewrite, texts, self._transcribe(sent))) if sent else []
