"""`--dry-run`: the cells of a command, and which of them are done. Nothing is trained, measured or stored."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from ..records.schema import Record
from ..records.store import Store
from ..registry.loading import without_credentials
from .benchmark_cell import BenchmarkCell
from .cell import Cell
from .executor import Executor
from .ledger import Ledger
from .run import SuiteRun
from .scorers import Scorers


@dataclass(frozen=True)
class Step:
    """A step is one cell or one training that a run would do."""

    model: str
    part: str
    defense: str
    task: str
    state: Literal["done", "to run", "to train", "after training", "after trials", "cannot run"]
    data: str = ""
    samples: int | None = None
    """Prompts or questions, times keys."""
    id: str | None = None
    reason: str | None = None


def list_steps(suite_run: SuiteRun) -> list[Step]:
    steps: list[Step] = []
    ledger = suite_run.ledger()
    for model in suite_run.models:
        trainings = suite_run.untrained(model)
        for part, plan, context in suite_run.contexts(model, Executor()):
            name, survey = context.model.name, _Survey(part.name, ledger, Scorers(plan.settings, ledger.run))
            steps += [
                Step(name, "train", without_credentials(training.defense), file.as_posix(), "to train")
                for file, training in trainings.items()
            ]
            trainings = {}
            plan.execute(context, survey.look)
            steps += survey.steps.values()
            tasks = {step.task: step for step in survey.steps.values()}
            for waiting in suite_run.waiting(part, model):
                steps += [
                    Step(name, part.name, without_credentials(waiting), task, "after training", step.data)
                    for task, step in tasks.items()
                ]
            if plan.contests and any(step.state != "done" for step in survey.steps.values()):
                steps.append(Step(name, part.name, "each", "auto's winners", "after trials"))
    return steps


class _Survey:
    """Stands in for the runner."""

    def __init__(self, part: str, ledger: Ledger, scorers: Scorers) -> None:
        self.part, self.ledger, self.scorers = part, ledger, scorers
        self.store = Store(ledger.out if ledger.out and ledger.out.is_dir() else None)
        self.steps: dict[str, Step] = {}

    def look(self, cells: Sequence[Cell]) -> list[Record]:
        """Unless all are done, the records are empty, so that `auto` picks no winner from half of its trials."""
        found = [self.ledger.reusable(cell, self.store, relabel=False) for cell in cells]
        for cell, record in zip(cells, found, strict=True):
            labels, spec = cell.labels(), cell.spec
            fault = cell.benchmark_data.fault if isinstance(cell, BenchmarkCell) else None
            self.steps[cell.id] = Step(
                model=spec.model["name"],
                part=self.part,
                defense=labels.defense,
                task=labels.task,
                state="done"
                if record and not self.scorers.pending(cell, record)
                else "cannot run"
                if fault
                else "to run",
                data=spec.data["name"],
                samples=spec.data["count"] * spec.keys,
                id=cell.id,
                reason=str(fault) if fault else None,
            )
        done = [record for record in found if record]
        return done if len(done) == len(cells) else [cell.blank() for cell in cells]
