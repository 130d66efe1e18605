"""The text around a table's numbers: subtitles, the entries of cells with no result, notes and warnings."""

from collections.abc import Iterable, Sequence

from ..._internal.printable import counted
from ...assessment.assess import Assessment
from ...assessment.doubts import FEW_PROMPTS, Doubt
from ...assessment.pooling import seeds_of
from ...records.schema import Flag, Record
from .table import MISSING, Entry, figure

WARNING = "! "
"""What a note starts with if it is a warning."""
BY_PATTERN = "secrets marked by pattern"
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


def serving(record: Record, seeds: Sequence[int] = ()) -> str:
    """The precision or the server, the wire, and the seeds, which are by default the record's own."""
    spec, seeds = record.spec, seeds or seeds_of(record)
    where = _answered(spec.server) if spec.server else f"served in {spec.model['dtype']}"
    parts = [where, f"{spec.model['wire_dtype']} on the wire", f"seed {'+'.join(map(str, seeds))}"]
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
    repeats = [f"{count} {name}" for count, name in ((keys, "keys"), (len(seeds_of(records[0])), "seeds")) if count > 1]
    return " × ".join([f"{data['name']}, {counted(data['count'], noun)}", *repeats])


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
    return [note] * any(record.spec.data.get("secrets") == "auto" for record in records)


def data_notes(records: Sequence[Record]) -> list[str]:
    data = records[0].spec.data
    notes = [f"Only part of {name} was at hand: {share}." for name, share in data.get("partial", {}).items()]
    if len(data.get("mix", {})) > 1:
        notes.append(f"The mix: {', '.join(f'{count} {name}' for name, count in sorted(data['mix'].items()))}.")
    return notes


def warnings_last(notes: Iterable[str]) -> list[str]:
    """The distinct notes."""
    return sorted(dict.fromkeys(notes), key=lambda note: note.startswith(WARNING))


def doubt_notes(assessments: Iterable[Assessment], blocking: bool | None = None) -> list[str]:
    """A line for each doubt, with the defenses that it is about. `blocking` takes only one of the two kinds."""
    subjects: dict[Doubt, list[str]] = {}
    for assessment in assessments:
        for doubt in assessment.doubts:
            if blocking in (None, doubt.blocks_pass):
                subjects.setdefault(doubt, []).append(assessment.defense)
    ordered = sorted(subjects.items(), key=lambda item: not item[0].blocks_pass)
    return [_warning(names, doubt.name, doubt.text) for doubt, names in ordered]


def flag_notes(records: Sequence[Record], with_size: bool = False) -> list[str]:
    """The flags that these cells stored. `with_size` adds a warning if they rest on few samples."""
    subjects: dict[Flag, list[str]] = {}
    for record in records:
        for flag in record.flags:
            subjects.setdefault(flag, []).append(record.labels.defense)
    notes = [_warning(names, flag.name, flag.message) for flag, names in subjects.items()]
    distinct = max((len({sample.group for sample in record.samples}) for record in records), default=0)
    if with_size and 0 < distinct < FEW_PROMPTS:
        notes.append(f"{WARNING}[few-prompts]: With {distinct} distinct samples, the intervals mean little.")
    return notes


def _warning(defenses: Sequence[str], name: str, text: str) -> str:
    return f"{WARNING}{', '.join(dict.fromkeys(defenses))} [{name}]: {text}"
