"""Content hashes, the cache folder, and writes that leave a whole file or none."""

import hashlib
import json
import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import platformdirs

from .errors import InputError


def digest(*parts: object) -> str:
    """The SHA-256, in hex, of values that JSON can hold. The order of a dict's keys does not matter."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def file_digest(path: Path) -> str:
    """The SHA-256 of a file's contents, or of the names and contents of a folder's visible files."""
    if path.is_dir():
        names = sorted(file.relative_to(path).as_posix() for file in path.rglob("*") if file.is_file())
        visible = [name for name in names if not any(part.startswith(".") for part in name.split("/"))]
        return digest({name: file_digest(path / name) for name in visible})
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def cache_folder() -> Path:
    """Where tables that are slow to build are kept: `OSNIP_BENCH_CACHE`, or the user's cache folder."""
    return Path(os.environ.get("OSNIP_BENCH_CACHE") or platformdirs.user_cache_dir("osnip-bench"))


def require_writable(folder: Path) -> None:
    """Create `folder` and try it now, so that no long job ends with nowhere to put its result."""
    probe = folder / f".{secrets.token_hex(8)}.tmp"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        probe.touch()
        probe.unlink()
    except OSError as error:
        raise InputError(f"Cannot write to the folder {folder}: {error.strerror}.") from error


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write to. It takes the place of `path` only once it is whole and on disk."""
    draft = path.with_name(f".{path.name}.{secrets.token_hex(8)}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield draft
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from error


def write_text(path: Path, text: str) -> None:
    with atomic_path(path) as draft:
        draft.write_text(text, encoding="utf-8")


def remembered(name: str, inputs: object, build: Callable[[], Any]) -> Any:
    """The JSON value that `build` returns, kept in the cache folder. `inputs` must cover all that decides it."""
    path = cache_folder() / "notes" / f"{name}-{digest(inputs)[:24]}.json"
    with suppress(OSError, ValueError):
        return json.loads(path.read_bytes())
    value = build()
    with suppress(InputError):  # a note only saves time, so a read-only cache folder is no reason to stop
        write_text(path, json.dumps(value))
    return value
