"""The embedding table, read without the rest of the model."""

from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from .._internal.tensor_files import damaged
from .files import ModelFiles
from .placement import skeleton
from .quantized import PLAIN_TYPES, packed

_BLOCK = 4096
_TEXT_PARTS = ("language_model.model", "model.language_model", "language_model")
"""Where checkpoints that also read images keep the language model. transformers renames these as it loads."""


def read_table(files: ModelFiles, config: Any, tokens: int) -> Tensor | None:
    """`[tokens, width]` in float32, from the one shard that holds it; None if the weights are laid out otherwise.

    The rows come from calling the embedding module, as some models scale inside it.
    """
    module, names = _empty_module(files, config)
    if [name for name, _ in module.named_parameters()] != ["weight"]:
        return None
    if (weight := read_rows(files, tokens, names, module.weight.shape[1])) is None:
        return None
    # The rows beyond `tokens` are left out, and the padding row may be among them. It matters only to gradients.
    module.weight, module.padding_idx = nn.Parameter(weight, requires_grad=False), None
    return embed_vocabulary(module, tokens, into=module.weight.data)


def plain_weight(files: ModelFiles, config: Any) -> dict[str, Any]:
    """The `names` and `width` for `read_rows`; nothing if the embedding module does more than look rows up."""
    module, names = _empty_module(files, config)
    is_plain = type(module) is nn.Embedding and module.max_norm is None
    return {"names": names, "width": module.embedding_dim} if is_plain else {}


def read_rows(files: ModelFiles, rows: int, names: list[str], width: int) -> Tensor | None:
    """The first `rows` rows, in float32, of the weight stored under one of `names`. No other shard is touched."""
    if shards := files.shards():
        path = next((files.require(shards[name]) for name in names if name in shards), None)
    else:
        path = files.find("model.safetensors")
    if path is None:
        return None
    try:
        with safe_open(path, "pt") as file:
            stored = set(file.keys())
            if (name := next((name for name in names if name in stored), None)) is None:
                return None
            dtype, shape = file.get_slice(name).get_dtype(), file.get_slice(name).get_shape()
            if dtype not in PLAIN_TYPES or shape[1:] != [width]:
                raise packed(files.name, f"its embedding table of width {width}", f"{dtype} {shape}")
            weight = file.get_tensor(name)
    except SafetensorError as error:
        raise damaged(path, error) from error
    return weight[:rows].to(torch.float32, copy=True)


def _empty_module(files: ModelFiles, config: Any) -> tuple[Any, list[str]]:
    """The embedding module without its weight, and the names that the weight may be stored under."""
    empty = skeleton(config, files.name, torch.float32)
    module = empty.get_input_embeddings()
    name = next(f"{name}.weight" for name, part in empty.named_modules() if part is module)
    last = ".".join(name.split(".")[-2:])
    return module, [name, name.removeprefix(f"{empty.base_model_prefix}."), *(f"{at}.{last}" for at in _TEXT_PARTS)]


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
