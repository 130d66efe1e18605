"""Notices writes to the tensors that all plug-ins share, without a second copy of them."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING
from weakref import WeakSet

if TYPE_CHECKING:
    from torch import Tensor

_BLOCK = 1 << 26
_SAMPLED = 256
_watched: WeakSet[SharedTensors] = WeakSet()


class SharedTensors:
    """With `whole`, every byte is checked. Otherwise torch's count of writes is, with a sample of the values."""

    def __init__(self, tensors: Mapping[str, Tensor], whole: bool) -> None:
        self.tensors = dict(tensors)
        self._memory = {name: tensor.detach() for name, tensor in tensors.items()}
        self._mark: Callable[[Tensor], object] = _checksum if whole else _spot_check
        self._marks = self._read()
        _watched.add(self)

    def were_written(self) -> bool:
        return self._read() != self._marks

    def restore(self, originals: Mapping[str, Tensor]) -> None:
        """Copy the originals back in place, as other plug-ins hold views."""
        import torch

        for name, tensor in self.tensors.items():
            with torch.inference_mode(tensor.is_inference()):
                self._memory[name].copy_(originals[name])
                tensor.data = self._memory[name]
        self._marks = self._read()

    def _read(self) -> list[object]:
        return [(tensor.shape, tensor.dtype, tensor.device, self._mark(tensor)) for tensor in self.tensors.values()]


def any_written() -> bool:
    return any(tensors.were_written() for tensors in list(_watched))


def _checksum(tensor: Tensor) -> list[int]:
    content = tensor.detach().cpu().contiguous().numpy().data.cast("B")
    blocks = [content[start : start + _BLOCK] for start in range(0, len(content), _BLOCK)]
    if len(blocks) == 1:
        return [zlib.crc32(content)]
    with ThreadPoolExecutor() as pool:
        return list(pool.map(zlib.crc32, blocks))


def _spot_check(tensor: Tensor) -> tuple[int, bytes]:
    values = tensor.detach().reshape(-1)
    sample = values[:: len(values) // _SAMPLED | 1].cpu().double()
    return 0 if tensor.is_inference() else tensor._version, sample.numpy().tobytes()
