"""The kinds of defense, by what crosses the wire: input vectors, the states after a block, or text."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal, TypeVar

from pydantic import PositiveInt

from .._internal.errors import InputError
from .._internal.options import Options
from ..records.schema import Aim
from .base import Plugin

if TYPE_CHECKING:
    from torch import Tensor

    from ..alignment import Edit, Rewrite
    from ..keys import Key
    from ..records.schema import Flag
    from .base import Context
    from .training_job import TrainingJob

Kind = Literal["embedding", "text", "resized", "states"]
Reads = Literal["token", "causal", "full"]
_D = TypeVar("_D", bound="Defense")


@dataclass(frozen=True)
class Turn:
    """A turn tells a text defense where in a conversation a text stands."""

    position: str
    """`system`, `user`, `assistant`, `tool-call`, `tool-result` or `other`."""
    conversation: str
    """An id that is the same for all the texts of one conversation, and tells nothing of them."""
    state: dict[str, Any]
    """The defense's own, for the whole conversation. It is empty at the first text."""


@dataclass(frozen=True)
class Request:
    """A request is what the client asked the server, as only the client knows it."""

    prompt: str
    """The user's whole turn in the clear: the private text with any public instruction around it."""
    rewrite: Rewrite | None
    """A text defense's edits to the private text."""
    max_new_tokens: int
    turn: Turn | None = None
    """In a conversation, its last turn. `prompt` and `rewrite` are then of its last text, and the state of them all."""


class Defense(Plugin):
    """A defense protects a prompt on the client. Subclass one of the four kinds below."""

    kind: ClassVar[Kind]
    aim: ClassVar[Aim] = "prompt"
    """What it sets out to hide, and so is judged by: the whole `prompt`, or only the marked `secrets`."""
    reads: ClassVar[Reads] = "full"
    """What one output position depends on: its own token, the tokens up to it, or the whole prompt."""
    slow: ClassVar[bool] = False
    """It takes over about 10 ms for a token, as a model's pass does. Attacks then run it on a smaller sample."""
    takes_new_text: ClassVar[bool] = True
    """False if it only knows given prompts. It is then not timed, and attacks that would run it read n/a."""
    renews_secret: ClassVar[bool] = False
    """Your word that every client draws a new secret for each prompt. `auto` then tries no long-lived key."""
    training_options: ClassVar[type[Options]] = Options
    """The options that `osnip-bench train` parses for `fit`."""
    fits_in_parallel: ClassVar[bool] = False
    """Whether `fit` runs in every process of an `accelerate launch`, and works with the others through `job.team`."""

    if TYPE_CHECKING:

        @property
        def context(self) -> Context: ...

    def labelled(self: _D, label: str) -> _D:
        """Return a copy that tables call `label`, as with `NAME:label=...`. That is no option, and changes no id."""
        if not label.strip() or not label.isprintable():
            raise InputError(f"A label is one line of text, and not {label!r}.")
        copy = self.model_copy()
        object.__setattr__(copy, "short_label", label.strip())
        return copy

    def fit(self, job: TrainingJob) -> dict[str, float]:
        """Train, write `job.out`, and return held-out figures to print. `setup` is not called first."""
        raise NotImplementedError

    def require(self, prompts: Sequence[str]) -> None:
        """Raise InputError unless the defense knows the run's prompts. Called after `setup` if it takes no new text."""

    def finish(self, answer: str, request: Request) -> str:
        """Turn the server's answer into the one that the user sees."""
        return answer

    def finishes(self) -> bool:
        """Tell whether `finish` may change an answer. Override it if that depends on options, or on replies so far."""
        return type(self).finish is not Defense.finish

    def answer_alone(self, request: Request) -> str | None:
        """Return the answer that needs no server, if `finish` uses a local model that sees the raw prompt."""
        return None

    def forget(self) -> None:
        """Drop whatever is remembered of earlier prompts. Called before one is timed."""

    def epsilon_spent(self, prompt: str) -> float | None:
        """Return the budget of a whole prompt, if the defense can sum it. Records of attacks hold its mean and most."""
        return None

    def flags(self, prompts: Sequence[str]) -> list[Flag]:
        """List the reasons why its numbers on `prompts` may mislead. For its utility, `prompts` is empty."""
        return []


class EmbeddingDefense(Defense):
    """This defense sends vectors in place of the prompt's embeddings."""

    kind: ClassVar[Kind] = "embedding"

    @abstractmethod
    def perturb(self, embeddings: Tensor, key: Key) -> Tensor:
        """Protect one prompt's embeddings: `[tokens, width]` in and out, in float32, on the context's device."""

    def perturb_batch(self, prompts: Sequence[Tensor], keys: Sequence[Key]) -> list[Tensor]:
        """Protect several prompts. Override it for speed. It must equal `perturb` on each prompt."""
        return [self.perturb(embeddings, key) for embeddings, key in zip(prompts, keys, strict=True)]


class ResizingDefense(EmbeddingDefense):
    """This defense sends any number of input vectors, as one that merges tokens or adds decoys does."""

    kind: ClassVar[Kind] = "resized"

    @abstractmethod
    def perturb(self, embeddings: Tensor, key: Key) -> Tensor | tuple[Tensor, Sequence[int | None]]:  # type: ignore[override]
        """Protect one prompt's embeddings `[tokens, width]`, and return vectors `[positions, width]`.

        It may add, for each token, the position that stands for it, or None. The token rates need that.
        """


class SplitDefense(EmbeddingDefense):
    """This defense runs the first blocks on the client, and sends their states. The server goes on from there."""

    kind: ClassVar[Kind] = "states"

    layer: PositiveInt = 1
    """The last block that the client runs, counted from 1."""

    @abstractmethod
    def perturb(self, states: Tensor, key: Key) -> Tensor:
        """Protect the private positions' states after block `layer`: `[tokens, width]` in and out, in float32."""


class TextDefense(Defense):
    """This defense sends another text."""

    kind: ClassVar[Kind] = "text"

    @abstractmethod
    def rewrite(self, text: str, key: Key) -> str | Sequence[Edit]:
        """Protect one prompt. Return edits that do not overlap, or a new text, which is aligned word by word."""

    def rewrite_batch(self, texts: Sequence[str], keys: Sequence[Key]) -> list[str | Sequence[Edit]]:
        """Protect several prompts. Override it for speed. It must equal `rewrite` on each text."""
        return [self.rewrite(text, key) for text, key in zip(texts, keys, strict=True)]

    def rewrite_turn(self, text: str, key: Key, turn: Turn) -> str | Sequence[Edit]:
        """Protect the next text of a conversation. Override it to keep state, or to treat positions differently.

        Each text comes once, in the order of sending, and all come with one key. A plain prompt goes to `rewrite`.
        """
        return self.rewrite(text, key)

    def likelihoods(self, received: str) -> Mapping[str, float] | None:
        """Return P(`received` is sent | word) for each word that may cause it, if words are replaced one by one.

        A word that passes in the clear gives `{received: 1}`. Without this method, attacks estimate it by sampling.
        """
        return None


def answers_alone(defense: Defense) -> bool:
    """Tell whether a defense has a local model that could answer without the server."""
    return type(defense).answer_alone is not Defense.answer_alone
