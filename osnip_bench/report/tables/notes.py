"""The text around a table's numbers: subtitles, the entries of cells with no result, notes and warnings."""

from collections.abc import Iterable, Sequence

from ..._internal.printable import counted
from ...assessment.assess import Assessment
from ...assessment.doubts import FEW_PROMPTS
from ...assessment.pooling import seeds_of
from ...assessment.selection import grouped
from ...records.schema import Record, Spec
from .table import MISSING, Entry, figure

WARNING = "! "
"""What a note starts with if it is a warning."""
BY_PATTERN = "secrets marked by pattern"
_KEY_SCOPE = {"prompt": [], "user": ["one secret for all prompts"]}
_STATUS = {"not_applicable": "n/a", "failed": "failed", "partial": "partial"}


def defense_entry(record: Record) -> Entry:
    return Entry(record.labels.defense, "control" if record.is_control else record.labels.variant)


def status_entry(record: Record) -> Entry:
    """Show the status of a cell in place of the number that it lacks."""
    return Entry(_STATUS[record.status])


def metric_entry(record: Record | None, name: str) -> Entry:
    """Show the metric, or why there is none."""
    if record is None:
        return Entry(MISSING)
    if not record.metrics:
        return status_entry(record)
    return figure(record.metrics[name], record.metrics[name].unit) if name in record.metrics else Entry(MISSING)


def conditions(records: Sequence[Record], noun: str = "sample") -> str:
    """Word all that records of the same samples share, but for the model's name."""
    return f"{_data(records, noun)} · {serving(records[0])}"


def serving(record: Record, seeds: Sequence[int] = ()) -> str:
    """Word the precision or the server, the wire, and the seeds, which are by default the record's."""
    spec, seeds = record.spec, seeds or seeds_of(record)
    where = _answered(spec.server) if spec.server else f"served in {spec.model['dtype']}"
    parts = [where] if record.has_model else []
    parts += [f"{spec.model['wire_dtype']} on the wire", f"seed {'+'.join(map(str, seeds))}"]
    return " · ".join(parts + remembered(spec))


def setting(records: Sequence[Record], noun: str) -> str:
    """Word the model, the data and the wire."""
    spec = records[0].spec
    scope = remembered(spec) + ([_answered(spec.server)] if spec.server else [])
    return " · ".join([spec.model["name"], _data(records, noun), *scope, f"{spec.model['wire_dtype']} on the wire"])


def remembered(spec: Spec) -> list[str]:
    """Word what the server has beyond one copy of each prompt, under a key of its own."""
    known = [counted(spec.known, "known prompt")] if spec.known else []
    return _KEY_SCOPE[spec.key_scope] + known + ([f"each sent {spec.sends} times"] if spec.sends > 1 else [])


def _answered(server: dict[str, str]) -> str:
    return f"answered by {server['model']} at {server['url']}"


def _data(records: Sequence[Record], noun: str) -> str:
    data, keys = records[0].spec.data, max(record.spec.keys for record in records)
    repeats = [f"{count} {name}" for count, name in ((keys, "keys"), (len(seeds_of(records[0])), "seeds")) if count > 1]
    size = counted(data["count"], noun)
    if "conversations" in data:
        size = f"{counted(data['count'], 'text')} of {counted(data['conversations'], 'conversation')}"
    return " × ".join([f"{data['name']}, {size}", *repeats])


def status_notes(records: Sequence[Record]) -> list[str]:
    """Word each reason for a missing or partial result once, with the cells that it concerns."""
    unfinished = (record for record in records if record.status != "ok")
    return [
        f"{_STATUS[same[0].status]}: {same[0].labels.task} on {', '.join(r.labels.defense for r in same)}. "
        f"{same[0].reason}"
        for same in grouped(unfinished, lambda record: (record.status, record.labels.task, record.reason))
    ]


def pattern_notes(records: Sequence[Record]) -> list[str]:
    """Say that patterns marked secrets, if they did. Every table that shows Secret needs this."""
    note = f"Secret counts {BY_PATTERN} (--secrets auto), and any that the data marks. No pattern finds names."
    return [note] if any(record.spec.data.get("secrets") == "auto" for record in records) else []


def data_notes(records: Sequence[Record]) -> list[str]:
    data = records[0].spec.data
    notes = [f"Only part of {name} was at hand: {share}." for name, share in data.get("partial", {}).items()]
    if len(data.get("mix", {})) > 1:
        notes.append(f"The mix: {', '.join(f'{count} {name}' for name, count in sorted(data['mix'].items()))}.")
    return notes


def warnings_last(notes: Iterable[str]) -> list[str]:
    """List the distinct notes, with the warnings last."""
    return sorted(dict.fromkeys(notes), key=lambda note: note.startswith(WARNING))


def doubt_notes(assessments: Iterable[Assessment], blocking: bool | None = None) -> list[str]:
    """Word each doubt once, with the defenses that it is about. `blocking` takes only one of the two kinds."""
    doubts = [(subject.defense, doubt) for subject in assessments for doubt in subject.doubts]
    doubts.sort(key=lambda entry: not entry[1].blocks_pass)
    return warning_notes((name, d.name, d.text) for name, d in doubts if blocking in (None, d.blocks_pass))


def flag_notes(records: Sequence[Record], with_size: bool = False) -> list[str]:
    """Word the flags that these cells stored. `with_size` adds a warning if they rest on few samples."""
    notes = warning_notes((r.labels.defense, flag.name, flag.message) for r in records for flag in r.flags)
    distinct = max((len({sample.group for sample in record.samples}) for record in records), default=0)
    if with_size and 0 < distinct < FEW_PROMPTS:
        notes.append(f"{WARNING}[few-prompts]: With {distinct} distinct samples, the intervals mean little.")
    return notes


def warning_notes(warnings: Iterable[tuple[str, str, str]]) -> list[str]:
    """Word each distinct warning once, with its defenses. Each is given as a defense, a name and a text."""
    return [
        f"{WARNING}{', '.join(dict.fromkeys(defense for defense, *_ in same))} [{same[0][1]}]: {same[0][2]}"
        for same in grouped(warnings, lambda warning: warning[1:])
    ]
