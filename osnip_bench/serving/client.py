"""The `Client` that benchmarks get: it sends everything through a defense's channel."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..model.generation import Frame
from ..model.tokenizer import Tokens
from ..plugins.client import Answer, Client, Message, Question, Scores, Timing
from ..plugins.defense import Request
from ..registry.calls import blaming
from .channel import Channel
from .choices import score_choices
from .reading import read_through
from .stopwatch import time_request


class DefendedClient(Client):
    def __init__(self, channel: Channel, key_number: int = 0) -> None:
        self._channel, self._key_number = channel, key_number
        self.model = channel.model
        self.kind, self.reads = channel.defense.kind, channel.defense.reads
        self.setup_seconds = channel.setup_seconds

    def send(self, texts: Sequence[str]) -> list[Message]:
        return self._channel.send(texts, self._key_number)

    def generate(
        self, texts: Sequence[str], new_tokens: int, before: str = "", after: str = "", opening: str = ""
    ) -> list[Answer]:
        model = self.model
        frame = Frame.around(model.tokenizer, before, after)
        frame = Frame(frame.head, frame.tail + model.tokenizer.encode(opening))
        room = frame.room(model.context_length, new_tokens)
        fitted = [model.tokenizer.cut(text, room) for text in texts]
        messages = self.send(fitted)
        head, tail = model.embed(frame.head), model.embed(frame.tail)
        generated = model.generate([torch.cat([head, sent.embeddings[:room], tail]) for sent in messages], new_tokens)
        answers = []
        for text, kept, sent, ids in zip(texts, fitted, messages, generated, strict=True):
            raw = model.tokenizer.decode(ids, skip_special=True)
            request = Request(before + kept + after, sent.rewrite, new_tokens)
            final = self._channel.finish(raw, request)
            answers.append(Answer(final, raw, request, kept != text or len(sent.embeddings) > room))
        return answers

    @torch.no_grad()
    def predict(self, text: str, head: Sequence[int], tail: Sequence[int], count: int) -> Tensor:
        model, (sent,) = self.model, self.send([text])
        room = model.context_length - len(head) - len(tail)
        return model.predict(torch.cat([model.embed(head), sent.embeddings[:room], model.embed(tail)]), count)

    def answer_alone(self, request: Request) -> str | None:
        with blaming(self._channel.who, "in answer_alone"):
            return self._channel.defense.answer_alone(request)

    def score(self, questions: Sequence[Question]) -> list[Scores]:
        return score_choices(self._channel, self._key_number, questions)

    def time(self, text: str, padded_to: int, new_tokens: int) -> Timing:
        return time_request(self._channel, self._key_number, text, padded_to, new_tokens)

    @torch.no_grad()
    def log_probabilities(self, text: str, tokens: Tokens | None = None, first: int = 0) -> Tensor:
        tokens = tokens or self.model.tokenizer.split(text)
        if self.kind == "text":
            (sent,) = self.send([text])
            message = Message(tokens, sent.embeddings, sent.rewrite, sent.received)
        else:
            (vectors,) = self._channel.perturb([tokens.ids], [self._channel.key(text, self._key_number)])
            message = Message(tokens, vectors)
        return read_through(self.model, message, first)
