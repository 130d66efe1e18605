"""What a training step minimises, and the figures on held-out text."""

import math
from collections import defaultdict

import numpy as np
import torch
from torch import Tensor

from osnip_bench import Model

from . import losses
from .batches import draw_keys, draw_public, with_random_tokens
from .encryptor import Encryptor
from .recipe import Recipe


class Objective:
    def __init__(self, model: Model, encryptor: Encryptor, recipe: Recipe) -> None:
        self.network, self.encryptor, self.recipe = model.network, encryptor, recipe
        self.table = model.table.to(model.device)
        self.prefix = model.embed(model.tokenizer.prefix).to(model.device)

    def loss(self, ids: Tensor, step: int, spent: float, generator: np.random.Generator) -> dict[str, Tensor | float]:
        """The `loss` of sequences `[batch, tokens]` and its parts, when the share `spent` of the budget is gone."""
        recipe = self.recipe
        early = recipe.recipe == "fast" and spent < 1 - recipe.polish
        epsilon = recipe.epsilon
        if recipe.recipe == "fast":
            epsilon += 0.0 if recipe.start else (1 - epsilon) * max(0.0, 1 - 3 * spent)
            mixed = with_random_tokens(ids, recipe.random_tokens, len(self.table), generator)
            # The polish leaves every other sequence as it is, since the KL that matters is that of real text.
            ids = mixed if early else torch.cat([ids[::2], mixed[1::2]])
        h, z, other = self._encrypt(ids, draw_keys(len(ids), generator))
        with torch.no_grad():
            clean = self._states(h, early)
        defended = self._states(_sent(h, z, draw_public(ids.shape, recipe.openings, generator)), early)
        if early:
            utility = losses.state_loss(clean, defended)
        else:
            utility = losses.utility_loss(self.network.logits, clean, defended, len(self.table))
        gate = 1.0
        if recipe.recipe == "paper":
            gate = losses.curriculum(step + 1, recipe.ramp, utility.item(), recipe.gate_low, recipe.gate_high)
        privacy = losses.privacy_loss(h, z, epsilon)
        diversity = losses.diversity_loss(h, z, other, recipe.margin) if recipe.diversity else 0.0
        penalty = (recipe.privacy_weight or 0.0) * privacy + (recipe.diversity_weight or 0.0) * diversity
        loss = utility.to(privacy.device) + gate * penalty
        return {"loss": loss, "utility": utility, "privacy": privacy, "diversity": diversity, "gate": gate}

    @torch.no_grad()
    def validate(self, ids: Tensor, keys: Tensor, public: Tensor) -> dict[str, float]:
        """Figures on sequences `[count, tokens]`. `top10` is the success of a Euclidean nearest-neighbour attack."""
        figures = defaultdict(list)
        rows = max(1, losses.LOGITS_AT_ONCE // len(self.table) // ids.shape[1])
        parts = ids.to(self.table.device).split(rows), keys.split(rows, dim=1), public.split(rows)
        for part, part_keys, part_public in zip(*parts, strict=True):
            h, z, other = self._encrypt(part, part_keys)
            inputs = h, _sent(h, z, part_public)
            log_p, log_q = (self.network.logits(self._states(x, early=False)).log_softmax(-1) for x in inputs)
            gap = log_p - log_q
            figures["kl"].append((log_p.exp() * gap).sum(-1))
            figures["ppl_ratio"].append(gap[:, :-1].gather(-1, part[:, 1:, None].to(gap.device)))
            figures["abs_cos"].append(losses.abs_cosine(h, z))
            figures["key_distance"].append(losses.key_distance(h, z, other))
            distances = torch.cdist(z.flatten(0, 1), self.table)
            figures["top10"].append((distances < distances.gather(1, part.reshape(-1, 1))).sum(1) < 10)
        means = {name: torch.cat(parts).float().mean().item() for name, parts in figures.items()}
        return means | {"ppl_ratio": math.exp(means["ppl_ratio"])}

    def _encrypt(self, ids: Tensor, keys: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        h = self.table[ids.to(self.table.device)]
        first, second = keys.to(h.device)
        return h, self.encryptor(h, first), self.encryptor(h, second)

    def _states(self, embeddings: Tensor, early: bool) -> Tensor:
        """The states of the text's positions. A BOS before them is public, and stays as it is."""
        inputs = torch.cat([self.prefix.expand(len(embeddings), -1, -1), embeddings], dim=1)
        block = min(self.recipe.blocks, len(self.network.blocks))
        states = self.network.states(inputs, block) if early else self.network.final_states(inputs)
        return states[:, len(self.prefix) :]


def _sent(h: Tensor, z: Tensor, public: Tensor) -> Tensor:
    return torch.where(public.to(h.device)[..., None], h, z)
