"""The three losses and the curriculum of the paper's section 3."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity, relu

LOGITS_AT_ONCE = 2**25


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


def utility_loss(
    logits: Callable[[Tensor], Tensor], clean: Tensor, defended: Tensor, vocabulary: int, scale: float = 1.0
) -> Tensor:
    """Eq. 14, from final states `[..., width]`: the mean of KL(clean ‖ defended) over the positions.

    A batch's logits would take gigabytes, so each chunk's gradient is taken at once and only that is kept.
    It passes the output layer multiplied by `scale`, so that float16 does not round it to zero.
    """
    clean, defended = clean.flatten(0, -2), defended.flatten(0, -2)
    rows = max(1, LOGITS_AT_ONCE // vocabulary)
    total, gradients = torch.zeros((), device=defended.device), []
    for target, states in zip(clean.split(rows), defended.detach().split(rows), strict=True):
        log_p = logits(target.detach()).log_softmax(-1)
        with torch.enable_grad():
            log_q = logits(states.requires_grad_()).log_softmax(-1)
            kl = (log_p.exp() * (log_p - log_q)).sum() / len(clean)
        gradients.append(torch.autograd.grad(kl * scale, states)[0].float() / scale)
        total += kl.detach().to(total.device)
    linear = (defended.float() * torch.cat(gradients)).sum()
    return total + (linear - linear.detach())


def state_loss(clean: Tensor, defended: Tensor) -> Tensor:
    """The fast recipe's stand-in for eq. 14: the mean relative squared error of hidden states `[..., width]`."""
    clean, defended = clean.float(), defended.float()
    return ((defended - clean).square().sum(-1) / clean.square().sum(-1).clamp(min=1e-12)).mean()
