"""The options and the loss of `osnip-bench train --defense stained-glass`.

The loss lacks the paper's mutual-information term, so little rewards noise, and σ falls to near its floor.
"""

import numpy as np
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn.functional import cosine_similarity, normalize

from osnip_bench import Batch, Share, Trainer, TrainingJob, TrainingOptions

from .transform import Transform


class Recipe(TrainingOptions):
    privacy_weight: NonNegativeFloat = 0.6
    """The weight of the mean abs cosine between an embedding and what is sent."""
    length_weight: NonNegativeFloat = 0.1
    """The weight of the mean gap between the length of x + μ and the table's median, in units of that median."""
    polish: Share = 0.03
    """The last share of the budget, which uses the paper's cross-entropy. 1 uses it throughout."""
    blocks: PositiveInt = 3
    """Before that, the states after this many blocks are matched."""
    polish_weight: PositiveFloat = 0.6
    """The weight of the cross-entropy."""
    target: Share = 0.1
    """The state with the lowest KL is kept, among those that KNN's top-1 recovers at most this share of."""
    hidden: PositiveInt = 1024
    """The transform's hidden units."""
    random_tokens: Share = 0.2
    """The share of tokens replaced by uniformly random ones, as rare tokens are the private ones."""


def cosine_loss(x: Tensor, z: Tensor) -> Tensor:
    """The mean of abs cos(x, z), from `[..., width]` twice."""
    return cosine_similarity(x, z, dim=-1).abs().mean()


def length_loss(mean: Tensor, median: float) -> Tensor:
    """The mean gap between the length of x + μ and `median`, in units of it, so that one weight suits every model."""
    return (mean.norm(dim=-1) / median - 1).abs().mean()


class StainedGlassTrainer(Trainer):
    def __init__(self, job: TrainingJob) -> None:
        table = job.model.table
        length = table.norm(dim=1).median().item()
        super().__init__(job, Transform, width=table.shape[1], hidden=job.options.hidden, length=length)
        self.module.centre.copy_(normalize(table, dim=1).mean(0))

    def send(self, batch: Batch) -> Tensor:
        return self.module(batch.embeddings, batch.noise)[0]

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        """The KL is the paper's cross-entropy less the clean model's entropy, so the two have one gradient."""
        recipe, x = self.options, batch.embeddings
        z, mean, sigma = self.module(x, batch.noise)
        early = self.spent < 1 - recipe.polish
        utility = self.model.loss(x, z, batch.opening, recipe.blocks if early else None)
        privacy, length = cosine_loss(x, z), length_loss(mean, self.module.length)
        loss = (1 if early else recipe.polish_weight) * utility
        loss = loss + recipe.privacy_weight * privacy + recipe.length_weight * length
        return {"loss": loss, "utility": utility, "privacy": privacy, "length": length, "sigma": sigma.mean()}

    def decay(self) -> float:
        """The polish has few steps, so it gets the last 15% of the cosine, where the rate is not yet nothing."""
        polish = self.options.polish
        return float(np.interp(self.spent, [0, 1 - polish, 1], [0, 0.85, 1])) if 0 < polish < 1 else self.spent

    def rank(self, row: dict[str, float]) -> tuple[bool, float]:
        missed = row["top1"] > self.options.target
        return missed, row["top1" if missed else "kl"]

    def missed_targets(self, figures: dict[str, float]) -> list[str]:
        if figures["top1"] <= self.options.target:
            return []
        return [f"KNN's top-1 is {figures['top1']:.0%}, against target={self.options.target:g}"]
