"""Runs cells in this process, and keeps their records."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from ..errors import NotApplicable, PluginError
from ..records.journal import Journal
from ..records.schema import Record, Sample
from ..records.store import Store
from ..settings import Settings
from .benchmark_cell import BenchmarkCell
from .cell import Cell


class Runner:
    """Runs the cells that have no record yet."""

    def __init__(self, settings: Settings, made: Iterable[str] = ()) -> None:
        self.settings, self.store = settings, Store(settings.out)
        self.made = set(made)
        """The ids of the cells that this command has run."""
        self.reused: set[str] = set()
        """Those that it took from an earlier one."""

    def run_all(self, cells: Sequence[Cell]) -> list[Record]:
        # A defense that does not fit the model should say so now, and not an hour into the run.
        for cell in cells:
            if reusable(cell, self.store) is None:
                with suppress(PluginError, NotApplicable):
                    cell.stage.channel(cell.defense)
        return [self.run_one(cell) for cell in cells]

    def run_one(self, cell: Cell) -> Record:
        with self.store.claim(cell.id) as workspace:
            record = reusable(cell, self.store)
            if record and cell.id not in self.made:
                self.reused.add(cell.id)
            if record is None:
                self.made.add(cell.id)
                journal = Journal(workspace)
                if self.settings.force or not _suffice(cell, journal.samples.values()):
                    journal.discard()
                record = cell.run(journal)
                self._strip_text(record)
                self.store.write(record)
                if record.status != "failed":
                    journal.discard()
        self._strip_text(record)
        if isinstance(cell, BenchmarkCell) and cell.is_control:
            cell.workload.control = record
        cell.release()
        return record

    def _strip_text(self, record: Record) -> None:
        for sample in [] if self.settings.save_samples else record.samples:
            sample.saved = None


def reusable(cell: Cell, store: Store) -> Record | None:
    record = None if cell.stage.settings.force else store.finished(cell.id)
    return record if record and _suffice(cell, record.samples) else None


def _suffice(cell: Cell, samples: Iterable[Sample]) -> bool:
    """Samples without their text do not serve a run that asks for it."""
    return not (cell.stage.settings.save_samples and cell.role == "attack") or all(sample.saved for sample in samples)
