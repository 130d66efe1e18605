"""`run`: every defense under every attack and benchmark, on every model."""

from __future__ import annotations

import logging
import sys
from collections.abc import Iterable, Sequence
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import Any

from ..errors import NotApplicable, PluginError
from ..model.served import Model
from ..plugins.attack import Attack
from ..plugins.benchmark import Benchmark
from ..plugins.defense import Defense
from ..progress import showing_progress
from ..records.journal import Journal
from ..records.results import Results
from ..records.schema import Record, Sample
from ..records.store import Store
from ..settings import DEFAULT_MODEL, Settings
from .benchmark_cell import BenchmarkCell
from .cell import Cell
from .plan import Plan, listed

log = logging.getLogger(__name__)


def run(
    defense: str | Defense | Sequence[str | Defense] = (),
    attack: str | Attack | Sequence[str | Attack] = (),
    benchmark: str | Benchmark | Sequence[str | Benchmark] = (),
    *,
    model: str | Path | Model | Sequence[str | Path | Model] = DEFAULT_MODEL,
    progress: bool = True,
    **settings: Any,
) -> Results:
    """Run the matrix, with the no-defense control added, and return a record for each cell.

    Plug-ins are given as on the command line, or as instances. `settings` are the flags of `osnip-bench run`; with
    `out=None`, nothing is stored. Bad input raises InputError. A cell that fails is a record with that status.
    """
    # stdout is for the results alone: a plug-in's `print` would break `--json`.
    with showing_progress(progress), redirect_stdout(sys.stderr):
        plan = Plan(defense, attack, benchmark, Settings(**settings))
        runner, results = Runner(plan.settings), Results()
        for each in listed(model) or [DEFAULT_MODEL]:
            results += plan.execute(plan.stage(each), runner.run_all)
    if runner.reused:
        log.info(
            "Reused %d of %d cells from %s. --force runs them again.", runner.reused, len(results), plan.settings.out
        )
    return results


class Runner:
    """Runs the cells that have no record yet."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self.store = settings, Store(settings.out)
        self.reused = 0

    def run_all(self, cells: Sequence[Cell]) -> list[Record]:
        # A defense that does not fit the model should say so now, and not an hour into the run.
        for cell in cells:
            if self._reusable(cell) is None:
                with suppress(PluginError, NotApplicable):
                    cell.stage.channel(cell.defense)
        return [self.run_one(cell) for cell in cells]

    def run_one(self, cell: Cell) -> Record:
        with self.store.claim(cell.id) as workspace:
            record = self._reusable(cell)
            self.reused += record is not None
            if record is None:
                journal = Journal(workspace)
                if self.settings.force or not self._suffice(cell, journal.samples.values()):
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

    def _reusable(self, cell: Cell) -> Record | None:
        record = None if self.settings.force else self.store.finished(cell.id)
        return record if record and self._suffice(cell, record.samples) else None

    def _suffice(self, cell: Cell, samples: Iterable[Sample]) -> bool:
        """Samples without their text do not serve a run that asks for it."""
        return not (self.settings.save_samples and cell.role == "attack") or all(sample.saved for sample in samples)

    def _strip_text(self, record: Record) -> None:
        for sample in [] if self.settings.save_samples else record.samples:
            sample.saved = None
