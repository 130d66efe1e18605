"""The records of a run."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..records.schema import Record

if TYPE_CHECKING:
    import pandas as pd


class Results(list[Record]):
    """A list of records, which prints as the command's tables."""

    def to_frame(self) -> pd.DataFrame:
        """A row for each cell. Each metric has the columns NAME, NAME_low and NAME_high."""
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
            for name, metric in record.metrics.items():
                row |= {name: metric.value, f"{name}_low": metric.low, f"{name}_high": metric.high}
                if metric.baseline is not None:
                    row[f"{name}_baseline"] = metric.baseline
            rows.append(row)
        return pd.DataFrame(rows)

    def __str__(self) -> str:
        from .summary import summary
        from .terminal import as_text

        return as_text(summary(self))
