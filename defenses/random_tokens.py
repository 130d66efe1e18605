"""The floor of utility."""

import torch
from torch import Tensor

from osnip_bench import EmbeddingDefense, Key


class RandomTokens(EmbeddingDefense):
    """Uniformly random tokens in place of the prompt: what a task scores with its text destroyed."""

    result_version = 1
    reads = "token"

    def perturb(self, embeddings: Tensor, key: Key) -> Tensor:
        table = self.context.table
        return table[torch.from_numpy(key.generator().integers(len(table), size=len(embeddings)))].to(embeddings.device)
