"""Tensors on disk, as safetensors with JSON metadata. Nothing here unpickles."""

import json
import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from filelock import FileLock
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from .errors import InputError
from .storage import atomic_path, cache_folder, digest, require_writable

_FIELD = "osnip_bench"
log = logging.getLogger(__name__)


def save_tensors(path: Path, tensors: Mapping[str, Tensor], metadata: Mapping[str, Any] | None = None) -> None:
    """Write the file atomically."""
    # Copies, as safetensors refuses tensors that share memory.
    plain = {name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
    with atomic_path(path) as draft:
        draft.write_bytes(save(plain, {_FIELD: json.dumps(metadata or {})}))


def load_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The tensors and the metadata of a file. A missing or damaged one is an InputError that names it."""
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    try:
        with safe_open(path, "pt") as file:
            metadata = json.loads((file.metadata() or {}).get(_FIELD, "{}"))
            return {name: file.get_tensor(name) for name in file.keys()}, metadata  # noqa: SIM118
    except (SafetensorError, OSError, ValueError) as error:
        raise damaged(path, error) from error


def damaged(path: Path, error: Exception) -> InputError:
    """The error for a safetensors file that does not open."""
    with path.open("rb") as file:
        if file.read(23) == b"version https://git-lfs":
            return InputError(f"{path} is a Git LFS pointer and not the file itself. Run `git lfs pull`.")
    return InputError(f"{path} is cut short or is not a safetensors file ({error}). Fetch or make it again.")


def cached_tensors(name: str, inputs: object, build: Callable[[], Mapping[str, Tensor]]) -> dict[str, Tensor]:
    """What `build` returns, computed once for these `inputs` and kept in the cache folder.

    `inputs` is anything that JSON can hold. It must cover all that decides the result, by content.
    """
    path = cache_folder() / f"{name}-{digest(inputs)[:24]}.safetensors"
    require_writable(path.parent)
    with FileLock(path.with_suffix(".lock")):
        if path.exists():
            try:
                return load_tensors(path)[0]
            except InputError:
                log.warning("The cached table %s is damaged. Building it again.", path)
        tensors = {key: tensor.cpu() for key, tensor in build().items()}
        save_tensors(path, tensors)
        return tensors
