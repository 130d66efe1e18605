"""What a benchmark uses to reach the model through the defense."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ..model.generation import Frame
from ..model.tokenizer import Tokens
from ..registry.calls import blaming
from ..plugins.defense import Request
from .channel import Channel
from ..plugins.client import Message
from ..plugins.client import Question, Scores
from .choices import score_choices
from .reading import read_through
from ..plugins.client import Timing
from .stopwatch import time_request


@dataclass(frozen=True)
class Answer:
    text: str
    """What the user ends up with, after the defense's `finish`."""
    raw: str
    """What the server generated."""
    request: Request
    truncated: bool
    """The private text, or what was sent for it, did not fit the context and kept its beginning."""


class Client:
    """The user's side, under one of the run's keys."""

    def __init__(self, channel: Channel, key_number: int = 0) -> None:
        self._channel, self._key_number = channel, key_number
        self.model = channel.model
        self.kind, self.reads = channel.defense.kind, channel.defense.reads
        self.setup_seconds = channel.setup_seconds

    def send(self, texts: Sequence[str]) -> list[Message]:
        """Protect each text. An equal text gets an equal draw."""
        return self._channel.send(texts, self._key_number)

    def generate(self, texts: Sequence[str], new_tokens: int, before: str = "", after: str = "") -> list[Answer]:
        """Greedy answers. Only `texts` are protected: the chat template, `before` and `after` are public."""
        model = self.model
        frame = Frame.around(model.tokenizer, before, after)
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

    def answer_alone(self, request: Request) -> str | None:
        """What the defense's local model answers with no server, or None if it has none."""
        with blaming(self._channel.who, "in answer_alone"):
            return self._channel.defense.answer_alone(request)

    def score(self, questions: Sequence[Question]) -> list[Scores]:
        """The log-likelihood of each choice after its protected context."""
        return score_choices(self._channel, self._key_number, questions)

    def time(self, text: str, padded_to: int, new_tokens: int) -> Timing:
        """Clock one request, stage by stage."""
        return time_request(self._channel, self._key_number, text, padded_to, new_tokens)

    @torch.no_grad()
    def log_probabilities(self, text: str, tokens: Tokens | None = None, first: int = 0) -> Tensor:
        """For each clean token of `text` from `first` on, its log-probability given the protected text before it.

        Give `tokens` if the text is a cut of a longer one that was tokenized whole.
        """
        tokens = tokens or self.model.tokenizer.split(text)
        if self.kind == "text":
            (sent,) = self.send([text])
            message = Message(tokens, sent.embeddings, sent.rewrite, sent.received)
        else:
            (vectors,) = self._channel.perturb([tokens.ids], [self._channel.key(text, self._key_number)])
            message = Message(tokens, vectors)
        return read_through(self.model, message, first)
