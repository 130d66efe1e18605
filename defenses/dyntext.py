"""Zhang et al. 2025, "DYNTEXT: Semantic-Aware Dynamic Text Sanitization for Privacy-Preserving LLM Inference"."""

import math
import re
from typing import Annotated

import numpy as np
import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor

from osnip_bench import Context, Edit, InputError, Key

from ._shared.word_by_word import (
    LexiconDefense,
    draw,
    exponential_mechanism,
    is_stop_word,
    number_likelihoods,
    random_number,
)


def neighbourhoods(distances: Tensor, k: int) -> dict[str, Tensor]:
    """From `distances` [words, words]: each word's `density` [words], and its `neighbours` at `radii` [words, k + 2].

    A word is its own neighbour number 0. The sparsest word's radius is the distance to number k + 1.
    """
    radii, neighbours = distances.topk(k + 2, largest=False)
    threshold = radii[:, k].mean()
    density = torch.cat([(rows < threshold).sum(1) for rows in distances.split(1024)])
    return {"density": density, "neighbours": neighbours, "radii": radii}


def smoothing_rate(epsilon_f: float, delta: float) -> float:
    """β."""
    return epsilon_f / (2 * math.log(2 / delta))


def smooth_sensitivity(density: np.ndarray, neighbours: np.ndarray, radii: np.ndarray, beta: float) -> np.ndarray:
    """S [words], from `density` [words] and the K nearest `neighbours` at `radii` [words, K]."""
    local = np.abs(density[:, None] - density[neighbours]).max(axis=1)
    return (local[neighbours] * np.exp(-beta * radii)).max(axis=1)


def noise_scale(sensitivity: np.ndarray, epsilon_f: float, delta: float) -> np.ndarray:
    """σ [words] of the Gaussian mechanism."""
    return sensitivity * math.sqrt(2 * math.log(1.25 / delta)) / epsilon_f


def list_sizes(noisy_density: np.ndarray, k: int) -> np.ndarray:
    """⌊K(1 − G)⌋ + 1 [words], where G is the density scaled to [0, 1]. Where all are equally dense, G is 0."""
    scaled = (noisy_density - noisy_density.min()) / (np.ptp(noisy_density) or 1)
    return np.floor(k * (1 - scaled)).astype(np.int64) + 1


def list_probabilities(radii: np.ndarray, size: int, epsilon: float) -> np.ndarray:
    """Those [size] of a word's nearest words, given the ascending distances `radii` [more than size]."""
    return exponential_mechanism(1 - radii[:size] / radii[size], epsilon)


class DynText(LexiconDefense):
    """Samples each word from its nearest, and from fewer where the lexicon is dense (Zhang et al. 2025)."""

    result_version = 1

    epsilon: PositiveFloat = 2.5
    """The privacy budget of each word."""
    epsilon_f: PositiveFloat = 0.5
    """The budget of the noise on the densities, which is drawn once."""
    k: PositiveInt = 100
    """K: the neighbours that define density. A word has 1 to K + 1 candidates."""
    delta: Annotated[float, Field(gt=0, lt=1)] = 1e-5
    """δ of the noise on the densities."""

    def setup(self, context: Context) -> None:
        super().setup(context)
        lexicon, k = self.vocabulary, self.k
        if len(lexicon) < k + 2:
            raise InputError(f"k={k} needs a lexicon of {k + 2} words, and this one has {len(lexicon)}. Lower k.")
        tables = lexicon.cached("dyntext", lambda: neighbourhoods(torch.from_numpy(lexicon.distances), k), k)
        density, self.neighbours, self.radii = tables["density"], tables["neighbours"], tables["radii"]
        beta = smoothing_rate(self.epsilon_f, self.delta)
        sensitivity = smooth_sensitivity(density, self.neighbours[:, :k], self.radii[:, :k], beta)
        noisy_density = context.generator.normal(density, noise_scale(sensitivity, self.epsilon_f, self.delta))
        self.sizes = list_sizes(noisy_density, k)

    def sample(self, word: int, generator: np.random.Generator) -> int:
        probabilities = list_probabilities(self.radii[word], self.sizes[word], self.epsilon)
        return int(self.neighbours[word, draw(probabilities, generator)])

    def replace(self, word: str, generator: np.random.Generator) -> str:
        if word.isnumeric():
            return random_number(generator)
        return self.substitute(word, generator) if self.is_sampled(word) else word

    def is_sampled(self, word: str) -> bool:
        return word in self.vocabulary.ids and not word.isnumeric() and not is_stop_word(word)

    def chances(self, received: int) -> np.ndarray:
        chances = np.zeros(len(self.sizes))
        for word, rank in zip(*np.nonzero(self.neighbours == received), strict=True):
            if rank < self.sizes[word]:
                chances[word] = list_probabilities(self.radii[word], self.sizes[word], self.epsilon)[rank]
        return chances

    def other_likelihoods(self, received: str) -> dict[str, float]:
        return number_likelihoods(received) if received.isnumeric() else super().other_likelihoods(received)

    def rewrite(self, text: str, key: Key) -> list[Edit]:
        generator = key.generator()
        return [Edit(*word.span(), self.replace(word[0], generator)) for word in re.finditer(r"\S+", text)]
