"""What osnip-bench has put in its cache folder. The folder may hold other things too, so a name alone proves little."""

import json
import re
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from .errors import InputError
from .settings import default_data_dir
from .storage import ANSWERS, DRAFT, USED, cache_folder, digest

DAY = 24 * 3600
STALE_AFTER_DAYS = 30


@dataclass(frozen=True)
class Entry:
    kind: str
    path: Path
    size: int
    idle_days: float

    @property
    def is_stale(self) -> bool:
        return self.idle_days > (1 if self.kind == "drafts" else STALE_AFTER_DAYS)

    @property
    def may_be_in_use(self) -> bool:
        """A run builds a lost table, answer or note again. It counts on the others to stay."""
        return self.kind not in ("tables", "answers", "notes") and self.idle_days <= 1

    def delete(self) -> None:
        try:
            if self.kind != "worker files":
                self.path.unlink(missing_ok=True)
                return
            # Renamed first, so that no worker takes a part for the whole.
            shutil.rmtree(self.path.rename(self.path.with_name(f".{self.path.name}.tmp")))
            self.path.with_name(USED.format(self.path.name)).unlink(missing_ok=True)
        except OSError as error:
            raise InputError(f"Cannot delete {self.path}: {error.strerror}.") from error


def entries() -> list[Entry]:
    """List what the cache holds, following no link. Lock files are left out: they are empty, and may be held."""
    hashed, drafts = "?*-" + "[0-9a-f]" * 24, DRAFT.format("*")
    found = [
        *_files("tables", f"{hashed}.safetensors", lambda path: not _is_answers(path) and _is_table(path)),
        *_files("answers", f"{hashed}.safetensors", lambda path: _is_answers(path) and _is_table(path)),
        *_files("notes", f"notes/{hashed}.checked.json", _is_note),
        *_files("datasets", "datasets/*/*/*.jsonl.gz", _is_download),
        *(entry for folder in ("", "notes/", "datasets/*/*/") for entry in _files("drafts", folder + drafts, bool)),
    ]
    for mark in _files("marks", "received/" + USED.format("*"), bool):
        folder = mark.path.with_name(mark.path.name.split(".")[1])
        if re.fullmatch("[0-9a-f]{32,40}", folder.name) and folder.is_dir() and not folder.is_symlink():
            with suppress(OSError):
                size = sum(file.lstat().st_size for file in folder.rglob("*") if file.is_file())
                found.append(Entry("worker files", folder, size, mark.idle_days))
    return found


def _files(kind: str, pattern: str, is_ours: Callable[[Path], bool]) -> Iterator[Entry]:
    root = cache_folder().resolve()
    for path in sorted(root.glob(pattern)):
        with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):  # gone since, or another's format
            if path.is_file() and path.resolve() == path and is_ours(path):
                stat = path.stat()
                yield Entry(kind, path, stat.st_size, (time.time() - stat.st_mtime) / DAY)


def _is_answers(path: Path) -> bool:
    return path.name.rpartition("-")[0] == ANSWERS


def _is_table(path: Path) -> bool:
    """A checkpoint has other metadata. The header is read by hand, as safetensors would import torch or numpy."""
    with path.open("rb") as file:
        header = json.loads(file.read(min(int.from_bytes(file.read(8), "little"), 1 << 20)))
    return json.loads(header["__metadata__"]["osnip_bench"]).keys() <= {"checksum"}


def _is_note(path: Path) -> bool:
    checksum, value = json.loads(path.read_bytes())
    return checksum == digest(json.dumps(value))


def _is_download(path: Path) -> bool:
    """gzip keeps the name of the draft that it wrote to. The user's mirror is no download, wherever it lies."""
    if (mirror := default_data_dir()) and mirror.expanduser().resolve() == path.parents[2]:
        return False
    with path.open("rb") as file:
        return DRAFT.format("").lstrip(".").encode() in file.read(64)
