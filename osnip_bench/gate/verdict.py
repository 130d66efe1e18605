"""The outcome of a check, as a table and as test cases."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from .._internal.printable import counted
from .._internal.settings import READING_OPTIONS
from ..records.schema import Record
from ..report.formats.terminal import as_text
from ..report.tables.notes import BY_PATTERN
from ..report.tables.table import MISSING, Entry, Table
from .baseline import rounded
from .comparison import Comparison, Reading
from .outputs import Case

_RESCORED = "The scoring changed. Refresh the baseline with --update."
_RESCORED_UP = "The scoring changed, and more leaks now. Rule out a change in the defense before you use --update."
_BEYOND_SCORING = "It got worse by more than a change of the scoring is likely to explain."
_COLUMNS = ["Metric", "Result", "Expected", "Measured", "Tolerance"]


@dataclass
class Verdict:
    """Holds the outcome of `check`. It is true if the check passed, and prints as the command's table."""

    path: Path
    cells: list[Comparison]
    notes: list[str] = field(default_factory=list)
    only_worse: bool = False

    @property
    def compared(self) -> int:
        return sum(len(cell.readings) for cell in self.cells)

    @property
    def passed(self) -> bool:
        return self.compared > 0 and all(cell.passed for cell in self.cells)

    @property
    def headline(self) -> str:
        if self.passed:
            better = sum(cell.result == "better" for cell in self.cells)
            held = f"{counted(self.compared, 'metric')} in {counted(len(self.cells), 'cell')}"
            return f"Passed: {held} ({better} better)." if better else f"Passed: {held}."
        failures = Counter(cell.result for cell in self.cells if not cell.passed)
        if not failures:
            return "Failed: the baseline has nothing to compare."
        kinds = ", ".join(f"{count} {result}" for result, count in failures.items())
        return f"Failed: {failures.total()} of {counted(len(self.cells), 'cell')} ({kinds})."

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        return as_text(self.tables())

    def tables(self) -> list[Table]:
        """Give the table, with a row for each cell that passed, and then one for each metric of those that failed."""
        shared, settings = contexts([cell.expected for cell in self.cells])
        names = ["Defense", "Attack or benchmark", *(["On"] if any(settings) else [])]
        heading = f"The check of {self.path} {'passed' if self.passed else 'failed'}"
        table = Table(heading, shared, [*names, *_COLUMNS], labels=len(names) + 2)
        reasons: dict[str, list[str]] = {}
        for cell, context in sorted(zip(self.cells, settings, strict=True), key=lambda item: not item[0].passed):
            labels = [cell.expected.labels.defense, cell.expected.labels.task, context][: len(names)]
            for place, row in enumerate(_rows(cell)):
                table.rows.append([Entry(text) for text in [*([""] * len(names) if place else labels), *row]])
            for reason in sentences(cell):
                reasons.setdefault(reason, []).append(title(cell.expected, context))
        if any(cell.result == "ok" and len(cell.readings) > 1 for cell in self.cells):
            table.notes.append("A cell that passed shows the metric that moved most for its tolerance, or its first.")
        table.notes += [*self.notes, *dict.fromkeys(mention for cell in self.cells for mention in cell.mentions)]
        for reason, titles in reasons.items():
            table.notes.append(f"{titles[0] if len(titles) == 1 else counted(len(titles), 'cell')}: {reason}")
        if any(cell.rescored for cell in self.cells):
            table.notes.append(
                "The scoring has changed since this baseline was written, so its rates of words and secrets may "
                f"differ with no change in a defense. Refresh it: osnip-bench check {self.path} --update"
            )
        if not self.only_worse and any(cell.result == "better" for cell in self.cells):
            table.notes.append("A better result fails too, as an attack may be broken. --only-worse lets it pass.")
        if any(cell.result in ("worse", "better", "drift", "changed") for cell in self.cells):
            table.notes.append(f"If the change is meant, accept it: osnip-bench check {self.path} --update")
        table.notes.append(self.headline)
        return [table]

    def cases(self) -> list[Case]:
        """Give a test case for each cell."""
        _, settings = contexts([cell.expected for cell in self.cells])
        cases = list(map(_case, self.cells, settings))
        if not self.compared:
            cases.append(Case("baseline", "The baseline has nothing to compare.", "null"))
        return cases


def title(record: Record, context: str = "") -> str:
    return f"{record.labels.task} on {record.labels.defense}" + (f" ({context})" if context else "")


def sentences(cell: Comparison) -> list[str]:
    """Say why a cell failed, apart from its numbers."""
    reasons = [*([cell.fault[1]] if cell.fault else []), *cell.changes, *cell.secrets]
    if cell.result == "rescored":
        moved = [reading for reading in cell.readings if not reading.passed]
        rose = any(reading.newly_out or (reading.measured or 0) > reading.expected for reading in moved)
        reasons.append(_RESCORED_UP if rose else _RESCORED)
    elif cell.result == "worse" and cell.rescored:
        reasons.append(_BEYOND_SCORING)
    if cell.result == "worse" and cell.measured and (strongest := cell.measured.details.get("strongest")):
        attacks = dict.fromkeys(strongest[reading.name] for reading in cell.readings if reading.result == "worse")
        reasons.append(f"The search got these rates with {', '.join(attacks)}.")
    return reasons


def figure(value: float | None, unit: str) -> str:
    """Show a value with enough digits for a move of one token."""
    if value is None:
        return MISSING
    return format(value, {"rate": ".2%", "count": ".0f"}.get(unit, ".4f"))


def figures(reading: Reading) -> list[str]:
    """Show the expected value, the measured one and the tolerance."""
    measured = rounded(reading.measured)  # as the baseline rounds, or an equal value could show another last digit
    unit = reading.unit
    return [figure(reading.expected, unit), figure(measured, unit), f"±{figure(reading.tolerance, unit)}"]


def contexts(records: Sequence[Record]) -> tuple[str, list[str]]:
    """Describe what all the cells ran on, and for each cell what sets it apart."""
    cells = [_facts(record) for record in records]
    values = {name: {other[name] for other in cells if name in other} for facts in cells for name in facts}
    shared = [min(values[name]) for name in ("model", "dtype", "data", "count") if len(values.get(name, ())) == 1]
    if values.get("secrets") == {BY_PATTERN}:
        shared.append(BY_PATTERN)
    apart = [", ".join(text for name, text in facts.items() if len(values[name]) > 1) for facts in cells]
    return ", ".join(shared), apart


def _facts(record: Record) -> dict[str, str]:
    spec = record.spec
    facts = {"model": spec.model["name"], "dtype": spec.model["dtype"], "wire": f"{spec.model['wire_dtype']} sent"}
    facts |= {"data": spec.data["name"], "count": f"n={spec.data.get('count')}", "seed": f"seed {spec.seed}"}
    named = (*READING_OPTIONS, "secrets_column", "stopwords", "public_data")
    facts |= {name: f"{name} {spec.data[name]}" for name in named if name in spec.data}
    if spec.attack:
        facts["secrets"] = BY_PATTERN if spec.data.get("secrets") == "auto" else "no secrets marked by pattern"
    facts |= {"scope": f"a key per {spec.key_scope}", "sends": counted(spec.sends, "send")}
    return facts if record.is_control else facts | {"keys": counted(spec.keys, "key")}


def _rows(cell: Comparison) -> list[list[str]]:
    result = cell.result if cell.passed else cell.result.upper()
    if not cell.readings:
        return [[MISSING, "n/a" if cell.passed else result, MISSING, MISSING, MISSING]]
    if cell.result == "ok" or all(reading.measured is None for reading in cell.readings):
        shown = max(cell.readings, key=_strain)
        return [[shown.name, result, *figures(shown)]]
    rows = [
        [reading.name, reading.result if reading.passed or cell.passed else reading.result.upper(), *figures(reading)]
        for reading in cell.readings
    ]
    return [["", result, "", "", ""], *rows] if sentences(cell) else rows


def _strain(reading: Reading) -> float:
    if reading.measured is None or not reading.tolerance:
        return 0
    return round(abs(reading.measured - reading.expected) / reading.tolerance, 2)


def _case(cell: Comparison, context: str) -> Case:
    name = title(cell.expected, context)
    wording = "{} {}: expected {}, measured {}, tolerance {}."
    lines = [wording.format(reading.name, reading.result, *figures(reading)) for reading in cell.readings]
    if not cell.passed:
        moved = [line for reading, line in zip(cell.readings, lines, strict=True) if not reading.passed]
        return Case(name, " ".join(sentences(cell) or moved), cell.result, "\n".join([*sentences(cell), *lines]))
    if not cell.readings:
        return Case(name, skipped="Not applicable, as in the baseline.")
    return Case(name, output="\n".join([*lines, *cell.mentions]))
