"""Tensors on disk, as safetensors with JSON metadata. Nothing here unpickles."""

import json
import logging
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from .errors import InputError
from .shared_tensors import any_written
from .storage import atomic_path, cache_folder, digest, exclusive, mark_used, refuse_lfs_pointer

_FIELD = "osnip_bench"
log = logging.getLogger(__name__)


def save_tensors(
    path: Path, tensors: Mapping[str, Tensor], metadata: Mapping[str, Any] | None = None, private: bool = False
) -> None:
    """Write the file atomically. Only its owner can read a `private` one."""
    # Copies, as safetensors refuses tensors that share memory.
    plain = {name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
    with atomic_path(path, private) as draft:
        draft.write_bytes(save(plain, {_FIELD: json.dumps(metadata or {})}))


def load_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Return a file's tensors and metadata. A missing or damaged file is an InputError that names it."""
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    try:
        with safe_open(path, "pt") as file:
            metadata = json.loads((file.metadata() or {}).get(_FIELD, "{}"))
            return {name: file.get_tensor(name) for name in file.keys()}, metadata  # noqa: SIM118
    except (SafetensorError, OSError, ValueError) as error:
        raise damaged(path, error) from error


def damaged(path: Path, error: Exception) -> InputError:
    """Return the error for a safetensors file that does not open."""
    with path.open("rb") as file:
        refuse_lfs_pointer(path, file.read(64))
    return InputError(f"{path} is cut short or is not a safetensors file ({error}). Fetch or make it again.")


def cached_tensors(name: str, inputs: object, build: Callable[[], Mapping[str, Tensor]]) -> dict[str, Tensor]:
    """Return the tensors that `build` makes, computed once for these `inputs` and kept in the cache folder.

    `inputs` is anything that JSON can hold. It must cover all that decides the result, by content. A cache folder that
    is full or read-only costs a warning and time, and nothing else.
    """
    path = cache_folder() / f"{name}-{digest(inputs)[:24]}.safetensors"
    mark_used(path)
    with suppress(InputError, OSError):  # reading needs no lock, so a read-only cache serves too
        return _load_checked(path)
    with exclusive(path.with_suffix(".lock"), f"the table '{name}'"):
        with suppress(OSError):  # another user's file or folder
            if path.exists():
                with suppress(InputError):
                    return _load_checked(path)
                log.warning("The cached table %s is damaged. Building it again.", path)
        tensors = {key: tensor.cpu() for key, tensor in build().items()}
        if any_written():  # the cell is about to fail, and what it built must not reach another
            return tensors
        try:
            save_tensors(path, tensors, {"checksum": _checksum(tensors)})
        except InputError as error:
            log.warning("%s The table is not kept. OSNIP_BENCH_CACHE names another folder for it.", error)
        return tensors


def _load_checked(path: Path) -> dict[str, Tensor]:
    """safetensors checks only the length, which a broken copy or a crash can leave right and padded with zeros."""
    tensors, metadata = load_tensors(path)
    if metadata.get("checksum") != _checksum(tensors):
        raise InputError(f"{path} does not match its checksum.")
    return tensors


def _checksum(tensors: Mapping[str, Tensor]) -> dict[str, int]:
    return {
        name: zlib.crc32(tensor.detach().contiguous().as_strided([tensor.numel()], [1]).view(torch.uint8).numpy().data)
        for name, tensor in tensors.items()
        if tensor.numel()
    }
