"""The density of additive noise of unknown size, fitted to the traffic alone."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

FREEDOM = 4
"""Of Student's t. Its heavy tails let a few positions break the pattern without widening the fit."""
ROUNDING = 2**-7
"""A distance below this share of the token's length may be the wire's rounding alone."""
LEAST_SPREAD = 1e-5
"""What float32 distances can still resolve."""
STEPS = 150


def log_distances(received: Tensor, table: Tensor, lengths: Tensor) -> Tensor:
    """log ‖z − e‖, `[positions, tokens]`, for a table `[tokens, width]` whose rows have the `lengths`."""
    squared = torch.addmm(lengths.square(), received, table.T, alpha=-2).add_(received.square().sum(1, keepdim=True))
    return squared.clamp_(min=(ROUNDING * lengths).square()).log_().div_(2)


@dataclass(frozen=True)
class Noise:
    """Noise in a uniform direction, the log of whose length follows Student's t.

    The spread is about 1/√(2·width) for Gaussian noise, 1/√width for d-chi's, and nearly 0 for noise of a fixed
    length, which tells far more about the token than either.
    """

    width: int
    relative: bool = False
    """Its length is measured in lengths of the token's embedding."""
    centre: float = 0.0
    spread: float = 1.0

    def log_size(self, log_distance: Tensor, log_length: Tensor) -> Tensor:
        return log_distance - log_length if self.relative else log_distance

    def log_density(self, log_distance: Tensor, log_length: Tensor) -> Tensor:
        """log p(z | e) up to a constant, from log ‖z − e‖ and log ‖e‖."""
        deviation = (self.log_size(log_distance, log_length) - self.centre) / self.spread
        of_size = -(FREEDOM + 1) / 2 * torch.log1p(deviation.square() / FREEDOM) - math.log(self.spread)
        return of_size - self.width * log_distance  # spread over a sphere of that radius


def fit_noise(log_distance: Tensor, log_length: Tensor, log_prior: Tensor, width: int) -> Noise:
    """The likeliest noise, by expectation-maximisation. The arguments are `[positions, candidates]`.

    Every candidate counts by its posterior, since under strong noise the nearest row is closer than the true one.
    """

    def joint(noise: Noise) -> Tensor:
        return noise.log_density(log_distance, log_length) + log_prior

    def fit(relative: bool) -> Noise:
        noise = Noise(width, relative)
        size = noise.log_size(log_distance, log_length)
        weight = (log_prior - width * log_distance).softmax(1)
        for _ in range(STEPS):
            centre = float((weight * size).sum() / weight.sum())
            squared = (size - centre).square()
            spread = max(float((weight * squared).sum() / weight.sum()) ** 0.5, LEAST_SPREAD)
            noise = Noise(width, relative, centre, spread)
            posterior = joint(noise).softmax(1)
            weight = posterior * (FREEDOM + 1) / (FREEDOM + squared / spread**2)
        return noise

    return max(fit(False), fit(True), key=lambda noise: float(joint(noise).logsumexp(1).mean()))
