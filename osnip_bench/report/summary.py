"""The tables that `run` prints. Records of different models or data never share one."""

from collections.abc import Sequence

from ..records.schema import Record
from .attacks import attack_table
from .benchmarks import benchmark_table
from .table import Table


def summary(records: Sequence[Record]) -> list[Table]:
    groups: dict[tuple[object, ...], list[Record]] = {}
    for record in records:
        spec = record.spec
        task = record.labels.task if spec.benchmark else None
        groups.setdefault((str(spec.model), str(spec.data), spec.seed, spec.key_scope, task), []).append(record)
    return [attack_table(group) if group[0].spec.attack else benchmark_table(group) for group in groups.values()]
