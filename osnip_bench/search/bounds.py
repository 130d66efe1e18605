"""Rewrite a search as one low-precision inner product that never underrates a row.

Move the table's mean to the origin and scale the table into the unit cube. The nearest row x to a query q is then the
one with the highest score q·x + b, where b = -|x|²/2 for l2 and 0 for cosine. Rounding to x̂ and q̂, and summing with
relative error ε, lowers that score by at most

    |q - q̂| |x̂|  +  |q| |x - x̂|  +  ε (|q̂| |x̂| + |b|).

That is itself an inner product, so it rides in extra columns:

    row     x̂   b, in two parts   |x̂|              |x - x̂|   |b|
    query   q̂   1, 1              |q - q̂| + ε|q̂|   |q|       ε

Each pair thus gets its own bound, and one huge row does not loosen the bound of the others.
"""

import math

import torch
from torch import Tensor

from .exact import BLOCK, Metric, points

EXTRA_COLUMNS = 5
ALIGNMENT = 8  # tensor cores need rows of whole 16-byte words
MARGIN = 1 + 2**-4  # the error columns are rounded too
UNDERFLOW = 2**-100  # exceeds all that hardware can lose by flushing subnormal numbers to zero


class Bounds:
    """Encodes the rows of one table, and queries against it, in `dtype`."""

    def __init__(self, rows: Tensor, metric: Metric, dtype: torch.dtype, origin: Tensor | None = None) -> None:
        self.origin = origin
        self.metric = metric
        self.dtype = dtype
        self.d = rows.shape[1]
        self.width = math.ceil((self.d + EXTRA_COLUMNS) / ALIGNMENT) * ALIGNMENT
        self.step = max(1, BLOCK // self.d)
        # Any centre is correct, so the mean of a sample serves.
        self.centre = points(rows[:: max(1, len(rows) // 1024)], metric, origin).mean(0)
        largest = max(abs(float(value)) for value in rows.aminmax()) if metric == "l2" else 1.0
        if metric == "l2" and origin is not None:
            largest += float(origin.abs().max())
        self.scale = 2.0 ** -math.frexp(max(2 * largest, 1e-150))[1]

    def encode_rows(self, rows: Tensor, device: torch.device) -> Tensor:
        """[n, d] -> [n, width], a block at a time, so that the result is the only copy of the table."""
        encoded = torch.zeros(len(rows), self.width, dtype=self.dtype, device=device)
        for block, out in zip(rows.split(self.step), encoded.split(self.step), strict=True):
            x = points(block, self.metric, self.origin).sub_(self.centre).mul_(self.scale)
            bias = x.norm(dim=1).square() * (-0.5 if self.metric == "l2" else 0.0)
            coarse_bias = bias.to(self.dtype).double()
            rounded, length, error = self._round(x)
            extra = torch.stack([coarse_bias, bias - coarse_bias, length, error, bias.abs()], dim=1)
            out[:, : self.d] = rounded
            out[:, self.d : self.d + EXTRA_COLUMNS] = extra.to(self.dtype)
        return encoded

    def encode_queries(self, queries: Tensor, product_error: float) -> Tensor:
        """[m, d] -> [m, width], for an engine whose products of two numbers have that relative error."""
        # Sums are float32, and tensor cores truncate them. The last term is what the two parts of b leave out.
        epsilon = product_error + self.width * 2**-23 + torch.finfo(self.dtype).eps ** 2
        encoded = torch.zeros(len(queries), self.width, dtype=self.dtype, device="cpu")
        for block, out in zip(queries.split(self.step), encoded.split(self.step), strict=True):
            q, shrink = self._place(block)
            rounded, length, error = self._round(q.mul_(shrink[:, None]))
            slack = [error + epsilon * length, length + error, epsilon * shrink]
            extra = torch.stack([shrink, shrink, *(MARGIN * column for column in slack)], dim=1)
            out[:, : self.d] = rounded
            out[:, self.d : self.d + EXTRA_COLUMNS] = extra.to(self.dtype)
        return encoded

    def least_distance(self, queries: Tensor, ceiling: Tensor) -> Tensor:
        """A lower bound [m] on `exact.distances` for every row that the engine scored at `ceiling` [m] or less."""
        ceiling = ceiling.double()
        ceiling = ceiling + ceiling.abs() * torch.finfo(self.dtype).eps + UNDERFLOW
        float64_error = self.width * 2**-49
        floors = []
        for block, top in zip(queries.split(self.step), ceiling.split(self.step), strict=True):
            q, shrink = self._place(block)
            if self.metric == "l2":
                squared, twice = q.norm(dim=1).square(), 2 * top / shrink
                floor = (squared - twice - float64_error * (squared + twice.abs())) / self.scale / self.scale
            else:
                floor = -top / shrink / self.scale - q @ self.centre - float64_error
            floors.append(floor - 1e-300)  # float64 underflows too
        return torch.cat(floors)

    def _place(self, queries: Tensor) -> tuple[Tensor, Tensor]:
        """Queries [m, d] in the table's frame, and a power of two [m] that keeps each one's scores from overflowing."""
        q = points(queries, self.metric)
        if self.metric == "l2":
            q.sub_(self.centre).mul_(self.scale)
        return q, torch.exp2(-q.norm(dim=1).log2().ceil().clamp(min=0))

    def _round(self, vectors: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """v̂ [m, d], |v̂| [m] and |v - v̂| [m]."""
        rounded = vectors.to(self.dtype)
        back = rounded.double()
        return rounded, back.norm(dim=1), back.sub_(vectors).norm(dim=1)
