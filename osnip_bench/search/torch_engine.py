"""Shortlists by torch's matrix product, on any device."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

SCORES = 2**25  # held at once
GROUP = 32
TF32_ERROR = 2**-9 + 2**-20  # two factors, each cut to 10 bits
BFLOAT16_ERROR = 2**-6 + 2**-14  # two factors, each cut to 7 bits


class TorchEngine:
    name = "torch"

    def __init__(self, device: torch.device, dtype: torch.dtype) -> None:
        self.device = device
        self.dtype = dtype

    def load(self, table: Tensor) -> None:
        self.table = table

    def product_error(self) -> float:
        # Products of two bfloat16 numbers are exact in float32.
        return 0.0 if self.dtype == torch.bfloat16 else float32_error(self.device)

    def shortlist_size(self, k: int) -> int:
        return 2 * k + 12 if self.dtype == torch.bfloat16 else float32_shortlist_size(k)

    def top(self, queries: Tensor, size: int) -> tuple[Tensor, Tensor]:
        n = len(self.table)
        step = min(len(queries), max(1, SCORES // n))
        step -= step % 32 if step > 32 and step < len(queries) else 0  # whole tiles multiply faster
        buffer = torch.empty(n * step, dtype=self.dtype, device=self.device)
        found = []
        with torch.autocast(self.device.type, enabled=False), float32_sums(self.device):
            for block in queries.to(self.device).split(step):
                # With the table on the left, the library repacks the few queries and not the many rows.
                columns = torch.mm(self.table, block.T, out=buffer[: n * len(block)].view(n, len(block)))
                found.append(grouped_topk(columns.T, size))
        scores, ids = zip(*found, strict=True)
        return torch.cat(scores).cpu(), torch.cat(ids).cpu()


def float32_shortlist_size(k: int) -> int:
    """Return how many rows settle most searches for the nearest `k`, when the product is in float32."""
    return k + k // 4 + 4


def float32_error(device: torch.device) -> float:
    """Return the relative error that the present settings allow in a float32 product, beyond float32's own."""
    if device.type != "cpu":
        return TF32_ERROR  # the environment can turn TF32 on without torch's knowledge
    if hasattr(torch.backends.mkldnn, "matmul"):
        reduced = torch.backends.mkldnn.matmul.fp32_precision not in ("none", "ieee")
    else:
        reduced = torch.get_float32_matmul_precision() != "highest"
    return BFLOAT16_ERROR if reduced else 0.0


def grouped_topk(scores: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """Return `scores.topk(size)` for [m, n], cheaply: the best scores lie in the `size` groups with the best maxima."""
    m, n = scores.shape
    groups = n // GROUP
    if groups < 4 * size:
        return scores.topk(size)
    # A maximum over neighbours in memory is slow, so the members of a group lie apart, in either layout.
    grouped = scores[:, : groups * GROUP].unflatten(1, (GROUP, groups))
    maxima = grouped.amax(1) if scores.is_contiguous() else grouped.permute(1, 2, 0).amax(0).T.contiguous()
    best = maxima.topk(size, sorted=False).indices
    members = best[:, :, None] + groups * torch.arange(GROUP, device=scores.device)
    ungrouped = torch.arange(groups * GROUP, n, device=scores.device).expand(m, -1)
    ids = torch.cat([members.flatten(1), ungrouped], dim=1)
    values, places = scores.gather(1, ids).topk(size)
    return values, ids.gather(1, places)


@contextmanager
def float32_sums(device: torch.device) -> Iterator[None]:
    """Stop cuBLAS from adding partial sums in bfloat16, which the error bound does not cover."""
    settings = torch.backends.cuda.matmul
    if device.type != "cuda" or not settings.allow_bf16_reduced_precision_reduction:
        yield
        return
    settings.allow_bf16_reduced_precision_reduction = False
    try:
        yield
    finally:
        settings.allow_bf16_reduced_precision_reduction = True
