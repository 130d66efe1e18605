"""No defense."""

from __future__ import annotations

from typing import TYPE_CHECKING

from osnip_bench import EmbeddingDefense, Key

if TYPE_CHECKING:
    from torch import Tensor


class NoDefense(EmbeddingDefense):
    """The control: the prompt's own embeddings. Every run includes it."""

    result_version = 1
    uses_model = False
    reads = "token"

    def perturb(self, embeddings: Tensor, key: Key) -> Tensor:
        return embeddings
