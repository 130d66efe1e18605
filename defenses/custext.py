"""Chen et al. 2023, "A Customized Text Sanitization Mechanism with Differential Privacy"."""

from typing import Annotated

import numpy as np
import torch
from pydantic import Field, PositiveFloat

from osnip_bench import Context

from ._shared.word_by_word import TokenDefense, draw, exponential_mechanism


def partition(distances: np.ndarray, k: int) -> np.ndarray:
    """Each word's group [words]. The first word without one starts the next, of the k nearest that are still free."""
    groups = np.full(len(distances), -1)
    for number in range(-(-len(distances) // k)):
        free = np.flatnonzero(groups < 0)
        groups[free[distances[free[0], free].argsort(kind="stable")[:k]]] = number
    return groups


def closeness(distances: np.ndarray) -> np.ndarray:
    """`distances` [group] scaled by min-max: 1 for the nearest word, and 0 for the farthest."""
    return 1 - (distances - distances.min()) / (np.ptp(distances) or 1)


class CusText(TokenDefense):
    """Samples each word from its own fixed group of near words (Chen et al. 2023)."""

    result_version = 1

    epsilon: PositiveFloat = 1.0
    """The privacy budget of each word, among the words of its group."""
    k: Annotated[int, Field(ge=2)] = 20
    """The size of a group. The last one holds what is left."""

    def setup(self, context: Context) -> None:
        super().setup(context)
        self.distances = self.vocabulary.distances
        self.groups = self.vocabulary.cached(
            "custext", lambda: {"groups": torch.from_numpy(partition(self.distances, self.k))}, self.k
        )["groups"]

    def sample(self, word: int, generator: np.random.Generator) -> int:
        group = np.flatnonzero(self.groups == self.groups[word])
        probabilities = exponential_mechanism(closeness(self.distances[word, group]), self.epsilon)
        return int(group[draw(probabilities, generator)])

    def chances(self, received: int) -> np.ndarray:
        group, chances = np.flatnonzero(self.groups == self.groups[received]), np.zeros(len(self.groups))
        place = group.searchsorted(received)
        for word in group:
            chances[word] = exponential_mechanism(closeness(self.distances[word, group]), self.epsilon)[place]
        return chances
