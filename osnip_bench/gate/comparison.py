"""Compares one cell of a baseline with its rerun."""

from dataclasses import dataclass, field

from ..records.schema import Record
from ..scoring.worst import TEXT_RATES
from .baseline import Baseline, default_tolerance, gated_metrics
from .breaks import AT_LEAST, AT_MOST
from .paths import plugins_of
from .searches import is_search
from .secrets import SECRET_RATES, newly_out

_GOOD_DIRECTION = {
    **dict.fromkeys(("acc", "acc_norm", "agree", "agreement", "kept", "lookup"), 1),
    **dict.fromkeys(("rouge_l", "bertscore", "bertscore_rescaled"), 1),
    **dict.fromkeys(("kl", "ppl", "empty", "truncated"), -1),
    **dict.fromkeys(AT_LEAST, 1),
    **dict.fromkeys((*AT_MOST, "blocked"), -1),
}
_CLEAR_RISE, _CLEAR_RISE_OF_SECRET = 1 / 3, 0.1
"""A larger rise is not put down to a new scoring, however wide the baseline's interval is."""


@dataclass
class Reading:
    """Holds one metric of a cell, as expected and as measured."""

    name: str
    unit: str
    expected: float
    measured: float | None
    tolerance: float
    direction: int = 0
    """1 if more is better, -1 if less is, and 0 if that is unknown."""
    rescored: bool = False
    """A new scoring may be all that moved it."""
    newly_out: bool = False
    """It counts secrets, and more of them are newly out than the cell may have."""

    @property
    def passed(self) -> bool:
        return self.is_within and not self.newly_out

    @property
    def is_within(self) -> bool:
        # The expected value is stored to six digits, which must not decide a move of exactly the tolerance.
        slack = 0 if self.unit == "count" else 5e-6 * abs(self.expected)
        return self.measured is not None and abs(self.measured - self.expected) <= self.tolerance + slack

    @property
    def result(self) -> str:
        if self.measured is None:
            return "null"
        if self.passed:
            return "ok"
        if self.rescored:
            return "rescored"
        rose = self.measured > self.expected
        if self.newly_out or self.direction:
            return "worse" if self.newly_out or rose != (self.direction > 0) else "better"
        return "rose" if rose else "fell"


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
    secrets: list[str] = field(default_factory=list)
    """The sentences that name the secrets that are newly out."""
    may_improve: bool = False
    """It passes if all that moved got better."""

    @property
    def result(self) -> str:
        """Give ok, better, worse, drift, rescored, changed, missing, failed, null, partial or not_applicable."""
        if self.fault:
            return self.fault[0]
        if self.changes:
            return "changed"
        results = {reading.result for reading in self.readings}
        if results & {"rose", "fell"}:
            results.add("drift")
        return next((word for word in ("worse", "null", "drift", "rescored", "better") if word in results), "ok")

    @property
    def passed(self) -> bool:
        return self.result == "ok" or (self.may_improve and self.result == "better")


def compare(expected: Record, measured: Record | str, baseline: Baseline) -> Comparison:
    """Compare a baseline's cell with today's record, which has portable paths, or with why there is none."""
    record = None if isinstance(measured, str) else measured
    readings = [
        Reading(
            name,
            metric.unit,
            metric.value or 0.0,
            record.value(name) if record else None,
            baseline.tolerance(expected, name).around(metric),
            _good_direction(expected, name),
        )
        for name, metric in gated_metrics(expected).items()
    ]
    if record is None:
        return Comparison(expected, None, readings, ("missing", str(measured)))
    comparison = Comparison(expected, record, readings, _fault(expected, record))
    _compare_inputs(comparison, expected, record)
    has_same_data = expected.spec.data.get("content") == record.spec.data.get("content")
    for reading in readings:
        reading.rescored = comparison.rescored and _scoring_explains(expected, reading)
        if reading.name in SECRET_RATES and expected.spec.attack and has_same_data:
            count, sentence = newly_out(expected, record, reading.name)
            reading.newly_out = count > _allowed_out(expected, record, reading)
            # What is out is also exposed, and need not be named twice.
            is_named = any(sentence.endswith(earlier.partition(": ")[2]) for earlier in comparison.secrets)
            if reading.newly_out and not is_named:
                comparison.secrets.append(sentence)
    return comparison


def is_noisy(record: Record) -> bool:
    """Tell whether rounding can decide which secrets get out, as it can wherever vectors are sent."""
    return record.labels.sends_vectors


def is_reference(record: Record) -> bool:
    """Tell whether the cell only shows that an attack or a benchmark works, so that no move of it is for the better."""
    return record.labels.role in ("control", "floor") or record.labels.access == "key"


def _good_direction(record: Record, name: str) -> int:
    if is_reference(record):
        return 0
    return -1 if record.spec.attack else _GOOD_DIRECTION.get(name.partition("/")[0], 0)


def _allowed_out(old: Record, new: Record, reading: Reading) -> float:
    """A text defense may let no new secret out, unless it draws at random and the user has widened the tolerance."""
    metric = old.metrics[reading.name]
    is_widened = reading.tolerance > default_tolerance(old.spec.model["dtype"], reading.name, metric).around(metric)
    is_fixed = any(flag.name in ("ignores-key", "no-new-text") for flag in new.flags)
    if is_noisy(old) or (is_widened and not is_fixed):
        return reading.tolerance * metric.n + 1e-6
    return 0


def _scoring_explains(old: Record, reading: Reading) -> bool:
    """A new scoring moves no rate of tokens, except in a search, where it may lead to other attacks."""
    if not old.spec.attack or not (reading.name in (*TEXT_RATES, "identified") or is_search(old)):
        return False
    # Where the baseline has `identified`, that shows whether the swap test, which adds to `exposed`, now finds more.
    if reading.name == "exposed" and is_search(old) and "identified" in old.metrics:
        return True
    high = old.metrics[reading.name].high
    most = reading.expected + (_CLEAR_RISE_OF_SECRET if reading.name == "secret" else _CLEAR_RISE)
    return is_reference(old) or (reading.measured or 0) <= min(most, 1 if high is None else high)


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
    if "conversations" in new.spec.data.keys() - data.keys():
        comparison.changes.append(f"The data {data['name']} is now read as conversations. --update records that.")
    elif len({data.get("content"), new.spec.data.get("content")} - {None}) > 1:  # its hash would confirm a guess at it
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
    for label, score in old.scores.items():
        today = new.scores[label].contents if label in new.scores else {}
        for name, before in score.contents.items():
            if name != "source":
                differs(f"The {name} of the scorer {label}", before, today.get(name))
            elif before != today.get(name, before):
                comparison.mentions.append(f"The result_version or source of the scorer {label} differs.")
    comparison.rescored = old.contents.get("scoring") != new.contents.get("scoring")


def _short(value: object) -> str:
    """The start of a hash, without the name that may come before it."""
    return str(value).rpartition("@")[2][:12]
