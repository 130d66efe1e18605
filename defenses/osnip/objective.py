"""What a training step minimises, and the figures on held-out text."""

import math

import numpy as np
import torch
from torch import Tensor

from osnip_bench import FrozenModel, Halving, Team
from osnip_bench._unstable import with_random_tokens

from . import losses
from .batches import draw_keys, draw_public
from .encryptor import Encryptor
from .memory import LossScale, recomputed
from .recipe import Recipe

LESS_MEMORY = "Add checkpointing=true, or lower tokens or hidden."


class Objective:
    def __init__(self, model: FrozenModel, encryptor: Encryptor, recipe: Recipe, team: Team | None = None) -> None:
        self.model, self.table, self.encryptor, self.recipe = model, model.table, encryptor, recipe
        self.team = team = team or Team()
        batch = recipe.batch or 1
        self.own = range(batch * team.rank // team.size, batch * (team.rank + 1) // team.size)
        self.at_once = math.ceil(len(self.own) / (recipe.accumulation or team.accumulation))
        self.steps, self.validations = Halving("Training", LESS_MEMORY), Halving("Validation", LESS_MEMORY)
        self.clean: dict[bytes, Tensor] = {}  # the final states of validation text, which never change
        self.scale = LossScale(team.mixed_precision == "float16")

    def loss(self, ids: Tensor, step: int, spent: float, generator: np.random.Generator) -> dict[str, float]:
        """The `loss` of sequences `[batch, tokens]` and its parts, when the share `spent` of the budget is gone.

        Its gradient is left in the encryptor's `grad`. Each process draws for the whole batch, and works on its own
        rows. The gate needs the KL of all rows, so the model's passes come first and the encryptor's after them.
        """
        recipe = self.recipe
        early = recipe.recipe == "fast" and spent < 1 - recipe.polish
        epsilon = recipe.epsilon
        if recipe.recipe == "fast":
            epsilon += 0.0 if recipe.start else (1 - epsilon) * max(0.0, 1 - 3 * spent)
            mixed = with_random_tokens(ids, recipe.random_tokens, len(self.table), generator)
            # The polish leaves every other sequence as it is, since the KL that matters is that of real text.
            ids = mixed if early else torch.cat([ids[::2], mixed[1::2]])
        keys = draw_keys(len(ids), generator).to(self.table.device)
        public = draw_public(ids.shape, recipe.openings, generator)
        ids = ids.to(self.table.device)
        slopes = self.table.new_empty(*ids.shape, self.table.shape[1])  # of the batch's utility loss, at z

        def through_model(rows: slice) -> float:
            share = len(ids[rows]) / len(ids)
            value, slope = self._utility(self.table[ids[rows]], keys[0, rows], public[rows], early)
            slopes[rows] = share * slope
            return share * value

        utility = sum(self.team.gather(sum(self.steps.each(through_model, self.own, self.at_once))))
        gate = 1.0
        if recipe.recipe == "paper":
            gate = losses.curriculum(step + 1, recipe.ramp, utility, recipe.gate_low, recipe.gate_high)
        weights = list(self.encryptor.parameters())

        def through_encryptor(rows: slice) -> tuple[tuple[Tensor, ...], np.ndarray]:
            share = len(ids[rows]) / len(ids)
            h, z, other = self._encrypt(ids[rows], keys[:, rows])
            linear = (z * slopes[rows]).sum()
            privacy = losses.privacy_loss(h, z, epsilon)
            diversity = losses.diversity_loss(h, z, other, recipe.margin) if recipe.diversity else z.new_zeros(())
            penalty = (recipe.privacy_weight or 0.0) * privacy + (recipe.diversity_weight or 0.0) * diversity
            values = np.array([privacy.item(), diversity.item(), penalty.item()])
            return torch.autograd.grad(linear + share * gate * penalty, weights), share * values

        self.encryptor.zero_grad()
        totals, figures = [torch.zeros_like(weight) for weight in weights], np.zeros(3)
        for gradients, values in self.steps.each(through_encryptor, self.own, self.at_once):
            figures += values
            for total, gradient in zip(totals, gradients, strict=True):
                total.add_(gradient)
        self.team.add_up(totals)
        for weight, total in zip(weights, totals, strict=True):
            weight.grad = total
        privacy, diversity, penalty = np.sum(self.team.gather(figures), axis=0).tolist()
        loss = utility + gate * penalty
        return {"loss": loss, "utility": utility, "privacy": privacy, "diversity": diversity, "gate": gate}

    def _utility(self, h: Tensor, keys: Tensor, public: Tensor, early: bool) -> tuple[float, Tensor]:
        """The utility loss of embeddings `[count, tokens, width]`, and its gradient at their encryption."""
        with torch.no_grad():
            z, clean = self.encryptor(h, keys), self._states(h, early)

        def loss(scale: float) -> Tensor:
            with recomputed(self.model.network.blocks if self.recipe.checkpointing else []):
                defended = self._states(_sent(h, z, public), early)
            return self.model.distance(clean, defended, not early, scale)

        return self.scale.gradient(loss, z.requires_grad_())

    @torch.no_grad()
    def validate(self, ids: Tensor, keys: Tensor, public: Tensor) -> dict[str, float]:
        """Figures on sequences `[count, tokens]`. `top10` is the success of a Euclidean nearest-neighbour attack."""
        ids = ids.to(self.table.device)
        size = self.model.sequences_at_once(ids.shape[1])
        parts = self.validations.map(lambda at: self._figures(ids[at], keys[:, at], public[at]), len(ids), size)
        return self.model.means(parts)

    def _figures(self, ids: Tensor, keys: Tensor, public: Tensor) -> dict[str, Tensor]:
        h, z, other = self._encrypt(ids, keys)
        text = ids.cpu().numpy().tobytes()
        if text not in self.clean:
            self.clean[text] = self._states(h, early=False)
        figures = self.model.figures(ids, z, self.clean[text], self._states(_sent(h, z, public), early=False))
        return figures | {"key_distance": losses.key_distance(h, z, other)}

    def _encrypt(self, ids: Tensor, keys: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        h = self.table[ids.to(self.table.device)]
        first, second = keys.to(h.device)
        return h, self.encryptor(h, first), self.encryptor(h, second)

    def _states(self, embeddings: Tensor, early: bool) -> Tensor:
        return self.model.states(embeddings, blocks=self.recipe.blocks if early else None)


def _sent(h: Tensor, z: Tensor, public: Tensor) -> Tensor:
    return torch.where(public.to(h.device)[..., None], h, z)
