"""The text around a table's numbers: subtitles, the entries of cells with no result, notes and warnings."""

from collections.abc import Iterable, Iterator, Sequence

from ..._internal.printable import counted
from ...records.schema import Flag, Record
from ...scoring.strongest import winners
from .table import MISSING, Entry, figure, number

WARNING = "! "
"""What a note starts with if it is a warning."""
BY_PATTERN = "secrets marked by pattern"
CONTROL_RECOVERY = 0.95
GAP = 0.2
UNTOUCHED = 0.3
SAME_LENGTH = 0.99
FEW_PROMPTS = 30
_STATUS = {"not_applicable": "n/a", "failed": "failed", "partial": "partial"}


def defense_entry(record: Record) -> Entry:
    return Entry(record.labels.defense, "control" if record.is_control else record.labels.variant)


def status_entry(record: Record) -> Entry:
    """What stands in for a number of a cell that has none."""
    return Entry(_STATUS[record.status])


def metric_entry(record: Record | None, name: str) -> Entry:
    """The metric, or why there is none."""
    if record is None:
        return Entry(MISSING)
    if not record.metrics:
        return status_entry(record)
    return figure(record.metrics[name], record.metrics[name].unit) if name in record.metrics else Entry(MISSING)


def conditions(records: Sequence[Record], noun: str = "sample") -> str:
    """All that records of the same samples share, but for the model's name."""
    return f"{_data(records, noun)} · {serving(records[0])}"


def serving(record: Record) -> str:
    spec = record.spec
    where = _answered(spec.server) if spec.server else f"served in {spec.model['dtype']}"
    parts = [where, f"{spec.model['wire_dtype']} on the wire", f"seed {spec.seed}"]
    return " · ".join(parts + ["one secret for all prompts"] * (spec.key_scope == "user"))


def setting(records: Sequence[Record], noun: str) -> str:
    """The model, the data and the wire."""
    spec = records[0].spec
    scope = ["one secret for all prompts"] * (spec.key_scope == "user")
    scope += [_answered(spec.server)] if spec.server else []
    return " · ".join([spec.model["name"], _data(records, noun), *scope, f"{spec.model['wire_dtype']} on the wire"])


def _answered(server: dict[str, str]) -> str:
    return f"answered by {server['model']} at {server['url']}"


def _data(records: Sequence[Record], noun: str) -> str:
    data, keys = records[0].spec.data, max(record.spec.keys for record in records)
    return f"{data['name']}, {counted(data['count'], noun)}" + f" × {keys} keys" * (keys > 1)


def status_notes(records: Sequence[Record]) -> list[str]:
    """One line for each reason, with the cells that it concerns."""
    cells: dict[tuple[str, str, str | None], list[str]] = {}
    for record in records:
        if record.status != "ok":
            cells.setdefault((_STATUS[record.status], record.labels.task, record.reason), []).append(
                record.labels.defense
            )
    return [f"{status}: {task} on {', '.join(names)}. {reason}" for (status, task, reason), names in cells.items()]


def pattern_notes(records: Sequence[Record]) -> list[str]:
    """For every table that shows Secret."""
    note = f"Secret counts {BY_PATTERN} (--secrets auto), and any that the data marks. No pattern finds names."
    return [note] * any(record.spec.data.get("secrets") for record in records)


def data_notes(records: Sequence[Record]) -> list[str]:
    data = records[0].spec.data
    notes = [f"Only part of {name} was at hand: {share}." for name, share in data.get("partial", {}).items()]
    if len(data.get("mix", {})) > 1:
        notes.append(f"The mix: {', '.join(f'{count} {name}' for name, count in sorted(data['mix'].items()))}.")
    return notes


def warnings_last(notes: Iterable[str]) -> list[str]:
    """The distinct notes."""
    return sorted(dict.fromkeys(notes), key=lambda note: note.startswith(WARNING))


def flag_notes(records: Sequence[Record], stored_only: bool = False) -> list[str]:
    """The flags that cells stored, and those found by comparing them. `records` share a model and data."""
    subjects: dict[Flag, list[str]] = {}
    for record in records:
        for flag in [*record.flags, *(_compared(record, records) if record.spec.attack and not stored_only else [])]:
            subjects.setdefault(flag, []).append(record.labels.defense)
    notes = [f"! {', '.join(dict.fromkeys(names))} [{flag.name}]: {flag.message}" for flag, names in subjects.items()]
    distinct = max((len({sample.group for sample in record.samples}) for record in records), default=0)
    if 0 < distinct < FEW_PROMPTS and not stored_only:
        notes.append(f"! [few-prompts]: With {distinct} distinct samples, the intervals mean little.")
    return notes


def _compared(record: Record, records: Sequence[Record]) -> Iterator[Flag]:
    task, leaked, content = record.labels.task, record.value("leaked"), record.value("content")
    if record.is_control:
        recovered = leaked if record.value("top1") is None else record.value("top1")
        if recovered is not None and recovered < CONTROL_RECOVERY:
            yield Flag(
                "control", f"{task} recovers only {number(recovered)}% with no defense, so its low rates prove little."
            )
        return
    if _is_knn(record) and leaked is not None:
        own = [other for other in records if other.labels.defense == record.labels.defense]
        best = [*winners(own).values()][-1]
        gap = (best.value("leaked") or 0) - max(other.value("leaked") or 0 for other in own if _is_knn(other))
        if gap > GAP:
            yield Flag("beats-knn", f"{best.labels.task} leaks {100 * gap:.0f} points more than knn does.")
    if (record.value("same_length") or 0) >= SAME_LENGTH:
        yield Flag("lengths", "Each vector keeps its token's length, and lengths can identify tokens.")
    if (untouched := record.value("untouched_content") or 0) > UNTOUCHED:
        yield Flag("untouched", f"{number(untouched)}% of the content tokens pass unchanged.")
    if leaked is not None and content is not None and leaked - content > GAP:
        yield Flag("moved", f"Under {task}, Leaked is far above Content: words are moved or respelled, and not hidden.")


def _is_knn(record: Record) -> bool:
    return record.spec.attack is not None and record.spec.attack.name == "knn"
