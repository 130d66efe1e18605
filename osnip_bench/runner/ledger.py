"""What one command has finished so far, and which stored records it may take over."""

import logging
import secrets
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from ..records.journal import write_or_stop
from ..records.schema import Record, Sample
from ..records.store import PARTIAL, Store, discard_abandoned
from .cell import Cell

log = logging.getLogger(__name__)


class Ledger:
    """The records of one command.

    The result of an unversioned cell may rest on state that nothing hashes, so it serves only the run that made it.
    `run` names that run. A file keeps the name until the command ends, so that the same command resumes under it.
    """

    def __init__(self, out: Path | None = None, command: str = "", force: bool = False) -> None:
        """`command` is a hash of what was asked."""
        self.out = out
        self.records: dict[str, Record] = {}
        self.reused: set[str] = set()
        """The ids of those that an earlier command made."""
        self.command_line: list[str] | None = None
        """What the records that are now written store as their `command`."""
        self.run = secrets.token_hex(8)
        self.resumes = False
        self._file = out / PARTIAL / f"{command}.run" if out else None
        self._is_noted = False
        self._warned: set[bool] = set()
        if self._file and not force:
            with suppress(OSError, ValueError):
                self.run, self.resumes = self._file.read_text() or self.run, True

    def reusable(self, cell: Cell, store: Store, relabel: bool = True) -> Record | None:
        """Find the finished record, which takes this run's label and aim of the defense."""
        record = None if cell.context.settings.force else store.finished(cell.id)
        if not (record and suffice(cell, record.samples)):
            return None
        if cell.unversioned and record.environment.get("run") != self.run:
            return None
        labels = cell.labels()
        if relabel and (record.labels.short, record.labels.aim) != (labels.short, labels.aim):
            record.labels.short, record.labels.aim, record.command = labels.short, labels.aim, self.command_line
            store.write(record)
        return record

    def enter(self, cell: Cell) -> str | None:
        """Note a cell that is about to run or be reused. Return the run that its work is tied to, if it is."""
        if not cell.unversioned:
            return None
        if self._file and not self._is_noted:
            write_or_stop(self._file, self.run)
        self._is_noted = True
        if self.resumes and cell.can_resume not in self._warned:
            self._warned.add(cell.can_resume)
            if cell.can_resume:
                log.warning(
                    "Resuming an interrupted run. If %s has changed since, stop and give --force.", cell.unversioned
                )
            else:
                warn_of_restart(cell)
        return self.run

    def revoke(self, spoiled: Mapping[str, str]) -> None:
        """Fail the cells that a fault may have spoiled, each given by id with the reason, and discard their batches."""
        for cell_id, reason in spoiled.items():
            store, record = Store(self.out), self.records.get(cell_id)
            store.discard_batches(cell_id)
            if record is None or record.status not in ("ok", "partial"):
                continue
            log.warning("%s on %s is failed. %s", record.labels.task, record.labels.defense, reason)
            record.status, record.reason = "failed", reason
            record.samples, record.metrics, record.details, record.flags = [], {}, {}, []
            store.replace(record)

    def close(self) -> None:
        """Note that the command ran to its end, so that the next one is a new run."""
        if self._file:
            with suppress(FileNotFoundError, NotADirectoryError):
                self._file.unlink()
        if self.out:
            discard_abandoned(self.out)


def warn_of_restart(cell: Cell) -> None:
    """Say that an interruption costs this cell its work."""
    log.warning(
        "The cells of %s cannot resume, as it has no version. They start anew, and no batch of theirs is kept.",
        cell.unversioned,
    )


def suffice(cell: Cell, samples: Iterable[Sample]) -> bool:
    """Samples without their text do not serve a run that asks for it."""
    saves = cell.role == "attack" or getattr(cell.task, "saves_text", False)
    return not (cell.context.settings.save_samples and saves) or all(sample.saved for sample in samples)
