"""`run --max`: absolute limits on what any attack may recover."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence

from .._internal.errors import InputError, suggest
from ..records.schema import SAMPLING, Record
from ..report.tables.attacks import HEADINGS
from ..report.tables.table import number
from ..scoring.intervals import Z


def parse_limits(arguments: Iterable[str]) -> dict[str, float]:
    """From `secret=0.05` or `secret=5%`. Of two limits on one rate, the lower holds."""
    limits: dict[str, float] = {}
    for item in (item.strip() for argument in arguments for item in argument.split(",")):
        name, _, text = (part.strip() for part in item.partition("="))
        try:
            limit = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
        except ValueError:
            raise InputError(f"--max {item} is not RATE=LIMIT, such as secret=0.05.") from None
        _require_sound(name, limit)
        limits[name] = min(limit, limits.get(name, 1))
    return limits


def over_limits(records: Sequence[Record], limits: Mapping[str, float]) -> list[str]:
    """A sentence for each rate whose interval passes its limit, or that could not be measured. None means a pass.

    The control is exempt unless it is the only defense, and so is an attack that is handed the victim's key.
    """
    for name, limit in limits.items():
        _require_sound(name, limit)
    attacks = [record for record in records if record.spec.attack]
    judged = [record for record in attacks if not record.is_control] or attacks
    if not judged:
        return ["No attack ran, so no limit was checked."]
    fair = [record for record in judged if record.status != "not_applicable" and record.labels.access != "key"]
    attacked = set(map(_subject, fair))
    found = [
        f"{record.labels.defense}: no attack applies to it without its key, so no limit was checked."
        for record in judged
        if _subject(record) not in attacked
    ]
    found += [
        sentence
        for record in _largest(fair)
        for name, limit in limits.items()
        for sentence in _judge(record, name, limit)
    ]
    return list(dict.fromkeys(found))


def _require_sound(name: str, limit: float) -> None:
    if name not in HEADINGS:
        raise InputError(f"--max cannot limit '{name}'. {suggest(name, HEADINGS)}")
    if not 0 < limit < 1:
        raise InputError(
            f"--max {name}={limit:g} must lie between 0 and 1, as in 0.05 or 5%. No sample can show a rate of 0."
        )


def _subject(record: Record) -> tuple[str, str]:
    return record.spec.model["name"], record.labels.defense


def _largest(records: Sequence[Record]) -> list[Record]:
    """`auto` runs a winner twice. Its larger sample holds the smaller one, and alone is judged."""
    by_cell: dict[str, Record] = {}
    for record in sorted(records, key=lambda record: record.spec.data["count"]):
        by_cell[record.spec.model_dump_json(exclude={"data": set(SAMPLING)})] = record
    return list(by_cell.values())


def _judge(record: Record, name: str, limit: float) -> Iterator[str]:
    cell = f"{record.labels.defense} under {record.labels.task}"
    metric = record.metrics.get(name)
    if record.status == "failed":
        yield f"{cell}: the cell failed, so no limit was checked."
    elif metric is None or metric.value is None or metric.high is None:
        why = "the attack or the data gives no such rate"
        if name == "secret":
            tried = record.spec.data.get("secrets")
            why = "the data marks no secret" + (
                ", and --secrets auto found none" if tried else ". --secrets auto marks some by pattern"
            )
        yield f"{cell}: {name} is undefined, as {why}."
    elif metric.value > limit:
        yield f"{cell}: {name} is {number(metric.value)}%, over the limit of {100 * limit:g}%."
    elif metric.high > limit:
        needed = math.ceil(Z**2 * (1 - limit) / limit)  # where Wilson's bound for no hit falls to the limit
        yield (
            f"{cell}: {name} is {number(metric.value)}%, but {record.spec.data['count']} prompts leave its interval "
            f"reaching {number(metric.high)}%, over the limit of {100 * limit:g}%. Even a rate of 0 takes {needed} "
            "prompts that have one; raise --limit, or auto:prompts=N."
        )
