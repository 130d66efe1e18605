"""Ways to take the same step in less memory: recomputed blocks and float16."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

FULL_SCALE = 2.0**16
PASSES_BEFORE_GROWTH = 500


class LossScale:
    """Keeps small gradients from vanishing in float16. A pass that overflows is repeated, so no step is skipped."""

    def __init__(self, enabled: bool) -> None:
        self.value = self.most = FULL_SCALE if enabled else 1.0
        self.passes = 0

    def gradient(self, loss: Callable[[float], Tensor], source: Tensor) -> tuple[float, Tensor]:
        """The value of `loss(scale)`, and its unscaled gradient at `source`."""
        while True:
            value = loss(self.value)
            (gradient,) = torch.autograd.grad(value * self.value, source)
            if self.value == 1 or gradient.isfinite().all():
                break
            self.value, self.passes = self.value / 2, 0
        gradient = gradient / self.value
        self.passes += 1
        if self.passes % PASSES_BEFORE_GROWTH == 0:
            self.value = min(self.most, 2 * self.value)
        return value.item(), gradient


@contextmanager
def recomputed(blocks: Iterable[nn.Module]) -> Iterator[None]:
    """A pass made inside keeps only the input of each block for the way back.

    transformers' own switch needs training mode, which turns dropout on. Wrapping `forward` also leaves a block's
    hooks outside, so one that ends the pass early does not fire again on the way back.
    """
    own = {block: vars(block).get("forward") for block in blocks}  # a device map has put one there
    for block in own:
        vars(block)["forward"] = partial(checkpoint, block.forward, use_reentrant=False)
    try:
        yield
    finally:
        for block, forward in own.items():
            if forward is None:
                del vars(block)["forward"]
            else:
                vars(block)["forward"] = forward
