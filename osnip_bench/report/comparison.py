"""The comparison of two defenses or sweeps, and its tables."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from .._internal.errors import InputError
from .._internal.printable import counted
from ..assessment.assess import Assessment
from ..assessment.selection import grouped
from .differences import Contrast, Difference, Differences
from .formats.notebook import as_html
from .formats.terminal import as_text
from .gaps import Gap, Gaps, percent_range
from .sides import Side, Source, sides
from .tables.notes import status_notes, warning_notes
from .tables.table import Entry, Table, figure, interval, number

MEANING = (
    "Rates are in %, over their 95% intervals. A difference is paired by prompt, and is clear if its interval leaves "
    "out 0. One that is not clear may still be real. Each interval holds by itself, so of many rows one may be clear "
    "by chance."
)
_COLUMNS = ["Finding", "A", "B", "A − B"]


@dataclass(repr=False)
class Comparison:
    """A comparison is what `compare` returns. It prints as a table, and `comparison["leaked"]` gives one row."""

    a: str
    b: str
    differences: list[Difference] = field(default_factory=list)
    """Between two single settings. The rate of their aim comes first."""
    notes: list[str] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)
    """Between two sweeps at equal usefulness: over the whole range that both cover, and then at levels in it."""
    sweeps: tuple[str, str] | None = None
    """The names of A and B in `gaps`."""

    def __getitem__(self, metric: str) -> Difference:
        found = [row for row in self.differences if metric in (row.metric, row.measure)]
        if len(found) != 1:
            known = ", ".join(row.measure for row in self.differences) or "nothing, as sweeps have only `gaps`"
            raise KeyError(f"{len(found)} differences are of '{metric}'. `differences` holds: {known}.")
        return found[0]

    def to_dict(self) -> dict[str, Any]:
        """Return the comparison as `compare --json` prints it."""
        return {
            "a": self.a,
            "b": self.b,
            "differences": [row.to_dict() for row in self.differences],
            "sweeps": self.sweeps,
            "gaps": [row.to_dict() for row in self.gaps],
            "notes": self.notes,
        }

    def tables(self) -> list[Table]:
        """Return a table of gaps and one of differences for each model, where there are any."""
        tables = []
        for gaps in grouped(self.gaps, lambda row: row.model):
            title = "A: {} against B: {}, at equal usefulness".format(*self.sweeps or (self.a, self.b))
            columns, rows = ["Measure", "Data", "Usefulness", *_COLUMNS], [*map(_gap_row, gaps)]
            tables.append(Table(title, gaps[0].model, columns, labels=4, rows=rows, name="sweeps"))
        for differences in grouped(self.differences, lambda row: row.model):
            title = f"A: {self.a} against B: {self.b}"
            columns, rows = ["Measure", "Data", *_COLUMNS], [*map(_difference_row, differences)]
            tables.append(Table(title, differences[0].model, columns, labels=3, rows=rows, name="compare"))
        tables[-1].notes += [*self.notes, MEANING]
        return tables

    def __str__(self) -> str:
        return as_text(self.tables())

    def __repr__(self) -> str:
        rows = counted(len(self.differences) + len(self.gaps), "difference")
        return f"<Comparison of {self.a!r} and {self.b!r}: {rows}>"

    def _repr_html_(self) -> str:
        return as_html(self.tables())


def compare(a: Source, b: Source, records: Source | None = None) -> Comparison:
    """Test how A differs from B: in privacy, each under its own worst attack, and in every utility.

    `a` and `b` are labels or arguments of defenses in `records`, which are results or a folder, by default
    results/runs. Either may also be a folder, a record file or results that hold one defense. Where one fits a sweep,
    their leaks are compared at equal usefulness. Raises InputError if they were measured under different conditions.
    """
    both = first, second = sides(a, b, records)
    found = Comparison(first.name, second.name)
    parts: list[Gaps | Differences] = []
    faults = []
    if len(first.sweep) > 1 or len(second.sweep) > 1:
        try:
            parts.append(gaps := Gaps(first, second))
            found.gaps, found.sweeps = gaps.rows, (first.name, second.name)
        except InputError as error:
            faults.append(str(error))
    if first.setting and second.setting:
        try:
            parts.append(differences := Differences(first, second))
            found.differences = differences.rows
            found.a, found.b = (side.setting_name for side in both)
        except InputError as error:
            faults.append(str(error))
    if not parts:
        raise InputError(faults[-1])
    notes = [note for part in parts for note in part.notes] + [f"! {fault}" for fault in faults]
    compared = [(both[place], assessment) for part in parts for place in (0, 1) for assessment in part.compared[place]]
    found.notes = list(dict.fromkeys([*notes, *_seed_notes(found.differences), *_doubt_notes(compared)]))
    if not found.differences and not found.gaps:
        reasons = " ".join(note.removeprefix("! ") for note in found.notes)
        raise InputError(f"{found.a} and {found.b} have nothing to compare. {reasons}")
    return found


def _seed_notes(differences: Sequence[Difference]) -> Iterator[str]:
    for row in differences:
        if len(row.seeds) > 1:
            least, most = (number(end(row.seeds), row.unit, signed=True) for end in (min, max))
            yield f"{row.measure} on {row.data}: the mean of {len(row.seeds)} seeds. A − B runs from {least} to {most}."


def _doubt_notes(compared: Sequence[tuple[Side, Assessment]]) -> Iterator[str]:
    """Yield each doubt once, with all the settings that it concerns, and then the benchmarks that did not finish."""
    places = {(assessment.conditions.model, assessment.conditions.data) for _, assessment in compared}
    doubted = []
    for side, assessment in compared:
        name = side.name if len(side.sweep) == 1 else assessment.defense
        if len({data for _, data in places}) > 1:
            name += f" on {assessment.conditions.data}"
        if len({model for model, _ in places}) > 1:
            name += f" with {assessment.conditions.model}"
        doubted += [(name, doubt) for doubt in assessment.doubts]
    doubted.sort(key=lambda entry: not entry[1].blocks_pass)
    yield from warning_notes((name, doubt.name, doubt.text) for name, doubt in doubted)
    benchmarks = {run.id: run for _, assessment in compared for run in assessment.benchmarks}
    yield from (f"! {note}" for note in status_notes([*benchmarks.values()]))


def _difference_row(row: Difference) -> list[Entry]:
    return [Entry(row.measure), Entry(f"{row.prompts:,} of {row.data}"), *_figures(row)]


def _gap_row(row: Gap) -> list[Entry]:
    low, high = row.usefulness
    level = Entry(f"{row.measure} {percent_range(low, high)}", "overall" if low < high else "")
    return [Entry(row.metric), Entry(row.data), level, *_figures(row)]


def _figures(row: Contrast) -> list[Entry]:
    change, unit = row.difference, row.unit
    return [
        Entry(row.finding),
        *(figure(estimate, unit) for estimate in (row.a, row.b)),
        Entry(number(change.value, unit, True), interval(change, unit, True), figure(change, unit).estimate),
    ]
