"""Tables of benchmark results: one benchmark by metric, and the closed-ended tasks side by side."""

from collections.abc import Sequence

from ..._internal.printable import counted
from ...records.schema import FLOOR, Estimate, Metric, Record
from ...scoring.retention import Retention, headline_metric, retention
from .notes import data_notes, flag_notes, setting, status_entry, status_notes
from .table import MISSING, Entry, Table, figure, paired, share


def benchmark_table(records: Sequence[Record]) -> Table:
    """A row for each metric, and a column for each defense."""
    table = Table(
        f"{records[0].labels.task} (measured)",
        setting(records, "sample") + f" · served in {records[0].spec.model['dtype']}" * (not records[0].spec.server),
        ["Metric", *(record.labels.defense for record in records)],
    )
    metrics = [_flattened(record) for record in records]
    names = dict.fromkeys(name for own in metrics for name, metric in own.items() if _is_shown(metric))
    parents = list(dict.fromkeys(name.partition("/")[0] for name in names))
    for name in sorted(names, key=lambda name: parents.index(name.partition("/")[0])) or ["result"]:
        found = [own.get(name) for own in metrics]
        is_rate = any(metric and metric.unit == "rate" for metric in found)
        entries = [
            _paired(metric) if record.metrics else status_entry(record)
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
        *flag_notes(records, with_size=True),
    ]
    return table


def _flattened(record: Record) -> dict[str, Metric]:
    flat = dict(record.metrics)
    for name, metric in record.metrics.items():
        flat |= {f"{name}/{entry}": part for entry, part in (metric.by or {}).items()}
    return flat


def _is_shown(metric: Metric) -> bool:
    return metric.value is not None and (metric.unit != "count" or metric.value != 0)


def _paired(metric: Metric | None) -> Entry:
    return Entry(MISSING) if metric is None else paired(metric, metric.difference, metric.unit)


def _relative(metric: Metric | None) -> Entry:
    return share(Estimate(value=metric.ratio if metric else None))


Grid = dict[str, dict[str, Record]]
"""By defense and task."""


def accuracy_table(records: Sequence[Record]) -> Table:
    """A row for each task, and a column for each defense, so that ten tasks fit a terminal."""
    grid: Grid = {}
    for record in sorted(records, key=lambda record: record.spec.defense.name == FLOOR):
        grid.setdefault(record.labels.defense, {})[record.labels.task] = record
    tasks = {record.labels.task: record for record in reversed(records)}
    names = list(dict.fromkeys(record.labels.task for record in records))
    firsts = [next(iter(own.values())) for own in grid.values()]
    model = records[0].spec.model
    table = Table(
        "Closed-ended tasks (measured; accuracy in %)",
        f"{model['name']} · {model['wire_dtype']} on the wire · served in {model['dtype']}",
        ["Task", *("floor" if first.spec.defense.name == FLOOR else first.labels.defense for first in firsts)],
    )
    for name in names:
        known = tasks[name]
        detail = f"{headline_metric(known)}, n={known.spec.data['count']}" if known.metrics else ""
        table.rows.append([Entry(name, detail), *(_accuracy(own.get(name)) for own in grid.values())])
    table.rows += _summary_rows(grid, names)
    table.notes = [
        "Under each value is the 95% interval: for none, its own; for the others, that of the paired difference.",
        "floor sends random tokens. RP is Avg over the non-private Avg. Above floor counts both from the floor's, and "
        "is undefined where the non-private interval includes the floor.",
        *(f"{first.labels.defense}: {first.labels.variant}." for first in firsts if first.labels.variant),
        *(note for name in names for note in data_notes([tasks[name]])),
        *truncation_notes(records),
        *status_notes(records),
        *flag_notes(records, with_size=True),
    ]
    return table


def _accuracy(record: Record | None) -> Entry:
    if record is None or not record.metrics:
        return Entry(MISSING) if record is None else status_entry(record)
    return _paired(record.metrics[headline_metric(record)])


def _summary_rows(grid: Grid, tasks: Sequence[str]) -> list[list[Entry]]:
    """A defense that lacks a task gets no average: one over the rest would not compare."""
    whole = {
        defense: [own[task] for task in tasks]
        for defense, own in grid.items()
        if all(task in own and own[task].metrics for task in tasks)
    }
    control = next((records for records in whole.values() if records[0].is_control), None)
    floor = next((records for records in whole.values() if records[0].spec.defense.name == FLOOR), None)
    found: dict[str, Retention] = {name: retention(own, control, floor) for name, own in whole.items() if control}
    rows = [[Entry("Avg")], [Entry("RP")], [Entry("Above floor")]]
    for defense in grid:
        result = found.get(defense)
        entries = [Entry(MISSING)] * 3
        if result and whole[defense] is control:
            entries[0] = figure(result.average)
        elif result:
            entries[:2] = paired(result.average, result.difference), share(result.retained)
            entries[2] = entries[2] if whole[defense] is floor else share(result.above_floor)
        for row, entry in zip(rows, entries, strict=True):
            row.append(entry)
    return rows


def truncation_notes(records: Sequence[Record]) -> list[str]:
    return [
        f"Cut to the context: {counted(round(cut), 'sample')} of {record.labels.task} under {record.labels.defense}."
        for record in records
        if (cut := record.value("truncated"))
    ]
