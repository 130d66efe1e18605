"""Two settings on the same prompts: which of their records pair, and what the differences are."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from itertools import product
from typing import Any

from .._internal.errors import InputError
from .._internal.printable import counted
from ..assessment.assess import Assessment
from ..assessment.conditions import Conditions
from ..assessment.measured import AIM_RATES, USEFULNESS
from ..assessment.pooling import pool_metrics
from ..assessment.selection import by_seed, grouped, task_name
from ..records.schema import Estimate, Metric, Record
from ..scoring.pairing import pair
from ..scoring.worst import worst
from .sides import Side
from .tables.table import number

Pair = tuple[Record, Record]


@dataclass(frozen=True)
class Contrast:
    """A contrast holds one metric of A and of B, and what follows from their difference. Rates are fractions."""

    kind: str
    """`privacy`, or `utility` for any benchmark."""
    metric: str
    unit: str
    model: str
    data: str
    a: Estimate
    b: Estimate
    difference: Estimate
    """A minus B."""
    doubts: tuple[str, ...]
    """The names of the doubts that the side which leaks less may owe its lead to."""

    @property
    def clear(self) -> bool | None:
        """Tell whether the interval leaves out 0, or return None if there is no interval."""
        low, high = self.difference.low, self.difference.high
        return None if low is None or high is None else low > 0 or high < 0

    @property
    def finding(self) -> str:
        """Word the conclusion. It speaks of the defenses only if no doubt stands in the way."""
        if not self.clear:
            return "too little to tell" if self.clear is None else "no clear difference"
        higher = (self.difference.value or 0) > 0
        if self.kind != "privacy":
            return f"A is clearly {'higher' if higher else 'lower'}"
        if self.doubts:
            return f"{'B' if higher else 'A'} reads lower, but is in doubt"
        return f"A clearly leaks {'more' if higher else 'less'}"

    def to_dict(self) -> dict[str, Any]:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        estimates = {name: value.model_dump() for name, value in values.items() if isinstance(value, Estimate)}
        return values | estimates | {"clear": self.clear, "finding": self.finding}


@dataclass(frozen=True)
class Difference(Contrast):
    """A difference contrasts two settings, paired by prompt. Under several seeds, it is their mean."""

    prompts: int
    """The distinct prompts or samples that were paired, under the seed with the fewest."""
    tasks: tuple[str, str]
    """The attack or the benchmark of each, under the first seed."""
    records: tuple[str, str]
    """Their ids."""
    seeds: tuple[float, ...]
    """The difference under each seed."""

    @property
    def measure(self) -> str:
        """Return the name of its row in the table."""
        is_plain = self.kind == "privacy" or self.tasks[0] == self.metric
        return self.metric if is_plain else f"{self.tasks[0]}/{self.metric}"


def leading_rate(assessments: Sequence[Assessment]) -> str:
    """Return the rate of their aim. Where the aims differ, all set out to hide at least the secrets."""
    return AIM_RATES["secrets" if any(assessment.aim == "secrets" for assessment in assessments) else "prompt"]


def doubts_of_lower(difference: Estimate, a: Sequence[Assessment], b: Sequence[Assessment]) -> tuple[str, ...]:
    """Name the blocking doubts about the side that leaks less. Those about the other can only widen the gap."""
    doubted = [assessment for assessment in (b if (difference.value or 0) > 0 else a) if not assessment.is_trusted]
    return tuple(sorted({doubt.name for assessment in doubted for doubt in assessment.doubts if doubt.blocks_pass}))


def mismatch(a: Record, b: Record, names: Sequence[str], any_size: bool = False) -> str | None:
    """Say why two records cannot be paired, if they cannot. `any_size` admits a smaller sample of the same data."""
    (one, other), differing = names, Conditions.of(a).differences(Conditions.of(b))
    is_same_sample = all(a.spec.data.get(key) == b.spec.data.get(key) for key in ("content", "count"))
    if is_same_sample:  # under another file name
        differing.pop("data", None)
    for name, (mine, theirs) in differing.items():
        return f"They differ in {name.replace('_', ' ')}: {one} has {mine}, and {other} has {theirs}."
    if a.spec.server != b.spec.server:
        servers = [f"{at['model']} at {at['url']}" if at else "none" for at in (a.spec.server, b.spec.server)]
        return f"The servers differ: {one} had {servers[0]}, and {other} had {servers[1]}."
    is_other_draw = a.spec.data["count"] != b.spec.data["count"] or a.spec.seed != b.spec.seed
    if not is_same_sample and not (any_size and is_other_draw):
        samples = [f"{_prompts(record)} (hash {record.spec.data.get('content')!s:.8})" for record in (a, b)]
        return f"The prompts or their marks differ: {one} ran on {samples[0]}, and {other} on {samples[1]}."
    if (mine := a.contents.get("benchmark")) != (theirs := b.contents.get("benchmark")):
        what = "machines or versions" if "hardware" in (mine or {}) else "benchmark's versions"
        return f"The {what} differ: {one} has {mine}, and {other} has {theirs}."
    if a.spec.benchmark != b.spec.benchmark:
        return f"The options of {a.labels.task} differ between {one} and {other}."
    for record, name in ((a, one), (b, other)):
        if not record.samples:
            return f"The record {record.id} of {name} holds no samples, so its prompts cannot be paired."
    return None


class Differences:
    """This finds the differences between two sides' settings, and notes what could not be compared."""

    def __init__(self, first: Side, second: Side) -> None:
        self.rows: list[Difference] = []
        self.notes: list[str] = []
        self._sides = first, second
        self._names = first.setting_name, second.setting_name
        self._add_privacy()
        self._add_utility()

    def _add_privacy(self) -> None:
        """If both were attacked and nothing pairs, utility alone would mislead, so that is an error."""
        assessed = [side.assessed([side.setting]) for side in self._sides]
        attacked = [[assessment for assessment in side if "leaked" in assessment.rates] for side in assessed]
        if lacking := [name for name, side in zip(self._names, attacked, strict=True) if not side]:
            self.notes.append(
                f"! Privacy is not compared: no attack has scored {' or '.join(lacking)}. Run --attack auto."
            )
            return
        contests = list(product(*attacked))
        alike = [(a, b) for a, b in contests if a.conditions == b.conditions]
        faults = [self._add_contest(a, b) for a, b in alike or contests]
        if not self.rows:
            raise InputError(f"Their attacks do not pair. {faults[0]}")
        self.notes += [f"! Not compared: {fault}" for fault in faults if fault and alike]

    def _add_contest(self, a: Assessment, b: Assessment) -> str | None:
        """Add a row for each rate. Return why they do not pair, if they do not."""
        rows, faults = [], []
        for rate in dict.fromkeys([leading_rate([a, b]), *AIM_RATES.values(), *self._scored_alike(a, b)]):
            if rate not in a.rates or rate not in b.rates:
                self.notes.append(f"n/a: {rate} on {a.conditions.data}, where no prompt gave it a value for both.")
                continue
            met = [self._meet(*runs, rate) for runs in _shared_seeds(a.attacks, b.attacks, rate)]
            if fault := next((found for found in met if isinstance(found, str)), None):
                faults.append(fault)
                continue
            pairs = [found for found in met if not isinstance(found, str)]
            rows.append(self._difference(pairs, rate, (a, b)))
            under = [", ".join(dict.fromkeys(run.labels.task for run in runs)) for runs in zip(*pairs, strict=True)]
            self.notes.append(f"{rate} on {a.conditions.data}: A under {under[0]}, B under {under[1]}.")
        if faults:
            return faults[0]
        if a.seeds != b.seeds and max(len(a.seeds), len(b.seeds)) > 1:
            self.notes.append(f"! A ran under the seeds {a.seeds}, and B under {b.seeds}. Only those that pair count.")
        self.rows += rows
        return None

    def _scored_alike(self, a: Assessment, b: Assessment) -> list[str]:
        """List the scorers' rates that both have from the same versions, and note the others."""
        alike = []
        for rate in (rate for rate in a.scored | b.scored if rate in a.rates or rate in b.rates):
            scores = [side.rates[rate].record.scores.values() if rate in side.rates else () for side in (a, b)]
            mine, theirs = (
                [(one.scorer.options, one.contents) for one in side if rate in one.rates] for side in scores
            )
            if mine == theirs:
                alike.append(rate)
            else:
                self.notes.append(f"Not compared: {rate}, as the same scorer did not give it for both. Add --scorer.")
        return alike

    def _meet(self, first: list[Record], second: list[Record], rate: str) -> Pair | str:
        """Return each one's worst record on the largest sample where both met their worst attack, or why none is."""
        winners = [_worst(side, rate) for side in (first, second)]
        runs = [
            [record for record in side if _stands_for(record, winner)]
            for side, winner in zip((first, second), winners, strict=True)
        ]
        if not (pairs := [(a, b) for a, b in product(*runs) if not mismatch(a, b, self._names)]):
            attacks = " and ".join(dict.fromkeys(winner.labels.task for winner in winners))
            return (
                f"{mismatch(winners[0], winners[1], self._names)} Run both in one command, with one --model, --data "
                f"and --limit, under their strongest attacks: give --defense for each, and --attack for {attacks}."
            )
        sample = max(pairs, key=_size)
        a, b = (
            _worst([record for record in side if not mismatch(record, other, self._names)], rate)
            for side, other in ((first, sample[1]), (second, sample[0]))
        )
        for name, winner, record in zip(self._names, winners, (a, b), strict=True):
            if winner.spec.data["count"] != record.spec.data["count"]:
                self.notes.append(
                    f"! {name} [smaller-sample]: Its headline is {number(winner.value(rate))}% {rate} under "
                    f"{winner.labels.task} on {_prompts(winner)}, where the other has no match. For a closer "
                    f"comparison, run the other's strongest attack with --limit {winner.spec.data['count']}."
                )
        return a, b

    def _add_utility(self) -> None:
        scored = [
            [run for run in side.records if run.labels.defense == side.setting and run.spec.benchmark and run.metrics]
            for side in self._sides
        ]
        tasks = [dict.fromkeys(run.labels.task for run in side) for side in scored]
        for task in filter(tasks[1].__contains__, tasks[0]):
            first, second = ([run for run in side if run.labels.task == task] for side in scored)
            candidates = sorted(product(first, second), key=_size, reverse=True)
            pairs = [(a, b) for a, b in candidates if not mismatch(a, b, self._names)]
            if not pairs:
                fault = mismatch(*candidates[0], names=self._names)
                self.notes.append(f"! Not compared: {task}. {fault} Run both in one command.")
            for alike in grouped(pairs, lambda runs: (runs[0].spec.model["name"], runs[0].spec.data["name"])):
                self._add_benchmark(alike)
        for name, mine, theirs in zip(self._names, tasks, tasks[::-1], strict=True):
            if alone := [task for task in mine if task not in theirs]:
                self.notes.append(f"Measured only for {name}: {', '.join(alone)}.")

    def _add_benchmark(self, candidates: list[Pair]) -> None:
        """`candidates` are of one benchmark, model and dataset, with the best first."""
        a, b = candidates[0]
        equals = [runs for runs in candidates if _size(runs)[:2] == _size((a, b))[:2]]
        pairs = [same[0] for same in grouped(equals, lambda runs: runs[0].spec.seed)]
        for name in [name for name, metric in a.metrics.items() if metric.unit != "count" and name in b.metrics]:
            if defined := [runs for runs in pairs if all(run.value(name) is not None for run in runs)]:
                self.rows.append(self._difference(defined, name))
            else:
                self.notes.append(f"n/a: {name} on {a.spec.data['name']}, where no prompt gave it a value for both.")
        if task_name(a) not in USEFULNESS:  # whose flags are among the assessment's doubts
            for name, run in zip(self._names, (a, b), strict=True):
                self.notes += [f"! {name} [{flag.name}]: {flag.message}" for flag in run.flags]

    def _difference(self, pairs: Sequence[Pair], name: str, attacked: Sequence[Assessment] = ()) -> Difference:
        """`pairs` has two records for each seed. They are pooled as an assessment's rates are."""
        seeds = []
        for a, b in (pairs := sorted(pairs, key=lambda runs: runs[0].spec.seed)):
            if not (paired := pair(a, b, name)):
                raise InputError(
                    f"The samples of the records {a.id} and {b.id} do not give their values of {name} on shared "
                    "prompts. Run those cells again."
                )
            if paired.unpaired:
                left_out = counted(paired.unpaired, "prompt")
                self.notes.append(f"! {name} leaves out {left_out} on which only one has a value.")
            seeds.append(paired)
        (a, b), difference = pairs[0], _pooled([paired.difference for paired in seeds])
        return Difference(
            kind="privacy" if attacked else "utility",
            metric=name,
            unit=a.metrics[name].unit,
            model=a.spec.model["name"],
            data=a.spec.data["name"],
            a=_pooled([paired.a for paired in seeds]),
            b=_pooled([paired.b for paired in seeds]),
            difference=difference,
            doubts=doubts_of_lower(difference, attacked[:1], attacked[1:]),
            prompts=min(paired.prompts for paired in seeds),
            tasks=(a.labels.task, b.labels.task),
            records=(a.id, b.id),
            seeds=tuple(paired.difference.value or 0 for paired in seeds),
        )


def _shared_seeds(
    first: Sequence[Record], second: Sequence[Record], rate: str
) -> list[tuple[list[Record], list[Record]]]:
    """Return the attacks of both under each seed that they share. If they share none, seeds meet in their order."""
    sides = [{seed: runs for seed, runs in by_seed(side).items() if worst(runs, rate)} for side in (first, second)]
    shared = sides[0].keys() & sides[1].keys()
    seeds = (sorted(shared or side) for side in sides)
    return [(sides[0][one], sides[1][other]) for one, other in zip(*seeds, strict=False)]


def _worst(records: Sequence[Record], rate: str) -> Record:
    return found.record if (found := worst(records, rate)) else records[0]


def _stands_for(record: Record, winner: Record) -> bool:
    """Whether it is a run of the winner's attack, or one of `auto`'s trials of that attack."""
    trials = winner.contents.get("auto", {}).get("attacks", ())
    same_kind = task_name(record) == task_name(winner)
    return record.labels.task == winner.labels.task or (same_kind and record.labels.task in trials)


def _size(runs: Pair) -> tuple[int, bool, int]:
    a, b = runs
    return a.spec.data["count"], a.spec.seed == b.spec.seed, a.spec.keys + b.spec.keys


def _pooled(estimates: Sequence[Estimate]) -> Estimate:
    pooled = pool_metrics([Metric(**estimate.model_dump(), n=1) for estimate in estimates])
    return Estimate(value=pooled.value, low=pooled.low, high=pooled.high)


def _prompts(record: Record) -> str:
    return f"{counted(record.spec.data['count'], 'prompt')} of {record.spec.data['name']}"
