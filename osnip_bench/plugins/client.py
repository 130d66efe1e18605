"""The client through which a benchmark reaches the server, and the values that pass through it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from .._internal.flag import Flag
from ..alignment import Rewrite
from ..data.conversations import Conversation
from ..data.prompts import Prompt
from .defense import Kind, Reads, Request

if TYPE_CHECKING:
    from torch import Tensor

    from ..model.served import Model
    from ..model.tokenizer import Tokens


@dataclass(frozen=True)
class Message:
    """A message is one text on its way to the server."""

    tokens: Tokens
    """The tokens of the clean text."""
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
    def is_empty(self) -> bool:
        """Whether nothing arrived."""
        return not (self.rewrite.text if self.rewrite and self.embeddings is None else len(self.embeddings))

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
    """A question has several choices. For each of them, the model reads `public + context + choice`."""

    context: str
    choices: tuple[str, ...]
    public: str = ""
    """Never protected, such as few-shot examples."""
    protect_choices: bool = False


@dataclass(frozen=True)
class Scores:
    """The scores say how likely the model finds each choice of one question."""

    log_likelihoods: list[float]
    """Minus infinity for a choice that is empty, or of which a text defense left only white space."""
    greedy: list[bool]
    """Whether each token of the choice is the model's likeliest."""
    truncated: bool
    """The input for some choice did not fit the model, and kept its end."""


@dataclass(frozen=True)
class Answer:
    """An answer is what the server generated for one request, before and after the defense's last step."""

    text: str
    """What the user ends up with, after the defense's `finish`."""
    raw: str
    """What the server generated."""
    request: Request
    truncated: bool
    """The private text, or what was sent for it, did not fit the context and kept its beginning."""


@dataclass(frozen=True)
class Exchange:
    """An exchange is one chat request and its answer, in the form of Chat Completions."""

    sent: dict[str, Any]
    """The request as it reached the server."""
    raw: dict[str, Any]
    """The server's message."""
    final: dict[str, Any]
    """The message that the application ends up with."""
    streamed: bool = False
    """Whether the defense got the message in pieces. Only a proxy does: `finish` takes it whole."""
    truncated: bool = False
    """The request did not fit the local model's context, and was cut."""


Answering = Callable[[dict[str, Any]], dict[str, Any]]
"""Plays the server: from a request as it arrives to the assistant's message."""


@dataclass(frozen=True)
class Timing:
    """A timing gives the seconds that each stage of one request took, and its size."""

    perturb: float
    """The defense's `rewrite`, or its `perturb` with the client's tokenizing and look-up."""
    generate: float | None
    """From what the server receives to the text of its answer. None if not asked for, or if the machine stayed busy."""
    postprocess: float
    """The defense's `finish`."""
    bytes: int
    """What was sent: vectors at the wire's precision, or UTF-8."""
    busy: bool = False
    """Other programs held up `perturb` or `postprocess`, which is then too high."""


class Client(ABC):
    """A client reaches the server through the defense, under one of the run's keys."""

    model: Model
    kind: Kind
    reads: Reads
    setup_seconds: float
    is_control: bool = False
    """Whether its defense is `none`."""

    @abstractmethod
    def send(self, texts: Sequence[str]) -> list[Message]:
        """Protect each text. An equal text gets an equal draw. A split defense reads n/a: its states are no inputs."""

    @abstractmethod
    def rewrites(self, prompts: Sequence[Prompt]) -> list[Rewrite]:
        """Protect each prompt as the attacks get it, within its conversation. A defense of vectors reads n/a."""

    @abstractmethod
    def exchange(self, chat: str | Conversation, answer: Answering, stream: bool = False) -> Exchange | None:
        """Send a prompt, or a conversation's last request, through a text defense, and `answer`'s message back.

        It returns None if a proxy blocks the request. `stream` asks a proxy for its answer in pieces.
        """

    @abstractmethod
    def chat(
        self, chats: Sequence[str | Conversation], new_tokens: int, temperature: float = 0, seeds: Sequence[int] = ()
    ) -> list[Exchange | None]:
        """Have the server answer each prompt, or each conversation's last request. One that a proxy blocks gets None.

        With a `temperature`, give a seed below 2**31 for each. A defense of vectors takes only prompts, and its
        exchanges have an empty `sent`.
        """

    @abstractmethod
    def undefended(self, is_public: bool = False) -> Client:
        """Return a client that sends text as it is, by the same way to the same server.

        If all that it gets `is_public`, the local model's answers are kept in the cache folder.
        """

    def flags(self) -> list[Flag]:
        """List what a reader should know of a remote server, such as the model that its replies name."""
        return []

    @abstractmethod
    def generate(
        self,
        texts: Sequence[str],
        new_tokens: int,
        before: str = "",
        after: str | Sequence[str] = "",
        opening: str | Sequence[str] = "",
    ) -> list[Answer]:
        """Generate greedy answers. Only `texts` are protected: the chat template, `before` and `after` are public.

        `opening` is public too. The answers go on from it, and do not hold it. `after` and `opening` may be lists,
        with one for each text: one large batch is much faster than several small ones. A chat server is asked to
        begin with the opening, and gets more tokens for it.
        """

    @abstractmethod
    def predict(self, text: str, head: Sequence[int], tail: Sequence[int], count: int) -> Tensor:
        """Return the server's log-probabilities `[count, tokens]` after the last `count` positions, in float64.

        It reads the protected `text` between the public tokens `head` and `tail`. What does not fit is cut off its end.
        """

    def predict_each(
        self, texts: Sequence[str], head: Sequence[int], tails: Sequence[Sequence[int]], counts: Sequence[int]
    ) -> Iterator[Tensor]:
        """Yield what `predict` gives for each text, with its own tail and count. It is faster than a call for each."""
        rows = zip(texts, tails, counts, strict=True)
        return (self.predict(text, head, tail, count) for text, tail, count in rows)

    @abstractmethod
    def positions(self, text: str) -> int:
        """Count the positions that the server receives for `text`."""

    @abstractmethod
    def answer_alone(self, request: Request) -> str | None:
        """Return what the defense's local model answers with no server, or None if it has none."""

    @abstractmethod
    def score(self, questions: Sequence[Question]) -> list[Scores]:
        """Return the log-likelihood of each choice after its protected context."""

    @abstractmethod
    def time(self, text: str, padded_to: int, new_tokens: int, generate: bool = True) -> Timing:
        """Clock one request, stage by stage. Without `generate`, the text that was sent stands in for the answer."""

    @abstractmethod
    def log_probabilities(self, text: str, tokens: Tokens | None = None, first: int = 0) -> Tensor:
        """Return the log-probability of each clean token from `first` on, given the protected text before it.

        Give `tokens` if the text is a cut of a longer one that was tokenized whole.
        """
