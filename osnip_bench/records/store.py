"""A folder of records: one JSON file for each cell."""

import json
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import ValidationError

from .._internal.errors import InputError
from .._internal.quoting import note_reading
from .._internal.storage import exclusive, require_writable
from .journal import Journal, is_abandoned, write_or_stop
from .schema import SCHEMA, Record

log = logging.getLogger(__name__)

PARTIAL = ".partial"
_DESCRIBED: dict[str, dict[str, type]] = {
    "model": {"name": str, "dtype": str, "wire_dtype": str},
    "data": {"name": str, "count": int},
}
"""What every table says of a record."""


class DamagedRecord(InputError):
    """A file should hold a record, and does not."""


def read_record(path: Path) -> Record:
    try:
        fields = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise DamagedRecord(f"{path} is cut short or is not JSON ({error}).") from error
    version = fields.get("schema") if isinstance(fields, dict) else None
    if isinstance(version, int) and version > SCHEMA:
        raise InputError(f"{path} has format {version}, and this release reads up to {SCHEMA}. Upgrade osnip-bench.")
    if version != SCHEMA:
        raise DamagedRecord(f"{path} is not a record: it names no known format.")
    try:
        record = Record.model_validate(fields)
    except ValidationError as error:
        fault = error.errors()[0]
        raise DamagedRecord(
            f"{path} is not a whole record ({'.'.join(map(str, fault['loc']))}: {fault['msg']})."
        ) from None
    for part, needed in _DESCRIBED.items():
        for name, kind in needed.items():
            if not isinstance(getattr(record.spec, part).get(name), kind):
                raise DamagedRecord(f"{path} is not a whole record (spec.{part}.{name} is missing or of a wrong type).")
    if record.is_private:
        note_reading(record)
    return record


def read_or_skip(path: Path) -> Record | None:
    try:
        return read_record(path)
    except DamagedRecord as error:
        log.warning("%s It is skipped.", error)
        return None


class Store:
    """A store keeps records in the output folder. With None for `folder`, nothing is kept."""

    def __init__(self, folder: Path | None, private: bool = False) -> None:
        self.folder = folder
        if folder is not None:
            require_writable(folder, private)

    def finished(self, cell_id: str) -> Record | None:
        """Return the record of that id, unless it is absent, damaged or failed."""
        for path in self._files(cell_id):
            record = read_or_skip(path)
            if record and record.id == cell_id and record.status != "failed":
                return record
        return None

    def write(self, record: Record) -> None:
        """Store the record, unless it is a failure and a finished result has its id."""
        if self.folder is None:
            return
        if record.status == "failed":
            # Its record shows no samples, so nobody would look for their text in the folder.
            journal = Journal(self.folder / PARTIAL / record.id)
            if any(sample.saved for sample in journal.samples.values()):
                journal.discard()
            if self.finished(record.id):
                return
        self.replace(record)

    def replace(self, record: Record) -> None:
        """Store the record in the place of any other of its id."""
        if self.folder is None:
            return
        path = self.folder / _file_name(record)
        write_or_stop(path, record.to_json(), record.is_private)
        # The id ignores labels, so one cell can come under two names. A copy that the user has named stays.
        for other in self._files(record.id):
            with suppress(InputError, OSError):
                if not other.samefile(path) and other.name == _file_name(read_record(other)):
                    other.unlink()

    def discard(self, cell_id: str) -> None:
        """Delete the record of a failure that has since been mended."""
        for path in self._files(cell_id):
            with suppress(OSError):
                path.unlink()

    def discard_batches(self, cell_id: str) -> None:
        if self.folder and (workspace := self.folder / PARTIAL / cell_id).exists():
            Journal(workspace).discard()

    @contextmanager
    def claim(self, cell_id: str) -> Iterator[Path | None]:
        """Keep other runs off this cell. Yields the folder for its unfinished work, which goes once it has a result."""
        if self.folder is None:
            yield None
            return
        workspace = self.folder / PARTIAL / cell_id
        require_writable(workspace.parent)
        with exclusive(workspace.with_name(f"{cell_id}.lock"), "the same cell"):
            yield workspace
            if workspace.exists() and self.finished(cell_id):
                Journal(workspace).discard()

    def _files(self, cell_id: str) -> list[Path]:
        return sorted(self.folder.glob(f"*-{cell_id}.json")) if self.folder else []


def discard_abandoned(folder: Path) -> None:
    """Delete the batches that no command will resume from. Those that a run is working on stay."""
    open_runs = set()
    for file in (folder / PARTIAL).glob("*.run"):
        with suppress(OSError, ValueError):
            open_runs.add(file.read_text())
    for workspace in (folder / PARTIAL).glob("*/"):
        if not is_abandoned(workspace, open_runs):
            continue
        lock = FileLock(workspace.with_name(f"{workspace.name}.lock"))
        try:
            lock.acquire(blocking=False)
        except Timeout:
            continue
        except (OSError, NotImplementedError):
            pass  # where no lock can be had, a run that loses its batches only repeats work
        Journal(workspace).discard()
        lock.release()


def _file_name(record: Record) -> str:
    names = (re.sub(r"\W+", "-", label, flags=re.ASCII) for label in (record.labels.defense, record.labels.task))
    stem = "-".join(name.strip("-")[-48:] or "plugin" for name in names).lstrip("-")
    return f"{stem}-{record.id}.json"
