"""The draws that the word-by-word defenses share."""

import numpy as np


def exponential_mechanism(utilities: np.ndarray, epsilon: float) -> np.ndarray:
    """Probabilities [candidates] in proportion to exp(ε · utility / 2) (McSherry and Talwar 2007)."""
    weights = np.exp(epsilon / 2 * (utilities.astype(np.float64) - utilities.max()))
    return weights / weights.sum()


def draw(probabilities: np.ndarray, generator: np.random.Generator) -> int:
    """A place in `probabilities` [candidates]. It skips the checks that take most of `generator.choice`'s time."""
    cumulative = probabilities.cumsum()
    return int(cumulative.searchsorted(generator.random() * cumulative[-1], side="right"))


def random_number(generator: np.random.Generator) -> str:
    """What InferDPT and DynText send for a number."""
    return str(generator.integers(1, 1000, endpoint=True))
