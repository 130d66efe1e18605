"""The Stained Glass Transform."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

from torch import Tensor

from osnip_bench import Checkpoint, Context, EmbeddingDefense, Flag, Key, Options, TrainingJob, file_digest

from .trainer import Recipe, StainedGlassTrainer
from .transform import Transform

SHIPPED = Path(__file__).parent / "checkpoints"


class StainedGlass(EmbeddingDefense):
    """A small causal transformer shifts each embedding and adds fresh noise: z = x + μ(x) + σ(x) · u.

    After Roberts et al. 2025 (arXiv 2506.09452). No code was released, so this is a reconstruction. It has no secret.
    Its training lacks the paper's mutual-information term, so it adds little noise, and may leak more than the paper's.
    """

    result_version = 1
    reads = "causal"
    training_options: ClassVar[type[Options]] = Recipe
    fits_in_parallel: ClassVar[bool] = True

    checkpoint: str = "default"
    """The shipped transform for the default model, or a file from `osnip-bench train`."""

    def setup(self, context: Context) -> None:
        self.loaded = Checkpoint.load(Checkpoint.locate(self.checkpoint, SHIPPED), context.model, "stained-glass")
        self.transform = self.loaded.restore(Transform).to(context.device)

    def perturb(self, embeddings: Tensor, key: Key) -> Tensor:
        return self.transform(embeddings, key.normal_like(embeddings))[0] if len(embeddings) else embeddings.clone()

    def fit(self, job: TrainingJob) -> dict[str, float]:
        return StainedGlassTrainer(job).run()

    def fingerprint(self) -> dict[str, str]:
        return {"checkpoint": file_digest(Checkpoint.locate(self.checkpoint, SHIPPED))}

    def details(self) -> dict[str, Any]:
        return self.loaded.details()

    def flags(self, prompts: Sequence[str]) -> list[Flag]:
        return self.loaded.flags(prompts)
