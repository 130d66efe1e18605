"""The embedding table, read without the rest of the model."""

from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from ..errors import InputError
from ..tensor_files import damaged
from .files import ModelFiles

_BLOCK = 4096


def read_table(files: ModelFiles, config: Any, tokens: int) -> Tensor | None:
    """`[tokens, width]` in float32, from the one shard that holds it; None if the weights are laid out otherwise.

    The rows come from calling the embedding module, as some models scale inside it.
    """
    from accelerate import init_empty_weights
    from transformers import AutoModelForCausalLM

    try:
        with init_empty_weights(include_buffers=False):
            skeleton = AutoModelForCausalLM.from_config(config, dtype=torch.float32)
    except ValueError as error:
        raise InputError(f"{files.name} is a '{config.model_type}' model, not a causal language model.") from error
    module = skeleton.get_input_embeddings()
    if [name for name, _ in module.named_parameters()] != ["weight"]:
        return None
    full_name = next(f"{name}.weight" for name, part in skeleton.named_modules() if part is module)
    names = (full_name, full_name.removeprefix(f"{skeleton.base_model_prefix}."))

    if shards := files.shards():
        path = next((files.require(shards[name]) for name in names if name in shards), None)
    else:
        path = files.find("model.safetensors")
    if path is None:
        return None
    try:
        with safe_open(path, "pt") as file:
            stored = set(file.keys())
            weight = next((file.get_tensor(name) for name in names if name in stored), None)
    except SafetensorError as error:
        raise damaged(path, error) from error
    if weight is None:
        return None
    module.weight = nn.Parameter(weight.to(torch.float32, copy=True), requires_grad=False)
    return embed_vocabulary(module, tokens, into=module.weight.data)


@torch.no_grad()
def embed_vocabulary(module: Any, tokens: int, into: Tensor | None = None) -> Tensor:
    """The module's output for the ids below `tokens`. Rows beyond them are padding, and no candidates."""
    rows, width = module.weight.shape
    tokens = min(tokens, rows)
    # A row depends on its own weight alone, so the table can overwrite the weight and save a copy.
    table = torch.empty(tokens, width) if into is None else into[:tokens]
    for ids in torch.arange(tokens).split(_BLOCK):
        table[ids] = module(ids.to(module.weight.device)).float().cpu()
    return table
