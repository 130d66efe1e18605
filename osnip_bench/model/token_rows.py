"""Finds the tokens behind embeddings, for a model that cannot run without their ids."""

import torch
from torch import Tensor

from .._internal.errors import NotApplicable

_DISTANCES_AT_ONCE = 2**25
_ROUNDING = 2**-6
"""How far a vector may lie from its row, as a share of its length: a few roundings to bfloat16."""


class TokenRows:
    def __init__(self, table: Tensor, name: str) -> None:
        self._table, self._name = table, name
        self._squares = table.norm(dim=1).square()

    def ids(self, embeddings: Tensor) -> Tensor:
        """Turn embeddings `[..., width]` into ids `[...]`. Zeros are padding, and may get any id."""
        vectors = embeddings.detach().flatten(0, -2).float().cpu()
        parts = vectors.split(max(1, _DISTANCES_AT_ONCE // len(self._table)))
        ids = torch.cat([(self._squares - 2 * part @ self._table.T).argmin(1) for part in parts])
        lengths = vectors.norm(dim=1)
        if not (((vectors - self._table[ids]).norm(dim=1) <= _ROUNDING * lengths) | (lengths == 0)).all():
            raise NotApplicable(f"The model {self._name} has per-layer embeddings, and reads only its table's rows.")
        return ids.view(embeddings.shape[:-1])
