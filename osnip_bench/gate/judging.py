"""Tests assessments against limits. A pass needs evidence that the secrets are gone, and any doubt blocks it."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from .._internal.errors import suggest
from .._internal.printable import counted
from ..assessment.assess import Assessment, assess
from ..assessment.doubts import OTHER_ATTACKS, Doubt, unsound
from ..assessment.measured import ATTACK_RATES
from ..assessment.selection import grouped
from ..data.conversations import POSITIONS
from ..data.prompts import at_position, position_in, type_key
from ..plugins.benchmark import Measure
from ..records.schema import Metric, Record, scored_rates
from ..report.tables.table import Table, number
from ..scoring.gaffke import prompts_needed
from ..scoring.intervals import estimate
from ..scoring.recovery import VERSION
from ..scoring.worst import HIDDEN, Worst, highest, is_trial, readings, worst
from .breaks import fault_of, grounds_of
from .limits import OF_NAMED_ATTACKS, OF_TOKENS, Limits, scorer_of
from .outputs import Case
from .secrets import SECRET_RATES, out_in_conversations

_NARROWING = ("roles", "column", "sheet", "secrets_column")


@dataclass
class Judgement:
    """Says how some defenses stand against the limits. It is true if all passed."""

    cases: list[Case] = field(default_factory=list)
    """One for each defense and limit, and one for each doubt that blocks a pass."""
    grounds: list[str] = field(default_factory=list)
    """For each defense, what a pass rests on."""

    @property
    def faults(self) -> list[str]:
        """Give a sentence for each limit that may be broken, and for each doubt that blocks a pass."""
        return list(dict.fromkeys(case.failure for case in self.cases if case.failure))

    def __bool__(self) -> bool:
        return not self.faults

    def lines(self) -> list[str]:
        """Give the lines that are printed: the faults, or else what the pass rests on."""
        return [f"Failed: {fault}" for fault in self.faults] or ["Passed: every limit holds.", *self.grounds]

    def table(self) -> Table:
        """Give those lines as a table for a Markdown summary."""
        return Table(f"The gate {'passed' if self else 'failed'}", "", [], 0, notes=self.lines())


def over_limits(
    records: Sequence[Record],
    limits: Mapping[str, float],
    least: Mapping[str, float] | None = None,
    accept: Iterable[str] = (),
) -> list[str]:
    """Return a sentence for each reason why the records do not pass. An empty list is a pass.

    `limits`, `least` and `accept` are `--max`, `--min` and `--accept`. Give the records of a run with `force=True`, as
    one that was reused says nothing of the defense today, and for a limit on words or secrets with the attack
    `auto:thorough=true`. The control is exempt unless it is the only defense.
    """
    accepted = frozenset([accept] if isinstance(accept, str) else accept)
    scored = scored_rates(records)
    checked = Limits(limits, least or {}, accepted)
    if not any(record.spec.scorer for record in records):  # one that failed has left no name of its rates
        for rate in {name.partition("/")[0] for name in checked.on_leaks} - {*ATTACK_RATES, *scored}:
            scorer_of(rate, scored)  # refuses a name that no scorer has
    return judge(records, checked).faults


def judge(records: Sequence[Record], limits: Limits) -> Judgement:
    """Test each defense in the records against the limits."""
    assessments, judgement = assess(records), Judgement()
    named = [assessment for assessment in assessments if _is_judged(assessment)]
    if not (subjects := named or assessments) or not limits:
        judgement.cases.append(Case("limits", "Nothing was measured, or no limit was given.", "missing"))
    for subject in subjects:
        cases = list(_cases(subject, limits, getattr(records, "reused", ())))
        name = _name(subject, [other for other in subjects if other.argument == subject.argument])
        for case in cases:
            case.name, case.failure = f"{name}: {case.name}", case.failure and f"{name}: {case.failure}"
        judgement.cases += cases
        if not any(case.failure for case in cases):
            judgement.grounds.append(f"For {name} {' '.join(_grounds(subject, limits))}")
    return judgement


def _name(subject: Assessment, namesakes: Sequence[Assessment]) -> str:
    """Name a defense, with the conditions that tell it from the others of its name."""
    conditions = subject.conditions
    differing = {name for other in namesakes for name in conditions.differences(other.conditions)}
    name = subject.argument
    if differing - {"key_scope", "known", "sends"}:
        name += f" on {conditions.data}, {conditions.model}"
    if "key_scope" in differing and conditions.key_scope == "user":
        name += " under a long-lived key"
    return name + (f" sent {conditions.sends} times" if "sends" in differing and conditions.sends > 1 else "")


def _is_judged(subject: Assessment) -> bool:
    """The floor is judged only if it was attacked, as a benchmark adds it to a run unasked."""
    return bool(subject.attacks or subject.with_key) if subject.role == "floor" else subject.role != "control"


def _cases(subject: Assessment, limits: Limits, reused: Collection[str]) -> Iterator[Case]:
    relied = [*subject.attacks, *filter(None, map(subject.benchmark, limits.benchmarks))]
    if any(record.id in reused or record.contents.get("scoring") != VERSION for record in relied):
        fault = "its records are from an earlier run, and it may have changed since. Run it with force=True."
        yield Case("fresh records", fault, "stale")
        return
    for name, limit in limits.on_leaks.items():
        yield Case(f"{name} ≤ {limit:g}", _over(subject, name, limit, _readings(subject, name)), "limit")
    for name, (limit, exempt) in _implied(limits.most).items():
        found = _readings(subject, name, "maskable", exempt)
        # Where the limit on whole secrets has no evidence or is broken, this one would only say the same again.
        whole = name.replace("exposed", "secret", 1)
        if not _over(subject, whole, limit, _readings(subject, whole)) and found:
            hint = " A limit on secret holds exposed too. To allow parts of one type, add --max exposed/TYPE=1."
            excess = _over(subject, name, limit, found)
            yield Case(f"{name} ≤ {limit:g}", excess and excess + hint, "limit")
    for name, limit in limits.on_utility.items():
        yield Case(f"{name} ≥ {limit:g}", _under(subject, name, limit), "limit")
    for name, limit in limits.on_breaks.items():
        yield Case(f"{name} {'≤' if name in limits.most else '≥'} {limit:g}", fault_of(subject, name, limit), "limit")
    for doubt in _blocking(subject, limits):
        if doubt.name not in limits.accepted:
            fault = f"[{doubt.name}] {doubt.text} If you have looked into it, add --accept {doubt.name}."
            yield Case(doubt.name, fault, "doubt")


def _blocking(subject: Assessment, limits: Limits) -> Iterator[Doubt]:
    """The limits check for themselves that `auto` ran and works, and those on secrets what the swap test found."""
    on_secrets = any(name.partition("/")[0] in SECRET_RATES for name in limits.most)
    moot = {"fewer-attacks", "control", *(["identifiable"] if on_secrets else [])}
    if not on_secrets:
        moot.add("inferable")
    if not limits.most.keys() & {"leaked", "prompt"}:
        moot.add("paraphrase")
    if not limits.judge_the_defense:
        moot |= OTHER_ATTACKS
    for doubt in subject.doubts:
        if doubt.blocks_pass and doubt.name not in moot:
            yield doubt


def _implied(most: Mapping[str, float]) -> dict[str, tuple[float, list[str]]]:
    """The limits on `exposed` that those on `secret` imply, each with the types and positions that have their own."""
    exempt = [_entry_key(name) for name in most if name.startswith("exposed/")]
    implied = {name.replace("secret", "exposed", 1): limit for name, limit in most.items() if name.startswith("secret")}
    return {
        name: (limit, exempt)
        for name, limit in implied.items()
        if _entry_key(name) not in exempt and "exposed" not in most
    }


def _entry_key(name: str) -> str:
    """Give the type or the position that a limit names. The @ before a position is optional."""
    return type_key(name.partition("/")[2]).removeprefix("@")


def _readings(subject: Assessment, name: str, counted_as: str = "confirmed", exempt: Sequence[str] = ()) -> list[Worst]:
    """The values that a limit tests. Those of secrets leave out what chance matched, and the `exempt` types."""
    rate, slash, kind = name.partition("/")
    if rate == "inferred" and (scored := subject.readings(name)):  # its scorer sees one row, and `secret` all of them
        return scored + _readings(subject, f"secret{slash}{kind}")
    if rate not in SECRET_RATES:
        return subject.readings(name)
    found = []
    for records in grouped(subject.attacks, lambda record: (record.spec.seed, record.identifies)):
        metric = rate if records[0].identifies else f"{rate}_{counted_as}"
        entry = _as_stored(subject, kind)
        narrowed = [_without(_at(record, metric, entry), metric, entry, exempt) for record in records]
        found += readings(narrowed, metric + slash + entry)
    return found


def _as_stored(subject: Assessment, entry: str) -> str:
    """Spell a position with its @, unless the data has a type of that name. All the records must take it alike."""
    key = type_key(entry).removeprefix("@")
    if key not in POSITIONS or (not position_in(entry.strip()) and key in map(type_key, subject.types())):
        return entry
    return at_position(key)


def _at(record: Record, rate: str, entry: str) -> Record:
    """A copy of the swap test's record that has `rate` for a position, as each of its samples stands in one."""
    if not (record.identifies and (position := position_in(entry)) and rate in record.metrics):
        return record
    name, there = f"{rate}/{entry}", [sample for sample in record.samples if sample.position == position]
    samples = [s.model_copy(update={"values": s.values | {name: s.values.get(rate, (0, 0))}}) for s in there]
    return _with_metric(record.model_copy(update={"samples": samples}), name, estimate(samples, name, Measure()))


def _with_metric(record: Record, name: str, metric: Metric) -> Record:
    rate, _, entry = name.partition("/")
    if entry:
        metric = record.metrics[rate].model_copy(update={"by": (record.metrics[rate].by or {}) | {entry: metric}})
    return record.model_copy(update={"metrics": record.metrics | {rate: metric}})


def _without(record: Record, rate: str, entry: str, exempt: Sequence[str]) -> Record:
    """A copy in which `rate`, or its entry for a position, leaves out the secrets of some types and positions."""
    if not exempt or rate not in record.metrics or (entry and not position_in(entry)):
        return record
    samples, name = [], f"{rate}/{entry}" if entry else rate
    types = [kind for kind in record.metrics[rate].by or {} if not position_in(kind)]
    others = [f"{rate}/{kind}" for kind in types if type_key(kind) not in exempt]
    positions = set(exempt) - set(map(type_key, types))
    for sample in record.samples:
        part, whole = (0, 0) if sample.position in positions else sample.values.get(name, (0, 0))
        if positions and sample.position:  # what got out only in such a position counts against no other
            part = min(part, sample.values.get(f"{rate}/{at_position(sample.position)}", (part, 0))[0])
        # One secret can have two types, so taking away those that are left out could take away another secret.
        rest = [sample.values.get(other, (0, 0)) for other in others]
        part, whole = min(part, sum(share[0] for share in rest)), min(whole, sum(share[1] for share in rest))
        samples.append(sample.model_copy(update={"values": {name: (part, whole)}}))
    return _with_metric(record.model_copy(update={"samples": samples}), name, estimate(samples, name, Measure()))


def _over(subject: Assessment, name: str, limit: float, found: Sequence[Worst]) -> str | None:
    """Any attack that shows a rate over the limit fails it. Those that a pass rests on must also rule that out."""
    rate, over = name.partition("/")[0], f"over the limit of {100 * limit:g}%"
    if (top := highest(found)) and top.value > limit:
        if top.record.identifies and rate == "exposed":
            return (
                f"{name} is {number(top.value)}% in the swap test, {over}: what is sent tells the secrets apart "
                "from look-alikes. If that takes a key or table which the server lacks, declare it with keyed=true."
            )
        entry = _as_stored(subject, name.partition("/")[2])
        where = out_in_conversations(top.record, rate, entry) if rate in SECRET_RATES else ""
        return f"{name} is {number(top.value)}% under {top.record.labels.task}, {over}. {where}".rstrip()
    if fault := _lack_of_evidence(subject, rate):
        return fault
    judged = [reading for reading in found if reading.record.identifies == (rate == "identified")]
    judged = [reading for reading in judged if _is_on_all(subject, reading.record, rate)]
    if {reading.record.spec.seed for reading in judged} != set(subject.seeds):
        return f"{name} is undefined, as {_why_undefined(subject, name)}."
    if rate not in ATTACK_RATES and (fault := _blind_scorer(subject, name, limit)):
        return fault
    widest = max(judged, key=lambda reading: reading.metric.high or 1)
    metric, high = widest.metric, widest.metric.high or 1
    if rate == "identified" and high > limit:
        return (
            f"{name} is {number(metric.value)}%, but {counted(metric.n, 'trial')} leave its interval reaching "
            f"{number(high)}%, {over}. Try more secrets, and set the limit well above chance, which is "
            f"{number(metric.floor)}%."
        )
    if limit and high > limit:
        return (
            f"{name} is {number(metric.value)}%, but {widest.record.spec.data['count']} prompts leave its interval "
            f"reaching {number(high)}%, {over}. Even a rate of 0 takes {prompts_needed(limit)} prompts that have one, "
            f"or more if some have several. Give more prompts, or --max {name}=0 to ask that none is seen."
        )
    return None


def _blind_scorer(subject: Assessment, name: str, limit: float) -> str | None:
    """A limit that holds with no defense too says nothing of the defense."""
    rate = name.partition("/")[0]
    found = worst(subject.controls, rate)
    if found is None:
        return f"{rate} has no value with no defense, so nothing shows that its scorer works."
    if found.value <= limit:
        return f"With no defense, {rate} is only {number(found.value)}%, so a low rate proves nothing. Lower the limit."
    return None


def _is_on_all(subject: Assessment, record: Record, rate: str) -> bool:
    """A trial on a few prompts has a wide interval, which says nothing against the run on all of them."""
    if rate not in OF_NAMED_ATTACKS:
        return record.spec.data["count"] >= max(final.contents["auto"]["of"] for final in subject.finalists)
    return rate == "identified" or not is_trial(record, subject.attacks)


def _lack_of_evidence(subject: Assessment, rate: str) -> str | None:
    """Why the attacks that ran could not show that a rate is low."""
    for attacks in grouped(subject.attacks, lambda record: record.spec.seed) or [[]]:
        if fault := (_lack_of_attack if rate in OF_NAMED_ATTACKS else _lack_of_contest)(subject, attacks, rate):
            return fault
    return None


def _lack_of_contest(subject: Assessment, attacks: Sequence[Record], rate: str) -> str | None:
    finalists = [
        record
        for record in attacks
        if (contest := record.contents.get("auto"))
        and "access" not in contest["options"]
        and record.spec.data["count"] == contest["of"]
    ]
    if not finalists:
        if attacks and all(record.status == "failed" for record in attacks):
            return "every attack on it failed, so no limit was checked."
        return f"a limit on {rate} needs the attack auto on all the prompts. Run it with auto:thorough=true."
    faults = [
        unsound(subject, record, ["leaked", rate] if rate in ATTACK_RATES else ["leaked"]) for record in finalists
    ]
    if all(faults):
        return faults[0]
    is_marked = subject.value("secret") is not None
    if is_marked and finalists[0].contents["auto"]["swaps"] and not any(record.identifies for record in attacks):
        return f"a limit on {rate} needs the swap test. Run it with auto:thorough=true."
    seems_hidden = subject.newest.labels.sends_vectors and (subject.value("leaked") or 0) < HIDDEN
    if seems_hidden and subject.utility("kept") is None:
        return "no attack reads its vectors, and kept was not measured, so the model may. Add the benchmark kept."
    return None


def _lack_of_attack(subject: Assessment, attacks: Sequence[Record], rate: str) -> str | None:
    """Each attack that gives the rate must work, as the claim is about each."""
    if rate == "identified" and not any(record.identifies for record in attacks):
        return "identified was not measured. Add --attack dictionary."
    if not any(record.status != "not_applicable" for record in attacks) and rate != "identified":
        return "no attack applies to it without its key, so no limit was checked."
    scored = [record for record in attacks if record.value(rate) is not None and not is_trial(record, attacks)]
    return next(filter(None, (unsound(subject, record, [rate]) for record in scored)), None)


def _why_undefined(subject: Assessment, name: str) -> str:
    rate, _, kind = name.partition("/")
    if rate == "identified":
        reasons = (record.reason for record in subject.attacks if record.identifies and record.reason)
        return f"no such secret was tried. {next(reasons, '')}".strip(". ")
    if rate in OF_TOKENS:
        return "the attack or the data gives no such rate. It counts tokens, as --attack knn does"
    if rate not in (*ATTACK_RATES, *subject.scored):
        return "no scorer gave it. Name one with --scorer, or mend the one that failed"
    if rate == "fact" and not kind:
        return "the data lists no facts. Give its rows a list `facts`"
    if position := position_in(_as_stored(subject, kind)):
        if rate not in SECRET_RATES:
            return "only secret and exposed are counted by position"
        if positions := subject.positions():
            return f"no secret stands in the position {position}. These positions hold some: {', '.join(positions)}"
        if subject.types():
            return "the data has no conversation with a secret, and a plain prompt has no position. Limit secret"
    if rate not in (*SECRET_RATES, "inferred"):
        return "the attack or the data gives no such rate"
    if kind and (types := subject.types()):
        known = [*types, *subject.positions()]
        return f"no secret of these prompts has the type '{kind}'. {suggest(kind, known).rstrip('.')}"
    if dict(subject.conditions.reading).get("secrets") == "auto":
        return "the data marks no secret, and the patterns found none"
    return "the data marks no secret. --secrets auto marks some by pattern"


def _under(subject: Assessment, name: str, limit: float) -> str | None:
    """The twin of `_over`: the lower end of the interval decides, and a limit of 1 asks that no loss is seen."""
    benchmark = name.partition("/")[0]
    record, metric, under = subject.benchmark(benchmark), subject.utility(name), f"under the limit of {100 * limit:g}%"
    if record is None:
        return f"{name} was not measured. Add --benchmark {benchmark}."
    if metric is None or record.status != "ok" or metric.unit != "rate":
        rates = ", ".join(f"{benchmark}/{key}" for key, other in record.metrics.items() if other.unit == "rate")
        return f"{name} is no rate that was measured. {record.reason or f'Its rates are: {rates or None}.'}"
    if subject.finishes and (benchmark in ("kept", "fidelity") or record.labels.has_floor):
        return f"{name} does not see the defense's last step on the answer. Limit agree or lookup in its place."
    if (lowest := min(metric.seeds or [metric.value or 0])) < limit:
        return f"{name} is {number(lowest)}%, {under}."
    if limit < 1 and (metric.low or 0) < limit:
        return (
            f"{name} is {number(metric.value)}%, but {counted(record.spec.data['count'], 'sample')} leave its interval "
            f"reaching {number(metric.low)}%, {under}. Give more prompts."
        )
    return None


def _grounds(subject: Assessment, limits: Limits) -> Iterator[str]:
    parts = []
    if limits.judge_the_defense:
        parts.append(_contest_grounds(subject))
    if named := [name for name in limits.most if name.partition("/")[0] in OF_NAMED_ATTACKS]:
        tasks = dict.fromkeys(found.record.labels.task for name in named for found in subject.readings(name))
        parts.append(f"{', '.join(tasks)} alone for {', '.join(named)}, which says nothing of other attacks")
    parts += [grounds_of(subject, name) for name in limits.on_breaks]
    for name in limits.on_utility:
        if (record := subject.benchmark(name.partition("/")[0])) and (metric := subject.utility(name)):
            parts.append(f"{name} of {number(metric.value)}% on {counted(record.spec.data['count'], 'sample')}")
    yield f"this rests on {'; and on '.join(parts)}."
    if limits.judge_the_defense:
        yield from (doubt.message for doubt in subject.doubts if doubt.name in ("keyed", "few-decoys"))
        if (subject.value("exposed") or 0) > (subject.value("exposed_maskable") or 0) and not any(
            name.startswith("exposed") for name in limits.most
        ):
            yield "Matches that chance gives, or that words outside the marks give, were not counted."
    reading = dict(subject.conditions.reading)
    narrowed = [f"--{name.replace('_', '-')} {reading[name]}" for name in _NARROWING if name in reading]
    narrowed = [flag for flag in narrowed if flag != "--roles all"]
    if reading.get("secrets") == "none":
        narrowed.append("--secrets none")
    if narrowed:
        yield f"You narrowed it with {', '.join(narrowed)}."
    if accepted := dict.fromkeys(doubt.name for doubt in _blocking(subject, limits)):
        yield f"You accepted the doubts: {', '.join(accepted)}."


def _contest_grounds(subject: Assessment) -> str:
    finalists = [record for record in subject.finalists if record.metrics]
    first = max(finalists, key=lambda record: record.spec.data["count"])
    contest, count = first.contents["auto"], first.spec.data["count"]
    prompts = ("a sample of " if contest["limit"] == count else "") + counted(count, "prompt")
    sample = f"{prompts} with {counted(first.metrics['secret'].n // first.spec.keys, 'marked secret')}"
    if not contest["swaps"]:
        return f"reading and decoding {sample}, and on no more: it cannot be run, so a cipher would pass for hidden"
    tasks = ", ".join(dict.fromkeys(record.labels.task for record in finalists))
    swaps = [record.details["swap"] for record in subject.attacks if "swap" in record.details]
    tried = max((sum(swap["tried"].values()) for swap in swaps), default=0)
    swap = f", and on the swap test of {counted(tried, 'secret')}" if tried else ""
    return f"{tasks}, the best of {counted(len(subject.tried), 'attack')}, on {sample}{swap}"
