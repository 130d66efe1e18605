"""The table of one benchmark."""

from collections.abc import Sequence

from ..records.schema import Metric, Record
from .captions import data_notes, defense_entry, setting, status_entries, status_notes
from .flags import flag_notes
from .table import MISSING, Entry, Table, figure, interval, number


def benchmark_table(records: Sequence[Record]) -> Table:
    """Each metric, and the headline's difference from the non-private run."""
    units = {
        name: metric.unit
        for record in records
        for name, metric in record.metrics.items()
        if metric.value is not None and (metric.unit != "count" or metric.value)
    }
    names = list(units) or ["result"]
    headings = [f"{name} (%)" if units.get(name) == "rate" else name for name in names]
    table = Table(
        f"{records[0].labels.task} (measured; with 95% interval)",
        f"{setting(records, 'sample')} · served in {records[0].spec.model['dtype']}",
        ["Defense", headings[0], "vs none (paired)", *headings[1:]],
    )
    for record in records:
        first, *rest = (figure(record.metrics.get(name), units.get(name, "rate")) for name in names)
        numbers = [first, _difference(record.metrics.get(names[0])), *rest]
        table.rows.append(
            [defense_entry(record), *(numbers if record.metrics else status_entries(record, len(numbers)))]
        )
    table.notes = data_notes(records) + status_notes(records) + flag_notes(records)
    return table


def _difference(metric: Metric | None) -> Entry:
    if metric is None or metric.difference is None or metric.difference.value is None:
        return Entry(MISSING)
    text = number(metric.difference.value, metric.unit, signed=True)
    if metric.unit == "number" and (metric.baseline or 0) >= 1:
        text += f" ({metric.difference.value / (metric.baseline or 1):+,.1%})"
    return Entry(text, interval(metric.difference, metric.unit, signed=True))
