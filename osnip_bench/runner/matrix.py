"""`run`: every defense under every attack and benchmark, on every model."""

from __future__ import annotations

import logging
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from ..model.served import Model
from ..plugins.attack import Attack
from ..plugins.benchmark import Benchmark
from ..plugins.defense import Defense
from ..progress import showing_progress
from ..records.results import Results
from ..records.schema import Record
from .agenda import Agenda
from .local import Runner

log = logging.getLogger(__name__)


def run(
    defense: str | Defense | Sequence[str | Defense] = (),
    attack: str | Attack | Sequence[str | Attack] = (),
    benchmark: str | Benchmark | Sequence[str | Benchmark] = (),
    *,
    model: str | Path | Model | Sequence[str | Path | Model] = (),
    suite: str | Path | None = None,
    progress: bool = True,
    **settings: Any,
) -> Results:
    """Run the matrix or the suite, with the no-defense control added, and return a record for each cell.

    Plug-ins are given as on the command line, or as instances, and add to a suite's. `settings` are the flags of
    `osnip-bench run`, and override a suite's; with `out=None`, nothing is stored. Bad input raises InputError. A cell
    that fails is a record with that status.
    """
    records: dict[str, Record] = {}
    reused: set[str] = set()
    # stdout is for the results alone: a plug-in's `print` would break `--json`.
    with showing_progress(progress), redirect_stdout(sys.stderr):
        agenda = Agenda(defense, attack, benchmark, model, suite, settings)
        for each in agenda.models:
            agenda.train(each, progress)
            for part, plan, stage in agenda.stages(each):
                if suite:
                    log.info("%s: %s", stage.model.name, part.name)
                runner = Runner(plan.settings, made=records.keys() - reused)
                records |= {record.id: record for record in plan.execute(stage, runner.run_all)}
                reused |= runner.reused
    if reused:
        log.info("Reused %d of %d cells from %s. --force runs them again.", len(reused), len(records), agenda.out)
    return Results(records.values())
