"""The `Client` that benchmarks get: it sends everything through a defense's wire."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .._internal.errors import NotApplicable
from ..model.generation import Frame
from ..model.tokenizer import Tokens
from ..plugins.client import Answer, Client, Message, Question, Scores, Timing
from ..plugins.defense import Request
from ..registry.calls import blaming
from .choices import score_choices
from .reading import read_through
from .server import Server, Turn
from .stopwatch import time_request
from .wire import Wire


class DefendedClient(Client):
    def __init__(self, wire: Wire, key_number: int = 0, remote: Server | None = None) -> None:
        self._wire, self._key_number, self._remote = wire, key_number, remote
        self.model = wire.model
        self.kind, self.reads = wire.defense.kind, wire.defense.reads
        self.setup_seconds = wire.setup_seconds

    def send(self, texts: Sequence[str]) -> list[Message]:
        if self._wire.layer is not None:
            raise NotApplicable("It takes what was sent for the model's input, and a split defense sends states.")
        return self._wire.send(texts, self._key_number)

    def positions(self, text: str) -> int:
        is_split = self._wire.layer is not None
        return len(self.model.tokenizer.encode(text) if is_split else self.send([text])[0].embeddings)

    def generate(
        self, texts: Sequence[str], new_tokens: int, before: str = "", after: str = "", opening: str = ""
    ) -> list[Answer]:
        tokenizer = self.model.tokenizer
        frame = Frame.around(tokenizer, before, after)
        frame = Frame(frame.head, frame.tail + tokenizer.continuing.encode(opening))
        room = frame.room(self.model.context_length, new_tokens)
        fitted = [tokenizer.after(frame.head).cut(text, room) for text in texts]
        messages = self._wire.send(fitted, self._key_number, head=frame.head)
        generated = self._server(fitted).answer(messages, Turn(before, after, opening, frame, new_tokens))
        answers = []
        for text, kept, sent, raw in zip(texts, fitted, messages, generated, strict=True):
            request = Request(before + kept + after, sent.rewrite, new_tokens)
            final = self._wire.finish(raw, request)
            answers.append(Answer(final, raw, request, kept != text or len(sent.embeddings) > room))
        return answers

    def predict(self, text: str, head: Sequence[int], tail: Sequence[int], count: int) -> Tensor:
        server = self._server([text])
        model, (sent,) = server.model, self._wire.send([text], self._key_number, head=head)
        inputs = server.framed(sent, head, tail, model.context_length - len(head) - len(tail))
        if len(inputs) < count:  # nothing arrived, and the model has no BOS
            inputs = torch.cat([model.embed(model.tokenizer.opening), inputs])
        return model.predict(inputs, count)

    def answer_alone(self, request: Request) -> str | None:
        with blaming(self._wire.who, "in answer_alone"):
            return self._wire.defense.answer_alone(request)

    def score(self, questions: Sequence[Question]) -> list[Scores]:
        return score_choices(self._wire, self._server(), self._key_number, questions)

    def time(self, text: str, padded_to: int, new_tokens: int) -> Timing:
        return time_request(self._wire, self._server(), self._key_number, text, padded_to, new_tokens)

    @torch.no_grad()
    def log_probabilities(self, text: str, tokens: Tokens | None = None, first: int = 0) -> Tensor:
        model = self._server().model
        head = model.tokenizer.prefix if first else model.tokenizer.opening
        message = self._wire.for_reading(text, tokens or model.tokenizer.split(text), self._key_number, head)
        return read_through(model, message, first)

    def _server(self, texts: Sequence[str] = ()) -> Server:
        return self._remote or self._wire.server(texts, self._key_number)
