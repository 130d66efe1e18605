"""Kale et al. 2025, "BeamClean: Language Aware Embedding Reconstruction"."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor

from osnip_bench import Attack, AttackContext, Decoder, Evidence, NotApplicable, View

from ._shared.traffic import public_counts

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


FITTED_POSITIONS, FITTED_CANDIDATES = 256, 2048


class Beam(Attack):
    """Beam search for the text that best explains the vectors and reads as language (BeamClean, Kale et al. 2025).

    It maximises Σ log p(z_i | x_i) + prior · log P(x_i | x_<i), with the noise fitted to the traffic. The later
    guesses at a position are the best other tokens after the winning path's prefix.
    """

    result_version = 2
    access = "weights"
    kinds = ("embedding", "resized")
    batch_size = 32

    width: PositiveInt = 8
    """Paths kept for each prompt."""
    candidates: PositiveInt = 1024
    """Tokens considered at each position: the likeliest by the noise and their frequency in public text."""
    prior: NonNegativeFloat = 1.0
    """The weight of the model's log-probability."""

    def setup(self, context: AttackContext) -> None:
        self.decoder = Decoder(context, self.width, self.prior)
        self.table = context.table.to(context.device)
        self.lengths = self.table.norm(dim=1).clamp(min=1e-12)
        counts = public_counts(context) + 0.25
        self.log_frequency = (counts / counts.sum()).log().to(context.device)

        log_distance = log_distances(self._sample_traffic(), self.table, self.lengths)
        dimensions = self.table.shape[1]
        plausible = self.log_frequency - dimensions * log_distance
        ids = plausible.topk(min(FITTED_CANDIDATES, len(self.table))).indices
        self.noise = fit_noise(
            log_distance.gather(1, ids), self.lengths[ids].log(), self.log_frequency[ids], dimensions
        )

    def recover_batch(self, views: Sequence[View]) -> Sequence[Tensor]:
        return self.search([view.embeddings for view in views])

    def shortlist(self, received: Tensor) -> tuple[Tensor, Tensor]:
        """The candidates for `[positions, width]` vectors and their log-densities, both `[positions, candidates]`."""
        ids, densities = [], []
        for part in received.split(FITTED_POSITIONS):
            log_distance = log_distances(part.to(self.table.device), self.table, self.lengths)
            density = self.noise.log_density(log_distance, self.lengths.log())
            ids.append((density + self.prior * self.log_frequency).topk(min(self.candidates, len(self.table))).indices)
            densities.append(density.gather(1, ids[-1]))
        return torch.cat(ids), torch.cat(densities)

    def search(self, prompts: Sequence[Tensor]) -> list[Tensor]:
        """Ranked ids `[positions, k]` for each prompt's vectors."""
        return self.decoder.decode([Evidence(*self.shortlist(prompt)) for prompt in prompts])

    @classmethod
    def trials(cls) -> list[Self]:
        return [cls(width=2)]

    def strong(self) -> Self:
        return self.model_copy(update={"width": 8})

    def work(self) -> float:
        # On the default model a pass is 5 searches, and decoding in small batches runs at a third of their speed.
        return 10.0 + 15.0 * self.width

    def details(self) -> dict[str, Any]:
        noise = self.noise
        return {"noise_relative": noise.relative, "noise_length": math.exp(noise.centre), "noise_spread": noise.spread}

    def _sample_traffic(self) -> Tensor:
        """`[positions, width]`, from the first prompts of the traffic."""
        sample: list[Tensor] = []
        for view in self.context.traffic():
            sample.extend(view.embeddings[: FITTED_POSITIONS - len(sample)])
            if len(sample) == FITTED_POSITIONS:
                break
        if not sample:
            raise NotApplicable("No vector arrived, so there is no noise to fit.")
        return torch.stack(sample).to(self.table.device)
