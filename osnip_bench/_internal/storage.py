"""Content hashes, the cache folder, file locks, and writes that leave a whole file or none."""

import errno
import hashlib
import json
import logging
import os
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import platformdirs
from filelock import FileLock, Timeout

from .errors import InputError

ABANDONED_AFTER_SECONDS = 24 * 3600
"""A draft that has not changed for this long has no writer. Process ids would say nothing on a shared disk."""
ANSWERS = "answers"
"""The name of the cached tensors that hold what a model made of public text."""
BLOCK_BYTES = 1 << 20
DRAFT = ".{}.osnip-bench.tmp"
USED = ".{}.osnip-bench.used"
"""The empty file beside a folder in the cache, whose time says when a run last used the folder."""
_created: set[Path] = set()
"""The folders that this process created. A public file, such as a JUnit report, may be the first to need one."""


def digest(*parts: object) -> str:
    """Return the SHA-256, in hex, of values that JSON can hold. The order of a dict's keys does not matter."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def file_digest(path: Path) -> str:
    """Return the SHA-256 of a file's contents, or of the names and contents of a folder's visible files.

    A text file whose lines all end in CRLF, as git writes them on Windows, has the hash of its LF form.
    """
    if path.is_dir():
        names = sorted(file.relative_to(path).as_posix() for file in path.rglob("*") if file.is_file())
        visible = [name for name in names if not any(part.startswith(".") for part in name.split("/"))]
        return digest({name: file_digest(path / name) for name in visible})
    try:
        with path.open("rb") as file:
            return _content_digest(file)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def _content_digest(file: BinaryIO) -> str:
    """Undo only what git does. It converts no file with a zero byte, a lone CR or mixed line endings."""
    as_stored, with_lf, is_crlf_text = hashlib.sha256(), hashlib.sha256(), True
    while block := file.read(BLOCK_BYTES):
        if block.endswith(b"\r"):
            block += file.read(1)
        as_stored.update(block)
        if is_crlf_text:
            is_crlf_text = b"\0" not in block and block.count(b"\r") == block.count(b"\r\n") == block.count(b"\n")
            with_lf.update(block.replace(b"\r\n", b"\n"))
    return (with_lf if is_crlf_text else as_stored).hexdigest()


def cache_folder() -> Path:
    """Return where tables that are slow to build are kept: `OSNIP_BENCH_CACHE`, or the user's cache folder."""
    return Path(os.environ.get("OSNIP_BENCH_CACHE") or platformdirs.user_cache_dir("osnip-bench"))


def mark_used(path: Path) -> None:
    """Set the time of a file in the cache, so that it does not count as stale."""
    with suppress(OSError):  # a read-only cache serves too
        os.utime(path)


def require_writable(folder: Path, private: bool = False) -> None:
    """Create `folder` and try it now, so that no long job ends with nowhere to put its result."""
    try:
        make_folder(folder, private)
        with _draft_in(folder) as probe:
            probe.write_bytes(bytes(4096))  # an empty file still fits on a full disk
    except OSError as error:
        raise InputError(f"Cannot write to the folder {folder}: {_cause(error)}") from error


@contextmanager
def atomic_path(path: Path, private: bool = False) -> Iterator[Path]:
    """Yield an empty temporary file to write to. It takes the place of `path` only once it is whole and on disk.

    Only its owner can read a `private` file, and git ignores a folder that is created for one. No file gains a
    permission by being written again.
    """
    mode = 0o600 if private else 0o666
    with suppress(OSError):
        mode &= path.stat().st_mode
    try:
        if not path.parent.is_dir():  # one private file, such as a training's state, must not hide its neighbours
            make_folder(path.parent, private)
        with _draft_in(path.parent) as draft:
            draft.touch(mode | 0o600, exist_ok=False)
            yield draft
            _sync(draft, os.O_RDWR)
            with suppress(OSError):  # some file systems have no modes
                draft.chmod(draft.stat().st_mode & mode)
            draft.replace(path)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {_cause(error)}") from error
    # The caller may now delete what this file supersedes, so its name must outlast a power cut too.
    with suppress(OSError):  # not every system can sync a folder
        _sync(path.parent, os.O_RDONLY)


def write_text(path: Path, text: str, private: bool = False) -> None:
    with atomic_path(path, private) as draft:
        draft.write_text(text, encoding="utf-8")


def remembered(name: str, inputs: object, build: Callable[[], Any]) -> Any:
    """Return the JSON value that `build` returns, kept in the cache folder. `inputs` must cover all that decides it."""
    path = cache_folder() / "notes" / f"{name}-{digest(inputs)[:24]}.checked.json"
    with suppress(OSError, ValueError, TypeError):
        checksum, value = json.loads(path.read_bytes())
        if checksum == digest(json.dumps(value)):
            mark_used(path)
            return value
    value = build()
    with suppress(InputError):  # a note only saves time, so a full or read-only cache folder is no reason to stop
        write_text(path, json.dumps([digest(json.dumps(value)), value]))
    return value


def make_folder(folder: Path, private: bool = False) -> None:
    """Create a missing folder, and have git ignore it once it is to hold a `private` file.

    What git does with a folder that this process did not create is the user's choice.
    """
    folder = folder.absolute()
    missing = [path for path in (folder, *folder.parents) if not path.is_dir()]
    folder.mkdir(parents=True, exist_ok=True)
    _created.update(missing)
    if private and folder in _created:
        with suppress(FileExistsError), (folder / ".gitignore").open("x") as file:
            file.write("# osnip-bench made this folder for results on private data.\n*\n")
        _created.discard(folder)


@contextmanager
def _draft_in(folder: Path) -> Iterator[Path]:
    """A new name that no reader looks for. Drafts that a kill left in the folder long ago are deleted first."""
    for old in folder.glob(DRAFT.format("*")):
        with suppress(OSError):  # its writer has just finished, or it belongs to another user
            if time.time() - old.stat().st_mtime > ABANDONED_AFTER_SECONDS:
                old.unlink()
    draft = folder / DRAFT.format(secrets.token_hex(8))
    try:
        yield draft
    finally:
        with suppress(OSError):  # a failure here must not hide the one that led here
            draft.unlink()


def _sync(path: Path, mode: int) -> None:
    descriptor = os.open(path, mode)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _cause(error: OSError) -> str:
    is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
    return f"{error.strerror or error}." + (" Free some space there." if is_full else "")


log = logging.getLogger(__name__)
_unlockable: set[Path] = set()
"""The folders that a warning has named."""


@contextmanager
def exclusive(path: Path, work: str) -> Iterator[None]:
    """Hold the lock file `path`, waiting for any other holder. The system frees it if its holder is killed.

    A lock only spares doing `work` twice, as every write is atomic. So where none can be had, the block runs anyway.
    """
    lock = FileLock(path)
    try:
        try:
            lock.acquire(blocking=False)
        except Timeout:
            log.info("Waiting for another run, which works on %s and holds %s.", work, path)
            lock.acquire()
    except (OSError, NotImplementedError) as error:
        if path.parent not in _unlockable:
            _unlockable.add(path.parent)
            log.warning("Cannot lock files in %s (%s). Runs that share it may repeat work.", path.parent, error)
    try:
        yield
    finally:
        lock.release()


def refuse_lfs_pointer(path: Path, head: bytes) -> None:
    """Raise InputError if `head`, the beginning of the file, shows that Git LFS has not fetched it."""
    if head.startswith(b"version https://git-lfs"):
        raise InputError(f"{path} is a Git LFS pointer and not the file itself. Run `git lfs pull`.")
