"""Models of log p(received | token), fitted to pairs of a table's row and a received vector, both as read.

Each writes that as `queries(received) @ features.T + bias`, so that the whole vocabulary is one matrix product.
"""

from collections.abc import Callable
from typing import Protocol

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

BINS, RANK = 48, 6
SPARSE = 0.08
"""With a smaller share of coordinates that are not 0, a sparse product is the quicker."""


class Scorer(Protocol):
    def queries(self, received: Tensor) -> Tensor:
        """`[positions, width]` to `[positions, features]`."""

    def store(self, rows: Tensor) -> Tensor:
        """The rows `[tokens, width]` in the form that is kept for the whole table."""

    def features(self, stored: Tensor) -> tuple[Tensor, Tensor]:
        """`[tokens, features]`, and the bias `[tokens]`."""


def scores_of(queries: Tensor, features: Tensor, bias: Tensor) -> Tensor:
    """`[positions, tokens]`. Sparse queries need features that are stored column by column."""
    if not queries.is_sparse:
        return torch.addmm(bias, queries, features.T)
    queries = queries.coalesce()
    positions, columns = queries.indices()
    starts = torch.searchsorted(positions, torch.arange(len(queries)))
    return embedding_bag(columns, features.T, starts, mode="sum", per_sample_weights=queries.values()).add_(bias)


class Gaussian:
    """received = offset + gain · row + noise, with a gain and a variance for each coordinate."""

    def __init__(self, rows: Tensor, received: Tensor) -> None:
        self.row_mean, self.mean = rows.mean(0), received.mean(0)
        x, z = rows - self.row_mean, received - self.mean
        products, squares = (x * z).mean(0), x.square().mean(0) + 1e-30
        shared = products.sum() / squares.sum()
        # Each coordinate's own gain is noisy, so it counts only as far as the gains really differ.
        gains, error = products / squares, (z - shared * x).square().mean(0) / squares / len(x)
        spread = ((gains - shared).square() - error).mean().clamp(min=0)
        self.gain = shared + (gains - shared) * spread / (spread + error + 1e-30)
        self.fit_noise(z - self.gain * x, least=1e-6 * float(z.square().mean()) + 1e-30)

    def fit_noise(self, residuals: Tensor, least: float) -> None:
        self.whitening = (residuals.square().mean(0) + least).rsqrt()

    def whitened(self, vectors: Tensor) -> Tensor:
        return vectors * self.whitening

    def queries(self, received: Tensor) -> Tensor:
        return self.whitened(received - self.mean)

    def store(self, rows: Tensor) -> Tensor:
        return self.whitened(self.gain * (rows - self.row_mean))

    def features(self, stored: Tensor) -> tuple[Tensor, Tensor]:
        return stored, stored.square().sum(1) / -2


class FullGaussian(Gaussian):
    """With a full covariance, which removes any disguise of low rank."""

    def fit_noise(self, residuals: Tensor, least: float) -> None:
        variances, axes = torch.linalg.eigh((residuals.T @ residuals).double() / len(residuals))
        # The smallest of so many sampled variances are too small.
        floor = variances.median().clamp(min=0) * residuals.shape[1] / len(residuals)
        self.whitening = (axes * (variances.clamp(min=0) + floor + least * 1e-2).rsqrt()).float()

    def whitened(self, vectors: Tensor) -> Tensor:
        return vectors @ self.whitening


class Histogram:
    """The sum, over coordinates, of the pointwise mutual information between their bins. It fits any noise.

    Where nearly all coordinates are masked, the bias scores a vector of zeros, and a query holds what differs from it.
    """

    def __init__(self, rows: Tensor, received: Tensor) -> None:
        self.row_edges, self.edges = _quantiles(rows), _quantiles(received)
        pairs = _binned(received, self.edges) * (BINS + 1) + _binned(rows, self.row_edges)
        counts = pairs.flatten().bincount(minlength=(BINS + 1) ** 2).view(BINS + 1, -1).double()
        expected = counts.sum(1, keepdim=True) * counts.sum(0) / counts.sum()
        # A pair that was never seen must not outweigh all others in an approximation of low rank.
        information = ((counts + 0.01 * expected + 1) / (1.01 * expected + 1)).log()
        left, strengths, right = torch.linalg.svd(information)
        self.left, self.right = (left[:, :RANK] * strengths[:RANK]).float(), right[:RANK].T.float().contiguous()
        self.is_sparse = bool(counts[:BINS].sum() < SPARSE * counts.sum())

    def queries(self, received: Tensor) -> Tensor:
        queries = torch.embedding(self.left, _binned(received, self.edges))
        if self.is_sparse:
            return queries.sub_(self.left[BINS]).mT.flatten(1).to_sparse()
        return queries.flatten(1)

    def store(self, rows: Tensor) -> Tensor:
        return _binned(rows, self.row_edges).to(torch.uint8)

    def features(self, stored: Tensor) -> tuple[Tensor, Tensor]:
        if not self.is_sparse:
            return torch.embedding(self.right, stored.int()).flatten(1), torch.zeros(len(stored))
        bins = stored.T.contiguous().int().flatten()
        columns = torch.empty(RANK, len(bins))
        for values, column in zip(self.right.T.contiguous(), columns, strict=True):
            torch.index_select(values, 0, bins, out=column)
        of_zeros = (self.right @ self.left[BINS]).index_select(0, bins).view(-1, len(stored))
        return columns.view(-1, len(stored)).T, of_zeros.sum(0)


def _quantiles(vectors: Tensor) -> Tensor:
    values = vectors.flatten()[:: max(1, vectors.numel() // 100_000) | 1]
    values = values[values != 0]
    return values.quantile(torch.linspace(0, 1, BINS + 1)[1:-1]) if len(values) else torch.zeros(BINS - 1)


def _binned(vectors: Tensor, edges: Tensor) -> Tensor:
    """An exact 0 has a bin of its own, as it marks a masked coordinate."""
    return torch.bucketize(vectors.contiguous(), edges, out_int32=True).masked_fill_(vectors == 0, BINS)


SCORERS: dict[str, tuple[str, Callable[[Tensor, Tensor], Scorer]]] = {
    "gaussian": ("as a row plus Gaussian noise", Gaussian),
    "covariance": ("as a row plus correlated noise", FullGaussian),
    "histogram": ("coordinate by coordinate, with a histogram", Histogram),
}
"""By name: the words for it, and its class."""
