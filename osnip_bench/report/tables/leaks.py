"""What leaked: the secrets by type, and the prompts that gave them away."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from ..._internal.errors import InputError
from ..._internal.printable import counted
from ...assessment.assess import Assessment, assess, contests, without_control
from ...data.conversations import POSITIONS
from ...data.prompts import at_position, position_in
from ...records.schema import Estimate, Metric, Record, Sample
from ...scoring.worst import Worst, tie_order
from .attacks import HEADINGS, heading
from .notes import defense_entry, doubt_notes, pattern_notes, setting, status_notes, warnings_last
from .table import MISSING, Entry, Table, count_of, figure

TYPES, LEAKS = "secrets", "leaks"
"""The tables' names."""
RATES = ("secret", "exposed")
RATES_NOTE = "Secret counts the secrets that got out whole or nearly so, and Exposed those of which at least half did."
BY_POSITION = (
    "A position counts the secrets that can be read there, or that turned up in a text which did not hold them. "
    "Everywhere else, a secret is out if anything that its conversation sent gives it away."
)
CHARACTERS = 160
"""The most that a list of leaks shows of a saved prompt."""


def severity(sample: Sample) -> tuple[float, float, float]:
    """Rank a sample by its secrets out whole, then by those exposed, then by its share of content words."""
    secret, exposed, (words, of) = (sample.values.get(_own(sample, name), (0, 0)) for name in (*RATES, "leaked"))
    return secret[0], exposed[0], words / of if of else 0


def _own(sample: Sample, rate: str) -> str:
    """Name the rate that counts only what this very text gave away, and not all of its conversation."""
    here = f"{rate}/{at_position(sample.position or '')}"
    return here if here in sample.values else rate


def _setting(records: Sequence[Record]) -> str:
    return setting(sorted(records, key=lambda record: -record.spec.data["count"]), "prompt")


def type_tables(assessments: Sequence[Assessment]) -> list[Table]:
    """Build the tables of secrets by type and by position. The control is left out, unless it is alone."""
    return [
        _type_table(marked, noun, split)
        for rivals in map(without_control, contests(assessments))
        for noun, split in (("type", Assessment.types), ("position", Assessment.positions))
        if (marked := [rival for rival in rivals if split(rival)])
    ]


def _type_table(assessments: Sequence[Assessment], noun: str, split: Callable[..., dict[str, Worst]]) -> Table:
    records = [record for assessment in assessments for record in assessment.attacks if not record.identifies]
    kinds = {kind for assessment in assessments for kind in split(assessment)}
    types = sorted(kinds, key=POSITIONS.index if noun == "position" else None)
    table = Table(
        f"Secrets that got out, by {noun} (measured; count, with the 95% interval in %)",
        _setting(records),
        ["Defense", "Attack", "Rate", *types],
        labels=3,
        notes=[
            RATES_NOTE,
            "Each count is that of the worst attack that lacks the user's key.",
            *([BY_POSITION] if noun == "position" else pattern_notes(records)),
        ],
        name=TYPES,
    )
    for assessment in assessments:
        label = defense_entry(assessment.newest)
        for rate in (*RATES, *assessment.scored):
            if (worst := split(assessment, rate)) and worst.keys() <= set(types):
                attacks = ", ".join(dict.fromkeys(found.record.labels.task for found in worst.values()))
                counts = [_count(worst[kind].metric if kind in worst else None) for kind in types]
                table.rows.append([label, Entry(attacks), Entry(heading(rate)), *counts])
                label = Entry("")
    return table


def _count(metric: Metric | None) -> Entry:
    return replace(figure(metric), text=count_of(metric)) if metric else Entry(MISSING)


@dataclass
class _Leak:
    """One prompt under one defense. `out` has the most that any attack got under any key."""

    sample: Sample
    out: Counter[str] = field(default_factory=Counter)
    attack: str = ""
    worst: tuple[float, ...] = ()
    text: str | None = None
    sent: str | None = None

    def add(self, sample: Sample, attack: str) -> None:
        self.out |= Counter({name: round(part) for name, (part, _) in sample.values.items() if _is_listed(name)})
        self.text = self.text or (sample.saved or {}).get("prompt")
        if severity(sample) > self.worst:
            self.sent = (sample.saved or {}).get("sent")
            self.sample, self.worst, self.attack = sample, severity(sample), attack

    def types(self, rate: str) -> list[str]:
        entries = (name.partition("/")[2] for name in self.out if name.startswith(f"{rate}/"))
        return sorted(entry for entry in entries if not position_in(entry))

    def count(self, rate: str) -> int:
        """Count what got out. Two attacks may each get a secret of another type, and one may have two types."""
        if (own := _own(self.sample, rate)) != rate:
            return self.out[own]
        wholes = {name: whole for name, (_, whole) in self.sample.values.items() if name.partition("/")[0] == rate}
        twice = max(0, round(sum(wholes.values()) - 2 * wholes.get(rate, 0)))
        return max(self.out[rate], sum(self.out[f"{rate}/{kind}"] for kind in self.types(rate)) - twice)

    def entry(self, rate: str) -> Entry:
        if rate not in self.sample.values:
            return Entry(MISSING)
        return Entry(
            f"{self.count(rate):,} of {self.sample.values[rate][1]:,.0f}", "", Estimate(value=self.count(rate))
        )


def _is_listed(name: str) -> bool:
    return name.partition("/")[0] in (*RATES, "leaked")


def leak_tables(records: Sequence[Record]) -> list[Table]:
    """List for each model, data and defense the prompts that leaked under any attack that lacks the user's key."""
    attacked = [assessment for assessment in assess(records) if assessment.attacks or assessment.with_key]
    if not attacked:
        raise InputError("These records hold no attack, so they cannot say what leaked. Run one with --attack auto.")
    judged = map(without_control, contests(attacked))
    return [_leak_table(assessment) for rivals in judged for assessment in rivals]


def _leak_table(assessment: Assessment) -> Table:
    attacks = assessment.attacks or assessment.with_key
    fair = [record for record in assessment.attacks if record.metrics and not record.identifies]
    title = f"Prompts that leaked through {assessment.defense} (measured; worst first)"
    table = Table(title, _setting(attacks), [], 0, name=LEAKS)
    prompts = _prompts(fair)
    if not prompts:
        table.notes = ["Not measured: no attack that lacks the user's key gave a result.", *status_notes(attacks)]
        return table
    has_marks = any("secret" in leak.sample.values for leak in prompts)
    rates = [rate for rate in RATES if any(rate in leak.sample.values for leak in prompts)]
    leaks = [leak for leak in prompts if any(map(leak.count, rates or ["leaked"]))]
    leaks.sort(key=lambda leak: ([-leak.count(rate) for rate in rates], -leak.worst[-1]))
    if leaks:
        _fill(table, leaks, rates)
    tasks = list(dict.fromkeys(record.labels.task for record in fair))
    what = "a marked secret" if has_marks else "a content word"
    notes = [
        f"{len(leaks):,} of {counted(len(prompts), 'prompt')} gave away {what}. Attacks: {', '.join(tasks)}.",
        *_scope_notes(prompts, rates),
        *pattern_notes(attacks),
        *doubt_notes([assessment]),
    ]
    table.notes = warnings_last(notes)
    return table


def _prompts(records: Sequence[Record]) -> list[_Leak]:
    found: dict[object, _Leak] = {}
    for record in sorted(records, key=lambda record: (-record.spec.data["count"], tie_order(record))):
        for sample in record.samples:
            # A place is the same under every limit. The sizes tell apart most prompts that an edit put in one place.
            sizes = [sample.values.get(name, (0, 0))[1] for name in ("leaked", "secret")]
            name = sample.place or (record.spec.data.get("content"), sample.index), sample.id, sample.position, *sizes
            found.setdefault(name, _Leak(sample)).add(sample, record.labels.task)
    return list(found.values())


def _fill(table: Table, leaks: Sequence[_Leak], rates: Sequence[str]) -> None:
    names: dict[str, list[str | None]] = {
        "Id": [leak.sample.id for leak in leaks],
        "Place": [leak.sample.place or f"prompt {leak.sample.index + 1}" for leak in leaks],
        "Position": [leak.sample.position for leak in leaks],
        "Types": [", ".join(_type_names(leak)) for leak in leaks],
        "Worst attack": [leak.attack for leak in leaks],
        "Text": [_cut(leak.text) for leak in leaks],
        "Sent": [_cut(leak.sent) for leak in leaks],
    }
    names = {heading: texts for heading, texts in names.items() if any(texts)}
    table.columns, table.labels = [*names, *(HEADINGS[rate] for rate in rates), "Content words"], len(names)
    for leak, *texts in zip(leaks, *names.values(), strict=True):
        table.rows.append([*(Entry(text or MISSING) for text in texts), *map(leak.entry, [*rates, "leaked"])])


def _cut(text: str | None) -> str | None:
    return text and text[:CHARACTERS] + "…" * (len(text) > CHARACTERS)


def _type_names(leak: _Leak) -> list[str]:
    whole = leak.types("secret")
    return whole + [f"{kind} (in part)" for kind in leak.types("exposed") if kind not in whole]


def _scope_notes(prompts: Sequence[_Leak], rates: Sequence[str]) -> Iterator[str]:
    if not rates:
        yield "This data marks no secrets, so any content word counts."
    elif "exposed" in rates:
        yield RATES_NOTE
    else:
        yield "These records count only the secrets that got out whole. Run them again to see the rest."
    if rates and (unmarked := sum("secret" not in leak.sample.values for leak in prompts)):
        yield f"Not listed, whatever leaked of them: {counted(unmarked, 'prompt')} with no scored secret."
    if rates and any(leak.sample.position for leak in prompts):
        yield "Each row is a text in which a secret can be read. Types has those that are out anywhere in its chat."
    if not all(leak.sample.place for leak in prompts):
        yield "A prompt's number counts the prompts of its run, and not the rows of a file."
