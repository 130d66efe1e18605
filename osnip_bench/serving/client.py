"""The `Client` that benchmarks get: it sends everything through a defense's channel."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .._internal.errors import NotApplicable
from ..model.generation import Frame
from ..model.tokenizer import Tokens
from ..plugins.client import Answer, Client, Message, Question, Scores, Timing
from ..plugins.defense import Request
from ..registry.calls import blaming
from .channel import Channel
from .choices import score_choices
from .reading import read_through
from .server import Server, Turn
from .stopwatch import time_request


class DefendedClient(Client):
    def __init__(self, channel: Channel, key_number: int = 0, server: Server | None = None) -> None:
        self._channel, self._key_number, self._server = channel, key_number, server or channel.server
        self.model = channel.model
        self.kind, self.reads = channel.defense.kind, channel.defense.reads
        self.setup_seconds = channel.setup_seconds

    def send(self, texts: Sequence[str]) -> list[Message]:
        if self.kind == "states":
            raise NotApplicable("It takes what was sent for the model's input, and a split defense sends states.")
        return self._channel.send(texts, self._key_number)

    def positions(self, text: str) -> int:
        return len(self.model.tokenizer.encode(text) if self.kind == "states" else self.send([text])[0].embeddings)

    def generate(
        self, texts: Sequence[str], new_tokens: int, before: str = "", after: str = "", opening: str = ""
    ) -> list[Answer]:
        tokenizer = self.model.tokenizer
        frame = Frame.around(tokenizer, before, after)
        frame = Frame(frame.head, frame.tail + tokenizer.continuing.encode(opening))
        room = frame.room(self.model.context_length, new_tokens)
        fitted = [tokenizer.after(frame.head).cut(text, room) for text in texts]
        messages = self._channel.send(fitted, self._key_number, head=frame.head)
        generated = self._server_after(fitted).answer(messages, Turn(before, after, opening, frame, new_tokens))
        answers = []
        for text, kept, sent, raw in zip(texts, fitted, messages, generated, strict=True):
            request = Request(before + kept + after, sent.rewrite, new_tokens)
            final = self._channel.finish(raw, request)
            answers.append(Answer(final, raw, request, kept != text or len(sent.embeddings) > room))
        return answers

    def predict(self, text: str, head: Sequence[int], tail: Sequence[int], count: int) -> Tensor:
        server = self._server_after([text])
        model, (sent,) = server.model, self._channel.send([text], self._key_number, head=head)
        inputs = server.framed(sent, head, tail, model.context_length - len(head) - len(tail))
        if len(inputs) < count:  # nothing arrived, and the model has no BOS
            inputs = torch.cat([model.embed(model.tokenizer.opening), inputs])
        return model.predict(inputs, count)

    def answer_alone(self, request: Request) -> str | None:
        with blaming(self._channel.who, "in answer_alone"):
            return self._channel.defense.answer_alone(request)

    def score(self, questions: Sequence[Question]) -> list[Scores]:
        return score_choices(self._channel, self._server, self._key_number, questions)

    def time(self, text: str, padded_to: int, new_tokens: int) -> Timing:
        return time_request(self._channel, self._server, self._key_number, text, padded_to, new_tokens)

    @torch.no_grad()
    def log_probabilities(self, text: str, tokens: Tokens | None = None, first: int = 0) -> Tensor:
        model, channel, tokens = self._server.model, self._channel, tokens or self.model.tokenizer.split(text)
        if self.kind == "resized":
            raise NotApplicable("It predicts each token from those before it, and the defense changes their number.")
        if self.kind == "text":
            (sent,) = self.send([text])
            return read_through(model, Message(tokens, sent.embeddings, sent.rewrite, sent.received), first)
        head = model.tokenizer.prefix if first else model.tokenizer.opening
        (sent,) = channel.carry([tokens], [channel.key(text, self._key_number)], heads=[head])
        return read_through(model, Message(tokens, self._server.inputs(tokens.ids, sent.embeddings)), first)

    def _server_after(self, texts: Sequence[str]) -> Server:
        is_local = self._server is self._channel.server
        return self._channel.server_after(texts, self._key_number) if is_local else self._server
