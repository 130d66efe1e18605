"""The paper's closed-ended tasks by defense, for Tables 1 and 4 and the leaderboard."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..records.schema import CONTROL, FLOOR, Record
from ..scoring.retention import Retention, retention
from .captions import counted, serving
from .selection import CLOSED_TASKS, age, by_defense, grouped, samples, task_name


@dataclass
class ClosedGrid:
    cells: dict[str, dict[str, Record]]
    """By task and defense. The records of a task share their samples."""
    defenses: dict[str, Record]
    """Any one record of each."""

    @property
    def records(self) -> list[Record]:
        return [record for own in self.cells.values() for record in own.values()]

    @property
    def conditions(self) -> str:
        counts = sorted({record.spec.data["count"] for record in self.records})
        size = f"{counts[0]:,} to " * (len(counts) > 1) + counted(counts[-1], "sample")
        options = {record.labels.task.partition(":")[2] for record in self.records} - {""}
        return " · ".join([f"{size} a task", *sorted(options), serving(self.records[0])])

    def retention(self, defense: str, tasks: Sequence[str] = ()) -> Retention | None:
        """Over `tasks`, or else all that ran. None if one is lacking, as a mean of the rest would not compare."""
        own, control = (self._scored(name, tasks or list(self.cells)) for name in (defense, CONTROL))
        return retention(own, control, None) if own and control else None

    def _scored(self, defense: str, tasks: Sequence[str]) -> list[Record]:
        found = [self.cells.get(task, {}).get(defense) for task in tasks]
        scored = [record for record in found if record and record.metrics and record.samples]
        return scored if len(scored) == len(tasks) else []


def closed_grids(records: Sequence[Record]) -> list[ClosedGrid]:
    closed = [record for record in records if record.spec.benchmark and task_name(record) in CLOSED_TASKS]
    grids = []
    for group in grouped(closed, _conditions):
        cells = {}
        for task in CLOSED_TASKS:
            runs = grouped((r for r in group if task_name(r) == task), lambda r: (samples(r), r.labels.task))
            if runs:
                cells[task] = by_defense(max(runs, key=lambda run: (len(run), max(map(age, run)))))
        used = [record for record in group if cells[task_name(record)].get(record.labels.defense) is record]
        if any(record.spec.defense.name != FLOOR for record in used):
            grids.append(ClosedGrid(cells, by_defense(used)))
    return grids


def _conditions(record: Record) -> object:
    spec = record.spec
    scope = spec.benchmark.options.get("scope") if spec.benchmark else None
    return spec.model, spec.data.get("limit"), spec.seed, spec.key_scope, scope
