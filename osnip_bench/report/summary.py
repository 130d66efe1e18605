"""The tables that `run` prints. Records of different models or data never share one."""

from collections.abc import Sequence

from ..records.schema import Record
from .attacks import attack_table, rewrite_table
from .benchmarks import benchmark_table
from .table import Table


def summary(records: Sequence[Record]) -> list[Table]:
    groups: dict[tuple[object, ...], list[Record]] = {}
    for record in records:
        spec = record.spec
        task = record.labels.task if spec.benchmark else None
        groups.setdefault((str(spec.model), str(spec.data), spec.seed, spec.key_scope, task), []).append(record)
    tables: list[Table | None] = []
    for group in groups.values():
        tables += [attack_table(group), rewrite_table(group)] if group[0].spec.attack else [benchmark_table(group)]
    return [table for table in tables if table]
