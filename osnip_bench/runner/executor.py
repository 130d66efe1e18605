"""The executor interface, and its local form: it runs cells in this process and stores their records."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._internal.errors import NotApplicable, PluginError
from .._internal.private_data import is_private
from .._internal.quoting import reads_private_text
from .._internal.resources import run_resources
from .._internal.settings import Settings
from ..records.journal import Journal
from ..records.schema import Record
from ..records.store import Store, discard_abandoned
from ..training.train import train
from .attack_cell import AttackCell
from .benchmark_cell import BenchmarkCell
from .cell import Cell
from .context import as_model
from .ledger import Ledger, suffice, warn_of_restart
from .scorers import Scorers, carry_over, failure_id, text_of

if TYPE_CHECKING:
    from ..model.served import Model


class Executor:
    """Loads models, trains and runs cells in this process. The cluster's executor overrides each method."""

    def load(self, model: str | Path | Model, settings: Settings) -> tuple[Model, str | None]:
        """Return the model to plan with, and the hardware that runs it, if that is not this process's."""
        return as_model(model, settings), None

    def runner(self, settings: Settings, ledger: Ledger) -> Runner:
        return Runner(settings, ledger)

    def close(self, cause: BaseException | None) -> dict[str, str]:
        """Close what the plug-ins keep open, and give the fault for each cell that this shows to be spoiled."""
        resources = run_resources()
        resources.close(cause)
        return resources.spoiled()

    def train(self, trainings: Mapping[Path, tuple[str, dict[str, Any]]], progress: bool) -> None:
        """Train into each file, for which `trainings` gives the defense and the other keywords of `train`."""
        for file, (defense, keywords) in trainings.items():
            train(defense, file, progress=progress, **keywords)


class Runner:
    """Runs the cells that have no record yet."""

    def __init__(self, settings: Settings, ledger: Ledger | None = None) -> None:
        self.settings, self.ledger = settings, ledger or Ledger()
        self.store = Store(settings.out, settings.is_private or reads_private_text())
        self.scorers = Scorers(settings, self.ledger.run)
        self.failures: dict[str, Record] = {}
        """The records of the scorers that failed, which `run_all` does not return."""
        self._trials: dict[str, tuple[Record, list[str | None]]] = {}
        """The finished trials with their reconstructions, in case they are to be scored after all."""
        self._unread: dict[str, Record] = {}
        """The stored records whose attacks run again only because a scorer needs their reconstructions."""
        if settings.out:
            discard_abandoned(settings.out)

    def run_all(self, cells: Sequence[Cell]) -> list[Record]:
        # A defense that does not fit the model should say so now, and not an hour into the run.
        found = [self.ledger.reusable(cell, self.store) for cell in cells]
        for cell, record in zip(cells, found, strict=True):
            if record is None:
                with suppress(PluginError, NotApplicable):
                    cell.context.wire(cell.defense)
        return [self.run_one(cell, record) for cell, record in zip(cells, found, strict=True)]

    def run_one(self, cell: Cell, known: Record | None = None) -> Record:
        with self.store.claim(cell.id) as workspace:
            record = self.stored(cell, known)
            if record is None:
                journal = self.journal(cell, workspace)
                try:
                    record = cell.run(journal)
                except KeyboardInterrupt:
                    if workspace and not cell.can_resume:
                        warn_of_restart(cell)
                    raise
                self.write(record, journal)
        return self.hand_over(cell, record)

    def stored(self, cell: Cell, known: Record | None = None) -> Record | None:
        """Find the record that makes running a claimed cell needless. One that is `known` is not read again."""
        record = self._tried(cell) or known or self.ledger.reusable(cell, self.store)
        if record and self.scorers.lack_text(cell, record):
            self._unread[cell.id], record = record, None
        if record is None:
            self.ledger.reused.discard(cell.id)
        elif cell.id not in self.ledger.records:
            self.ledger.enter(cell)
            self.ledger.reused.add(cell.id)
            if cell.locate(record.samples):
                record.command = self.ledger.command_line
                self.store.write(record)
        return record

    def journal(self, cell: Cell, workspace: Path | None) -> Journal:
        journal = Journal(workspace if cell.can_resume else None, self.ledger.enter(cell), is_private(*cell.sources))
        samples, is_scored = journal.samples.values(), self.scorers and type(cell) is AttackCell
        if self.settings.force or not suffice(cell, samples) or (is_scored and None in map(text_of, samples)):
            journal.discard()
        return journal

    def write(self, record: Record, journal: Journal) -> None:
        self._strip_text(record)
        if earlier := self._unread.pop(record.id, None):
            carry_over(earlier, record)
        record.command = self.ledger.command_line
        if journal.run:
            record.environment["run"] = journal.run
        self.store.write(record)
        if record.status != "failed":
            journal.discard()

    def hand_over(self, cell: Cell, record: Record) -> Record:
        self._score(cell, record)
        self._strip_text(record)
        self.ledger.records[record.id] = record
        self.ledger.revoke(self.spoiled())
        if isinstance(cell, BenchmarkCell) and cell.is_control:
            cell.benchmark_data.control = record
        cell.release()
        return record

    def spoiled(self) -> dict[str, str]:
        """Give the fault for each cell that is known by now to be spoiled."""
        return run_resources().spoiled()

    def _score(self, cell: Cell, record: Record) -> None:
        """The attack's record is stored by now, so a scorer's fault or an interruption loses none of its work."""
        if pending := self.scorers.pending(cell, record):
            record.command = self.ledger.command_line
            failures = self.scorers.score(cell, record, pending)
            self.store.write(record)
            for label in pending:
                self.store.discard(failure_id(record, label))
            for failure in failures:
                self.store.write(failure)
                self.failures[failure.id] = self.ledger.records[failure.id] = failure
        if cell.is_trial and self.scorers and record.metrics:
            self._trials[cell.id] = record, list(map(text_of, record.samples))
        for sample in record.samples:
            sample.read = None

    def _tried(self, cell: Cell) -> Record | None:
        if cell.is_trial or cell.id not in self._trials:
            return None
        record, texts = self._trials.pop(cell.id)
        for sample, text in zip(record.samples, texts, strict=True):
            sample.read = text
        return record

    def _strip_text(self, record: Record) -> None:
        # What a benchmark saves of public text is small, and reports list it on request.
        keeps = self.settings.save_samples or (record.spec.benchmark and not record.is_private)
        for sample in [] if keeps else record.samples:
            sample.saved = None
