"""An attack's success by layer: Table 6 of the OSNIP paper."""

from collections.abc import Sequence

from ..registry.arguments import unparse
from ..records.schema import Record
from .captions import defense_entry, metric_entry, setting
from .table import Entry, Table

ROWS = {"top1": "Total", "content": "Clean"}


def layer_sweeps(records: Sequence[Record]) -> list[list[Record]]:
    """The groups of records whose attacks differ in the option `layer` alone."""
    groups: dict[str, list[Record]] = {}
    for record in records:
        attack = record.spec.attack
        if attack and isinstance(attack.options.get("layer"), int):
            groups.setdefault(unparse(attack.name, attack.options | {"layer": None}), []).append(record)
    return [group for group in groups.values() if len(set(map(_layer, group))) > 1]


def layer_table(records: Sequence[Record]) -> Table:
    layers, attack = sorted(set(map(_layer, records))), records[0].spec.attack
    variant = next((f", {record.labels.task_variant}" for record in records if record.labels.task_variant), "")
    table = Table(
        f"What {attack.name if attack else ''} recovers by layer{variant} (measured; top-1 % with 95% interval)",
        setting(records, "prompt"),
        ["Defense", "Tokens", *(f"L{layer}" for layer in layers)],
        labels=2,
        notes=["Total counts all tokens. Clean leaves out stop words, punctuation and white space."],
    )
    for defense in dict.fromkeys(record.labels.defense for record in records):
        own = {_layer(record): record for record in records if record.labels.defense == defense}
        for name, heading in ROWS.items():
            label = defense_entry(next(iter(own.values()))) if name == "top1" else Entry("")
            table.rows.append([label, Entry(heading), *(metric_entry(own.get(layer), name) for layer in layers)])
    return table


def _layer(record: Record) -> int:
    assert record.spec.attack is not None
    return record.spec.attack.options["layer"]
