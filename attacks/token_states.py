"""Tables of every token's state after a fixed prefix, kept in the cache folder."""

from collections.abc import Sequence

import torch
from torch import Tensor

from osnip_bench import Index, Model, cached_tensors, progress_bar

from .candidates import Prefixes, tokens_at_once


def token_states(model: Model, layer: int, opening: Sequence[int]) -> Tensor:
    """F_l(opening, v) for every token v: `[tokens, width]`, in the network's precision, on the CPU."""

    def build() -> dict[str, Tensor]:
        prefix, step = Prefixes(model.network, layer, opening), tokens_at_once(model.network)
        states = torch.empty(model.table.shape, dtype=model.network.dtype)
        with progress_bar(f"Running every token to layer {layer}", len(states)) as advance:
            for rows, out in zip(model.table.split(step), states.split(step), strict=True):
                out.copy_(prefix.states(rows))
                advance(len(rows))
        return {"states": states}

    inputs = [model.revision, model.fingerprint, str(model.dtype), layer, list(opening)]
    return cached_tensors("token-states", inputs, build)["states"]


class StateIndex:
    """Finds tokens by the cosine of their states, after taking away the part that all states share."""

    def __init__(self, states: Tensor, device: torch.device) -> None:
        self._size, self._mean = len(states), states.mean(0, dtype=torch.float32)
        self._index = Index(states - self._mean, "cosine", device=device)

    def search(self, states: Tensor, k: int) -> Tensor:
        """The ids [m, k] nearest to `states` [m, width], on the CPU."""
        return self._index.search(states.cpu().float() - self._mean, min(k, self._size))
