"""Ways to take the same step in less memory: micro-batches, recomputed blocks and float16."""

import gc
import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from osnip_bench import PluginError

Result = TypeVar("Result")
FULL_SCALE = 2.0**16
PASSES_BEFORE_GROWTH = 500
log = logging.getLogger(__name__)


class MicroBatches:
    """Does work on at most `size` sequences at once, and halves that for good when memory runs out."""

    def __init__(self, size: int) -> None:
        self.size = size

    def map(self, work: Callable[[slice], Result], rows: range) -> Iterator[Result]:
        """`work` may be repeated, so it must change nothing, and must not wait for another process."""
        start = rows.start
        while start < rows.stop:
            count = min(self.size, rows.stop - start)
            try:
                result = work(slice(start, start + count))
            except (RuntimeError, MemoryError) as error:
                if not _is_out_of_memory(error):
                    raise
                if count == 1:
                    raise PluginError(
                        "Out of memory with one sequence at a time. Add checkpointing=true, or lower tokens or hidden."
                    ) from error
            else:
                start += count
                yield result
                continue
            # Here, and not in the handler: its traceback holds the tensors of the failed pass.
            gc.collect()
            torch.cuda.empty_cache()
            self.size = count // 2
            log.warning("Out of memory with %d sequences at once. Going on with %d.", count, self.size)


def _is_out_of_memory(error: Exception) -> bool:
    plain = any(words in str(error) for words in ("out of memory", "can't allocate memory"))  # MPS and the CPU
    return plain or isinstance(error, torch.OutOfMemoryError | MemoryError)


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
