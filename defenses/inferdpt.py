"""Tong et al. 2025, "InferDPT: Privacy-preserving Inference for Black-box Large Language Models"."""

import math
from functools import cached_property
from typing import Literal

import numpy as np
from pydantic import PositiveFloat

from osnip_bench import Context, Model, Request
from osnip_bench._unstable import seeded_generator

from ._shared.word_by_word import TokenDefense, draw, exponential_mechanism, number_likelihoods, random_number

RADII, STEPS = 4096, 512

# The request comes last, where a small model is likeliest to follow it.
EXTRACTION = """\
Below are a draft and a request. The draft was written for a garbled copy of the request, so parts of it may be wrong \
or beside the point. Use what fits the request, ignore the rest, and reply with your answer alone.

Draft:
{answer}

Request:
{prompt}"""


def noise_divisor(epsilon: float) -> float:
    """Z(ε), with the constants of the authors' code."""
    if epsilon < 2:
        return epsilon
    return 0.01658160142016071 * math.log(19.064721649556482 * epsilon - 38.1294334077209) + 9.311083811697406


def random_radius(scales: np.ndarray, generator: np.random.Generator) -> float:
    """Return the length of a vector whose coordinates are Laplace(0, scale), for `scales` [width]."""
    return float(np.linalg.norm(scales * generator.laplace(size=len(scales))))


def adjacency(distances: np.ndarray, radius: float, epsilon: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the places [candidates] in `distances` [words] that are within the radius, and the probability of each."""
    candidates = np.flatnonzero(distances < radius)
    return candidates, exponential_mechanism(1 - distances[candidates] / radius, epsilon)


class RadiusAverage:
    """`adjacency`, averaged over the sampled `radii`. It has no closed form, so distances are rounded to a grid."""

    def __init__(self, distances: np.ndarray, radii: np.ndarray, epsilon: float) -> None:
        self.distances, self.step = distances, float(radii.max()) / STEPS
        ends, counts = np.unique((radii / self.step).round().clip(1), return_counts=True)
        relative = np.arange(STEPS + 1)[:, None] / ends
        self.weights = np.exp(-epsilon / 2 * relative) * (relative < 1)  # [steps, radii]
        totals = np.array([np.bincount(self._steps(row), minlength=STEPS + 1) @ self.weights for row in distances])
        self.shares = counts / len(radii) / totals  # [words, radii]

    def chances(self, received: int) -> np.ndarray:
        """For each word [words], the probability that it becomes `received`."""
        return np.einsum("wr,wr->w", self.weights[self._steps(self.distances[:, received])], self.shares)

    def _steps(self, distances: np.ndarray) -> np.ndarray:
        return np.minimum(distances / self.step, STEPS).astype(np.intp)


class InferDpt(TokenDefense):
    """RANTEXT samples each word within a random radius; a local model then mends the answer (Tong et al. 2025)."""

    result_version = 1

    epsilon: PositiveFloat = 6.0
    """The privacy budget of each word."""
    oov: Literal["drop", "keep"] = "drop"
    """What becomes of unknown words and punctuation. The authors' code drops them, and joins the rest by spaces."""
    local_model: str | None = None
    """The model that writes the final answer from the raw prompt and the server's. By default, the served model."""

    def fingerprint(self) -> dict[str, str]:
        local = {} if self.local_model is None else {"local_model": Model(self.local_model, device="cpu").revision}
        return super().fingerprint() | local

    def setup(self, context: Context) -> None:
        super().setup(context)
        self.distances = self.vocabulary.distances
        self.scales = np.ptp(self.vocabulary.vectors, axis=0).astype(np.float64) / noise_divisor(self.epsilon)

    def sample(self, word: int, generator: np.random.Generator) -> int:
        radius = random_radius(self.scales, generator)
        candidates, probabilities = adjacency(self.distances[word], radius, self.epsilon)
        return int(candidates[draw(probabilities, generator)])

    def replace(self, token: str, generator: np.random.Generator) -> str:
        return random_number(generator) if token.isnumeric() else super().replace(token, generator)

    def is_sampled(self, word: str) -> bool:
        return not word.isnumeric() and super().is_sampled(word)

    def chances(self, received: int) -> np.ndarray:
        return self._average.chances(received)

    def other_likelihoods(self, received: str) -> dict[str, float]:
        return number_likelihoods(received) if received.isnumeric() else super().other_likelihoods(received)

    @cached_property
    def _average(self) -> RadiusAverage:
        generator = seeded_generator("radii")
        radii = np.array([random_radius(self.scales, generator) for _ in range(RADII)])
        return RadiusAverage(self.distances, radii, self.epsilon)

    @cached_property
    def extractor(self) -> Model:
        return self.context.model if self.local_model is None else Model(self.local_model, self.context.device)

    def finish(self, answer: str, request: Request) -> str:
        instruction = EXTRACTION.format(answer=answer, prompt=request.prompt)
        return self.extractor.answer([instruction], request.max_new_tokens)[0]

    def answer_alone(self, request: Request) -> str:
        return self.extractor.answer([request.prompt], request.max_new_tokens)[0]
