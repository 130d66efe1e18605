"""The table of a dry run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from .table import Entry, Table

if TYPE_CHECKING:
    from ..runner.preview import Step


def step_tables(steps: Sequence[Step]) -> list[Table]:
    tables: dict[tuple[str, str], Table] = {}
    for step in steps:
        if (step.model, step.part) not in tables:
            columns = [
                "Defense",
                "File" if step.state == "to train" else "Attack or benchmark",
                "Data",
                "State",
                "Samples",
            ]
            tables[step.model, step.part] = Table(step.part or "Cells", step.model, columns, labels=4)
        table = tables[step.model, step.part]
        samples = "" if step.samples is None else f"{step.samples:,}"
        table.rows.append([Entry(text) for text in (step.defense, step.task, step.data, step.state, samples)])
        if step.reason and step.reason not in table.notes:
            table.notes.append(step.reason)
    counts = Counter(step.state for step in {step.id or step: step for step in steps}.values())
    found = list(tables.values())
    found[-1].notes.append(f"In all: {', '.join(f'{count} {state}' for state, count in counts.items())}. Nothing ran.")
    return found
