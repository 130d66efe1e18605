"""What a suite asks for."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..storage import digest, file_digest

ENCRYPTORS = Path("encryptors")
REFERENCE = re.compile(r"(?<==)\$([\w-]+)(?=,|$)")
"""`option=$NAME` stands for the file of the suite's training NAME."""


@dataclass(frozen=True)
class Training:
    name: str
    defense: str
    settings: dict[str, Any]
    """Keywords of `train`."""
    by_model: dict[str, "Training"] = field(default_factory=dict)
    """What takes its place for these models."""

    def file(self, model: str) -> Path:
        """Named by all that decides it, so that an edited suite trains anew and does not reuse an old encryptor."""
        decisive = {name: str(value) for name, value in self.settings.items() if name not in ("device", "data_dir")}
        if Path(decisive.get("data", "")).is_file():
            decisive["data"] = file_digest(Path(decisive["data"]))
        folder = re.sub(r"[^\w.-]+", "-", Path(model).resolve().name)
        return ENCRYPTORS / folder / f"{self.name}-{digest(model, self.defense, decisive)[:6]}.safetensors"


@dataclass(frozen=True)
class Part:
    """One entry of `runs`: a matrix, as one `osnip-bench run` has."""

    name: str
    defenses: list[Any]
    attacks: list[Any]
    benchmarks: list[Any]
    settings: dict[str, Any]
    place: str = ""
    """Where it is written, for messages."""


@dataclass(frozen=True)
class Suite:
    parts: list[Part] = field(default_factory=list)
    description: str = ""
    models: list[str] = field(default_factory=list)
    defenses: list[str] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)
    trainings: dict[str, Training] = field(default_factory=dict)

    def trainings_for(self, model: str) -> dict[str, Training]:
        return {name: training.by_model.get(model, training) for name, training in self.trainings.items()}
