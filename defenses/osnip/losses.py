"""The privacy and diversity losses and the curriculum of the paper's section 3. Eq. 14 is `FrozenModel`'s KL."""

from torch import Tensor
from torch.nn.functional import cosine_similarity, relu


def abs_cosine(h: Tensor, z: Tensor) -> Tensor:
    """`[..., width]` twice, to `[...]`."""
    return cosine_similarity(h, z, dim=-1).abs()


def key_distance(h: Tensor, z1: Tensor, z2: Tensor) -> Tensor:
    """How far two keys put one token apart, in units of its length, so that one margin suits every model."""
    return (z1 - z2).norm(dim=-1) / h.norm(dim=-1).clamp(min=1e-12)


def privacy_loss(h: Tensor, z: Tensor, epsilon: float) -> Tensor:
    """Eq. 15."""
    return relu(abs_cosine(h, z) - epsilon).mean()


def diversity_loss(h: Tensor, z1: Tensor, z2: Tensor, margin: float) -> Tensor:
    """Eq. 19."""
    return relu(margin - key_distance(h, z1, z2)).mean()


def curriculum(step: int, ramp: int, kl: float, low: float, high: float) -> float:
    """The share of their full weight that the privacy and diversity losses get (eq. 21 and 22)."""
    return min(1.0, step / ramp) * min(1.0, max(0.0, (high - kl) / (high - low)))
