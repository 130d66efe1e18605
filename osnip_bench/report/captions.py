"""The words around a table: what was measured, and what went wrong."""

from collections.abc import Sequence

from ..records.schema import Record
from .table import Entry

_STATUS = {"not_applicable": "n/a", "failed": "failed", "partial": "partial"}


def defense_entry(record: Record) -> Entry:
    return Entry(record.labels.defense, "control" if record.is_control else record.labels.variant)


def status_entries(record: Record, count: int) -> list[Entry]:
    """What stands in for the numbers of a cell that has none."""
    return [Entry(_STATUS[record.status])] * count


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


def data_notes(records: Sequence[Record]) -> list[str]:
    data = records[0].spec.data
    notes = [f"Only part of {name} was at hand: {share}." for name, share in data.get("partial", {}).items()]
    if len(data.get("mix", {})) > 1:
        notes.append(f"The mix: {', '.join(f'{count} {name}' for name, count in sorted(data['mix'].items()))}.")
    return notes
