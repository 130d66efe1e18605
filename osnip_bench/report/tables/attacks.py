"""Tables of attack success: by attack, and the strongest at each access level."""

from collections.abc import Sequence

from ..._internal.printable import counted
from ...assessment.assess import Assessment
from ...assessment.measured import AIM_RATES
from ...records.schema import Estimate, Record, scored_rates
from ...scoring.worst import FAIR_LEVELS, LOW, TEXT_RATES
from .notes import data_notes, defense_entry, pattern_notes, remembered, setting, status_entry
from .table import Entry, Table, figure, number, whole

HEADINGS = {
    "top1": "Top-1",
    "top5": "Top-5",
    "top10": "Top-10",
    "content": "Content",
    "leaked": "Leaked",
    "secret": "Secret",
    "exposed": "Exposed",
}
_HEADLINE_METRICS = ("top1", "leaked", "secret", "exposed")


def heading(rate: str) -> str:
    """Give the heading of a rate's column."""
    return HEADINGS.get(rate, rate.replace("_", " ").capitalize())


def scored_columns(assessments: Sequence[Assessment]) -> list[str]:
    """List the scorers' rates that some of the assessments define."""
    return sorted({rate for subject in assessments for rate in subject.scored if rate in subject.rates})


def attack_table(records: Sequence[Record]) -> Table:
    """Build a table with a row for each record. Exposed is left out where no record has that rate."""
    names = [name for name in HEADINGS if name != "exposed" or any(r.value(name) is not None for r in records)]
    if not (has_model := any(record.has_model for record in records)):
        names = [name for name in names if name in TEXT_RATES]
    names += [name for name in scored_rates(records) if any(record.value(name) is not None for record in records)]
    table = Table(
        "What the server recovers (measured; % with 95% interval; lower is more private)",
        setting(records, "prompt"),
        ["Defense", "Attack", *map(heading, names)],
        labels=2,
    )
    for record in records:
        row = [defense_entry(record), Entry(record.labels.task, record.labels.task_variant)]
        numbers = [figure(record.metrics.get(name)) for name in names]
        table.rows.append(row + (numbers if record.metrics else [status_entry(record)] * len(names)))
    by_tokens_first = sorted(records, key=lambda record: getattr(record.metric("leaked"), "floor", None) is None)
    if has_model and (scored := next((record for record in by_tokens_first if record.metrics), None)):
        floors = [figure(Estimate(value=metric.floor if metric else None)) for metric in map(scored.metrics.get, names)]
        table.rows.append([Entry("floor"), Entry("guessing"), *floors])
    return table


def attack_notes(records: Sequence[Record]) -> list[str]:
    """List the notes on the data of attacks that share a model and prompts."""
    notes = []
    if scored := next((record for record in records if record.metrics), None):
        if scored.metrics["secret"].n:
            notes += pattern_notes(records)
        elif scored.spec.data.get("secrets") == "auto":
            notes.append("Secret is undefined: this data marks none, and the patterns found none.")
        else:
            notes.append("Secret is undefined: this data marks none. --secrets auto marks some by pattern.")
        if "truncated" in scored.metrics:
            cut = len({sample.index for sample in scored.samples if "truncated" in sample.values})
            notes.append(f"Cut to the model's context, keeping the beginning: {counted(cut, 'prompt')}.")
    return notes + data_notes(records)


def curve_table(records: Sequence[Record]) -> Table | None:
    """Build the table of rates by the number of guesses, for the attacks that gave more than ten."""
    curves = [(record, top.by) for record in records if (top := record.metrics.get("top")) and top.by]
    if not curves:
        return None
    deepest = {max(map(int, curve)) for _, curve in curves}
    depths = sorted(deepest | {k for k in (1, 2, 5, 10, 20, 50, 100, 200, 500) if k < max(deepest)})
    return Table(
        "Tokens recovered within k guesses (measured; % with 95% interval)",
        "",
        ["Defense", "Attack", *(f"k={k}" for k in depths)],
        labels=2,
        rows=[
            [defense_entry(record), Entry(record.labels.task), *(figure(curve.get(str(k))) for k in depths)]
            for record, curve in curves
        ],
        notes=["The records hold every k, as the metrics top/1, top/2 and so on."],
        name="curve",
    )


def rewrite_table(records: Sequence[Record]) -> Table | None:
    """Build the table of what each text defense does to the prompts, whatever the attack."""
    rewriting = {record.labels.defense: record for record in records if "deleted" in record.metrics}
    if not rewriting:
        return None
    headings = {"untouched": "Words untouched", "rouge_l": "Rouge-L to the prompt", "deleted": "Prompts deleted whole"}
    rows = [
        [defense_entry(record), *(figure(record.metrics.get(name)) for name in headings)]
        for record in rewriting.values()
    ]
    deletes = any(record.value("deleted") for record in rewriting.values())
    notes = ["A prompt that is deleted whole counts as hidden."] if deletes else []
    title = "What the text defenses send (measured; % with 95% interval)"
    return Table(title, "", ["Defense", *headings.values()], rows=rows, notes=notes)


def headline_table(assessments: Sequence[Assessment]) -> Table:
    """Build the table of each rate's worst value at each level of access. The assessments share their conditions."""
    conditions, kept = assessments[0].conditions, remembered(assessments[0].newest.spec)
    rates = [rate for rate in _HEADLINE_METRICS if rate != "exposed" or any(rate in a.rates for a in assessments)]
    if not assessments[0].newest.has_model:
        rates = [rate for rate in rates if rate in TEXT_RATES]
    rates += scored_columns(assessments)
    table = Table(
        "The strongest attack tried, by what the attacker has (measured; % with 95% interval)",
        " · ".join([conditions.model, conditions.data, *kept, f"{conditions.wire_dtype} on the wire"]),
        ["Defense", "Access", "Attack", "Prompts", *map(heading, rates)],
        labels=3,
    )
    for assessment in assessments:
        main = AIM_RATES[assessment.aim] if assessment.headline else "leaked"
        for level in FAIR_LEVELS:
            found = assessment.worst(main, level)
            if found and any(record.labels.access == level and record.metrics for record in assessment.attacks):
                record, worst = found.record, [assessment.worst(rate, level) for rate in rates]
                names = [defense_entry(record), Entry(level), Entry(record.labels.task)]
                figures = [figure(reading.metric if reading else None) for reading in worst]
                table.rows.append([*names, whole(record.spec.data["count"]), *figures])
    table.notes = [
        *map(_finding, assessments),
        "Access: the embedding table; also the model's weights; also the defense, without the user's key. Each rate is "
        "the worst of any attack, and one that is made for the defense may do better.",
    ]
    return table


def _finding(assessment: Assessment) -> str:
    """What the strongest attack did to a defense, in one sentence."""
    found = assessment.headline or assessment.rates["leaked"]
    what = "marked secrets" if found is assessment.rates.get("secret") else "content words"
    task, method = found.record.labels.task, found.record.details.get("attack", {}).get("method", "")
    how = f": {method[:1].lower()}{method[1:].rstrip('.')}." if method else "."
    share = f"{number(found.value)}% of the {what}"
    share += "".join(f" ({words})" for words in remembered(found.record.spec)[-1:])
    if found.value >= LOW:
        return f"{assessment.defense} is broken by {task}, which recovers {share}{how}"
    return f"The strongest attack tried on {assessment.defense}, {task}, recovers {share}{how}"
