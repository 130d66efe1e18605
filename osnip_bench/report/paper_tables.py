"""Tables 1 to 7 of the OSNIP paper in its own layout, from our records."""

from collections.abc import Sequence

from ..records.schema import Record
from .paper_overview import table_4
from .paper_privacy import table_5, table_6, table_7
from .paper_utility import table_1, table_2, table_3
from .selection import current
from .table import Table

MAKERS = {
    "1": (table_1, "--benchmark closed --attack knn"),
    "2": (table_2, "--benchmark wikitext"),
    "3": (table_3, "--benchmark cnn_dailymail"),
    "4": (table_4, "--benchmark latency"),
    "5": (table_5, "--attack knn"),
    "6": (table_6, "--attack vocab-match"),
    "7": (table_7, "--attack knn --attack codebook:key=wrong --attack codebook:key=oracle --key-scope user"),
}
"""By name: what builds the table, and the flags of `run` that make its records."""


def paper_tables(records: Sequence[Record]) -> list[Table]:
    """A table comes once for each set of conditions. The last one carries a note on those that have no records."""
    kept = current(records)[0]
    tables = [table for build, _ in MAKERS.values() for table in build(kept)]
    if tables and (note := absent_note([name for name in MAKERS if all(table.name != name for table in tables)])):
        tables[-1].notes.append(note)
    return tables


def absent_note(names: Sequence[str]) -> str:
    needs = "; ".join(f"Table {name}, {MAKERS[name][1]}" for name in names)
    return f"Some of the paper's tables have no records. `osnip-bench run` makes them with: {needs}." if names else ""
