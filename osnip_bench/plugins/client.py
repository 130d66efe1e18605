"""The client through which a benchmark reaches the server, and the values that pass through it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from ..alignment import Rewrite
from .defense import Kind, Reads, Request

if TYPE_CHECKING:
    from torch import Tensor

    from ..model.served import Model
    from ..model.tokenizer import Tokens


@dataclass(frozen=True)
class Message:
    """One text on its way to the server."""

    tokens: Tokens
    """The clean text's."""
    embeddings: Tensor
    """What the server feeds its model: `[positions, width]`, float32, on the CPU, with no BOS."""
    rewrite: Rewrite | None = None
    """Under a text defense, the text that is sent."""
    received: Tokens | None = None
    """Under a text defense, the tokens of that text."""
    kind: Kind = "embedding"
    """The kind of the defense that sent it."""
    layer: int | None = None
    """Under a split defense, `embeddings` are the states after this block."""
    places: Sequence[int | None] | None = None
    """If a resizing defense gave them: the position that stands for each clean token."""

    @property
    def is_aligned(self) -> bool:
        """Whether `targets` is known."""
        return True

    @cached_property
    def targets(self) -> list[range]:
        """For each clean token, the received positions that stand for it: none if it was deleted."""
        return [range(place, place + 1) for place in range(len(self.tokens))]


@dataclass(frozen=True)
class Question:
    """The model reads `public + context + choice`."""

    context: str
    choices: tuple[str, ...]
    public: str = ""
    """Never protected, such as few-shot examples."""
    protect_choices: bool = False


@dataclass(frozen=True)
class Scores:
    log_likelihoods: list[float]
    """Minus infinity for a choice that is empty, or of which a text defense left only white space."""
    greedy: list[bool]
    """Whether each token of the choice is the model's likeliest."""
    truncated: bool
    """The input for some choice did not fit the model, and kept its end."""


@dataclass(frozen=True)
class Answer:
    text: str
    """What the user ends up with, after the defense's `finish`."""
    raw: str
    """What the server generated."""
    request: Request
    truncated: bool
    """The private text, or what was sent for it, did not fit the context and kept its beginning."""


@dataclass(frozen=True)
class Timing:
    """One request. Times are in seconds."""

    perturb: float
    """The defense's `rewrite`, or its `perturb` with the client's tokenizing and look-up."""
    generate: float
    """From what the server receives to the text of its answer."""
    postprocess: float
    """The defense's `finish`."""
    bytes: int
    """What was sent: vectors at the wire's precision, or UTF-8."""


class Client(ABC):
    """The user's side, under one of the run's keys."""

    model: Model
    kind: Kind
    reads: Reads
    setup_seconds: float

    @abstractmethod
    def send(self, texts: Sequence[str]) -> list[Message]:
        """Protect each text. An equal text gets an equal draw. A split defense reads n/a: its states are no inputs."""

    @abstractmethod
    def generate(
        self, texts: Sequence[str], new_tokens: int, before: str = "", after: str = "", opening: str = ""
    ) -> list[Answer]:
        """Greedy answers. Only `texts` are protected: the chat template, `before` and `after` are public.

        `opening` is public too. The answers go on from it, and do not hold it.
        """

    @abstractmethod
    def predict(self, text: str, head: Sequence[int], tail: Sequence[int], count: int) -> Tensor:
        """The server's log-probabilities `[count, tokens]` after each of the last `count` positions, in float64.

        It reads the protected `text` between the public tokens `head` and `tail`. What does not fit is cut off its end.
        """

    @abstractmethod
    def positions(self, text: str) -> int:
        """How many positions the server receives for `text`."""

    @abstractmethod
    def answer_alone(self, request: Request) -> str | None:
        """What the defense's local model answers with no server, or None if it has none."""

    @abstractmethod
    def score(self, questions: Sequence[Question]) -> list[Scores]:
        """The log-likelihood of each choice after its protected context."""

    @abstractmethod
    def time(self, text: str, padded_to: int, new_tokens: int) -> Timing:
        """Clock one request, stage by stage."""

    @abstractmethod
    def log_probabilities(self, text: str, tokens: Tokens | None = None, first: int = 0) -> Tensor:
        """For each clean token of `text` from `first` on, its log-probability given the protected text before it.

        Give `tokens` if the text is a cut of a longer one that was tokenized whole.
        """
