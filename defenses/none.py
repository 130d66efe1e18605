"""No defense."""

from torch import Tensor

from osnip_bench import EmbeddingDefense, Key


class NoDefense(EmbeddingDefense):
    """The control: the prompt's own embeddings. Every run includes it."""

    result_version = 1
    reads = "token"

    def perturb(self, embeddings: Tensor, key: Key) -> Tensor:
        return embeddings
