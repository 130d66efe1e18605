"""Compares one cell of a baseline with its rerun."""

from dataclasses import dataclass, field

from ..records.schema import Record
from ..scoring.recovery import TEXT_RATES
from .baseline import Baseline, gated_metrics
from .paths import plugins_of


@dataclass(frozen=True)
class Reading:
    """One metric of a cell."""

    name: str
    unit: str
    expected: float
    measured: float | None
    tolerance: float

    @property
    def passed(self) -> bool:
        # The expected value is stored to six digits, which must not decide a move of exactly the tolerance.
        slack = 0 if self.unit == "count" else 5e-6 * abs(self.expected)
        return self.measured is not None and abs(self.measured - self.expected) <= self.tolerance + slack

    @property
    def result(self) -> str:
        if self.measured is None:
            return "null"
        return "ok" if self.passed else "rose" if self.measured > self.expected else "fell"


@dataclass
class Comparison:
    expected: Record
    measured: Record | None = None
    readings: list[Reading] = field(default_factory=list)
    fault: tuple[str, str] | None = None
    """A word and a sentence, if the cell is missing, failed or null, or has another status."""
    changes: list[str] = field(default_factory=list)
    """The inputs that are no longer the baseline's: data, checkpoints, models, defaults."""
    mentions: list[str] = field(default_factory=list)
    """Differences that do not fail the cell."""
    rescored: bool = False
    """The baseline has another version of the scoring, which alone may move the rates of words and secrets."""

    @property
    def result(self) -> str:
        """ok, drift, rescored, changed, missing, failed, null, partial or not_applicable."""
        if self.fault:
            return self.fault[0]
        if self.changes:
            return "changed"
        if any(reading.measured is None for reading in self.readings):
            return "null"
        moved = {reading.name for reading in self.readings if not reading.passed}
        return "ok" if not moved else "rescored" if self.rescored and moved <= set(TEXT_RATES) else "drift"

    @property
    def passed(self) -> bool:
        return self.result == "ok"


def compare(expected: Record, measured: Record | str, baseline: Baseline) -> Comparison:
    """`measured` has portable paths, or is the reason why the cell could not run."""
    record = None if isinstance(measured, str) else measured
    readings = [
        Reading(
            name,
            metric.unit,
            metric.value or 0.0,
            record.value(name) if record else None,
            baseline.tolerance(expected, name).around(metric),
        )
        for name, metric in gated_metrics(expected).items()
    ]
    if record is None:
        return Comparison(expected, None, readings, ("missing", str(measured)))
    comparison = Comparison(expected, record, readings, _fault(expected, record))
    _compare_inputs(comparison, expected, record)
    return comparison


def _fault(expected: Record, measured: Record) -> tuple[str, str] | None:
    if measured.status not in ("ok", expected.status) or measured.status == "failed":
        return measured.status, measured.reason or "It gave no reason."
    if measured.status == "ok" and expected.status in ("failed", "not_applicable"):
        return "changed", f"The baseline has it as {expected.status}, and now it runs."
    if measured.status != "not_applicable" and not gated_metrics(expected):
        return "null", "The baseline holds no value for it."
    return None


def _compare_inputs(comparison: Comparison, old: Record, new: Record) -> None:
    def differs(what: str, before: object, after: object) -> None:
        if None not in (before, after) and before != after:
            comparison.changes.append(f"{what} changed: its hash was {_short(before)} and is {_short(after)}.")

    data, model = old.spec.data, old.spec.model
    if len({data.get("content"), new.spec.data.get("content")} - {None}) > 1:  # its hash would confirm a guess at it
        comparison.changes.append(f"The data {data['name']} changed.")
    differs(f"The revision of the model {model['name']}", model["revision"], new.spec.model["revision"])
    for name, what in (("stopwords", "The stop list"), ("public_data", "The public text")):
        differs(f"{what} {data.get(name)}", old.contents.get(name), new.contents.get(name))
    for role, plugin in plugins_of(old).items():
        who, hashes, options = f"the {role} {plugin.name}", new.contents[role], plugins_of(new)[role].options
        for name, before in old.contents[role].items():
            if name != "source":
                value = f" ({plugin.options[name]})" if plugin.options.get(name) else ""
                differs(f"The {name}{value} of {who}", before, hashes.get(name))
            elif before != hashes[name]:
                comparison.mentions.append(f"The result_version or source of {who} differs from the baseline's.")
        for name, before in plugin.options.items():
            if options.get(name, before) != before:
                comparison.changes.append(f"The default of {name} in {who} changed from {before} to {options[name]}.")
    comparison.rescored = old.contents.get("scoring") != new.contents.get("scoring")


def _short(value: object) -> str:
    """The start of a hash, without the name that may come before it."""
    return str(value).rpartition("@")[2][:12]
