"""What a benchmark uses to reach the model through the defense."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..model.tokenizer import Tokens
from .channel import Channel, Message
from .reading import read_through


class Client:
    """The user's side, under one of the run's keys."""

    def __init__(self, channel: Channel, key_number: int = 0) -> None:
        self._channel, self._key_number = channel, key_number
        self.model = channel.model
        self.kind, self.reads = channel.defense.kind, channel.defense.reads

    def send(self, texts: Sequence[str]) -> list[Message]:
        """Protect each text. An equal text gets an equal draw."""
        return self._channel.send(texts, self._key_number)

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
