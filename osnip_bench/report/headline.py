"""The strongest attack on each defense, at each access level."""

from collections.abc import Sequence

from ..records.schema import Record
from ..scoring.strongest import winners
from .attacks import HEADINGS
from .captions import defense_entry, pattern_notes, status_notes
from .flags import flag_notes
from .table import Entry, Table, figure, whole

SHOWN = ("top1", "leaked", "secret")
Headline = dict[str, dict[str, Record]]
"""By defense and access level."""


def headline(records: Sequence[Record]) -> Headline:
    """`records` share a model and a dataset, but may differ in how many of its prompts they took.

    Attacks are compared on the prompts that most of them share. The winner is then shown on the most that it ran on.
    """
    found: Headline = {}
    contested = [record for record in records if not record.is_control] or records
    for defense in dict.fromkeys(record.labels.defense for record in contested):
        own = [record for record in contested if record.labels.defense == defense]
        by_data: dict[str, list[Record]] = {}
        for record in own:
            by_data.setdefault(record.spec.data["content"], []).append(record)
        contest = max(by_data.values(), key=len)
        if len({record.spec.attack.name for record in contest if record.spec.attack}) > 1:
            found[defense] = {level: largest(winner, own) for level, winner in winners(contest).items()}
    return {defense: levels for defense, levels in found.items() if levels}


def headline_table(found: Headline, shown_only_here: Sequence[Record]) -> Table:
    first = next(iter(next(iter(found.values())).values()))
    table = Table(
        "The strongest attack tried, by what the attacker has (measured; % with 95% interval)",
        f"{first.spec.model['name']} · {first.spec.data['name']} · {first.spec.model['wire_dtype']} on the wire",
        ["Defense", "Access", "Attack", "Prompts", *(HEADINGS[name] for name in SHOWN)],
        labels=3,
    )
    for levels in found.values():
        for level, record in levels.items():
            names = [
                defense_entry(record),
                Entry(level),
                Entry(record.labels.task),
                whole(record.spec.data["count"]),
            ]
            table.rows.append(names + [figure(record.metrics.get(name)) for name in SHOWN])
    table.notes = [
        "Access: the embedding table; also the model's weights; also the defense, without the user's key.",
        "These are general attacks. One that is made for the defense may do better.",
        *pattern_notes([first]),
        *status_notes(shown_only_here),
        *flag_notes(shown_only_here, stored_only=True),
    ]
    return table


def largest(winner: Record, records: Sequence[Record]) -> Record:
    runs = [record for record in records if record.labels.task == winner.labels.task and record.metrics]
    return max(runs, key=lambda record: record.spec.data["count"])
