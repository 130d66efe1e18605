"""Runs a tree of tokens in one pass, and tells for which models that equals a pass for each path."""

from collections.abc import Sequence
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.nn.functional import pad

from .._internal.memory import is_out_of_memory
from .network import Network

Layers = dict[int, tuple[Tensor, Tensor]]
"""Each block's keys and values."""

_RECURRENT = {"linear_attention", "conv", "mamba", "hybrid"}
_LIMITS = ("max_position_embeddings", "sliding_window", "attention_chunk_size", "original_max_position_embeddings")
_depths: WeakKeyDictionary[Network, int] = WeakKeyDictionary()


def tree_inputs(parents: Sequence[int], dtype: torch.dtype, before: int = 0) -> dict[str, Tensor]:
    """A mask that shows each node its ancestors and the `before` stored tokens, and its depth as its position."""
    visible = torch.eye(len(parents), dtype=torch.bool)
    for node, parent in enumerate(parents):
        if parent >= 0:
            visible[node] |= visible[parent]
    hidden = torch.finfo(dtype).min / 2  # a kernel may scale it
    mask = pad(torch.zeros(visible.shape, dtype=dtype).masked_fill(~visible, hidden), (before, 0))
    return {"attention_mask": mask[None, None], "position_ids": (visible.sum(dim=1) - 1 + before)[None]}


def run_tree(network: Network, vectors: Tensor, parents: Sequence[int], layers: Layers, before: int) -> Tensor:
    """`[nodes, width]` final states. A node sees its ancestors, and the `before` tokens stored in `layers`."""

    def update(layer_idx: int, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        old_keys, old_values = layers[layer_idx]
        return torch.cat([old_keys, keys], -2), torch.cat([old_values, values], -2)

    cache = network.new_cache(update) if before else None  # a plain one would store private keys with the public
    return network.final_states(vectors[None], cache=cache, **tree_inputs(parents, network.dtype, before))[0]


def keys_and_values(network: Network, vectors: Tensor) -> Layers:
    layers: Layers = {}

    def update(layer_idx: int, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        layers[layer_idx] = keys.contiguous(), values.contiguous()
        return keys, values

    network.final_states(vectors[None], cache=network.new_cache(update))
    return layers


def tree_depth(network: Network) -> int:
    """How long a tree's paths may be: its mask knows no sliding window. 0 if the model does not follow the mask."""
    if network not in _depths:
        limits = [getattr(network.config, name, None) or 1 << 30 for name in _LIMITS]
        _depths[network] = min(limits) if _follows_trees(network) else 0
    return _depths[network]


@torch.no_grad()
def _follows_trees(network: Network) -> bool:
    """Whether a packed pass equals a plain one. In a recurrent model, for one, it does not."""
    if getattr(network.config, "window_size", None):  # GPT-Neo's window counts places in the pass, not positions
        return False
    if _RECURRENT.intersection(getattr(network.config, "layer_types", None) or ()):  # rounding could hide it below
        return False
    rows = network.hf.get_input_embeddings()(torch.arange(17, device=network.device))
    expected = network.final_states(rows[None, 5:9])[0, -1].float()
    try:
        vectors, parents = rows[[7, *range(9, 17), 8]], [-1, *range(8), 0]
        found = run_tree(network, vectors, parents, keys_and_values(network, rows[5:7]), 2)[-1].float()
    except (TypeError, ValueError, KeyError, AttributeError, IndexError, RuntimeError) as error:
        if is_out_of_memory(error):  # no fact about the model
            raise
        return False
    return bool((found - expected).abs().sum() <= max(1e-4, 8 * torch.finfo(network.dtype).eps) * expected.abs().sum())
