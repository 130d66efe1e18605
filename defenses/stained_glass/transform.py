"""The network that gives μ and σ. Its layout is ours."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, normalize, rms_norm, scaled_dot_product_attention

SIGMA_LOW, SIGMA_HIGH = 0.001, 1.0
HEADS, HEAD_WIDTH = 4, 16
WINDOW = 16
"""The tokens that a position attends to. Training sequences are longer, so no prompt's length is new to it."""
_QUERIES_AT_ONCE = 512


class Attention(nn.Module):
    """Causal attention over the last `WINDOW` tokens, with a bias that falls with distance in place of positions."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.qkv = nn.Linear(width, 3 * HEADS * HEAD_WIDTH, bias=False)
        self.out = nn.Linear(HEADS * HEAD_WIDTH, width, bias=False)
        nn.init.zeros_(self.out.weight)

    def forward(self, h: Tensor) -> Tensor:
        """`[..., tokens, width]` in and out. Time and memory grow with the tokens, not with their square."""
        q, k, v = self.qkv(h).unflatten(-1, (3 * HEADS, HEAD_WIDTH)).transpose(-2, -3).chunk(3, dim=-3)
        positions = torch.arange(h.shape[-2], device=h.device)
        slopes = 0.5 ** torch.arange(HEADS, device=h.device)[:, None, None]
        mixed = []
        for start in range(0, len(positions), _QUERIES_AT_ONCE):
            end = start + _QUERIES_AT_ONCE
            queries, seen = slice(start, end), slice(max(0, start - WINDOW), end)
            distance = positions[queries, None] - positions[seen]
            bias = (-slopes * distance).masked_fill((distance < 0) | (distance >= WINDOW), -math.inf)
            mixed.append(scaled_dot_product_attention(q[..., queries, :], k[..., seen, :], v[..., seen, :], bias))
        return self.out(torch.cat(mixed, dim=-2).transpose(-2, -3).flatten(-2))


class Transform(nn.Module):
    """One causal transformer block beside a linear path. Untrained, x + μ is x at the given `length`."""

    centre: Tensor

    def __init__(self, width: int, hidden: int, length: float) -> None:
        super().__init__()
        self.length = length
        self.register_buffer("centre", torch.zeros(width))  # the mean direction of the table, which hides the rest
        self.skip = nn.Linear(width, width)
        self.attention = Attention(width)
        self.up, self.down = nn.Linear(width, hidden), nn.Linear(hidden, width, bias=False)
        self.spread = nn.Sequential(nn.Linear(width, 32), nn.Linear(32, width))
        # Not zero: the cosine has no gradient at the identity.
        nn.init.normal_(self.skip.weight, std=0.08 / width**0.5)
        nn.init.zeros_(self.skip.bias)
        nn.init.zeros_(self.down.weight)
        nn.init.constant_(self.spread.get_parameter("1.bias"), -6.0)

    def forward(self, x: Tensor, noise: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """z = x + μ(x) + σ(x) · noise, then x + μ(x), then σ(x). All are `[..., tokens, width]`."""
        width = x.shape[-1]
        direction = normalize(x, dim=-1)
        h = rms_norm(direction - self.centre, (width,))
        context = self.attention(h)
        change = self.skip(h) + context + self.down(gelu(self.up(rms_norm(h + context, (width,)))))
        mean = self.length * (direction + change / width**0.5)
        sigma = SIGMA_LOW + (SIGMA_HIGH - SIGMA_LOW) * self.spread(h + change).sigmoid()
        return mean + sigma * noise, mean, sigma
