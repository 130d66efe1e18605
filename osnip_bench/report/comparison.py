"""The comparison of two defenses or sweeps, and its tables."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from .._internal.errors import InputError
from .._internal.printable import counted
from ..assessment.selection import grouped
from ..records.schema import Record
from .differences import Contrast, Difference, Differences
from .formats.files import as_html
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
    notes, faults = [], []
    if len(first.sweep) > 1 or len(second.sweep) > 1:
        try:
            gaps = Gaps(first, second)
            found.gaps, found.sweeps, notes = gaps.rows, (first.name, second.name), gaps.notes
        except InputError as error:
            faults.append(str(error))
    if first.setting and second.setting:
        try:
            differences = Differences(first, second)
            found.differences, notes = differences.rows, notes + differences.notes
            found.a, found.b = (side.setting_name for side in both)
        except InputError as error:
            faults.append(str(error))
    notes += [f"! {fault}" for fault in faults]
    found.notes = list(dict.fromkeys([*notes, *_seed_notes(found.differences), *_doubt_notes(found, both)]))
    if not found.differences and not found.gaps:
        reasons = " ".join(note.removeprefix("! ") for note in found.notes)
        raise InputError(f"{found.a} and {found.b} cannot be compared. {reasons}")
    return found


def _seed_notes(differences: Sequence[Difference]) -> Iterator[str]:
    for row in differences:
        if len(row.seeds) > 1:
            least, most = (number(end(row.seeds), row.unit, signed=True) for end in (min, max))
            yield f"{row.measure} on {row.data}: the mean of {len(row.seeds)} seeds. A − B runs from {least} to {most}."


def _doubt_notes(found: Comparison, both: Sequence[Side]) -> Iterator[str]:
    """Yield each doubt once, with all the settings that it concerns, and then the benchmarks that did not finish."""
    places = {(row.model, row.data) for row in (*found.differences, *found.gaps) if row.kind == "privacy"}
    doubted, benchmarks = [], dict[str, Record]()
    for letter, side in zip("AB", both, strict=True):
        for subject in side.assessed(side.sweep if found.gaps else [side.setting]):
            if not places or (subject.conditions.model, subject.conditions.data) in places:
                place = f" on {subject.conditions.data} with {subject.conditions.model}" if len(places) > 1 else ""
                doubted += [(f"{letter}: {subject.defense}{place}", doubt) for doubt in subject.doubts]
                benchmarks |= {run.id: run for run in subject.benchmarks}
    doubted.sort(key=lambda entry: not entry[1].blocks_pass)
    yield from warning_notes((name, doubt.name, doubt.text) for name, doubt in doubted)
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
