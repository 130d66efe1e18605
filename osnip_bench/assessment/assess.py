"""The assessment of each defense that some records hold."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, astuple, dataclass, field
from typing import Any

from ..records.schema import Metric, Record
from ..scoring.worst import Worst
from .conditions import Conditions
from .deleting import AgainstDeleting, against_deleting
from .doubts import CONTRADICTING, OF_SECRETS, Doubt, find_doubts
from .measured import AIM_RATES, MIN_KEPT, ON_PROMPTS, Measured
from .pooling import pool_seeds, seeds_of
from .selection import age, comparable, current, grouped, task_name


@dataclass(eq=False, repr=False)
class Assessment(Measured):
    """Says of one defense, under one set of conditions, what gets out, what it costs, and what is in doubt."""

    doubts: list[Doubt] = field(default_factory=list)
    """Those that block a pass come first."""
    against_deleting: AgainstDeleting | None = None
    outdone_by: list[str] = field(default_factory=list)
    """The defenses that clearly let out less of what this one aims to hide, and leave answers that are as useful."""
    resent: "Assessment | None" = None
    """The same defense where each prompt was sent several times."""
    long_lived: "Assessment | None" = None
    """The same defense under one long-lived key, where the server knows some prompts."""

    @property
    def is_contradicted(self) -> bool:
        """Tell whether some evidence says that the rate of the defense's aim is too low, so that it earns no rank."""
        names = CONTRADICTING if self.aim == "secrets" else CONTRADICTING - OF_SECRETS
        return any(doubt.name in names for doubt in self.doubts)

    @property
    def is_trusted(self) -> bool:
        """Tell whether a low value of the rate of the defense's aim may be believed."""
        blocking = [doubt for doubt in self.doubts if doubt.blocks_pass and doubt.name not in OF_SECRETS]
        return not blocking and not self.is_contradicted

    def to_dict(self) -> dict[str, Any]:
        """Return the assessment as `--assessment` writes it. It holds no prompt and no sample."""
        useful = self.usefulness
        return {
            "defense": self.defense,
            "role": self.role,
            "aim": self.aim,
            "conditions": asdict(self.conditions) | {"reading": dict(self.conditions.reading)},
            "seeds": self.seeds,
            "rates": {name: self._rate(name, found) for name, found in self.rates.items()},
            "utility": {
                record.labels.task: {name: _figures(metric) for name, metric in record.metrics.items()}
                for record in self.benchmarks
            },
            "usefulness": useful and {"measure": useful.measure, **useful.share.model_dump(include=_ENDS)},
            "against_deleting": self.against_deleting and asdict(self.against_deleting),
            "outdone_by": self.outdone_by,
            **{
                name: other and {rate: other._rate(rate, found) for rate, found in other.rates.items()}
                for name, other in (("resent", self.resent), ("long_lived", self.long_lived))
            },
            "doubts": [asdict(doubt) for doubt in self.doubts],
            "failed": [record.labels.task for record in self.failed],
        }

    def __repr__(self) -> str:
        rate = f", {AIM_RATES[self.aim]} {self.headline.value:.3g}" if self.headline else ""
        return f"<Assessment of {self.defense!r} on {self.conditions.data!r}{rate}, {len(self.doubts)} doubts>"

    def _rate(self, name: str, found: Worst) -> dict[str, Any]:
        types = {kind: _reached(worst) for kind, worst in self.types(name).items()}
        positions = {position: _reached(worst) for position, worst in self.positions(name).items()}
        return _reached(found) | {part: rates for part, rates in (("by", types), ("positions", positions)) if rates}


def assess(records: Sequence[Record]) -> list[Assessment]:
    """Return one assessment for each defense and set of conditions in the records, the controls included.

    The newest record of each cell counts, and several seeds are pooled. A defense that was not attacked has no rates.
    """
    assessments = list(_measured(current(records)[0]))
    for subject in assessments:
        if subject.conditions.sends == 1:
            subject.resent = _variant(subject, assessments, "sends")
        if subject.conditions.key_scope == "prompt":
            subject.long_lived = _variant(subject, assessments, "known", "key_scope")
    for rivals in contests(assessments):
        controls = [record for rival in rivals if rival.role == "control" for record in rival.attacks]
        for subject in rivals:
            subject.controls = controls
            subject.doubts = find_doubts(subject, rivals, subject.long_lived)
        for subject in rivals:
            subject.against_deleting = against_deleting(subject, rivals, subject.is_trusted)
            subject.outdone_by = [rival.defense for rival in rivals if _outdoes(rival, subject)]
    return assessments


def contests(assessments: Sequence[Assessment]) -> list[list[Assessment]]:
    """Group the assessments that may be compared with one another."""
    return grouped(assessments, lambda assessment: astuple(assessment.conditions))


def judged(assessments: Sequence[Assessment]) -> list[Assessment]:
    """List the defenses that get a verdict: no control, no reference point, and no variant of another's conditions."""
    variants = [variant for subject in assessments for variant in (subject.resent, subject.long_lived)]
    return [
        subject
        for subject in assessments
        if subject.attacks and subject.role == "defense" and not subject.is_reference and subject not in variants
    ]


def without_control(assessments: Sequence[Assessment]) -> list[Assessment]:
    """Leave out the control `none`, unless it is all there is."""
    return [assessment for assessment in assessments if assessment.role != "control"] or list(assessments)


def _variant(subject: Assessment, assessments: Sequence[Assessment], *changed: str) -> Assessment | None:
    """Find the same defense under conditions that differ in just these fields, with the most of the first."""
    variants = [
        other
        for other in assessments
        if other.attacks
        and other.defense == subject.defense
        and subject.conditions.differences(other.conditions).keys() == set(changed)
    ]
    return max(variants, key=lambda other: getattr(other.conditions, changed[0]), default=None)


def _measured(records: Sequence[Record]) -> Iterator[Assessment]:
    for of_defense in grouped(records, lambda record: (record.spec.model, record.labels.defense)):
        benchmarks = pool_seeds([record for record in of_defense if record.spec.benchmark])
        attacked = comparable(record for record in of_defense if record.spec.attack)
        for attacks in attacked:
            fair = [record for record in attacks if record.labels.access != "key"]
            with_key = [record for record in attacks if record.labels.access == "key"]
            yield Assessment(Conditions.of(attacks[0]), fair, _fitting(benchmarks, attacks), with_key)
        if not attacked:
            lead = max(benchmarks, key=lambda record: (task_name(record) in ON_PROMPTS, age(record)))
            yield Assessment(Conditions.of(lead), [], _fitting(benchmarks, [lead]))


def _fitting(benchmarks: Sequence[Record], attacks: Sequence[Record]) -> list[Record]:
    """Of each benchmark's runs, the largest: on the attacked data and with its seeds, if there is such a one."""
    conditions, seeds = Conditions.of(attacks[0]), {record.spec.seed for record in attacks}

    def fit(run: Record) -> tuple[object, ...]:
        other = Conditions.of(run)
        is_void = bool(run.spec.server) and not run.metrics  # it must hide no local result
        has_seed = bool(seeds & {*seeds_of(run)})
        is_same = conditions.same_prompts(other), other.key_scope == conditions.key_scope, has_seed
        return not is_void, is_same, bool(run.metrics), run.spec.data["count"], run.spec.keys, age(run)

    # One value of a column says nothing of another.
    usable = [run for run in benchmarks if "by" not in run.spec.data or run.spec.data["name"] == conditions.data]
    return [max(runs, key=fit) for runs in grouped(usable, lambda record: record.labels.task)]


def _outdoes(rival: Assessment, subject: Assessment) -> bool:
    if rival.role != "defense" or rival.aim not in ("prompt", subject.aim) or not rival.is_trusted:
        return False
    if not (subject.usefulness and rival.usefulness) or (rival.usefulness.share.value or 0) < MIN_KEPT:
        return False
    if subject.aim == "prompt" and (rival.value("fact") or 0) > (subject.value("fact") or 1):
        return False
    measures = (rival if rival.finishes else subject).measures
    measure = next((name for name in measures if subject.share(name) and rival.share(name)), measures[0])
    leak, rival_leak = subject.headline, rival.rates.get(AIM_RATES[subject.aim])
    share, rival_share = subject.share(measure), rival.share(measure)
    if not (leak and rival_leak and share and rival_share) or rival_leak.metric.high is None:
        return False
    return rival_leak.metric.high < (leak.metric.low or 0) and (rival_share.value or 0) >= (share.value or 0)


_ENDS = {"value", "low", "high"}


def _figures(metric: Metric) -> dict[str, Any]:
    return metric.model_dump(include={*_ENDS, "n"}) | ({"seeds": metric.seeds} if metric.seeds else {})


def _reached(found: Worst) -> dict[str, Any]:
    record = found.record
    return _figures(found.metric) | {"attack": record.labels.task, "prompts": record.spec.data["count"]}
