"""The finished samples of an unfinished cell, from which it resumes."""

import logging
import secrets
import shutil
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel

from .._internal.errors import InputError
from .._internal.storage import write_text
from .schema import Sample

SECONDS_BETWEEN_WRITES = 5
SECONDS_TO_KEEP_TEXT = 7 * 24 * 3600
log = logging.getLogger(__name__)


def write_or_stop(path: Path, text: str, private: bool = False) -> None:
    """Write a file, or stop the run: to go on with nowhere to write would only make more work to lose."""
    try:
        write_text(path, text, private)
    except InputError as error:
        raise InputError(f"{error} The work so far is kept, and the same command resumes (without --force).") from error


class _Page(BaseModel):
    seconds: float
    samples: list[Sample]
    run: str | None = None


def is_abandoned(folder: Path, open_runs: Collection[str]) -> bool:
    """Tell whether a journal belongs to a run that has ended, or holds text and was not resumed within a week."""
    with suppress(OSError, ValueError):
        newest = max(folder.glob("*.json"), key=lambda path: path.stat().st_mtime)
        page = _Page.model_validate_json(newest.read_bytes())
        if page.run is not None and page.run not in open_runs:
            return True
        is_old = time.time() - newest.stat().st_mtime > SECONDS_TO_KEEP_TEXT
        return is_old and any(sample.saved for sample in page.samples)
    return False


class Journal:
    """A journal is a folder of pages. Each is whole, so any that a kill leaves behind are safe to resume from.

    With None for `folder`, it lives in memory alone. With a `run`, it discards the pages that another run wrote.
    """

    def __init__(self, folder: Path | None, run: str | None = None, private: bool = True) -> None:
        self.folder, self.run, self.private = folder, run, private
        self.samples: dict[tuple[int, int], Sample] = {}
        """By key number and index."""
        self.seconds = 0.0
        self._unwritten = _Page(seconds=0, samples=[])
        self._written_at = time.monotonic()
        for path in sorted(folder.glob("*.json")) if folder else []:
            try:
                page = _Page.model_validate_json(path.read_bytes())
            except (OSError, ValueError):
                log.warning("%s is damaged. Its samples run again.", path)
                continue
            if run and page.run != run:
                self.discard()
                break
            self._take(page)

    def add(self, samples: Sequence[Sample], seconds: float) -> None:
        self._take(_Page(seconds=seconds, samples=list(samples)))
        self._unwritten.samples += samples
        self._unwritten.seconds += seconds
        if time.monotonic() - self._written_at >= SECONDS_BETWEEN_WRITES:
            self.flush()

    def flush(self) -> None:
        if self.folder and self._unwritten.samples:
            self._unwritten.run = self.run
            write_or_stop(self.folder / f"{secrets.token_hex(8)}.json", self._unwritten.model_dump_json(), self.private)
        self._unwritten, self._written_at = _Page(seconds=0, samples=[]), time.monotonic()

    def discard(self) -> None:
        if self.folder:
            shutil.rmtree(self.folder, ignore_errors=True)
            if any(self.folder.glob("*.json")):
                log.warning("Cannot delete the samples in %s. Delete that folder yourself.", self.folder)
        self.samples, self.seconds, self._unwritten = {}, 0.0, _Page(seconds=0, samples=[])

    def _take(self, page: _Page) -> None:
        self.samples |= {(sample.key, sample.index): sample for sample in page.samples}
        self.seconds += page.seconds
