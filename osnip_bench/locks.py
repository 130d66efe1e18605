"""Lets runs that share a folder take turns."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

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
