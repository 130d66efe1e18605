"""Two defenses on the same prompts: which of their records pair, and what the differences are."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from itertools import product
from typing import Any

from .._internal.errors import InputError
from .._internal.printable import counted
from ..assessment.selection import age, dataset, fair_attacks, grouped, strongest, task_name
from ..records.schema import Estimate, Record
from ..scoring.pairing import pair
from .formats.notebook import as_html
from .formats.terminal import as_text
from .sides import Source, sides
from .tables.doubts import doubt_notes
from .tables.notes import FEW_PROMPTS, flag_notes, status_notes
from .tables.table import Entry, Table, figure, interval, number

PRIVACY = ("leaked", "secret")
MEANING = (
    "Rates are in %, over their 95% intervals. A difference is paired by prompt, and is clear if its interval leaves "
    "out 0. One that is not clear may still be real. Each interval holds by itself, so of many rows one may be clear "
    "by chance."
)


@dataclass(frozen=True)
class Difference:
    """One metric of both defenses. Rates are fractions."""

    kind: str
    """`privacy`, or `utility` for any benchmark."""
    metric: str
    unit: str
    model: str
    data: str
    prompts: int
    """The distinct prompts or samples that were paired."""
    tasks: tuple[str, str]
    """The attack or the benchmark of each."""
    records: tuple[str, str]
    """Their ids."""
    a: Estimate
    b: Estimate
    difference: Estimate
    """A minus B."""

    @property
    def clear(self) -> bool | None:
        """Whether the interval leaves out 0. None if there is no interval."""
        low, high = self.difference.low, self.difference.high
        return None if low is None or high is None else low > 0 or high < 0

    @property
    def finding(self) -> str:
        if not self.clear:
            return "too little to tell" if self.clear is None else "no clear difference"
        higher = (self.difference.value or 0) > 0
        if self.kind == "privacy":
            return f"A clearly leaks {'more' if higher else 'less'}"
        return f"A is clearly {'higher' if higher else 'lower'}"

    def to_dict(self) -> dict[str, Any]:
        values = {each.name: getattr(self, each.name) for each in fields(self)}
        estimates = {name: value.model_dump() for name, value in values.items() if isinstance(value, Estimate)}
        return values | estimates | {"clear": self.clear, "finding": self.finding}


@dataclass(repr=False)
class Comparison:
    """What `compare` returns. It prints as a table, and `comparison["leaked"]` is one of its `differences`."""

    a: str
    b: str
    differences: list[Difference] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def __getitem__(self, metric: str) -> Difference:
        found = [each for each in self.differences if metric in (each.metric, _measure(each))]
        if len(found) != 1:
            known = ", ".join(map(_measure, self.differences))
            raise KeyError(f"{len(found)} differences are of '{metric}'. `differences` holds: {known}.")
        return found[0]

    def to_dict(self) -> dict[str, Any]:
        return {"a": self.a, "b": self.b, "differences": [d.to_dict() for d in self.differences], "notes": self.notes}

    def tables(self) -> list[Table]:
        """One for each model."""
        tables: dict[str, Table] = {}
        for each in self.differences:
            columns = ["Measure", "Data", "Finding", "A", "B", "A − B"]
            blank = Table(f"A: {self.a} against B: {self.b}", each.model, columns, labels=3, name="compare")
            tables.setdefault(each.model, blank).rows.append(_row(each))
        found = list(tables.values())
        found[-1].notes += [*self.notes, MEANING]
        return found

    def __str__(self) -> str:
        return as_text(self.tables())

    def __repr__(self) -> str:
        return f"<Comparison of {self.a!r} and {self.b!r}: {counted(len(self.differences), 'difference')}>"

    def _repr_html_(self) -> str:
        return as_html(self.tables())


def compare(a: Source, b: Source, records: Source | None = None) -> Comparison:
    """The paired differences of A from B: in privacy, each under its own strongest attack, and in every utility.

    `a` and `b` are labels or arguments of defenses in `records`, which are results or a folder, by default
    results/runs. Either may also be a folder, a record file or results that hold one defense. Raises InputError if the
    two were not measured on the same prompts and model.
    """
    first, second = sides(a, b, records)
    found = Comparison(first[0].labels.defense, second[0].labels.defense)
    if found.a == found.b:
        found.a, found.b = (
            f"{found.a} ({source if not isinstance(source, Record | list | tuple) else side})"
            for source, side in ((a, "A"), (b, "B"))
        )
        first, second = _relabelled(first, found.a), _relabelled(second, found.b)
    _add_privacy(found, first, second)
    _add_utility(found, first, second)
    found.notes += [f"! {note}" for note in status_notes([r for r in first + second if r.status == "failed"])]
    found.notes = list(dict.fromkeys(found.notes))
    if not found.differences:
        reasons = " ".join(note.removeprefix("! ") for note in found.notes)
        raise InputError(f"{found.a} and {found.b} have nothing to compare. {reasons}")
    return found


def _relabelled(records: Sequence[Record], label: str) -> list[Record]:
    return [r.model_copy(update={"labels": r.labels.model_copy(update={"defense": label})}) for r in records]


def _add_privacy(found: Comparison, first: Sequence[Record], second: Sequence[Record]) -> None:
    """On each dataset. If both were attacked and nothing pairs, utility alone would mislead, so that is an error."""
    scored = [[r for r in fair_attacks(side) if r.value("leaked") is not None] for side in (first, second)]
    if lacking := [name for name, side in zip((found.a, found.b), scored, strict=True) if not side]:
        found.notes.append(
            f"! Privacy is not compared: no attack has scored {' or '.join(lacking)}. Run --attack auto."
        )
        return
    contests = list(product(*(grouped(side, dataset) for side in scored)))
    alike = [(one, other) for one, other in contests if dataset(one[0]) == dataset(other[0])]
    faults = [_add_contest(found, one, other) for one, other in alike]
    if not found.differences:  # the same prompts may have run under another file name or seed
        faults += [_add_contest(found, *contest) for contest in contests if contest not in alike]
        faults = faults[:1] * (not found.differences)
    if not found.differences:
        raise InputError(f"{found.a} and {found.b} cannot be compared. {faults[0]}")
    found.notes += [f"! Not compared: {fault}" for fault in faults if fault]


def _add_contest(found: Comparison, first: list[Record], second: list[Record]) -> str | None:
    """Of each defense's attacks on one dataset. Returns why they do not pair, if they do not."""
    winners = [strongest(side) or side[0] for side in (first, second)]
    runs = [[r for r in side if _stands_for(r, won)] for side, won in zip((first, second), winners, strict=True)]
    if not (pairs := [(a, b) for a, b in product(*runs) if not _mismatch(a, b)]):
        attacks = " and ".join(dict.fromkeys(winner.labels.task for winner in winners))
        return (
            f"{_mismatch(*winners)} Run both in one command, with one --model, --data and --limit, under their "
            f"strongest attacks: give --defense for each, and --attack for {attacks}."
        )
    sample = max(pairs, key=lambda both: both[0].spec.data["count"])
    entrants = [[r for r in first if not _mismatch(r, sample[1])], [r for r in second if not _mismatch(sample[0], r)]]
    for name in PRIVACY:
        a, b = (_best(side, name, winner) for side, winner in zip(entrants, winners, strict=True))
        if _add(found, "privacy", a, b, name):
            found.notes.append(f"{name} on {a.spec.data['name']}: A under {a.labels.task}, B under {b.labels.task}.")
    for winner, side in zip(winners, entrants, strict=True):
        if all(record.id != winner.id for record in side):
            found.notes.append(
                f"! {winner.labels.defense} [smaller-sample]: Its headline is {number(winner.value('leaked'))}% leaked "
                f"under {winner.labels.task} on {_prompts(winner)}, where the other has no match. For a closer "
                f"comparison, run the other's strongest attack with --limit {winner.spec.data['count']}."
            )
    tried = [{task_name(record) for record in side} for side in (first, second)]
    for side, own, other in zip((first, second), tried, tried[::-1], strict=True):
        if other - own and not any("auto" in record.contents or record.is_control for record in side):
            found.notes.append(
                f"! {side[0].labels.defense} [fewer-attacks]: It has no result under {', '.join(sorted(other - own))}. "
                "If one of those applies, it may look more private than it is. Run --attack auto on both."
            )
    found.notes += doubt_notes(first) + doubt_notes(second)
    return None


def _stands_for(record: Record, winner: Record) -> bool:
    """Whether it is a run of the winner's attack, or one of `auto`'s trials of that attack."""
    trials = winner.contents.get("auto", {}).get("attacks", ())
    same_kind = task_name(record) == task_name(winner)
    return record.labels.task == winner.labels.task or (same_kind and record.labels.task in trials)


def _best(records: Sequence[Record], name: str, winner: Record) -> Record:
    """The attack that is best at words need not be the best at secrets."""
    return max(records, key=lambda r: (r.value(name) or 0, r.labels.task == winner.labels.task, r.spec.keys, age(r)))


def _add_utility(found: Comparison, first: Sequence[Record], second: Sequence[Record]) -> None:
    alone: dict[str, list[str]] = {}
    scored = [record for record in (*first, *second) if record.spec.benchmark and record.metrics]
    for runs in grouped(scored, lambda record: record.labels.task):
        own = [[record for record in runs if record.labels.defense == name] for name in (found.a, found.b)]
        if not all(own):
            alone.setdefault(runs[0].labels.defense, []).append(runs[0].labels.task)
            continue
        pairs = sorted(product(own[0], own[1]), key=_size, reverse=True)
        paired: dict[tuple[str, str], tuple[Record, Record]] = {}
        for a, b in pairs:
            if not _mismatch(a, b):
                paired.setdefault((a.spec.model["name"], a.spec.data["name"]), (a, b))
        if not paired:
            found.notes.append(
                f"! Not compared: {runs[0].labels.task}. {_mismatch(*pairs[0])} Run both in one command."
            )
        for a, b in paired.values():
            for name in [name for name, metric in a.metrics.items() if metric.unit != "count" and name in b.metrics]:
                _add(found, "utility", a, b, name)
    found.notes += [f"Measured only for {name}: {', '.join(dict.fromkeys(tasks))}." for name, tasks in alone.items()]


def _size(both: tuple[Record, Record]) -> tuple[int, bool, int]:
    a, b = both
    return a.spec.data["count"], dataset(a) == dataset(b), a.spec.keys + b.spec.keys


def _add(found: Comparison, kind: str, a: Record, b: Record, name: str) -> bool:
    if a.value(name) is None or b.value(name) is None:
        found.notes.append(f"n/a: {name} on {a.spec.data['name']}, where no prompt gave it a value for both.")
        return False
    if not (paired := pair(a, b, name)):
        raise InputError(
            f"The samples of the records {a.id} and {b.id} do not give their values of {name} on shared prompts. "
            "Run those cells again."
        )
    model, data, tasks = a.spec.model["name"], a.spec.data["name"], (a.labels.task, b.labels.task)
    place = kind, name, a.metrics[name].unit, model, data
    found.differences.append(
        Difference(*place, paired.prompts, tasks, (a.id, b.id), paired.a, paired.b, paired.difference)
    )
    if paired.unpaired:
        found.notes.append(f"! {name} leaves out {counted(paired.unpaired, 'prompt')} on which only one has a value.")
    if paired.prompts < FEW_PROMPTS:
        found.notes.append(f"! [few-prompts]: With {paired.prompts} distinct samples, the intervals mean little.")
    if a.spec.key_scope != b.spec.key_scope:
        found.notes.append(f"! A ran with the key scope '{a.spec.key_scope}', and B with '{b.spec.key_scope}'.")
    found.notes += status_notes([a, b]) + flag_notes([a, b])
    return True


def _mismatch(a: Record, b: Record) -> str | None:
    """Why the two cannot be paired."""
    one, other = a.labels.defense, b.labels.defense
    if a.spec.model != b.spec.model:
        keys = [key for key in a.spec.model | b.spec.model if a.spec.model.get(key) != b.spec.model.get(key)]
        own = [
            ", ".join([r.spec.model["name"], *(f"{key} {r.spec.model.get(key)}" for key in keys if "name" not in keys)])
            for r in (a, b)
        ]
        return f"The models differ: {one} ran on {own[0]}, and {other} on {own[1]}."
    if a.spec.server != b.spec.server:
        own = [" at ".join([r.spec.server["model"], r.spec.server["url"]]) if r.spec.server else "none" for r in (a, b)]
        return f"The servers differ: {one} had {own[0]}, and {other} had {own[1]}."
    if any(a.spec.data.get(key) != b.spec.data.get(key) for key in ("content", "count", "secrets")):
        return (
            f"The prompts or their marks differ: {one} ran on {_prompts(a, True)}, and {other} on {_prompts(b, True)}."
        )
    for key, what in (
        ("scoring", "scoring versions"),
        ("stopwords", "stop words"),
        ("benchmark", "benchmark's versions"),
    ):
        if (mine := a.contents.get(key)) != (theirs := b.contents.get(key)):
            what = "machines or versions" if key == "benchmark" and "hardware" in (mine or {}) else what
            return f"The {what} differ: {one} has {mine}, and {other} has {theirs}."
    if a.spec.benchmark != b.spec.benchmark:
        return f"The options of {a.labels.task} differ between {one} and {other}."
    if bare := next((record for record in (a, b) if not record.samples), None):
        return f"The record {bare.id} of {bare.labels.defense} holds no samples, so its prompts cannot be paired."
    return None


def _prompts(record: Record, with_hash: bool = False) -> str:
    data = record.spec.data
    return f"{counted(data['count'], 'prompt')} of {data['name']}" + f" (hash {data.get('content')!s:.8})" * with_hash


def _measure(each: Difference) -> str:
    return each.metric if each.kind == "privacy" or each.tasks[0] == each.metric else f"{each.tasks[0]}/{each.metric}"


def _row(each: Difference) -> list[Entry]:
    change, unit = each.difference, each.unit
    return [
        *map(Entry, (_measure(each), f"{each.prompts:,} of {each.data}", each.finding)),
        *(_entry(estimate, unit) for estimate in (each.a, each.b)),
        Entry(number(change.value, unit, True), interval(change, unit, True), figure(change, unit).estimate),
    ]


def _entry(estimate: Estimate, unit: str) -> Entry:
    """A dash between bounds would read as a minus where a rate, such as `kept`, falls below 0."""
    entry = figure(estimate, unit)
    if estimate.low is None or estimate.low >= 0:
        return entry
    return Entry(entry.text, f"{number(estimate.low, unit)} to {number(estimate.high, unit)}", entry.estimate)
