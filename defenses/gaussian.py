"""Gaussian noise (eq. 26 and Figure 6 of the OSNIP paper)."""

import math
from typing import Self

from pydantic import PositiveFloat, model_validator
from torch import Tensor
from torch.nn.functional import normalize

from osnip_bench import EmbeddingDefense, Key, Share


class Gaussian(EmbeddingDefense):
    """Isotropic noise: the control for learned perturbations."""

    result_version = 1
    reads = "token"

    scale: PositiveFloat = 1.0
    """The noise's length over the embedding's."""
    cosine: Share | None = None
    """In place of scale: turn each embedding in a random direction, to exactly this cosine. It keeps its length."""
    renorm: bool = False
    """Scale the noisy vector back to the embedding's length (eq. 17)."""

    @model_validator(mode="after")
    def _one_strength(self) -> Self:
        if self.cosine is not None and self.scale != 1:
            raise ValueError("Give scale or cosine, not both")
        return self

    def perturb(self, embeddings: Tensor, key: Key) -> Tensor:
        noise, length = key.normal_like(embeddings), embeddings.norm(dim=-1, keepdim=True)
        if self.cosine is not None:
            along = normalize(embeddings, dim=-1)
            across = normalize(noise - (noise * along).sum(-1, keepdim=True) * along, dim=-1)
            return length * (self.cosine * along + math.sqrt(1 - self.cosine**2) * across)
        noisy = embeddings + self.scale * length * normalize(noise, dim=-1)
        return length * normalize(noisy, dim=-1) if self.renorm else noisy
