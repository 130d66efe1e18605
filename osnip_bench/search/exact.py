"""The float64 distances that define the right answer. They run on the CPU, as MPS has no float64."""

from typing import Literal

import torch
from torch import Tensor

Metric = Literal["l2", "cosine"]

BLOCK = 2**20  # float64 values handled at once; smaller blocks leave threads waiting on a busy machine


def points(vectors: Tensor, metric: Metric, origin: Tensor | None = None) -> Tensor:
    """A float64 copy of `vectors` [..., d], less `origin` [d].

    For cosine they get unit length, and a zero vector stays zero.
    """
    vectors = vectors if origin is None else vectors - origin
    copy = vectors.cpu().to(torch.float64, copy=True, memory_format=torch.contiguous_format)
    if metric == "cosine":
        length = copy.norm(dim=-1, keepdim=True)
        copy /= length.where(length > 0, 1.0)
    return copy


def distances(queries: Tensor, rows: Tensor, ids: Tensor, metric: Metric, origin: Tensor | None = None) -> Tensor:
    """Squared distance, or minus the cosine, [m, s] from each query [m, d] to its rows `ids` [m, s].

    Each pair is summed on its own. A matrix product would round equal rows differently, by their position.
    """
    result = torch.empty(ids.shape, dtype=torch.float64, device="cpu")
    pairs = max(1, BLOCK // rows.shape[1])
    step = max(1, pairs // ids.shape[1])
    for start in range(0, len(ids), step):
        here = points(queries[start : start + step], metric)[:, None]
        for first in range(0, ids.shape[1], pairs):
            part = slice(start, start + step), slice(first, first + pairs)
            chosen = rows.index_select(0, ids[part].flatten().to(rows.device))
            there = points(chosen, metric, origin).unflatten(0, ids[part].shape)
            result[part] = there.sub_(here).square_().sum(-1) if metric == "l2" else -there.mul_(here).sum(-1)
    return result


def nearest(
    queries: Tensor, rows: Tensor, ids: Tensor, k: int, metric: Metric, origin: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The distances [m, k] and ids [m, k] of the nearest among `ids` [m, s], with ties to the lower id."""
    ids = ids.sort(dim=1).values
    found, order = distances(queries, rows, ids, metric, origin).sort(dim=1, stable=True)
    return found[:, :k], ids.gather(1, order[:, :k])
