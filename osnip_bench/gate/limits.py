"""`run --max`: absolute limits on what any attack may recover. A pass needs evidence; the lack of it is a fault."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from .._internal.errors import InputError, suggest
from .._internal.printable import counted
from ..assessment.selection import grouped, identifies
from ..records.schema import SAMPLING, Metric, Record
from ..report.tables.identified import IDENTIFIED
from ..report.tables.notes import CONTROL_RECOVERY
from ..report.tables.table import number
from ..scoring.intervals import prompts_needed
from ..scoring.recovery import VERSION
from .baseline import ATTACK_RATES

_BY_TYPE = ("secret", "exposed", IDENTIFIED)


def parse_limits(arguments: Iterable[str]) -> dict[str, float]:
    """From `secret=0.05`, `secret=5%` or `secret/email=0`. Of two limits on one rate, the lower holds."""
    limits: dict[str, float] = {}
    for item in (item.strip() for argument in arguments for item in argument.split(",")):
        name, _, text = (part.strip() for part in item.rpartition("="))
        try:
            limit = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
        except ValueError:
            raise InputError(f"--max {item} is not RATE=LIMIT, such as secret=0.05.") from None
        _require_sound(name, limit)
        limits[name] = min(limit, limits.get(name, 1))
    return limits


def over_limits(records: Sequence[Record], limits: Mapping[str, float]) -> list[str]:
    """A sentence for each rate that may pass its limit, or that was not soundly measured. None means a pass.

    The control is exempt unless it is the only defense, and so is an attack that is handed the victim's key. Give the
    records of a run with `force=True`: one that was reused says nothing of the defense today.
    """
    return judge(records, limits)[0]


def judge(records: Sequence[Record], limits: Mapping[str, float]) -> tuple[list[str], list[str]]:
    """The faults, and for each defense a sentence on the attacks that a pass would rest on."""
    for name, limit in limits.items():
        _require_sound(name, limit)
    reused = getattr(records, "reused", ())
    attacks = [record for record in records if record.spec.attack]
    identifying = list(filter(identifies, attacks))
    own = {name: limit for name, limit in limits.items() if name.partition("/")[0] == IDENTIFIED}
    others = {name: limit for name, limit in limits.items() if name not in own}
    faults: list[str] = []
    grounds: list[str] = []
    if others or not own:
        faults, grounds = _judge([record for record in attacks if not identifies(record)], others, "leaked", reused)
    if own:
        measured = {_subject(record) for record in identifying}
        faults += [
            f"{record.labels.defense}: identified was not measured. Add --attack dictionary."
            for record in _judged(attacks)
            if _subject(record) not in measured
        ]
        if identifying or not attacks:
            found, rested = _judge(identifying, own, IDENTIFIED, reused)
            faults, grounds = faults + found, grounds + rested
    return list(dict.fromkeys(faults)), grounds


def _judged(attacks: Sequence[Record]) -> Sequence[Record]:
    return [record for record in attacks if not record.is_control] or attacks


def _subject(record: Record) -> tuple[str, str, str]:
    """A run on other data, or another model, is no evidence for this one."""
    return record.spec.model["name"], record.labels.defense, _data(record)


def _judge(
    attacks: Sequence[Record], limits: Mapping[str, float], main: str, reused: Collection[str]
) -> tuple[list[str], list[str]]:
    """For attacks of one kind, all of which give the rate `main`."""
    faults, grounds = [] if attacks else ["No attack ran, so no limit was checked."], []
    for own in grouped(_judged(attacks), _subject):
        fair = _largest([each for each in own if each.status != "not_applicable" and each.labels.access != "key"])
        fair = [record for record in fair if record.status == "failed" or main in record.metrics]
        doubts = {record.id: _doubt(record, attacks, [main, *limits], reused) for record in fair}
        sound = [record for record in fair if not doubts[record.id]]
        if not fair and main == IDENTIFIED and own[0].status == "not_applicable":
            faults.append(f"{own[0].labels.defense}: identified is undefined. {own[0].reason}")
        elif not fair:
            faults.append(f"{own[0].labels.defense}: no attack applies to it without its key, so no limit was checked.")
        most = max((record.spec.data["count"] for record in sound), default=0)
        relied = [record for record in sound if record.spec.data["count"] == most]
        for record in fair:
            cell = f"{record.labels.defense} under {record.labels.task}"
            if record.status == "failed" or not sound:
                faults.append(f"{cell}: {doubts[record.id]}")
            if record.status != "failed":
                is_relied_on = any(record is each for each in relied)
                found = (fault for item in limits.items() for fault in _faults(record, *item, is_relied_on))
                faults += [f"{cell}: {fault}" for fault in found]
        if relied:
            grounds.append(_grounds(relied))
    return faults, grounds


def _require_sound(name: str, limit: float) -> None:
    rate, slash, kind = name.partition("/")
    if rate not in ATTACK_RATES:
        raise InputError(f"--max cannot limit '{name}'. {suggest(rate, ATTACK_RATES)}")
    if slash and not (kind and rate in _BY_TYPE):
        raise InputError(
            f"--max cannot limit '{name}'. Only secret, exposed and identified have types, as in secret/email=0.01."
        )
    if not 0 <= limit < 1:
        raise InputError(f"--max {name}={limit:g} must be at least 0 and below 1, as in 0.05 or 5%.")


def _data(record: Record) -> str:
    return str({name: value for name, value in record.spec.data.items() if name not in SAMPLING})


def _largest(records: Sequence[Record]) -> list[Record]:
    """`auto` runs a winner twice. Its larger sample holds the smaller one, and alone is judged."""
    by_cell: dict[str, Record] = {}
    for record in sorted(records, key=lambda record: record.spec.data["count"]):
        by_cell[record.spec.model_dump_json(exclude={"data": set(SAMPLING)})] = record
    return list(by_cell.values())


def _doubt(record: Record, attacks: Sequence[Record], names: Sequence[str], reused: Collection[str]) -> str | None:
    """Why a low rate in this cell would prove nothing. The first of `names` is the attack's main rate."""
    if record.status == "failed":
        return "the cell failed, so no limit was checked."
    if record.status == "partial":
        return f"the cell did not finish, so its low rates prove nothing. {record.reason}"
    if record.id in reused or record.contents.get("scoring") != VERSION:
        return "its record is from an earlier run, and the defense may have changed since. Run it with force=True."
    same = record.spec.attack, record.spec.model["name"], _data(record)
    controls = [
        each for each in attacks if each.is_control and (each.spec.attack, each.spec.model["name"], _data(each)) == same
    ]
    if not controls or controls[-1].value(names[0]) is None:
        return "the attack has no result with no defense, so nothing shows that it works."
    for name in (name.partition("/")[0] for name in names):
        if (recovered := controls[-1].value(name)) is not None and recovered < CONTROL_RECOVERY:
            return f"with no defense the attack's {name} is only {number(recovered)}%, so its low rates prove nothing."
    return None


def _faults(record: Record, name: str, limit: float, is_relied_on: bool) -> Iterator[str]:
    """Any attack that shows a rate over the limit fails it. Those that a pass rests on must also rule that out."""
    rate, _, kind = name.partition("/")
    metric, unscored = (_of_type(record.metrics.get(each), kind) for each in (rate, "unscored"))
    over = f"over the limit of {100 * limit:g}%"
    if metric and metric.value is not None and metric.value > limit:
        yield f"{name} is {number(metric.value)}%, {over}."
    elif not is_relied_on:
        return
    elif rate in _BY_TYPE and unscored and unscored.value:
        yield (
            f"{name} leaves out {unscored.value:.0f} of the marked secrets, which lie beyond the model's context or "
            "which its tokenizer drops. Split long prompts, or use another model."
        )
    elif metric is None or metric.high is None:
        yield f"{name} is undefined, as {_why_undefined(record, rate, kind)}."
    elif rate == IDENTIFIED and metric.high > limit:
        yield (
            f"{name} is {number(metric.value)}%, but {counted(metric.n, 'trial')} leave its interval reaching "
            f"{number(metric.high)}%, {over}. Try more secrets, and set the limit well above chance, which is "
            f"{number(metric.floor)}%."
        )
    elif limit and metric.high > limit:
        yield (
            f"{name} is {number(metric.value)}%, but {record.spec.data['count']} prompts leave its interval reaching "
            f"{number(metric.high)}%, {over}. Even a rate of 0 takes about {prompts_needed(limit)} prompts that have "
            f"one, or more if some have several. Give more prompts, or --max {name}=0 to ask that none is seen."
        )


def _of_type(metric: Metric | None, kind: str) -> Metric | None:
    return (metric.by or {}).get(kind) if metric and kind else metric


def _why_undefined(record: Record, rate: str, kind: str) -> str:
    if rate not in _BY_TYPE:
        return "the attack or the data gives no such rate"
    if rate == IDENTIFIED:
        return f"no secret of the type '{kind}' was tried, which takes 16 different values of it"
    if types := record.metrics[rate].by if rate in record.metrics else None:
        return f"no secret of these prompts has the type '{kind}'. {suggest(kind, types).rstrip('.')}"
    tried = record.spec.data.get("secrets")
    hint = ", and --secrets auto found none" if tried else ". --secrets auto marks some by pattern"
    return f"the data marks no secret{hint}"


def _grounds(relied: Sequence[Record]) -> str:
    first, names = relied[0], ", ".join(record.labels.task for record in relied)
    if identifies(first):
        metric = first.metrics[IDENTIFIED]
        tried = f"{counted(metric.n // first.spec.keys, 'secret')} of the types {', '.join(metric.by or {})}"
        return f"For {first.labels.defense}, identified rests on {names}, on {tried}. Another attack may do better."
    prompts = ("a sample of " if first.spec.data.get("limit") == first.spec.data["count"] else "") + counted(
        first.spec.data["count"], "prompt"
    )
    secrets = counted(first.metrics["secret"].n // first.spec.keys, "marked secret")
    doubt = next((flag.message for flag in first.flags if flag.name == "no-new-text"), "Another attack may do better.")
    return f"For {first.labels.defense} this rests on {names}, on {prompts} with {secrets}. {doubt}"
