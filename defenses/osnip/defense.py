"""OSNIP: obfuscated semantic null space injection."""

from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor

from osnip_bench import Context, EmbeddingDefense, Flag, Key, Options, TrainingJob, file_digest, text_hash

from .checkpoint import Checkpoint, locate
from .encryptor import KEY_SIZE
from .recipe import Recipe
from .trainer import Trainer

NO_OPENINGS = (
    "This encryptor was trained with no public text before the prompt. It may fail behind a chat template, a task "
    "description or few-shot examples. Training with openings above 0 prevents that."
)


class Osnip(EmbeddingDefense):
    """A small keyed network turns each embedding nearly orthogonal to itself.

    After section 3 of the OSNIP paper. Its authors released no code, so this is a reconstruction.
    """

    result_version = 1
    reads = "token"
    training_options: ClassVar[type[Options]] = Recipe
    fits_in_parallel: ClassVar[bool] = True

    checkpoint: str = "chat"
    """A shipped encryptor for the default model, by name, or a file from `osnip-bench train`."""

    def setup(self, context: Context) -> None:
        self.loaded = Checkpoint.load(locate(self.checkpoint))
        self.loaded.require_fit(context.model, self.checkpoint)
        self.encryptor = self.loaded.encryptor.to(context.device)

    def perturb(self, embeddings: Tensor, key: Key) -> Tensor:
        return self.encryptor(embeddings, embeddings.new_tensor(key.secret_generator().standard_normal(KEY_SIZE)))

    def fit(self, job: TrainingJob) -> dict[str, float]:
        return Trainer(job).run()

    def fingerprint(self) -> dict[str, str]:
        return {"checkpoint": file_digest(locate(self.checkpoint))}

    def variant(self) -> str:
        return f"{self.loaded.facts['recipe']['recipe']} recipe"

    def details(self) -> dict[str, Any]:
        return {name: self.loaded.facts[name] for name in ("recipe", "training", "held_out")}

    def flags(self, prompts: Sequence[str]) -> list[Flag]:
        flags = []
        if missed := self.loaded.facts["missed_targets"]:
            flags.append(Flag("missed-target", f"The encryptor missed its training targets: {'; '.join(missed)}."))
        if not prompts and not self.loaded.facts["recipe"].get("openings"):
            flags.append(Flag("no-openings", NO_OPENINGS))
        hashes = torch.tensor([text_hash(prompt) for prompt in prompts], dtype=torch.long)
        if seen := int(torch.isin(hashes, self.loaded.prompt_hashes).sum()):
            flags.append(Flag("overlap", f"{seen} of the {len(prompts)} prompts are in the encryptor's training text."))
        return flags
