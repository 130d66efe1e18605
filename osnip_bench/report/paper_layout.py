"""What the paper's tables share: the columns Model, Method and Conf., and several models in one table."""

from collections.abc import Sequence
from dataclasses import replace

from ..records.schema import FLOOR, Record
from .captions import defense_entry
from .table import Entry, Table

NAMES = ("Model", "Method", "Conf.")


def paper_table(number: int, title: str, subtitle: str, columns: Sequence[str], labels: int) -> Table:
    return Table(f"Table {number}: {title}", subtitle, list(columns), labels, name=str(number))


def names(record: Record, table: Table) -> list[Entry]:
    """Model, Method and Conf. for the next row of `table`. The model is named once."""
    owner, _, model = record.spec.model["name"].rpartition("/")
    method = Entry("floor", "random tokens") if record.spec.defense.name == FLOOR else defense_entry(record)
    return [Entry("") if table.rows else Entry(model, owner), method, Entry(_configuration(record))]


def stacked(tables: Sequence[tuple[Table, Sequence[Record]]]) -> list[Table]:
    """Join the tables, each given with its records, that differ in the model alone."""
    stacks: dict[object, list[Table]] = {}
    for place, (table, records) in enumerate(tables):
        key: object = table.subtitle, tuple(table.columns), frozenset(r.spec.data.get("content") for r in records)
        if any(other.rows[0][0] == table.rows[0][0] for other in stacks.get(key, [])):
            key = place
        stacks.setdefault(key, []).append(table)
    return [_joined(stack) for stack in stacks.values()]


def _joined(tables: Sequence[Table]) -> Table:
    """A note that does not hold for every model names its own."""
    notes = [
        note if all(note in other.notes for other in tables) else f"{note} ({table.rows[0][0].text})"
        for table in tables
        for note in table.notes
    ]
    return replace(
        tables[0],
        rows=[row for table in tables for row in table.rows],
        notes=list(dict.fromkeys(notes)),
        shown={cell for table in tables for cell in table.shown},
    )


def _configuration(record: Record) -> str:
    """ε, or else the defense's one number. The label holds any other option that was changed."""
    numbers = {name: value for name, value in record.spec.defense.options.items() if type(value) in (int, float)}
    if "epsilon" in numbers:
        return f"ε={numbers['epsilon']:g}"
    return next(f"{name}={value:g}" for name, value in numbers.items()) if len(numbers) == 1 else "/"
