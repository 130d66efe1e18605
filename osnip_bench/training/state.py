"""A training in progress, and the file from which it resumes."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from .._internal.errors import InputError
from .._internal.tensor_files import save_tensors


@dataclass
class State:
    module: torch.nn.Module
    optimizer: torch.optim.Optimizer
    identity: dict[str, Any]
    """What must stay the same for the training to go on."""
    step: int = 0
    seconds: float = 0.0
    log: list[dict[str, float]] = field(default_factory=list)
    best: dict[str, float] = field(default_factory=dict)
    """The row of the log whose weights are kept."""
    best_weights: dict[str, Tensor] = field(default_factory=dict)

    def note(self, row: dict[str, float], rank: Callable[[dict[str, float]], Any]) -> None:
        """Log a validation, and keep the weights if it has the lowest rank so far."""
        self.log.append(row)
        if not self.best or rank(row) < rank(self.best):
            self.best = row
            self.best_weights = {name: weight.clone() for name, weight in self.module.state_dict().items()}

    def save(self, path: Path) -> None:
        groups = {"weights": self.module.state_dict(), "best": self.best_weights}
        groups |= self.optimizer.state_dict()["state"]
        tensors = {f"{group}/{name}": tensor for group, named in groups.items() for name, tensor in named.items()}
        facts = {name: getattr(self, name) for name in ("identity", "step", "seconds", "log", "best")}
        save_tensors(path, tensors, facts, private=True)  # the identity holds a hash of the text

    def restore(self, path: Path, tensors: dict[str, Tensor], facts: dict[str, Any]) -> None:
        """Take up what was read from `path`."""
        if "identity" not in facts:
            raise InputError(f"{path} is not the state of a training. Remove it, or choose another --out.")
        stored = facts["identity"]
        if changed := [name for name, value in self.identity.items() if stored.get(name, value) != value]:
            raise InputError(
                f"{path} holds an unfinished training with another {', '.join(changed)}. Repeat its command to resume "
                "it, choose another --out, or add --force to start afresh."
            )
        groups: dict[str, dict[str, Tensor]] = {}
        for label, tensor in tensors.items():
            group, name = label.split("/")
            groups.setdefault(group, {})[name] = tensor
        self.module.load_state_dict(groups.pop("weights"))
        self.best_weights = groups.pop("best", {})
        moments = {int(number): named for number, named in groups.items()}
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": moments})
        self.step, self.seconds, self.log, self.best = (facts[name] for name in ("step", "seconds", "log", "best"))
