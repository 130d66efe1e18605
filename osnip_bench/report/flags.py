"""Warnings under a table: those that the cells stored, and those that come from comparing them."""

from collections.abc import Iterator, Sequence

from ..records.schema import Flag
from ..records.schema import Record
from ..scoring.strongest import winners
from .table import number

CONTROL_RECOVERY = 0.95
GAP = 0.2
UNTOUCHED = 0.3
SAME_LENGTH = 0.99
FEW_PROMPTS = 30


def flag_notes(records: Sequence[Record], stored_only: bool = False) -> list[str]:
    """`records` share a model and data."""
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
