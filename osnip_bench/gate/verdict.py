"""The outcome of a check, as a table and as JUnit XML."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from .._internal.printable import counted, printable
from .._internal.settings import READING_OPTIONS
from ..records.schema import Record
from ..report.tables.notes import BY_PATTERN
from ..report.tables.table import MISSING, Entry, Table
from .baseline import rounded
from .comparison import Comparison, Reading

_RESCORED = "The scoring changed. Refresh the baseline with --update."
_COLUMNS = ["Metric", "Result", "Expected", "Measured", "Tolerance"]


@dataclass
class Verdict:
    """True if the gate passed. It prints as the command's table."""

    path: Path
    cells: list[Comparison]
    notes: list[str] = field(default_factory=list)

    @property
    def compared(self) -> int:
        return sum(len(cell.readings) for cell in self.cells)

    @property
    def passed(self) -> bool:
        return self.compared > 0 and all(cell.passed for cell in self.cells)

    @property
    def headline(self) -> str:
        if self.passed:
            return f"Passed: {counted(self.compared, 'metric')} in {counted(len(self.cells), 'cell')}."
        failures = Counter(cell.result for cell in self.cells if not cell.passed)
        if not failures:
            return "Failed: the baseline has nothing to compare."
        kinds = ", ".join(f"{count} {result}" for result, count in failures.items())
        return f"Failed: {failures.total()} of {counted(len(self.cells), 'cell')} ({kinds})."

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        from ..report.formats.terminal import as_text

        return as_text(self.tables())

    def tables(self) -> list[Table]:
        """A cell that passed takes one row. One that failed takes a row for each metric, at the end."""
        shared, own = contexts([cell.expected for cell in self.cells])
        names = ["Defense", "Attack or benchmark", *["On"] * any(own)]
        heading = f"The check of {self.path} {'passed' if self.passed else 'failed'}"
        table = Table(heading, shared, [*names, *_COLUMNS], labels=len(names) + 2)
        reasons: dict[str, list[str]] = {}
        for cell, context in sorted(zip(self.cells, own, strict=True), key=lambda item: not item[0].passed):
            labels = [cell.expected.labels.defense, cell.expected.labels.task, context][: len(names)]
            for place, row in enumerate(_rows(cell)):
                table.rows.append([Entry(text) for text in [*([""] * len(names) if place else labels), *row]])
            for reason in sentences(cell):
                reasons.setdefault(reason, []).append(title(cell.expected, context))
        if any(cell.passed and len(cell.readings) > 1 for cell in self.cells):
            table.notes.append("A cell that passed shows the metric that moved most for its tolerance, or its first.")
        table.notes += [*self.notes, *dict.fromkeys(mention for cell in self.cells for mention in cell.mentions)]
        for reason, titles in reasons.items():
            table.notes.append(f"{titles[0] if len(titles) == 1 else counted(len(titles), 'cell')}: {reason}")
        if any(cell.rescored for cell in self.cells):
            table.notes.append(
                "The scoring has changed since this baseline was written, so its rates of words and secrets may "
                f"differ with no change in a defense. Refresh it: osnip-bench check {self.path} --update"
            )
        if any(cell.result == "drift" for cell in self.cells):
            table.notes.append("A fall in an attack's success fails too, as the attack may be broken.")
        if any(cell.result in ("drift", "changed") for cell in self.cells):
            table.notes.append(f"If the change is meant, accept it: osnip-bench check {self.path} --update")
        table.notes.append(self.headline)
        return [table]


def title(record: Record, context: str = "") -> str:
    return f"{record.labels.task} on {record.labels.defense}" + (f" ({context})" if context else "")


def sentences(cell: Comparison) -> list[str]:
    """Why a cell failed, apart from its numbers."""
    return [*([cell.fault[1]] if cell.fault else []), *cell.changes, *[_RESCORED] * (cell.result == "rescored")]


def figures(reading: Reading) -> list[str]:
    """Expected, measured and tolerance, with enough digits to show a move of one token."""

    def show(value: float | None) -> str:
        if value is None:
            return MISSING
        if reading.unit == "rate":
            return f"{value:.2%}"
        return f"{value:.0f}" if reading.unit == "count" else f"{value:.4f}"

    # Rounded as the baseline rounds, or an equal value could show another last digit.
    return [show(reading.expected), show(rounded(reading.measured)), f"±{show(reading.tolerance)}"]


def contexts(records: Sequence[Record]) -> tuple[str, list[str]]:
    """What all the cells ran on, and for each cell what sets it apart."""
    facts = [_facts(record) for record in records]
    values = {name: {each[name] for each in facts if name in each} for fact in facts for name in fact}
    shared = [
        next(iter(values[name])) for name in ("model", "dtype", "data", "count") if len(values.get(name, ())) == 1
    ]
    shared += [BY_PATTERN] * (values.get("secrets") == {BY_PATTERN})
    return ", ".join(shared), [
        ", ".join(text for name, text in each.items() if len(values[name]) > 1) for each in facts
    ]


def _facts(record: Record) -> dict[str, str]:
    spec = record.spec
    facts = {"model": spec.model["name"], "dtype": spec.model["dtype"], "wire": f"{spec.model['wire_dtype']} sent"}
    facts |= {"data": spec.data["name"], "count": f"n={spec.data.get('count')}", "seed": f"seed {spec.seed}"}
    named = (*READING_OPTIONS, "secrets_column", "stopwords", "public_data")
    facts |= {name: f"{name} {spec.data[name]}" for name in named if name in spec.data}
    if spec.attack:
        facts["secrets"] = BY_PATTERN if spec.data.get("secrets") else "no secrets marked by pattern"
    facts["scope"] = f"a key per {spec.key_scope}"
    return facts if record.is_control else facts | {"keys": counted(spec.keys, "key")}


def _rows(cell: Comparison) -> list[list[str]]:
    result = "ok" if cell.passed else cell.result.upper()
    if not cell.readings:
        return [[MISSING, "n/a" if cell.passed else result, MISSING, MISSING, MISSING]]
    if cell.passed or all(reading.measured is None for reading in cell.readings):
        shown = max(cell.readings, key=_strain)
        return [[shown.name, result, *figures(shown)]]
    rows = [[each.name, "ok" if each.passed else each.result.upper(), *figures(each)] for each in cell.readings]
    return [["", result, "", "", ""], *rows] if sentences(cell) else rows


def _strain(reading: Reading) -> float:
    if reading.measured is None or not reading.tolerance:
        return 0
    return round(abs(reading.measured - reading.expected) / reading.tolerance, 2)


def as_junit(verdict: Verdict) -> str:
    root = Element("testsuites")
    suite = SubElement(root, "testsuite", name=_legal(f"osnip-bench check {verdict.path}"))
    _, own = contexts([cell.expected for cell in verdict.cells])
    for cell, context in zip(verdict.cells, own, strict=True):
        case = SubElement(suite, "testcase", classname="osnip-bench", name=_legal(title(cell.expected, context)))
        lines = {
            reading: "{} {}: expected {}, measured {}, tolerance {}.".format(
                reading.name, reading.result, *figures(reading)
            )
            for reading in cell.readings
        }
        if not cell.passed:
            reasons = sentences(cell) or [line for reading, line in lines.items() if not reading.passed]
            failure = SubElement(case, "failure", type=cell.result, message=_legal(" ".join(reasons)))
            failure.text = "\n".join(map(_legal, [*sentences(cell), *lines.values()]))
        elif not cell.readings:
            SubElement(case, "skipped", message="Not applicable, as in the baseline.")
        else:
            SubElement(case, "system-out").text = "\n".join(map(_legal, [*lines.values(), *cell.mentions]))
    if not verdict.compared:
        case = SubElement(suite, "testcase", classname="osnip-bench", name="baseline")
        SubElement(case, "failure", type="null", message="The baseline has nothing to compare.")
    for attribute, tag in (("tests", "testcase"), ("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(attribute, str(len(list(suite.iter(tag)))))
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, encoding="unicode")}\n'


def _legal(text: str) -> str:
    """XML cannot hold some characters, even as references, so they are written as escapes."""
    return printable(text).replace("\ufffe", r"\ufffe").replace("\uffff", r"\uffff")
