"""An attack: from what the server received, to guesses at the prompt."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar, Literal, Self

from .base import Plugin

if TYPE_CHECKING:
    from torch import Tensor

    from ..keys import Key
    from .attack_context import AttackContext
    from .defense import Kind

Access = Literal["table", "weights", "defense", "key"]
ACCESS_LEVELS: tuple[Access, ...] = ("table", "weights", "defense", "key")
"""Each includes those before it."""


@dataclass(frozen=True)
class View:
    """One prompt as the server received it. A BOS before it is public, and not part of it."""

    embeddings: Tensor
    """`[positions, width]`, float32, on the CPU. Under a text defense, the embeddings of `ids`."""
    ids: list[int] | None = None
    """The received tokens, under a text defense."""
    text: str | None = None
    """The received text, under a text defense."""
    key: Key | None = None
    """The victim's secret with other noise. Only an attack with the access `key` gets it."""

    def __len__(self) -> int:
        return len(self.embeddings)


@dataclass(frozen=True)
class Recovery:
    """Guesses, with an account of the work. An attack with nothing to add returns the guesses alone."""

    guesses: Tensor | Sequence[Sequence[int]] | Sequence[int] | str
    """Token ids `[positions, k]`, best first; or one id for each position; or a text."""
    shares: dict[str, tuple[float, float]] = field(default_factory=dict)
    """The attack's own rates, each as (part, whole). They become metrics."""
    exhausted: bool = False
    """The budget ran out on this prompt. The cell is then `partial`, and says so."""


class Attack(Plugin):
    """It sees neither the truth nor the run's seed. The harness scores its guesses."""

    access: ClassVar[Access] = "table"
    kinds: ClassVar[tuple[Kind, ...]] = ("embedding", "text")
    """The kinds of defense that it applies to."""
    batch_size: ClassVar[int] = 16
    """Prompts in one call of `recover_batch`. An interrupted run resumes after the last whole batch."""

    if TYPE_CHECKING:

        @property
        def context(self) -> AttackContext: ...

    @abstractmethod
    def recover(self, view: View) -> Tensor | Sequence[Sequence[int]] | Sequence[int] | str | Recovery:
        """One prompt: ranked token ids for each received position, or a text."""

    def recover_batch(
        self, views: Sequence[View]
    ) -> Sequence[Tensor | Sequence[Sequence[int]] | Sequence[int] | str | Recovery]:
        """Override for speed. It must equal `recover` on each view. No view is empty."""
        return [self.recover(view) for view in views]

    def required_access(self) -> Access:
        """Override if the options decide the access."""
        return self.access

    def expand(self, layers: int) -> list[Self]:
        """The cells that these options stand for, on a model of that many layers. Raise InputError if none."""
        return [self]

    def prompts_at_once(self) -> int:
        """`batch_size`. Override if the options decide it."""
        return self.batch_size

    @classmethod
    def trials(cls) -> list[Self]:
        """The cheap settings that `auto` tries."""
        return [] if any(field.is_required() for field in cls.model_fields.values()) else [cls()]

    def work(self) -> float:
        """What one position costs, in searches of the table. `auto` divides its budget by it."""
        return 50.0
