"""What was measured of one defense under one set of conditions."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from ..data.conversations import POSITIONS
from ..data.prompts import at_position, position_in
from ..records.schema import Aim, Estimate, Metric, Record, Role, scored_rates
from ..scoring.worst import FAIR_LEVELS, RATES, Worst, is_finalist, readings, worst
from .conditions import Conditions
from .naming import argument
from .pooling import pool_metrics
from .selection import age, by_seed, is_reference, task_name

AIM_RATES: dict[Aim, str] = {"prompt": "leaked", "secrets": "secret"}
ATTACK_RATES = (*RATES, "identified")
MIN_KEPT = 0.5
"""A defense that leaves less of the answers' usefulness is too lossy to be ranked or recommended."""
USEFULNESS = ("kept", "agree", "lookup")
ON_PROMPTS = (*USEFULNESS, "fidelity", "breaks")
"""The benchmarks that read the run's own prompts, and so can rest on the data that was attacked."""


class Usefulness(NamedTuple):
    """Says what is left of the answers, as a share of what they are with no defense."""

    measure: str
    """One of `Measured.measures`."""
    share: Estimate


@dataclass(eq=False, repr=False)
class Measured:
    """Holds a defense's records, and gives the figures that follow from them alone."""

    conditions: Conditions
    attacks: list[Record]
    """Every attack on it, under every seed. None holds the victim's key."""
    benchmarks: list[Record]
    """The one run of each benchmark that stands for it, pooled over the seeds."""
    with_key: list[Record] = field(default_factory=list)
    """The attacks that were handed the victim's key. They are controls, and count towards nothing."""
    controls: list[Record] = field(default_factory=list)
    """The attacks under the same conditions with no defense."""

    @cached_property
    def newest(self) -> Record:
        """Return the defense's latest record, which gives its name and its aim."""
        return max(self.attacks or self.with_key or self.benchmarks, key=age)

    @property
    def defense(self) -> str:
        """Return the defense's name in tables."""
        return self.newest.labels.defense

    @property
    def argument(self) -> str:
        """Return what `--defense` takes to give this defense."""
        return argument(self.newest)

    @property
    def role(self) -> Role:
        """Return `defense`, or for those that others are compared with, `control`, `floor` or `deleting`."""
        return self.newest.labels.role

    @property
    def aim(self) -> Aim:
        """Return what the defense sets out to hide: the whole `prompt`, or the marked `secrets`."""
        return self.newest.labels.aim

    @property
    def is_reference(self) -> bool:
        """Tell whether the defense's records came with the package."""
        return is_reference(self.newest)

    @property
    def seeds(self) -> list[int]:
        """List the seeds that the rates are pooled over."""
        return sorted({record.spec.seed for record in self.attacks})

    @property
    def failed(self) -> list[Record]:
        """List the records of the defense's cells that failed."""
        return [record for record in (*self.attacks, *self.benchmarks) if record.status == "failed"]

    @property
    def finalists(self) -> list[Record]:
        """List the records of the attacks that `auto` went on with after its trials."""
        return list(filter(is_finalist, self.attacks))

    @property
    def tried(self) -> list[str]:
        """List the attacks, with their options, that gave a text to score."""
        return sorted({record.labels.task for record in self.attacks if record.value("leaked") is not None})

    @property
    def scored(self) -> dict[str, str]:
        """Give the rates that scorers added, each with its row in the verdict."""
        return scored_rates(self.attacks)

    def tells(self, rate: str) -> bool:
        """Tell whether a scorer's rate is clearly above what chance gives."""
        found = self.rates.get(rate)
        return found is not None and (found.metric.low or 0) > (found.metric.floor or 0)

    @cached_property
    def rates(self) -> dict[str, Worst]:
        """Give each rate that is defined, at its worst over the attacks."""
        return {name: found for name in (*ATTACK_RATES, *self.scored) if (found := self.worst(name))}

    @property
    def headline(self) -> Worst | None:
        """Return the rate of the defense's aim: `leaked` for the whole prompt, and `secret` for the secrets."""
        return self.rates.get(AIM_RATES[self.aim])

    @property
    def lead(self) -> Record:
        """Return the record that says on which sample it was judged."""
        found = self.headline or self.rates.get("leaked")
        return found.record if found else self.newest

    def worst(self, rate: str, access: str = FAIR_LEVELS[-1]) -> Worst | None:
        """Find a rate's worst value, as of `secret/email`, over the attacks that need at most that access."""
        barred = FAIR_LEVELS[FAIR_LEVELS.index(access) + 1 :]
        allowed = [record for record in self.attacks if record.labels.access not in barred]
        of_seeds = [found for records in by_seed(allowed).values() if (found := worst(records, rate))]
        if not of_seeds:
            return None
        highest = max(of_seeds, key=lambda found: found.value)
        return Worst(pool_metrics([found.metric for found in of_seeds]), highest.record)

    def value(self, rate: str) -> float | None:
        """Return the worst value of a rate, from 0 to 1, or None if no attack defines it."""
        return found.value if (found := self.rates.get(rate) or self.worst(rate)) else None

    def is_worsened_in(self, other: "Measured") -> bool:
        """Tell whether, under other conditions, the rate of its aim or of the secrets lies above its interval here."""
        pairs = ((self.rates.get(rate), other.value(rate)) for rate in (AIM_RATES[self.aim], "secret"))
        return any(own and value and value > (own.metric.high or own.value) for own, value in pairs)

    def readings(self, rate: str) -> list[Worst]:
        """List every value of a rate that counts, under every seed. `worst` takes the highest of each seed."""
        return [reading for records in by_seed(self.attacks).values() for reading in readings(records, rate)]

    def types(self, rate: str = "secret") -> dict[str, Worst]:
        """Give the worst value of a rate for each type of secret."""
        metrics = [record.metrics[rate] for record in self.attacks if rate in record.metrics]
        kinds = sorted({kind for metric in metrics for kind in metric.by or {} if not position_in(kind)})
        return {kind: found for kind in kinds if (found := self.worst(f"{rate}/{kind}"))}

    def positions(self, rate: str = "secret") -> dict[str, Worst]:
        """Give the worst value of a rate for each position in a conversation that holds secrets."""
        return {name: found for name in POSITIONS if (found := self.worst(f"{rate}/{at_position(name)}"))}

    def control(self, attack: Record) -> Record | None:
        """Find the record of the same attack with no defense."""
        same = [record for record in self.controls if record.labels.task == attack.labels.task and record.metrics]
        return max(same, key=lambda run: (run.spec.seed == attack.spec.seed, run.spec.data["count"]), default=None)

    def benchmark(self, name: str) -> Record | None:
        """Find the record of the benchmark of that name."""
        runs = [record for record in self.benchmarks if task_name(record) == name]
        return max(runs, key=lambda run: (bool(run.metrics), run.spec.data["count"], age(run)), default=None)

    def utility(self, name: str) -> Metric | None:
        """Find a benchmark's metric, if it has a value: `kept`, `lookup`, or one such as `latency/perturb_ms`."""
        benchmark, _, metric = name.partition("/")
        record = self.benchmark(benchmark)
        found = record.metric(metric or benchmark) if record else None
        return found if found and found.value is not None else None

    @property
    def finishes(self) -> bool:
        """Tell whether the defense has a last step of its own on the answer."""
        return any(record.labels.finishes for record in (*self.attacks, *self.benchmarks))

    @property
    def answers_alone(self) -> bool:
        """Tell whether that step has a local model which reads the raw prompt."""
        return self.newest.labels.answers_alone

    @property
    def ignores_key(self) -> bool:
        """Tell whether it sent the same under every key that `auto` tried."""
        return any(flag.name == "ignores-key" for record in self.finalists for flag in record.flags)

    @property
    def measures(self) -> tuple[str, ...]:
        """List the measures of usefulness that can stand for it, best first.

        `kept` needs logits, which a server does not give, and skips a defense's last step on the answer. A local
        model that reads the raw prompt gets a high `agree` even if nothing is sent.
        """
        if self.answers_alone:
            return "kept", "lookup"
        if self.finishes:
            return "agree", "lookup"
        return ("agree", "kept") if any(record.spec.server for record in self.benchmarks) else ("kept", "agree")

    @property
    def usefulness(self) -> Usefulness | None:
        """Return the measure of usefulness that the defense is ranked by, if one was taken."""
        return next((Usefulness(name, share) for name in self.measures if (share := self.share(name))), None)

    def share(self, measure: str) -> Estimate | None:
        """Return `kept`, `agree` or `lookup` as a share of its value with no defense."""
        metric = self.utility(measure)
        if metric is None or measure != "lookup":
            return metric
        if self.role == "control":
            return Estimate(value=1, low=1, high=1)
        if not metric.baseline or metric.difference is None:
            return None
        ends = (metric.difference.value, metric.difference.low, metric.difference.high)
        value, low, high = (None if end is None else max(0, 1 + end / metric.baseline) for end in ends)
        return Estimate(value=value, low=low, high=high)

    def is_on_other_data(self, benchmark: Record) -> bool:
        """Tell whether a benchmark that could have read the attacked prompts read others."""
        return task_name(benchmark) in ON_PROMPTS and not self.conditions.same_prompts(Conditions.of(benchmark))
