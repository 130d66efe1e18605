"""How close the answer that the user ends up with is in meaning to the answer with no defense."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from pydantic import Field, PositiveInt

from osnip_bench import (
    Benchmark,
    BenchmarkContext,
    Client,
    Conversation,
    Exchange,
    Flag,
    Measure,
    NotApplicable,
    Prompt,
    Value,
)
from osnip_bench._unstable import (
    Encoder,
    calls_in,
    content_of,
    default_encoder,
    fetch_encoder,
    progress_bar,
    seeded_generator,
    text_hash,
)

Chat = str | Conversation
GROUP = 48
"""The requests whose answers with no defense are generated together, and cached together."""
LEAST_SPAN = 1e-4


@dataclass(frozen=True)
class Reference:
    """Holds what a request gets with no defense. All defenses are compared with it."""

    meaning: np.ndarray
    """The unit vector of its first answer."""
    same: float
    """The cosine of that to its second answer."""
    other: float
    """The mean cosine of that to the second answers of the other requests."""
    truncated: bool


class Agree(Benchmark):
    """How close the finished answer is in meaning to the answer with no defense. It needs no logits.

    With the cosines of a sentence encoder to a first sample with no defense, it is Σ(defended − other) / Σ(same −
    other). So 1 is as close as a second sample of the same prompt, and 0 as close as another prompt's answer.
    """

    result_version = 1
    measures: ClassVar[Mapping[str, Measure]] = {"agree": Measure(), "truncated": Measure("sum", "count")}
    batch_size = GROUP

    new_tokens: PositiveInt = 24
    """The longest answer."""
    temperature: float = Field(default=0.5, ge=0, le=2)
    """That of every answer. At 0 the two samples are equal, and any other wording counts as a loss."""
    encoder: str = Field(default_factory=default_encoder)
    """The sentence encoder: a Hub id[@REV] or a folder (default: OSNIP_BENCH_ENCODER, if that is set)."""

    def fingerprint(self) -> dict[str, str]:
        return {"encoder": self._fetched().revision}

    def setup(self, context: BenchmarkContext) -> None:
        asked = [found for prompts in context.conversations() if (found := _request(prompts))]
        self.asked = [sample for sample, _ in asked]
        self.chats = {_key(sample): chat for sample, chat in asked}
        if len(set(self.chats.values())) < 2:
            raise NotApplicable(
                "It compares each answer with those of other prompts, so it needs two prompts or conversations that "
                "differ, each with a user's turn."
            )
        self.reader = context.shared(("encoder", self.encoder), lambda: nullcontext(Encoder(self._fetched())))
        self.seed = int(context.generator.integers(1 << 62))
        self.references: dict[frozenset[Chat], dict[Chat, Reference]] = {}

    def samples(self) -> list[dict[str, str]]:
        return self.asked

    def evaluate(self, client: Client, batch: Sequence[dict[str, str]]) -> list[dict[str, Value]]:
        def as_sent(chat: Chat) -> Chat:
            return chat if client.kind == "text" or client.is_control else _last_turn(chat)

        everything = frozenset(map(as_sent, self.chats.values()))
        if len(everything) < 2:
            raise NotApplicable("A defense of vectors gets the user's turns alone, and those are all the same.")
        if everything not in self.references:
            self.references[everything] = self._measure(client, sorted(everything, key=_name))
        known = self.references[everything]
        span = float(np.mean([reference.same - reference.other for reference in known.values()]))
        if span < LEAST_SPAN:
            raise NotApplicable("With no defense, the model's answers to one prompt are no closer than those to two.")
        chats = [as_sent(self.chats[_key(sample)]) for sample in batch]
        references = [known[chat] for chat in chats]
        if client.is_control:  # its answers are the second samples
            found = [(reference.same, reference.truncated) for reference in references]
        else:
            # The second sample's seed, so that luck cancels between the two. Neither shares the first one's.
            exchanges = client.chat(chats, self.new_tokens, self.temperature, self._seeds(chats, 1))
            meanings = iter(self._meanings([exchange for exchange in exchanges if exchange]))
            found = [
                (float(next(meanings) @ reference.meaning), exchange.truncated)
                if exchange
                else (reference.other, False)
                for exchange, reference in zip(exchanges, references, strict=True)
            ]
        # Over the mean span, as a sample's own may be 0 or less. The mean of these is the ratio of the sums.
        return [
            {"agree": 1 - (reference.same - cosine) / span, "truncated": float(is_cut)}
            for reference, (cosine, is_cut) in zip(references, found, strict=True)
        ]

    def flags(self, client: Client) -> list[Flag]:
        return client.flags()

    def _measure(self, client: Client, chats: Sequence[Chat]) -> dict[Chat, Reference]:
        """Answer each request twice with no defense, by the way that `client` takes to the server."""
        clear = client.undefended(self.context.prompts_are_public)
        firsts, seconds, cut = [], [], []
        with progress_bar("Answering the clean prompts", len(chats)) as advance:
            for group in (chats[start : start + GROUP] for start in range(0, len(chats), GROUP)):
                seeds = self._seeds(group, 0) + self._seeds(group, 1)
                exchanges = list(filter(None, clear.chat([*group, *group], self.new_tokens, self.temperature, seeds)))
                meanings = self._meanings(exchanges)
                firsts += meanings[: len(group)]
                seconds += meanings[len(group) :]
                cut += [exchange.truncated for exchange in exchanges[: len(group)]]
                advance(len(group))
        total = np.sum(seconds, axis=0)
        return {
            chat: Reference(first, float(first @ second), float(first @ (total - second)) / (len(chats) - 1), is_cut)
            for chat, first, second, is_cut in zip(chats, firsts, seconds, cut, strict=True)
        }

    def _seeds(self, chats: Sequence[Chat], draw: int) -> list[int]:
        return [int(seeded_generator("agree", self.seed, _name(chat), draw).integers(1 << 31)) for chat in chats]

    def _meanings(self, exchanges: Sequence[Exchange]) -> list[np.ndarray]:
        """Return a unit vector for each final answer, with its tool calls."""
        messages = [exchange.final for exchange in exchanges]
        texts = ["\n".join([content_of(message), *map(" ".join, calls_in(message))]).strip() for message in messages]
        sums = {text: windows.sum(0, dtype=np.float64) for text, windows in self.reader.read(texts).items()}
        return [sums[text] / np.linalg.norm(sums[text]) for text in texts]

    def _fetched(self) -> Any:
        return fetch_encoder(self.encoder, "The benchmark 'agree'")


def _request(prompts: Sequence[Prompt]) -> tuple[dict[str, str], Chat] | None:
    """Choose one request that ends in a user's turn, with its sample. The conversation's hash decides which.

    All its requests together would take time in proportion to the square of its length.
    """
    conversation = prompts[0].conversation
    if conversation is None:
        return {"text": prompts[0].text}, prompts[0].text
    turns = {conversation.parts[prompt.part].message: prompt.text for prompt in prompts if prompt.position == "user"}
    if not (stops := [stop for stop in conversation.stops if stop in turns]):
        return None
    stop = stops[text_hash(conversation.digest) % len(stops)]
    return {"text": turns[stop], "conversation": conversation.digest}, conversation.until(stop)


def _key(sample: Mapping[str, str]) -> str:
    return sample.get("conversation", sample["text"])


def _last_turn(chat: Chat) -> str:
    if isinstance(chat, str):
        return chat
    last = len(chat.request["messages"])
    return "\n".join(part.text for part in chat.parts if part.message == last and part.position == "user")


def _name(chat: Chat) -> str:
    return (Conversation.of(chat) if isinstance(chat, str) else chat).digest
