"""The activations inside each block, at the seven points of the OSNIP paper's appendix D.3."""

from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..model.network import Network

EMBEDDING, BLOCK = "embedding", "block_output"
Point = tuple[int, str]
"""A layer, from 1, and a probe. The input is (0, EMBEDDING)."""

# For each family, its modules and the probes that each one's output holds, in equal parts.
_FAMILIES = (
    {
        "input_layernorm": ("input_norm",),
        "self_attn.q_proj": ("q",),
        "self_attn.k_proj": ("k",),
        "self_attn.v_proj": ("v",),
        "self_attn.o_proj": ("attention_output",),
        "post_attention_layernorm": ("post_attention_norm",),
        "mlp": ("mlp_output",),
    },
    {
        "ln_1": ("input_norm",),
        "attn.c_attn": ("q", "k", "v"),
        "attn.c_proj": ("attention_output",),
        "ln_2": ("post_attention_norm",),
        "mlp": ("mlp_output",),
    },
)


@torch.no_grad()
def activations(network: Network, embeddings: Tensor) -> tuple[dict[Point, Tensor], Tensor]:
    """For `[positions, width]`: each point's `[positions, its width]` in order of depth, and the final states."""
    found = {(0, EMBEDDING): embeddings}

    def keep(layer: int, probes: tuple[str, ...], _module: Any, _inputs: Any, output: Any) -> None:
        whole = (output if isinstance(output, Tensor) else output[0]).to("cpu", torch.float32, copy=True)
        for probe, part in zip(probes, whole.reshape(len(embeddings), -1).chunk(len(probes), -1), strict=True):
            found[layer, probe] = part

    modules = _inner_modules(network) | {"": (BLOCK,)}
    with ExitStack() as hooks:
        for layer, block in enumerate(network.blocks, 1):
            for path, probes in modules.items():
                hooks.enter_context(block.get_submodule(path).register_forward_hook(partial(keep, layer, probes)))
        final = network.final_states(embeddings[None])[0]
    return found, final


def _inner_modules(network: Network) -> dict[str, tuple[str, ...]]:
    shared = set.intersection(*({name for name, _ in block.named_modules()} for block in network.blocks))
    # GPTBigCode has GPT-2's names, but its queries are wider than its keys and values.
    if getattr(network.config, "multi_query", False):
        return {}
    return next((dict(family) for family in _FAMILIES if family.keys() <= shared), {})
