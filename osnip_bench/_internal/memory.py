"""Running out of memory: how to recognise it, and how to go on with smaller batches."""

import gc
import logging
import sys
import traceback
from collections.abc import Callable, Iterator
from typing import TypeVar

from .errors import PluginError
from .quoting import WithheldText

T = TypeVar("T")
ADVICE = "Free some memory, or try --dtype bfloat16, shorter prompts, or a device with more memory."
# The allocators of CUDA, MPS and the CPU, cuBLAS and FAISS all raise a RuntimeError, which only its text tells apart.
_SIGNS = ("out of memory", "defaultcpuallocator", "invalid buffer size", "_alloc_failed", "bad_alloc")
log = logging.getLogger(__name__)


def is_out_of_memory(error: BaseException | None) -> bool:
    """Tell whether an allocation failed, also inside a call to a plug-in."""
    if isinstance(error, PluginError):
        return is_out_of_memory(error.__cause__)
    if isinstance(error, WithheldText):
        return is_out_of_memory(error.original)
    if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":
        return True
    return isinstance(error, RuntimeError) and any(sign in str(error).lower() for sign in _SIGNS)


def release(error: BaseException | None) -> None:
    """Free the tensors of a failed attempt, which the frames of its traceback hold. The traceback still prints."""
    while error is not None:
        traceback.clear_frames(error.__traceback__)
        error = error.__context__
    gc.collect()
    torch = sys.modules.get("torch")  # commands that run no model do without it
    if torch and torch.cuda.is_initialized():
        torch.cuda.empty_cache()
    if torch and torch.backends.mps.is_available():
        torch.mps.empty_cache()


class Halving:
    """Works in batches, halves them when memory runs out, and remembers the smaller size. It warns once."""

    def __init__(self, who: str, advice: str | None = None) -> None:
        """With `advice`, running out of memory on a single item raises a PluginError that gives it."""
        self._who, self._advice, self._warned = who, advice, False
        self._most: int | None = None

    def map(self, work: Callable[[slice], T], count: int, size: int, weight: int = 1) -> list[T]:
        """Call `work` on consecutive slices of `count` items, `size` at most. A call that fails must change nothing.

        Give each item's `weight`, such as its tokens, if it differs between calls.
        """
        return list(self.each(work, range(count), size, weight))

    def each(self, work: Callable[[slice], T], rows: range, size: int, weight: int = 1) -> Iterator[T]:
        """Yield the result of `work` on each slice of `rows`, with one result in memory at a time."""
        start, before = rows.start, self._most
        while start < rows.stop:
            step = min(size, rows.stop - start, size if self._most is None else max(1, self._most // weight))
            try:
                result = work(slice(start, start + step))
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
                release(error)
                if step == 1:
                    self._most = before  # halving was no cure. A caller may yet halve its own batch
                    if self._advice:
                        raise PluginError(f"{self._who} ran out of memory on a batch of 1. {self._advice}") from error
                    raise
                self._most = step // 2 * weight
                if not self._warned:
                    self._warned = True
                    log.warning("%s ran out of memory on a batch of %d. Halving it until it fits.", self._who, step)
            else:
                start += step
                yield result
