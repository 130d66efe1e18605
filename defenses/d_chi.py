"""Feyisetan et al. 2020, "Privacy- and Utility-Preserving Textual Analysis via Calibrated Multivariate
Perturbations"."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from pydantic import PositiveFloat
from torch import Tensor

from osnip_bench import Context, EmbeddingDefense, Index, Key


def laplace_noise(tokens: int, width: int, epsilon: float, generator: np.random.Generator) -> np.ndarray:
    """[tokens, width] with density in proportion to exp(−ε‖z‖): a uniform direction, and a Gamma(width, 1/ε) length."""
    noise = np.empty((tokens, width))
    for row in noise:  # in turn, so that a token's noise does not depend on how many follow
        direction = generator.standard_normal(width)
        row[:] = direction / np.linalg.norm(direction) * generator.gamma(width, 1 / epsilon)
    return noise


def matching_epsilon(table: Tensor) -> float:
    """Return the ε at which the noise's mean length, width / ε, is that of the rows of `table` [tokens, width]."""
    return table.shape[1] / float(table.norm(dim=1).mean())


class DChi(EmbeddingDefense):
    """Metric differential privacy by multivariate Laplace noise (Feyisetan et al. 2020)."""

    result_version = 1
    reads = "token"

    epsilon: PositiveFloat | None = None
    """The privacy budget, per unit of distance. By default, the one whose noise is as long as the mean embedding."""
    snap: bool = False
    """Send the embedding of the token nearest to the noisy vector."""

    def setup(self, context: Context) -> None:
        self.budget = matching_epsilon(context.table) if self.epsilon is None else self.epsilon
        self.index = Index(context.table, device=context.device) if self.snap else None

    def details(self) -> dict[str, Any]:
        return {"epsilon": self.budget}

    def perturb(self, embeddings: Tensor, key: Key) -> Tensor:
        return self.perturb_batch([embeddings], [key])[0]

    def perturb_batch(self, prompts: Sequence[Tensor], keys: Sequence[Key]) -> list[Tensor]:
        noisy = [
            h + h.new_tensor(laplace_noise(len(h), h.shape[1], self.budget, key.generator()))
            for h, key in zip(prompts, keys, strict=True)
        ]
        if self.index is None or not noisy:
            return noisy
        nearest = self.index.search(torch.cat(noisy), 1)[:, 0]  # exact, so the batch does not change it
        return list(self.context.table[nearest].to(noisy[0]).split([len(z) for z in noisy]))
