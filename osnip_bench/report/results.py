"""Records as a Python user gets them: a list that prints as tables, from a run or from a folder."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal, SupportsIndex, overload

from .._internal.errors import InputError
from .._internal.printable import counted
from ..records.schema import Record
from ..records.store import read_or_skip

if TYPE_CHECKING:
    import pandas as pd

_ADVICE = "Name the folder that `run` wrote to, or make records with: osnip-bench run --defense osnip --attack knn"


class Results(list[Record]):
    """Results are a list of records that prints as the tables of `osnip-bench run`."""

    reused: frozenset[str] = frozenset()
    """The ids of those that a run took from an earlier one."""

    def to_frame(self, by: Literal["cell", "defense"] = "cell") -> pd.DataFrame:
        """Return a DataFrame with a row for each cell. Each metric has the columns NAME, NAME_low and NAME_high.

        Secrets by type have theirs too, as in `secret/email` and `exposed/email_high`.

        With `by="defense"`, a row for each defense, model and attacked dataset. It holds the defense's options, the
        rates of its strongest attack, and its utilities, as in `kept` and `fidelity/agreement`.
        """
        import pandas as pd

        from .frames import cell_rows, defense_rows

        if by not in ("cell", "defense"):
            raise InputError(f"to_frame gives rows by 'cell' or by 'defense', not by {by!r}.")
        return pd.DataFrame(defense_rows(self) if by == "defense" else list(cell_rows(self)))

    @overload
    def __getitem__(self, place: SupportsIndex) -> Record: ...

    @overload
    def __getitem__(self, place: slice) -> Results: ...

    def __getitem__(self, place: SupportsIndex | slice) -> Record | Results:
        if isinstance(place, slice):
            return self._with(super().__getitem__(place))
        return super().__getitem__(place)

    def __add__(self, other: list[Record]) -> Results:  # type: ignore[override]
        return self._with(super().__add__(other), getattr(other, "reused", frozenset()))

    def _with(self, records: list[Record], reused: frozenset[str] = frozenset()) -> Results:
        results = Results(records)
        results.reused = (self.reused | reused) & {record.id for record in records}
        return results

    def __repr__(self) -> str:
        defenses, failed = {record.labels.defense for record in self}, sum(r.status == "failed" for r in self)
        return f"<Results: {counted(len(self), 'record')} of {counted(len(defenses), 'defense')}, {failed} failed>"

    def _repr_html_(self) -> str | None:
        from .formats.files import as_html
        from .tables.summary import summary

        return as_html(summary(self)) if self else None

    def __str__(self) -> str:
        from .formats.terminal import as_text
        from .tables.summary import summary

        return as_text(summary(self))


def load_records(folder: str | Path) -> Results:
    """Read the records in a folder. A damaged one is skipped, with a warning that names it."""
    if not Path(folder).is_dir():
        raise InputError(f"There is no folder {folder}. {_ADVICE}")
    return Results(record for path in sorted(Path(folder).glob("*.json")) if (record := read_or_skip(path)))


def load_folders(folders: Sequence[Path]) -> Results:
    """Read the records in several folders. An empty one is an error, as a report would silently lack it."""
    records = Results()
    for folder in folders:
        if not (found := load_records(folder)):
            raise InputError(f"There are no records in {folder}. {_ADVICE}")
        records += found
    return records
