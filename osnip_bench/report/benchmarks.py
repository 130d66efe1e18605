"""The table of one benchmark: Tables 2 to 4 of the OSNIP paper."""

from collections.abc import Sequence

from ..records.schema import Estimate, Metric, Record
from .captions import data_notes, setting, status_entries, status_notes
from .flags import flag_notes
from .table import MISSING, Entry, Table, paired, share


def benchmark_table(records: Sequence[Record]) -> Table:
    """A row for each metric, and a column for each defense."""
    table = Table(
        f"{records[0].labels.task} (measured)",
        f"{setting(records, 'sample')} · served in {records[0].spec.model['dtype']}",
        ["Metric", *(record.labels.defense for record in records)],
    )
    metrics = [_flattened(record) for record in records]
    names = dict.fromkeys(name for own in metrics for name, metric in own.items() if _is_shown(metric))
    parents = list(dict.fromkeys(name.partition("/")[0] for name in names))
    for name in sorted(names, key=lambda name: parents.index(name.partition("/")[0])) or ["result"]:
        found = [own.get(name) for own in metrics]
        is_rate = any(metric and metric.unit == "rate" for metric in found)
        entries = [
            _entry(metric) if record.metrics else status_entries(record, 1)[0]
            for record, metric in zip(records, found, strict=True)
        ]
        table.rows.append([Entry(f"{name} (%)" if is_rate else name), *entries])
        if any(metric and metric.ratio is not None for metric in found):
            table.rows.append([Entry("  % of none"), *map(_relative, found)])
    table.notes = [
        "Under each value is the 95% interval: for none, its own; if signed, that of the paired difference from none.",
        *(f"{record.labels.defense}: {record.labels.variant}." for record in records if record.labels.variant),
        *data_notes(records),
        *status_notes(records),
        *flag_notes(records),
    ]
    return table


def _flattened(record: Record) -> dict[str, Metric]:
    flat = dict(record.metrics)
    for name, metric in record.metrics.items():
        flat |= {f"{name}/{entry}": part for entry, part in (metric.by or {}).items()}
    return flat


def _is_shown(metric: Metric) -> bool:
    return metric.value is not None and (metric.unit != "count" or metric.value != 0)


def _entry(metric: Metric | None) -> Entry:
    return Entry(MISSING) if metric is None else paired(metric, metric.difference, metric.unit)


def _relative(metric: Metric | None) -> Entry:
    return share(Estimate(value=metric.ratio if metric else None))
