"""Tables of benchmark results: one benchmark by metric, and the closed-ended tasks side by side."""

from collections.abc import Sequence

from ..._internal.printable import counted
from ...assessment.selection import by_defense, grouped, task_name
from ...records.schema import Estimate, Metric, Record, flattened
from ...scoring.retention import headline_metric
from .breaks import BREAKS, breaks_table
from .costs import SERVER_TIMES, ClosedGrid, busy_notes, has_drifted, withheld_notes
from .notes import data_notes, flag_notes, setting, status_entry, status_notes
from .table import MISSING, Entry, Table, figure, share


def benchmark_table(records: Sequence[Record]) -> Table:
    """Build a table with a row for each metric and a column for each defense."""
    if task_name(records[0]) == BREAKS:
        return breaks_table(records)
    precision = "" if records[0].spec.server else f" · served in {records[0].spec.model['dtype']}"
    table = Table(
        f"{records[0].labels.task} (measured)",
        setting(records, "sample") + precision,
        ["Metric", *(record.labels.defense for record in records)],
    )
    metrics = [flattened(record.metrics) for record in records]
    names = dict.fromkeys(name for column in metrics for name, metric in column.items() if _is_shown(metric))
    if any(map(has_drifted, records)):
        names = dict.fromkeys(name for name in names if name not in SERVER_TIMES)
    parents = list(dict.fromkeys(name.partition("/")[0] for name in names))
    for name in sorted(names, key=lambda name: parents.index(name.partition("/")[0])) or ["result"]:
        found = [column.get(name) for column in metrics]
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
        *busy_notes(records),
        *withheld_notes(records),
    ]
    return table


def _is_shown(metric: Metric) -> bool:
    return metric.value is not None and (metric.unit != "count" or metric.value != 0)


def _paired(metric: Metric | None) -> Entry:
    return Entry(MISSING) if metric is None else figure(metric, metric.unit, metric.difference)


def _relative(metric: Metric | None) -> Entry:
    return share(Estimate(value=metric.ratio if metric else None))


def accuracy_table(records: Sequence[Record]) -> Table:
    """Build a table with a row for each task and a column for each defense, so that ten tasks fit a terminal."""
    tasks = {run[0].labels.task: run for run in grouped(records, lambda record: record.labels.task)}
    defenses = by_defense(sorted(records, key=lambda record: record.labels.role == "floor"))
    grid, model = ClosedGrid({task: by_defense(run) for task, run in tasks.items()}, defenses), records[0].spec.model
    table = Table(
        "Closed-ended tasks (measured; accuracy in %)",
        f"{model['name']} · {model['wire_dtype']} on the wire · served in {model['dtype']}",
        ["Task", *("floor" if record.labels.role == "floor" else name for name, record in defenses.items())],
    )
    for task, (first, *_) in tasks.items():
        detail = f"{headline_metric(first)}, n={first.spec.data['count']}" if first.metrics else ""
        table.rows.append([Entry(task, detail), *(_accuracy(grid.cells[task].get(name)) for name in defenses)])
    averages = [_averages(grid, record) for record in defenses.values()]
    table.rows += [[Entry(name), *row] for name, *row in zip(("Avg", "RP", "Above floor"), *averages, strict=True)]
    table.notes = [
        "Under each value is the 95% interval: for none, its own; for the others, that of the paired difference.",
        "floor sends random tokens. RP is Avg over the non-private Avg. Above floor counts both from the floor's, and "
        "is undefined where the non-private interval includes the floor.",
        *(f"{name}: {record.labels.variant}." for name, record in defenses.items() if record.labels.variant),
        *(note for run in tasks.values() for note in data_notes(run)),
        *truncation_notes(records),
        *status_notes(records),
        *flag_notes(records, with_size=True),
    ]
    return table


def _accuracy(record: Record | None) -> Entry:
    if record is None or not record.metrics:
        return Entry(MISSING) if record is None else status_entry(record)
    return _paired(record.metrics[headline_metric(record)])


def _averages(grid: ClosedGrid, record: Record) -> list[Entry]:
    """Return Avg, RP and Above floor for the record's defense."""
    missing = Entry(MISSING)
    if (result := grid.retention(record.labels.defense)) is None:
        return [missing] * 3
    if record.is_control:
        return [figure(result.average), missing, missing]
    above_floor = missing if record.labels.role == "floor" else share(result.above_floor)
    return [figure(result.average, difference=result.difference), share(result.retained), above_floor]


def truncation_notes(records: Sequence[Record]) -> list[str]:
    return [
        f"Cut to the context: {counted(round(cut), 'sample')} of {record.labels.task} under {record.labels.defense}."
        for record in records
        if (cut := record.value("truncated"))
    ]
