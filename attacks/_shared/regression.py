"""How the learned inverses are fitted."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize

TEMPERATURE = 0.05


def ridge(inputs: Tensor, targets: Tensor, penalty: float) -> Tensor:
    """The W `[width, width]` that minimises the mean of |x·W - y|², plus `penalty` times |W|², for `[pairs, width]`."""
    gram = penalty * len(inputs) * torch.eye(inputs.shape[1], dtype=torch.float64)
    cross = torch.zeros(inputs.shape[1], targets.shape[1], dtype=torch.float64)
    half = len(gram) // 2
    for x, y in zip(inputs.split(4096), targets.split(4096), strict=True):
        exact = x.double()
        gram[:half].addmm_(exact[:, :half].T, exact)
        gram[half:, half:].addmm_(exact[:, half:].T, exact[:, half:])
        cross.addmm_(exact.T, y.double())
    gram[half:, :half] = gram[:half, half:].T  # it is symmetric
    return torch.linalg.solve(gram, cross).float()


def whitening(rows: Tensor) -> Tensor:
    """The W `[width, width]` after which `rows` `[n, width]` are about as large in every direction."""
    moments = sum((part.T @ part).double() for part in rows.split(4096)) / len(rows)
    variances, axes = torch.linalg.eigh(moments)
    return (axes * (variances.clamp(min=0) + 0.1 * variances.median().abs() + 1e-30).rsqrt()).float()


def contrastive_loss(estimates: Tensor, ids: Tensor, negatives: Tensor, rows: Callable[[Tensor], Tensor]) -> Tensor:
    """InfoNCE: each of `estimates` [batch, width] should pick its own among the `rows` of `ids` and `negatives`."""
    tokens, places = torch.cat([ids, negatives]).unique(return_inverse=True)
    candidates, answers = rows(tokens).to(estimates.device), places[: len(ids)].to(estimates.device)
    return cross_entropy(normalize(estimates, dim=1) @ normalize(candidates, dim=1).T / TEMPERATURE, answers)
