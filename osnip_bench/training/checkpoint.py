"""A trained module on disk: one safetensors file that says what made it and which model it fits.

Every client gets that file, so the hashes of a user's prompts lie in another, which only their owner can read.
"""

import logging
import secrets
import shlex
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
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
_PUBLIC_TEXT = "80% Alpaca, 20% ARC and SciQ"
"""The name under which every release has recorded `--data paper`."""
_COUNTS = ("train_texts", "validation_texts")
PRIVATE_FOLDER = ".private"
_FIELDS = {"model", "encryptor", "recipe", "data", "training", "held_out", "missed_targets"}
_NO_OPENINGS = (
    "This encryptor was trained with no public text before the prompt. It may fail behind a chat template, a task "
    "description or few-shot examples. Training with openings above 0 prevents that."
)
_UNCHECKED = (
    "It is not known whether these prompts are in the encryptor's training text. That text was private, and the "
    f"hashes that `train` kept of it in the folder {PRIVATE_FOLDER} beside the checkpoint are missing or incomplete."
)
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Checkpoint:
    """What a `Trainer` writes."""

    path: Path
    weights: dict[str, Tensor]
    facts: dict[str, Any]
    """model, encryptor (the module's arguments), recipe, data, training, held_out and missed_targets."""
    prompt_hashes: Tensor
    """`text_hash` of each prompt that it was trained or selected on."""
    has_all_hashes: bool = True
    """False if some of those lie in a private file that is not at hand."""

    @property
    def is_private(self) -> bool:
        """Whether it learnt from a user's own text, itself or through a checkpoint that it went on from."""
        data = self.facts["data"]
        inherits_hashes = len(self.prompt_hashes) > sum(data.get(name, 0) for name in _COUNTS)
        return data.get("private", data.get("name") != _PUBLIC_TEXT or inherits_hashes)

    def save(self) -> None:
        """Write the file. Of a private text it holds only the size, and the hashes go to `hashes_path`."""
        weights = {name: each.half() if each.is_floating_point() else each for name, each in self.weights.items()}
        facts, hashes = {"format": FORMAT, **self.facts}, self.prompt_hashes.long()
        if self.is_private:
            # Random, as a hash of the text would confirm a guess at it. It ties the private file to this checkpoint.
            content = secrets.token_hex(32)
            binding = {"content": content, "has_all_hashes": self.has_all_hashes}
            save_tensors(hashes_path(self.path), {_HASHES: hashes}, binding, private=True)
            counts = {name: facts["data"].get(name, 0) for name in _COUNTS}
            facts["data"], hashes = {"name": "private text", "private": True, "content": content, **counts}, hashes[:0]
        save_tensors(self.path, weights | {_HASHES: hashes}, facts)
        if not self.is_private:
            hashes_path(self.path).unlink(missing_ok=True)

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
        checkpoint = cls._read(Path(path).expanduser(), defense)
        path, facts = checkpoint.path, checkpoint.facts
        if facts["model"]["fingerprint"] != model.fingerprint:
            out = f"encryptors/{Path(model.name).resolve().name}-{Path(defense).stem}.safetensors"
            command = shlex.join(["osnip-bench", "train", "--defense", defense, "--model", model.source, "--out", out])
            raise InputError(
                f"The checkpoint '{path.stem}' was trained for {facts['model']['name']}, and {model.name} has another "
                f"embedding table. Train one for it:\n\n    {command}\n\n"
                f"Then run with --defense {shlex.quote(f'{defense}:checkpoint={out}')}"
            )
        if not checkpoint._exposes_prompts:
            return checkpoint._with_private_hashes()
        log.warning(
            "%s holds a hash of each prompt of a private training text, so whoever has the file can test a guess at "
            "one. Before you share it, run: osnip-bench train --strip %s",
            *(path, shlex.quote(str(path))),
        )
        return checkpoint

    @classmethod
    def strip(cls, path: str | Path) -> bool:
        """Move the hashes of a user's prompts out of an earlier release's file. Return whether it held any."""
        checkpoint = cls._read(Path(path).expanduser().resolve(), "DEFENSE")
        if checkpoint._exposes_prompts:
            checkpoint.save()
        return checkpoint._exposes_prompts

    @classmethod
    def _read(cls, path: Path, defense: str) -> "Checkpoint":
        tensors, facts = load_tensors(path)
        version = facts.get("format")
        if isinstance(version, int) and version > FORMAT:
            raise InputError(
                f"{path} has format {version}, and this release reads up to {FORMAT}. Upgrade osnip-bench."
            )
        if version != FORMAT or not facts.keys() >= _FIELDS or _HASHES not in tensors:
            raise InputError(f"{path} is not a checkpoint. `osnip-bench train --defense {defense}` makes one.")
        hashes = tensors.pop(_HASHES)
        return cls(path, tensors, facts, hashes)

    @property
    def _exposes_prompts(self) -> bool:
        return self.is_private and len(self.prompt_hashes) > 0

    def _with_private_hashes(self) -> "Checkpoint":
        if not self.is_private:
            return self
        with suppress(InputError, OSError, KeyError):  # a client has no such file, and another user cannot read it
            tensors, facts = load_tensors(hashes_path(self.path))
            if facts["content"] == self.facts["data"]["content"]:
                return replace(self, prompt_hashes=tensors[_HASHES], has_all_hashes=facts["has_all_hashes"])
        return replace(self, has_all_hashes=False)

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
        elif prompts and not self.has_all_hashes:
            flags.append(Flag("overlap", _UNCHECKED))
        return flags


def hashes_path(checkpoint: Path) -> Path:
    """Name the private file of a checkpoint. Its folder is hidden, and git ignores it."""
    return checkpoint.parent / PRIVATE_FOLDER / f"{checkpoint.name}.hashes"


def log_path(checkpoint: Path) -> Path:
    return checkpoint.with_name(f"{checkpoint.name.removesuffix('.safetensors')}.log.jsonl")
