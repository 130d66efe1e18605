"""What `Defense.fit` is handed."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._internal.team import Team

if TYPE_CHECKING:
    from ..data.training_text import TrainingText
    from ..model.served import Model


@dataclass(frozen=True)
class Budget:
    """How long to train: one of the two is set."""

    steps: int | None = None
    minutes: float | None = None

    def spent(self, steps: int, seconds: float) -> float:
        """The share that is used up, from 0 to 1."""
        return min(1.0, steps / self.steps if self.steps else seconds / 60 / (self.minutes or 0))


@dataclass(frozen=True)
class TrainingJob:
    """A job is what `Defense.fit` gets. Its `options` is an instance of the defense's `training_options`."""

    options: Any
    model: Model
    text: TrainingText
    budget: Budget
    out: Path
    seed: int
    force: bool
    team: Team = field(default_factory=Team)
    """One process, unless the defense's class sets `fits_in_parallel`."""

    @property
    def state_path(self) -> Path:
        """Where a `fit` that can resume keeps its unfinished training."""
        return state_path_of(self.out)


def state_path_of(out: Path) -> Path:
    return out.with_name(f"{out.name}.state")
