"""The table of attack success rates."""

from collections.abc import Sequence

from ..records.schema import Estimate, Record
from .captions import counted, data_notes, defense_entry, pattern_notes, setting, status_entries, status_notes
from .flags import flag_notes
from .table import Entry, Table, figure

HEADINGS = {
    "top1": "Top-1",
    "top5": "Top-5",
    "top10": "Top-10",
    "content": "Content",
    "leaked": "Leaked",
    "secret": "Secret",
}
SECRETS_HINT = "Secret needs marks: --secrets auto adds them by pattern."
"""Advice for whoever runs the command, which a report of stored records leaves out."""


def attack_table(records: Sequence[Record]) -> Table:
    table = Table(
        "What the server recovers (measured; % with 95% interval; lower is more private)",
        setting(records, "prompt"),
        ["Defense", "Attack", *HEADINGS.values()],
        labels=2,
    )
    for record in records:
        row = [defense_entry(record), Entry(record.labels.task, record.labels.task_variant)]
        numbers = [figure(record.metrics.get(name)) for name in HEADINGS]
        table.rows.append(row + (numbers if record.metrics else status_entries(record, len(HEADINGS))))
    if scored := next((record for record in records if record.metrics), None):
        floors = [figure(Estimate(value=scored.metrics[name].floor)) for name in HEADINGS]
        table.rows.append([Entry("floor"), Entry("guessing"), *floors])
    return table


def attack_notes(records: Sequence[Record]) -> list[str]:
    """For records of the same model and prompts."""
    notes = []
    if scored := next((record for record in records if record.metrics), None):
        if scored.metrics["secret"].n:
            notes += pattern_notes(records)
        elif scored.spec.data.get("secrets"):
            notes.append("Secret is undefined: this data marks none, and --secrets auto found none by pattern.")
        else:
            notes += ["Secret is undefined: this data marks none.", SECRETS_HINT]
        if "truncated" in scored.metrics:
            cut = len({sample.index for sample in scored.samples if "truncated" in sample.values})
            notes.append(f"Cut to the model's context, keeping the beginning: {counted(cut, 'prompt')}.")
    return notes + data_notes(records) + status_notes(records) + flag_notes(records)


def rewrite_table(records: Sequence[Record]) -> Table | None:
    """What each text defense does to the prompts, whatever the attack."""
    rewriting = {record.labels.defense: record for record in records if "deleted" in record.metrics}
    if not rewriting:
        return None
    headings = {"untouched": "Words untouched", "rouge_l": "Rouge-L to the prompt", "deleted": "Prompts deleted whole"}
    rows = [
        [defense_entry(record), *(figure(record.metrics.get(name)) for name in headings)]
        for record in rewriting.values()
    ]
    notes = ["A prompt that is deleted whole counts as hidden."] * any(r.value("deleted") for r in rewriting.values())
    title = "What the text defenses send (measured; % with 95% interval)"
    return Table(title, "", ["Defense", *headings.values()], rows=rows, notes=notes)
