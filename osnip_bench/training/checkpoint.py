"""A trained module on disk: one safetensors file that says what made it and which model it fits."""

import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from .._internal.errors import InputError, suggest
from .._internal.tensor_files import load_tensors, save_tensors
from ..data.corpora import text_hash
from ..model.served import Model
from ..records.schema import Flag

M = TypeVar("M", bound=nn.Module)
FORMAT = 1
_HASHES = "prompt_hashes"
_FIELDS = {"model", "encryptor", "recipe", "data", "training", "held_out", "missed_targets"}
_NO_OPENINGS = (
    "This encryptor was trained with no public text before the prompt. It may fail behind a chat template, a task "
    "description or few-shot examples. Training with openings above 0 prevents that."
)


@dataclass(frozen=True)
class Checkpoint:
    """What a `Trainer` writes."""

    path: Path
    weights: dict[str, Tensor]
    facts: dict[str, Any]
    """model, encryptor (the module's arguments), recipe, data, training, held_out and missed_targets."""
    prompt_hashes: Tensor
    """`text_hash` of each prompt that it was trained or selected on."""

    def save(self) -> None:
        weights = {name: each.half() if each.is_floating_point() else each for name, each in self.weights.items()}
        save_tensors(self.path, weights | {_HASHES: self.prompt_hashes}, {"format": FORMAT, **self.facts})

    @staticmethod
    def locate(name: str | Path, shipped: Path) -> Path:
        """The file of a name in the folder `shipped`, or of a path."""
        files = {path.stem: path for path in shipped.glob("*.safetensors")}
        path = files.get(str(name)) or Path(name).expanduser()
        if not path.is_file():
            raise InputError(f"'{name}' is neither a file nor a shipped checkpoint. {suggest(str(name), files)}")
        return path

    @staticmethod
    def fits(path: Path, model: Model) -> bool:
        """Whether that checkpoint was trained for this model's embedding table."""
        return load_tensors(path)[1].get("model", {}).get("fingerprint") == model.fingerprint

    @classmethod
    def load(cls, path: str | Path, model: Model, defense: str = "DEFENSE") -> "Checkpoint":
        """Refuses a file that was trained for another embedding table. `defense` names yours in the advice."""
        path = Path(path).expanduser()
        tensors, facts = load_tensors(path)
        version = facts.get("format")
        if isinstance(version, int) and version > FORMAT:
            raise InputError(
                f"{path} has format {version}, and this release reads up to {FORMAT}. Upgrade osnip-bench."
            )
        if version != FORMAT or not facts.keys() >= _FIELDS or _HASHES not in tensors:
            raise InputError(f"{path} is not a checkpoint. `osnip-bench train --defense {defense}` makes one.")
        if facts["model"]["fingerprint"] != model.fingerprint:
            out = f"encryptors/{Path(model.name).resolve().name}-{Path(defense).stem}.safetensors"
            command = shlex.join(["osnip-bench", "train", "--defense", defense, "--model", model.source, "--out", out])
            raise InputError(
                f"The checkpoint '{path.stem}' was trained for {facts['model']['name']}, and {model.name} has another "
                f"embedding table. Train one for it:\n\n    {command}\n\n"
                f"Then run with --defense {shlex.quote(f'{defense}:checkpoint={out}')}"
            )
        hashes = tensors.pop(_HASHES)
        return cls(path, tensors, facts, hashes)

    def restore(self, build: Callable[..., M]) -> M:
        """The trained module, frozen and on the CPU. `build` is what the `Trainer` was given."""
        try:
            with torch.random.fork_rng(devices=[]):  # loading must not move the user's random numbers
                module = build(**self.facts["encryptor"])
            module.load_state_dict(self.weights)
        except (TypeError, RuntimeError) as error:
            raise InputError(
                f"{self.path} is damaged, or belongs to another defense: its weights do not fit this one's module."
            ) from error
        return module.eval().requires_grad_(False)

    def details(self) -> dict[str, Any]:
        """For a defense's `details`."""
        return {name: self.facts[name] for name in ("recipe", "training", "held_out")}

    def flags(self, prompts: Sequence[str]) -> list[Flag]:
        """For a defense's `flags`: missed targets, no openings, and prompts that it was trained on."""
        flags = []
        if missed := self.facts["missed_targets"]:
            flags.append(Flag("missed-target", f"The encryptor missed its training targets: {'; '.join(missed)}."))
        if not prompts and not self.facts["recipe"].get("openings"):
            flags.append(Flag("no-openings", _NO_OPENINGS))
        hashes = torch.tensor([text_hash(prompt) for prompt in prompts], dtype=torch.long)
        if seen := int(torch.isin(hashes, self.prompt_hashes).sum()):
            flags.append(Flag("overlap", f"{seen} of the {len(prompts)} prompts are in the encryptor's training text."))
        return flags


def log_path(checkpoint: Path) -> Path:
    return checkpoint.with_name(f"{checkpoint.name.removesuffix('.safetensors')}.log.jsonl")
