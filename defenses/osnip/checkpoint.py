"""An encryptor on disk: one safetensors file that says what made it and which model it fits."""

import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from osnip_bench import InputError, Model, load_tensors, save_tensors, suggest

from .encryptor import Encryptor

FORMAT = 1
SHIPPED = Path(__file__).parent / "checkpoints"
_HASHES = "prompt_hashes"
_FIELDS = {"model", "encryptor", "recipe", "data", "training", "held_out", "missed_targets"}


@dataclass(frozen=True)
class Checkpoint:
    encryptor: Encryptor
    facts: dict[str, Any]
    """The metadata: model, encryptor, recipe, data, training, held_out and missed_targets."""
    prompt_hashes: Tensor
    """`text_hash` of each prompt that it was trained or selected on."""

    def save(self, path: Path) -> None:
        weights = {name: weight.half() for name, weight in self.encryptor.state_dict().items()}
        save_tensors(path, weights | {_HASHES: self.prompt_hashes}, {"format": FORMAT, **self.facts})

    @classmethod
    def load(cls, path: Path) -> "Checkpoint":
        tensors, facts = load_tensors(path)
        version = facts.get("format")
        if isinstance(version, int) and version > FORMAT:
            raise InputError(
                f"{path} has format {version}, and this release reads up to {FORMAT}. Upgrade osnip-bench."
            )
        if version != FORMAT or not facts.keys() >= _FIELDS or _HASHES not in tensors:
            raise InputError(f"{path} is not an OSNIP encryptor. `osnip-bench train --defense osnip` makes one.")
        hashes = tensors.pop(_HASHES)
        try:
            with torch.random.fork_rng(devices=[]):  # loading must not move the user's random numbers
                encryptor = Encryptor(**facts["encryptor"])
            encryptor.load_state_dict(tensors)
        except (TypeError, RuntimeError) as error:
            raise InputError(f"{path} is damaged: its weights do not fit the encryptor that it describes.") from error
        return cls(encryptor.eval().requires_grad_(False), facts, hashes)

    def require_fit(self, model: Model, name: str) -> None:
        if self.facts["model"]["fingerprint"] != model.fingerprint:
            out = f"encryptors/{Path(model.name).resolve().name}.safetensors"
            raise InputError(
                f"The encryptor '{name}' was trained for {self.facts['model']['name']}, and {model.name} has another "
                "embedding table. Train one for it:\n\n"
                f"    osnip-bench train --defense osnip --model {shlex.quote(model.name)} --out {shlex.quote(out)}\n\n"
                f"Then run with --defense {shlex.quote(f'osnip:checkpoint={out}')}"
            )


def locate(name: str) -> Path:
    """The file of a shipped name, or of a path."""
    shipped = {path.stem: path for path in SHIPPED.glob("*.safetensors")}
    path = shipped.get(name) or Path(name).expanduser()
    if not path.is_file():
        raise InputError(f"'{name}' is neither a file nor a shipped encryptor. {suggest(name, shipped)}")
    return path


def log_path(checkpoint: Path) -> Path:
    return checkpoint.with_name(f"{checkpoint.name.removesuffix('.safetensors')}.log.jsonl")
