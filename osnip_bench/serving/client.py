"""The `Client` that benchmarks get: it sends everything through a defense's wire."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from .._internal.errors import NotApplicable
from ..alignment import Rewrite
from ..data.conversations import Conversation
from ..data.prompts import Prompt
from ..model.batches import Draw
from ..model.generation import Frame
from ..model.tokenizer import Tokens
from ..plugins.client import Answer, Answering, Client, Exchange, Message, Question, Scores, Timing
from ..plugins.defense import Request
from ..records.schema import CONTROL, Flag
from ..registry.calls import blaming
from ..registry.loading import name_of
from .chats import answer_chats
from .choices import score_choices
from .reading import read_through
from .server import Server, Turn, said
from .stopwatch import time_request
from .text_wire import TextWire
from .wire import Wire


class DefendedClient(Client):
    def __init__(self, wire: Wire, key_number: int = 0, server: Server | None = None) -> None:
        """`server` takes the place of the wire's own."""
        self._wire, self._key_number, self._given = wire, key_number, server
        self.model = wire.model
        self.kind, self.reads = wire.defense.kind, wire.defense.reads
        self.setup_seconds = wire.setup_seconds
        self.is_control = name_of(wire.pristine) == CONTROL

    def send(self, texts: Sequence[str]) -> list[Message]:
        if self._wire.layer is not None:
            raise NotApplicable("It takes what was sent for the model's input, and a split defense sends states.")
        return self._wire.send(texts, self._key_number)

    def rewrites(self, prompts: Sequence[Prompt]) -> list[Rewrite]:
        return self._wire.sent_in(prompts, self._key_number)

    def exchange(self, chat: str | Conversation, answer: Answering, stream: bool = False) -> Exchange | None:
        return self._wire.exchange(chat, self._key_number, answer, stream)

    def chat(
        self, chats: Sequence[str | Conversation], new_tokens: int, temperature: float = 0, seeds: Sequence[int] = ()
    ) -> list[Exchange | None]:
        if temperature and len(seeds) != len(chats):
            raise ValueError(f"With a temperature, give a seed for each of the {len(chats)} chats.")
        draws = [Draw(temperature, seed) for seed in seeds] if temperature else []
        if isinstance(self._wire, TextWire):
            return answer_chats(self._wire, self._server(), self._key_number, chats, new_tokens, draws)
        if self.is_control:
            return self.undefended().chat(chats, new_tokens, temperature, seeds)
        texts = [chat for chat in chats if isinstance(chat, str)]
        if len(texts) < len(chats):
            raise NotApplicable("It sends whole conversations, and a defense of vectors takes single prompts.")
        return [
            Exchange({}, said(answer.raw), said(answer.text), truncated=answer.truncated)
            for answer in self._generate(texts, new_tokens, "", "", "", draws)
        ]

    def undefended(self, is_public: bool = False) -> Client:
        wire = TextWire(TextWire.undefended(), self._wire.model)
        client = DefendedClient(wire, server=(self._given or wire.server()).caching(is_public))
        client.model = self.model
        return client

    def flags(self) -> list[Flag]:
        return self._given.flags() if self._given else []

    def positions(self, text: str) -> int:
        is_split = self._wire.layer is not None
        return len(self.model.tokenizer.encode(text) if is_split else self.send([text])[0].embeddings)

    def generate(
        self,
        texts: Sequence[str],
        new_tokens: int,
        before: str = "",
        after: str | Sequence[str] = "",
        opening: str | Sequence[str] = "",
    ) -> list[Answer]:
        return self._generate(texts, new_tokens, before, after, opening, ())

    def _generate(
        self,
        texts: Sequence[str],
        new_tokens: int,
        before: str,
        after: str | Sequence[str],
        opening: str | Sequence[str],
        draws: Sequence[Draw],
    ) -> list[Answer]:
        afters, openings = ([given] * len(texts) if isinstance(given, str) else given for given in (after, opening))
        if not len(texts) == len(afters) == len(openings):
            raise ValueError(f"`after` and `opening` must each be a text, or one for each of the {len(texts)} texts.")
        endings = list(zip(afters, openings, strict=True))
        by_ending = {ending: self._turn(before, *ending, new_tokens) for ending in dict.fromkeys(endings)}
        turns = [by_ending[ending] for ending in endings]
        tokenizer = self.model.tokenizer
        fitted = [
            tokenizer.after(turn.frame.head).cut(text, turn.room) for text, turn in zip(texts, turns, strict=True)
        ]
        by_row: dict[int, Message] = {}
        for ending, turn in by_ending.items():
            rows = [row for row in range(len(texts)) if endings[row] == ending]
            numbers = [row + 1 for row in rows]
            sent = self._wire.send([fitted[row] for row in rows], self._key_number, numbers, turn.frame.head)
            by_row |= dict(zip(rows, sent, strict=True))
        messages = [by_row[row] for row in range(len(texts))]
        generated = self._server(fitted).answer(messages, turns, new_tokens, draws)
        answers = []
        for text, kept, turn, message, raw in zip(texts, fitted, turns, messages, generated, strict=True):
            request = Request(before + kept + turn.after, message.rewrite, new_tokens)
            final = self._wire.finish(raw, request)
            answers.append(Answer(final, raw, request, kept != text or len(message.embeddings) > turn.room))
        return answers

    def _turn(self, before: str, after: str, opening: str, new_tokens: int) -> Turn:
        tokenizer = self.model.tokenizer
        frame = Frame.around(tokenizer, before, after)
        frame = Frame(frame.head, frame.tail + tokenizer.continuing.encode(opening))
        return Turn(before, after, opening, frame, frame.room(self.model.context_length, new_tokens))

    def predict(self, text: str, head: Sequence[int], tail: Sequence[int], count: int) -> Tensor:
        server = self._server([text])
        model, (sent,) = server.model, self._wire.send([text], self._key_number, head=head)
        return model.predict(_framed(server, sent, head, tail, count), count)

    def predict_each(
        self, texts: Sequence[str], head: Sequence[int], tails: Sequence[Sequence[int]], counts: Sequence[int]
    ) -> Iterator[Tensor]:
        if self._wire.layer is not None:  # what follows a text is protected under that text's key
            return super().predict_each(texts, head, tails, counts)
        server = self._server()
        model, messages = server.model, self._wire.send(texts, self._key_number, head=head)
        rows = zip(messages, tails, counts, strict=True)
        return model.predict_each([_framed(server, sent, head, tail, count) for sent, tail, count in rows], counts)

    def answer_alone(self, request: Request) -> str | None:
        with blaming(self._wire.who, "in answer_alone"):
            return self._wire.defense.answer_alone(request)

    def score(self, questions: Sequence[Question]) -> list[Scores]:
        return score_choices(self._wire, self._server(), self._key_number, questions)

    def time(self, text: str, padded_to: int, new_tokens: int, generate: bool = True) -> Timing:
        return time_request(self._wire, self._server(), self._key_number, text, padded_to, new_tokens, generate)

    @torch.no_grad()
    def log_probabilities(self, text: str, tokens: Tokens | None = None, first: int = 0) -> Tensor:
        model = self._server().model
        head = model.tokenizer.prefix if first else model.tokenizer.opening
        message = self._wire.for_reading(text, tokens or model.tokenizer.split(text), self._key_number, head)
        return read_through(model, message, first)

    def _server(self, texts: Sequence[str] = ()) -> Server:
        return self._given or self._wire.server(texts, self._key_number)


def _framed(server: Server, sent: Message, head: Sequence[int], tail: Sequence[int], count: int) -> Tensor:
    """Return the server's inputs, of which the last `count` are to be predicted from."""
    model = server.model
    inputs = server.framed(sent, head, tail, model.context_length - len(head) - len(tail))
    if len(inputs) < count:  # nothing arrived, and the model has no BOS
        inputs = torch.cat([model.embed(model.tokenizer.opening), inputs])
    return inputs
