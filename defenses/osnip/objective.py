"""What a training step minimises, and the figures on held-out text."""

import math
from collections import defaultdict
from contextlib import AbstractContextManager, nullcontext

import numpy as np
import torch
from torch import Tensor

from osnip_bench import Halving, Model, ProcessGroup

from . import losses
from .batches import draw_keys, draw_public, with_random_tokens
from .encryptor import Encryptor
from .memory import LossScale, recomputed
from .recipe import Recipe

LESS_MEMORY = "Add checkpointing=true, or lower tokens or hidden."


class Objective:
    def __init__(self, model: Model, encryptor: Encryptor, recipe: Recipe, group: ProcessGroup | None = None) -> None:
        self.network, self.encryptor, self.recipe = model.network, encryptor, recipe
        self.group = group = group or ProcessGroup()
        self.table = model.table.to(model.device)
        self.prefix = model.embed(model.tokenizer.prefix).to(model.device)
        batch = recipe.batch or 1
        self.own = range(batch * group.rank // group.size, batch * (group.rank + 1) // group.size)
        self.at_once = math.ceil(len(self.own) / (recipe.accumulation or group.accumulation))
        self.steps, self.validations = Halving("Training", LESS_MEMORY), Halving("Validation", LESS_MEMORY)
        self.scale = LossScale(group.mixed_precision == "float16")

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

        utility = sum(self.group.gather(sum(self.steps.each(through_model, self.own, self.at_once))))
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
        self.group.add_up(totals)
        for weight, total in zip(weights, totals, strict=True):
            weight.grad = total
        privacy, diversity, penalty = np.sum(self.group.gather(figures), axis=0).tolist()
        loss = utility + gate * penalty
        return {"loss": loss, "utility": utility, "privacy": privacy, "diversity": diversity, "gate": gate}

    def _utility(self, h: Tensor, keys: Tensor, public: Tensor, early: bool) -> tuple[float, Tensor]:
        """The utility loss of embeddings `[count, tokens, width]`, and its gradient at their encryption."""
        with torch.no_grad():
            z, clean = self.encryptor(h, keys), self._states(h, early)

        def loss(scale: float) -> Tensor:
            with recomputed(self.network.blocks if self.recipe.checkpointing else []):
                defended = self._states(_sent(h, z, public), early)
            if early:
                return losses.state_loss(clean, defended)
            return losses.utility_loss(self._logits, clean, defended, len(self.table), scale)

        return self.scale.gradient(loss, z.requires_grad_())

    @torch.no_grad()
    def validate(self, ids: Tensor, keys: Tensor, public: Tensor) -> dict[str, float]:
        """Figures on sequences `[count, tokens]`. `top10` is the success of a Euclidean nearest-neighbour attack."""
        ids = ids.to(self.table.device)
        size = max(1, losses.LOGITS_AT_ONCE // len(self.table) // self.recipe.tokens)
        parts = self.validations.map(lambda at: self._figures(ids[at], keys[:, at], public[at]), len(ids), size)
        means = {name: torch.cat([part[name] for part in parts]).float().mean().item() for name in parts[0]}
        return means | {"ppl_ratio": math.exp(means["ppl_ratio"])}

    def _figures(self, ids: Tensor, keys: Tensor, public: Tensor) -> dict[str, Tensor]:
        """Each `[count, positions]`. Even one long sequence meets the vocabulary a few positions at a time."""
        h, z, other = self._encrypt(ids, keys)
        clean, defended = self._states(h, early=False), self._states(_sent(h, z, public), early=False)
        figures = defaultdict(list)
        width = max(1, losses.LOGITS_AT_ONCE // len(self.table) // len(ids))
        for start in range(0, ids.shape[1], width):
            at, following = slice(start, start + width), ids[:, start + 1 : start + width + 1, None]
            log_p, log_q = (self._logits(states[:, at]).log_softmax(-1) for states in (clean, defended))
            gap = log_p - log_q
            figures["kl"].append((log_p.exp() * gap).sum(-1))
            figures["ppl_ratio"].append(gap[:, : following.shape[1]].gather(-1, following.to(gap.device))[..., 0])
            figures["abs_cos"].append(losses.abs_cosine(h[:, at], z[:, at]))
            figures["key_distance"].append(losses.key_distance(h[:, at], z[:, at], other[:, at]))
            distances = torch.cdist(z[:, at].flatten(0, 1), self.table)
            nearer = (distances < distances.gather(1, ids[:, at].reshape(-1, 1))).sum(1)
            figures["top10"].append(nearer.view(len(ids), -1) < 10)
        return {name: torch.cat(parts, dim=1) for name, parts in figures.items()}

    def _encrypt(self, ids: Tensor, keys: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        h = self.table[ids.to(self.table.device)]
        first, second = keys.to(h.device)
        return h, self.encryptor(h, first), self.encryptor(h, second)

    def _states(self, embeddings: Tensor, early: bool) -> Tensor:
        """The states of the text's positions. A BOS before them is public, and stays as it is."""
        inputs = torch.cat([self.prefix.expand(len(embeddings), -1, -1), embeddings], dim=1)
        block = min(self.recipe.blocks, len(self.network.blocks))
        with self._mixed_precision():
            states = self.network.states(inputs, block) if early else self.network.final_states(inputs)
        return states[:, len(self.prefix) :]

    def _logits(self, states: Tensor) -> Tensor:
        with self._mixed_precision():
            return self.network.logits(states)

    def _mixed_precision(self) -> AbstractContextManager[object]:
        """For a model that was loaded in float32. Any other has the lower precision already."""
        if self.group.mixed_precision is None or self.network.dtype != torch.float32:
            return nullcontext()
        return torch.autocast(self.table.device.type, getattr(torch, self.group.mixed_precision))


def _sent(h: Tensor, z: Tensor, public: Tensor) -> Tensor:
    return torch.where(public.to(h.device)[..., None], h, z)
