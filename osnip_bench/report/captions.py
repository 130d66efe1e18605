"""The words around a table: what was measured, and what went wrong."""

from collections.abc import Sequence

from ..records.schema import Record
from .table import MISSING, Entry, figure

BY_PATTERN = "secrets marked by pattern"
_STATUS = {"not_applicable": "n/a", "failed": "failed", "partial": "partial"}


def defense_entry(record: Record) -> Entry:
    return Entry(record.labels.defense, "control" if record.is_control else record.labels.variant)


def status_entries(record: Record, count: int) -> list[Entry]:
    """What stands in for the numbers of a cell that has none."""
    return [Entry(_STATUS[record.status])] * count


def metric_entry(record: Record | None, name: str) -> Entry:
    """The metric, or why there is none."""
    if record is None:
        return Entry(MISSING)
    if not record.metrics:
        return status_entries(record, 1)[0]
    return figure(record.metrics[name], record.metrics[name].unit) if name in record.metrics else Entry(MISSING)


def conditions(records: Sequence[Record], noun: str = "sample") -> str:
    """All that records of the same samples share, but for the model's name."""
    spec = records[0].spec
    data = f"{spec.data['name']}, {counted(spec.data['count'], noun)}"
    keys = max(record.spec.keys for record in records)
    return f"{data}{f' × {keys} keys' if keys > 1 else ''} · {serving(records[0])}"


def serving(record: Record) -> str:
    spec = record.spec
    parts = [f"served in {spec.model['dtype']}", f"{spec.model['wire_dtype']} on the wire", f"seed {spec.seed}"]
    return " · ".join(parts + ["one secret for all prompts"] * (spec.key_scope == "user"))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def setting(records: Sequence[Record], noun: str) -> str:
    spec, keys = records[0].spec, max(record.spec.keys for record in records)
    parts = [spec.model["name"], f"{spec.data['name']}, {counted(spec.data['count'], noun)}"]
    if keys > 1:
        parts[-1] += f" × {keys} keys"
    if spec.key_scope == "user":
        parts.append("one secret for all prompts")
    return " · ".join([*parts, f"{spec.model['wire_dtype']} on the wire"])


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
