"""A nearest-neighbour attack after the first block."""

from collections.abc import Sequence

import torch
from torch import Tensor

from osnip_bench import Attack, AttackContext, View

from ._shared import GUESSES
from ._shared.states import Prefixes, StateIndex, require_shared_prefix, token_states, wire_table
from ._shared.traffic import levelled


class LayerTable(Attack):
    """Run each received vector alone through the first block, and look it up among all tokens run the same way.

    A defense that keeps the model's answer must put back, early in the model, what it took from the embedding.
    States of a split are looked up as they are, among those of their own layer.
    """

    result_version = 1
    access = "weights"
    kinds = ("embedding", "text", "resized", "states")
    batch_size = 128

    def setup(self, context: AttackContext) -> None:
        if context.layer is not None:
            self.index = StateIndex(wire_table(context), context.device)
            return
        model, opening = context.model, context.tokenizer.prefix
        require_shared_prefix(model.network, 1)
        self.prefix = Prefixes(model.network, 1, opening)
        self.index = StateIndex(token_states(model, 1, opening), context.device)

    def recover_batch(self, views: Sequence[View]) -> Sequence[Tensor]:
        received = torch.cat([levelled(self.context, view.embeddings) for view in views])
        states = self.prefix.states(received) if self.context.layer is None else received
        return self.index.search(states, GUESSES).split([len(view) for view in views])

    def setup_work(self) -> float:
        return 12_000.0  # every token through one block, unless that is cached

    def work(self) -> float:
        return 1.2  # one search, and one token through one block
