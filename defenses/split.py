"""Split inference, with noise, sparsity and rounding on what is sent."""

import math
from typing import Annotated

from pydantic import Field, NonNegativeFloat
from torch import Tensor
from torch.nn.functional import normalize

from osnip_bench import Key, SplitDefense


def sparsified(states: Tensor, share: float) -> Tensor:
    """Each of `[tokens, width]` with its largest coordinates, and 0 for the others."""
    ranks = states.abs().argsort(dim=-1, descending=True, stable=True).argsort(dim=-1)
    return states * (ranks < math.ceil(share * states.shape[-1]))


def quantized(states: Tensor, bits: int) -> Tensor:
    """Each of `[tokens, width]` on 2^bits even levels, from its lowest coordinate to its highest."""
    low, high = states.aminmax(dim=-1, keepdim=True)
    step = ((high - low) / (2**bits - 1)).clamp(min=1e-30)
    return low + ((states - low) / step).round() * step


class Split(SplitDefense):
    """The client runs the first blocks, and sends their states: with noise, then sparsified, then rounded."""

    result_version = 2
    reads = "token"

    noise: NonNegativeFloat = 0.0
    """The length of isotropic noise, over the state's own."""
    laplace: NonNegativeFloat = 0.0
    """The scale of Laplace noise on each coordinate, whatever the state's length. VFLAIR-LLM's is Δf / ε."""
    keep: Annotated[float, Field(gt=0, le=1)] = 1.0
    """The share of each state's coordinates that is sent: the largest."""
    bits: Annotated[int, Field(ge=1, le=16)] | None = None
    """Round each coordinate that is sent to this many bits."""

    def perturb(self, states: Tensor, key: Key) -> Tensor:
        if self.noise:
            states = states + self.noise * states.norm(dim=-1, keepdim=True) * normalize(
                key.normal_like(states), dim=-1
            )
        if self.laplace:
            states = states + states.new_tensor(key.generator().laplace(0, self.laplace, tuple(states.shape)))
        sent = sparsified(states, self.keep) if self.keep < 1 else states
        return sent if self.bits is None else quantized(sent, self.bits).where(sent != 0, 0)
