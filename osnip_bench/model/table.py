"""The embedding table, read without the rest of the model."""

from collections.abc import Callable
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from .._internal.tensor_files import damaged
from .files import ModelFiles
from .network import load_pretrained
from .placement import served_class, skeleton
from .quantized import PLAIN_TYPES, packed

_BLOCK = 4096
_TEXT_PARTS = ("language_model.model", "model.language_model", "language_model")
"""Where checkpoints that also read images keep the language model. transformers renames these as it loads."""


def read_table(files: ModelFiles, tokens: int, config: Callable[[], Any]) -> Tensor:
    """Return the table `[tokens, width]` in float32, from the one shard that holds it if the weights are laid out so.

    `config` imports transformers. It is called only once for a model whose embedding module just looks rows up.
    """
    layout = files.remembered("embedding-layout", lambda: _layout(files, config()))
    weight = _read_rows(files, tokens, layout["names"], layout["width"]) if layout else None
    if weight is None:  # not through `Model.network`, whose precision would round the table
        whole = load_pretrained(files, served_class(config()), torch.float32, torch.device("cpu"))
        module = whole.get_input_embeddings()
        weight = torch.empty(min(tokens, len(module.weight)), module.weight.shape[1])
    elif layout["is_plain"]:
        return weight
    else:  # such as a module that scales its rows
        module = skeleton(config(), files.name, torch.float32).get_input_embeddings()
        # The rows beyond `tokens` are left out, and the padding row may be among them. It matters only to gradients.
        module.weight, module.padding_idx = nn.Parameter(weight, requires_grad=False), None
    with torch.no_grad():  # a row depends on its own weight alone, so the table can overwrite it and save a copy
        for ids in torch.arange(len(weight)).split(_BLOCK):
            weight[ids] = module(ids).float()
    return weight


def _read_rows(files: ModelFiles, rows: int, names: list[str], width: int) -> Tensor | None:
    """Return the first `rows` rows, in float32, of the weight stored under one of `names`. No other shard opens."""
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


def _layout(files: ModelFiles, config: Any) -> dict[str, Any]:
    """Describe the embedding module: the names that its weight may be stored under, or nothing if it has others."""
    empty = skeleton(config, files.name, torch.float32)
    module = empty.get_input_embeddings()
    if [name for name, _ in module.named_parameters()] != ["weight"]:
        return {}
    name = next(f"{name}.weight" for name, part in empty.named_modules() if part is module)
    last = ".".join(name.split(".")[-2:])
    names = [name, name.removeprefix(f"{empty.base_model_prefix}."), *(f"{part}.{last}" for part in _TEXT_PARTS)]
    is_plain = type(module) is nn.Embedding and module.max_norm is None
    return {"names": names, "width": module.weight.shape[1], "is_plain": is_plain}
