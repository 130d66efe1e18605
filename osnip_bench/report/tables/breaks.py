"""What a sanitizer breaks: the table of the benchmark `breaks`, and the lists of the harmless words that it removed."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..._internal.errors import InputError
from ..._internal.printable import counted
from ...assessment.selection import task_name
from ...records.schema import Record
from .notes import data_notes, flag_notes, remembered, status_entry, status_notes, warnings_last
from .table import MISSING, Entry, Table, count_of, figure, whole

BREAKS, REMOVED = "breaks", "removed"
RATES = {
    "removed": "Harmless words removed",
    "touched": "Harmless requests changed",
    "restored": "Secrets restored in the answer",
    "consistent": "Repeats with one stand-in",
    "valid": "JSON still valid",
}
"""Each rate of the benchmark, with its row."""
MOST_TYPES, MOST_WORDS = 6, 30
_PARTS = {
    "removed/stand-in": "for other words",
    "removed/mask": "for a mask",
    "removed/placeholder": "for another placeholder",
    "removed/deleted": "deleted",
    "removed/blocked": "in blocked requests",
    "restored/as-sent": "echoed as sent",
    "restored/case": "with the case changed",
    "restored/brackets": "with the brackets lost",
    "restored/streamed": "in a streamed answer",
    "restored/tool-call": "in a tool call",
}
_NOTES = {
    "removed": "removed: the unmarked content words that changed, by what took their place. Lower is better.",
    "touched": "touched: the prompts or conversations with no marks that changed at all. Lower is better.",
    "restored": "restored: the hidden secrets that come back when the answer echoes what was sent, in each of the "
    "forms below it.",
    "consistent": "consistent: the repeated secrets that keep one stand-in through a conversation, and share it with "
    "no other.",
    "valid": "valid: the tool arguments, tool results and prompts that were JSON and still are, with the same keys.",
}


def breaks_table(records: Sequence[Record]) -> Table:
    """Build a table with a row for each rate and a column for each defense. The control breaks nothing."""
    records = [record for record in records if not record.is_control] or records
    columns = ["", "Rate", *(record.labels.defense for record in records)]
    table = Table("What a sanitizer breaks (measured; in %)", _setting(records), columns, labels=2)
    for rate, row in RATES.items():
        table.rows.append([Entry(row), Entry(rate), *(_entry(record, rate) for record in records)])
        for name in _parts(records, rate):
            label = _PARTS.get(name) or f"for <{name.partition('/')[2].upper()}>"
            entries = [_part(record, name) for record in records]
            table.rows.append([Entry(f"  {label}"), Entry(name if rate == "restored" else ""), *entries])
    if any(record.value("blocked") for record in records):
        counts = [whole(round(record.value("blocked") or 0)) if record.metrics else Entry("") for record in records]
        table.rows.append([Entry("Requests blocked (count)"), Entry(""), *counts])
    table.notes = warnings_last(_notes(records))
    return table


def _setting(records: Sequence[Record]) -> str:
    spec, keys = records[0].spec, max(record.spec.keys for record in records)
    size = counted(spec.data["count"], "sample") + (f" × {keys} keys" if keys > 1 else "")
    return " · ".join([f"{spec.data['name']}, {size}", *remembered(spec), "needs no model"])


def _entry(record: Record, rate: str) -> Entry:
    if not record.metrics:
        return status_entry(record)
    if record.value(rate) is None:
        return Entry(MISSING)
    entry = figure(record.metrics[rate])
    return replace(entry, detail=f"{count_of(record.metrics[rate])}, {entry.detail}")


def _part(record: Record, name: str) -> Entry:
    if metric := record.metric(name):
        return replace(figure(metric), detail="")
    return Entry(MISSING if record.metrics else "")


def _parts(records: Sequence[Record], rate: str) -> list[str]:
    """The forms in their order, or the types that took the most words from any defense."""
    names = {f"{rate}/{key}" for record in records if rate in record.metrics for key in record.metrics[rate].by or {}}
    if rate != REMOVED:
        return [name for name in _PARTS if name in names]
    largest = {name: max(record.value(name) or 0 for record in records) for name in names}
    return sorted(names, key=lambda name: (-largest[name], name))[:MOST_TYPES]


def _notes(records: Sequence[Record]) -> Iterator[str]:
    yield "Under each rate are its count and its 95% interval. A dash means that there was nothing to count."
    yield from _NOTES.values()
    if any(len(record.metrics[REMOVED].by or {}) > MOST_TYPES for record in records if record.metrics):
        yield f"Only the {MOST_TYPES} types that took the most words are listed. The records hold all."
    if any(record.is_private for record in records):
        yield "A secret that the data does not mark counts as a harmless word, so mark them all before you compare."
    if stuck := [r.labels.defense for r in records if r.value("restored/as-sent") == 0 and not r.labels.finishes]:
        yield f"No way back was given for {', '.join(stuck)}, so nothing is restored."
    yield from (f"{record.labels.defense}: {record.labels.variant}." for record in records if record.labels.variant)
    yield from (*data_notes(records), *status_notes(records), *flag_notes(records, with_size=True))


def removed_tables(records: Sequence[Record]) -> list[Table]:
    """List for each defense the harmless words that it removed most."""
    measured = [r for r in records if r.spec.benchmark and task_name(r) == BREAKS and r.metrics and not r.is_control]
    if not measured:
        raise InputError(f"These records do not say what a defense removed. Run one with --benchmark {BREAKS}.")
    if not any(sample.saved for record in measured for sample in record.samples):
        raise InputError(f"The removed words are your own text. {_TO_SEE}")
    return list(map(_removed_table, measured))


_TO_SEE = "To see them, give --save-samples to the run, and --show-prompts to the report."


def _removed_table(record: Record) -> Table:
    title = f"Harmless words that {record.labels.defense} removed most (measured)"
    table = Table(title, _setting([record]), [], 0, name=REMOVED)
    spellings: dict[str, Counter[str]] = defaultdict(Counter)
    kinds: dict[str, Counter[str]] = defaultdict(Counter)
    for sample in record.samples:
        for word, kind in (sample.saved or {}).get(REMOVED, ()):
            spellings[word.casefold()][word] += 1
            kinds[word.casefold()][kind] += 1
    if not spellings:
        table.notes = [f"The words are not shown. {_TO_SEE}" if record.value(REMOVED) else "It removed none."]
        return table
    table.columns, table.labels = ["Word", "Replaced by", "Times"], 2
    for word in sorted(spellings, key=lambda word: (-spellings[word].total(), word))[:MOST_WORDS]:
        by = ", ".join(kind for kind, _ in kinds[word].most_common())
        table.rows.append([Entry(spellings[word].most_common(1)[0][0]), Entry(by), whole(spellings[word].total())])
    table.notes = [
        f"{len(table.rows)} of {counted(len(spellings), 'distinct word')}. In all, it removed "
        f"{count_of(record.metrics[REMOVED])} unmarked content words. A secret among them lacks its mark in the data."
    ]
    return table
