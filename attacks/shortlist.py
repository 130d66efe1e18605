"""Which tokens the fast search of `vocab-match` verifies."""

from functools import cached_property

import torch
from torch import Tensor

from osnip_bench import AttackContext

from .priors import public_counts
from .token_states import StateIndex, token_states

FROM_LAYER, FROM_FIRST_LAYER, FREQUENT = 48, 16, 16
SIZE = FROM_LAYER + FROM_FIRST_LAYER + FREQUENT
ROWS_AT_ONCE = 8192


class Shortlist:
    """Tokens whose state after a one-token prefix is like the target. Each table is built on first use."""

    def __init__(self, context: AttackContext, layer: int) -> None:
        self._context, self._layer = context, layer

    def propose(self, targets: Tensor, first_layer: Tensor, factor: int = 1) -> Tensor:
        """Ids [m, about `factor` * SIZE] for the states [m, width] at the layer and at layer 1, on the CPU.

        The layer's own table comes first, best first. An id may occur more than once.
        """
        if self._layer == 1:
            found = [self.indexes[1].search(targets, factor * (FROM_LAYER + FROM_FIRST_LAYER))]
        else:
            found = [
                self.indexes[self._layer].search(targets, factor * FROM_LAYER),
                self.indexes[1].search(first_layer, factor * FROM_FIRST_LAYER),
            ]
        return torch.cat([*found, self.by_frequency[: factor * FREQUENT].expand(len(targets), -1)], dim=1)

    def opening_distances(self, targets: Tensor) -> Tensor:
        """L1 distances [m, tokens] from `targets` [m, width] at the first position, where a table is exact."""
        parts = self.openings.split(ROWS_AT_ONCE)
        return torch.cat([torch.cdist(targets, rows.float(), p=1) for rows in parts], dim=1)

    @cached_property
    def openings(self) -> Tensor:
        context = self._context
        return token_states(context.model, self._layer, context.tokenizer.prefix).to(context.device)

    @cached_property
    def indexes(self) -> dict[int, StateIndex]:
        context = self._context
        # A line break says little about what follows it.
        opening = context.tokenizer.prefix + context.tokenizer.encode("a\n")[-1:]
        layers = sorted({1, self._layer})
        return {layer: StateIndex(token_states(context.model, layer, opening), context.device) for layer in layers}

    @cached_property
    def by_frequency(self) -> Tensor:
        return public_counts(self._context).argsort(descending=True, stable=True)
