"""Yue et al. 2021, "Differential Privacy for Text Analytics via Natural Text Sanitization"."""

from functools import cached_property

import numpy as np
from pydantic import PositiveFloat

from osnip_bench import Context

from ._shared.word_by_word import TokenDefense, draw, exponential_mechanism


class SanText(TokenDefense):
    """Samples any word of the lexicon, with weight exp(−ε · distance / 2) (Yue et al. 2021)."""

    result_version = 1

    epsilon: PositiveFloat = 3.0
    """The privacy budget of each word, per unit of distance."""

    def setup(self, context: Context) -> None:
        super().setup(context)
        self.distances = self.vocabulary.distances

    def sample(self, word: int, generator: np.random.Generator) -> int:
        return draw(exponential_mechanism(-self.distances[word], self.epsilon), generator)

    def chances(self, received: int) -> np.ndarray:
        return np.exp(-self.epsilon / 2 * self.distances[:, received].astype(np.float64)) / self._totals

    @cached_property
    def _totals(self) -> np.ndarray:
        """Each word's sum of weights [words]."""
        return np.array([np.exp(-self.epsilon / 2 * row).sum() for row in self.distances])
