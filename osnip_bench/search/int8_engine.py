"""Shortlists by an 8-bit matrix product on a CPU, whose scores never underrate a row.

Each vector is turned by a rotation that spreads its large values, and rounded to whole multiples of a step of its own.
By Cauchy-Schwarz, rounding q and x to q̂ and x̂ lowers their inner product by at most

    |q - q̂| |x̂|  +  |q| |x - x̂|,

which is added to each score in float32, together with the columns that `Bounds` appended.
"""

from functools import cache, reduce

import torch
from torch import Tensor
from torch.nn.functional import pad

from .bounds import MARGIN
from .exact import BLOCK
from .torch_engine import float32_error, grouped_topk

EIGHT_BITS, SEVEN_BITS = 127, 64  # the highest level
WIDEST = 2**16  # wider rows could overflow a sum of 32 bits
LEAST_STEP = 2**-40  # scores are divided by a query's step, and must not overflow
ROTATED = 64  # columns are mixed in blocks of this many, which rounds as well as mixing them all
SCORES = 6 * 2**20  # held at once


class Int8Engine:
    """Rounds the first `width` columns, those of a query to at most `levels`, and multiplies the others in float32."""

    name = "int8"
    dtype = torch.float32
    device = torch.device("cpu")

    def __init__(self, width: int, levels: int) -> None:
        self.width, self.levels = width, levels

    def load(self, table: Tensor) -> None:
        parts = [rounded(block[:, : self.width], EIGHT_BITS) for block in table.split(max(1, BLOCK // self.width))]
        levels, steps, lengths, errors = (torch.cat(part) for part in zip(*parts, strict=True))
        self.packed, self.steps = torch.ops.onednn.qlinear_prepack(levels, None), steps.flatten()
        self.columns = torch.cat([table[:, self.width :], lengths, errors], dim=1).T.contiguous()

    def product_error(self) -> float:
        return float32_error(self.device) + 2**-18  # scaling a score rounds it a few more times

    def shortlist_size(self, k: int) -> int:
        return 2 * k + 20 if self.levels == EIGHT_BITS else 4 * k + 24

    def top(self, queries: Tensor, size: int) -> tuple[Tensor, Tensor]:
        found = []
        for block in queries.split(max(1, SCORES // len(self.steps))):
            levels, steps, lengths, errors = rounded(block[:, : self.width], self.levels)
            # The part of a step covers a library that takes the levels' offset out of its sums in float32.
            slack = MARGIN * (errors + steps / 16), MARGIN * (lengths + errors)
            columns = torch.cat([block[:, self.width :], *slack], dim=1) / steps
            scores = product(levels, self.levels, self.packed, self.steps).addmm_(columns, self.columns)
            best, ids = grouped_topk(scores, size)
            found.append((best * steps, ids))
        best_scores, best_ids = zip(*found, strict=True)
        return torch.cat(best_scores), torch.cat(best_ids)


def rounded(vectors: Tensor, highest: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Rotate and round `vectors` [m, d]. Return their levels, within ±`highest`, and steps, |v̂| and |v - v̂| [m, 1]."""
    padded = pad(vectors, (0, -vectors.shape[1] % ROTATED)).double()
    turned = (padded.reshape(-1, ROTATED) @ hadamard()).view(len(vectors), -1)
    steps = (turned.abs().amax(1, keepdim=True) / highest).clamp(min=LEAST_STEP).float()
    levels = turned.div_(steps).round()
    lengths, errors = (steps * part.norm(dim=1, keepdim=True).float() for part in (levels, turned.sub_(levels)))
    return levels.to(torch.int8), steps, lengths, errors


def product(queries: Tensor, highest: int, packed: Tensor, steps: Tensor) -> Tensor:
    """Return the inner products [m, n] of levels [m, d] within ±`highest` with the packed rows, times their `steps`."""
    unsigned, offsets = queries.view(torch.uint8) + highest, torch.zeros(1, dtype=torch.long, device="cpu")
    return torch.ops.onednn.qlinear_pointwise(
        unsigned, 1.0, highest, packed, steps, offsets, None, 1.0, 0, torch.float32, "none", [], ""
    )


@cache
def hadamard() -> Tensor:
    """Return an orthogonal matrix whose entries, ±1/8, are exact."""
    smallest = torch.tensor([[1.0, 1.0], [1.0, -1.0]], dtype=torch.float64, device="cpu")
    return reduce(torch.kron, [smallest] * (ROTATED.bit_length() - 1)) / ROTATED**0.5


@cache
def query_levels() -> int | None:
    """Return the highest level of a query that this machine multiplies exactly, or None if it has no such product.

    Without VNNI, a processor adds two products in 16 bits, which saturate unless the query has only seven.
    """
    if torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        return None
    signs = hadamard().sign().repeat(1, 9)
    try:
        packed = torch.ops.onednn.qlinear_prepack((EIGHT_BITS * signs).to(torch.int8), None)
        for highest in (EIGHT_BITS, SEVEN_BITS):
            found = product((highest * signs).to(torch.int8), highest, packed, torch.ones(ROTATED, device="cpu"))
            if found.double().equal(highest * EIGHT_BITS * signs @ signs.T):
                return highest
    except (AttributeError, RuntimeError):  # these operators are no stable part of torch
        pass
    return None
