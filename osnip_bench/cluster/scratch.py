"""A worker's private folder for the user's files, which goes when the run ends, however it ends."""

import secrets
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

# Ray ends a worker with SIGKILL, so only another process can clean up. Its input closes when the worker dies.
# It forks, as Ray also kills a worker's children.
_CLEANER = """
import os, shutil, sys
if hasattr(os, "fork") and os.fork():
    os._exit(0)
sys.stdin.read()
shutil.rmtree(sys.argv[1], ignore_errors=True)
if os.path.exists(sys.argv[2]):
    os.remove(sys.argv[2])
"""


class Scratch:
    """One folder under `root`. A lock beside it shows other workers that its owner lives."""

    def __init__(self, root: Path) -> None:
        self.path = root / f".run-{secrets.token_hex(8)}"
        self._lock = FileLock(_lock_of(self.path), thread_local=False)
        self._cleaner: subprocess.Popen[bytes] | None = None
        for folder in root.glob(".run-" + "?" * 16):  # left when a whole machine went down
            with suppress(OSError, NotImplementedError), FileLock(_lock_of(folder), timeout=0):
                shutil.rmtree(folder)
                _lock_of(folder).unlink()

    def create(self) -> Path:
        """Return the folder, which only its owner can enter."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        if self._cleaner is None:
            with suppress(NotImplementedError):  # where nothing can be locked, nothing is swept either
                self._lock.acquire()
            command = [sys.executable, "-I", "-S", "-c", _CLEANER, str(self.path), str(_lock_of(self.path))]
            quiet = subprocess.DEVNULL
            self._cleaner = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True
            )
            if sys.platform != "win32":
                self._cleaner.wait()  # until it has forked
        self.path.mkdir(mode=0o700, exist_ok=True)
        return self.path

    def clear(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)


def _lock_of(folder: Path) -> Path:
    return folder.with_name(f"{folder.name}.lock")
