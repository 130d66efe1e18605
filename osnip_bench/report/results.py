"""Records as a Python user gets them: a list that prints as tables, from a run or from a folder."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from .._internal.errors import InputError
from ..records.schema import Record
from ..records.store import read_or_skip

if TYPE_CHECKING:
    import pandas as pd


class Results(list[Record]):
    """A list of records, which prints as the command's tables."""

    reused: frozenset[str] = frozenset()
    """The ids of those that a run took from an earlier one."""

    def to_frame(self) -> pd.DataFrame:
        """A row for each cell. Each metric has the columns NAME, NAME_low and NAME_high.

        Secrets by type have theirs too, as in `secret/email` and `exposed/email_high`.
        """
        import pandas as pd

        rows = []
        for record in self:
            row: dict[str, object] = {
                "model": record.spec.model["name"],
                "data": record.spec.data["name"],
                "defense": record.labels.defense,
                "attack": record.labels.task if record.spec.attack else None,
                "benchmark": record.labels.task if record.spec.benchmark else None,
                "status": record.status,
                "id": record.id,
            }
            metrics = dict(record.metrics)
            for name, metric in record.metrics.items() if record.spec.attack else ():
                metrics |= {f"{name}/{entry}": part for entry, part in (metric.by or {}).items()}
            for name, metric in metrics.items():
                row |= {name: metric.value, f"{name}_low": metric.low, f"{name}_high": metric.high}
                if metric.baseline is not None:
                    row[f"{name}_baseline"] = metric.baseline
            rows.append(row)
        return pd.DataFrame(rows)

    def __str__(self) -> str:
        from .formats.terminal import as_text
        from .tables.summary import summary

        return as_text(summary(self))


def load_records(folder: str | Path) -> Results:
    """The records in a folder. A damaged one is skipped, with a warning that names it."""
    if not Path(folder).is_dir():
        raise InputError(f"There is no folder {folder}.")
    return Results(record for path in sorted(Path(folder).glob("*.json")) if (record := read_or_skip(path)))


def load_folders(folders: Sequence[Path]) -> Results:
    """The records in several folders. One that holds none is an error, as a report would silently lack it."""
    records = Results()
    for folder in folders:
        found = load_records(folder) if folder.is_dir() else None
        if not found:
            fault = f"There is no folder {folder}" if found is None else f"There are no records in {folder}"
            raise InputError(
                f"{fault}. Name the folder that `run` wrote to, or make records with: "
                "osnip-bench run --defense osnip --attack knn"
            )
        records += found
    return records
