"""Records as the rows of a data frame."""

from collections.abc import Iterator, Sequence
from statistics import stdev

from ..assessment.assess import Assessment, assess
from ..records.schema import Metric, Record, flattened
from .tables.table import interval_columns

Row = dict[str, object]


def cell_rows(records: Sequence[Record]) -> Iterator[Row]:
    for record in records:
        yield {
            "model": record.spec.model["name"],
            "data": record.spec.data["name"],
            "defense": record.labels.defense,
            "attack": record.labels.task if record.spec.attack else None,
            "benchmark": record.labels.task if record.spec.benchmark else None,
            "status": record.status,
            "id": record.id,
        } | _metrics(record)


def defense_rows(records: Sequence[Record]) -> list[Row]:
    """List a row for each defense, model and attacked dataset. An option named as a column gets `option_`."""
    found = [(_head(subject), subject.newest.spec.defense.options, _results(subject)) for subject in assess(records)]
    taken = {name for head, _, results in found for name in head | results}
    columns = {name: f"option_{name}" if name in taken else name for _, options, _ in found for name in options}
    return [
        head | {column: options.get(name) for name, column in columns.items()} | results
        for head, options, results in found
    ]


def _head(subject: Assessment) -> Row:
    spec, seeds = subject.newest.spec, subject.seeds
    return {
        "model": subject.conditions.model,
        "data": subject.conditions.data if subject.attacks else None,
        "seed": "+".join(map(str, seeds)) if len(seeds) > 1 else spec.seed,
        "key_scope": spec.key_scope,
        "sends": spec.sends,
        "stopwords": spec.data.get("stopwords"),
        "defense": subject.defense,
        "name": spec.defense.name,
    }


def _results(subject: Assessment) -> Row:
    """`attack` is the strongest at the aim's rate, and gives the metrics that are no rates of recovery."""
    lead = subject.headline or subject.rates.get("leaked")
    row: Row = {
        "failed": len(subject.failed),
        "attack": lead.record.labels.task if lead else None,
        "prompts": lead.record.spec.data["count"] if lead else None,
    }
    row |= _metrics(lead.record) if lead else {}
    for rate, found in subject.rates.items():
        row |= _columns(rate, found.metric)
        for kind, of_type in subject.types(rate).items():
            row |= _columns(f"{rate}/{kind}", of_type.metric)
    for record in (record for record in subject.benchmarks if record.metrics):
        task = record.labels.task
        for name, metric in record.metrics.items():
            row |= _columns(name if name == task else f"{task}/{name}", metric)
        row |= {f"{task}_data": record.spec.data["name"], f"{task}_samples": record.spec.data["count"]}
    return row


def _metrics(record: Record) -> Row:
    metrics = flattened(record.metrics) if record.spec.attack else record.metrics
    return {column: value for name, metric in metrics.items() for column, value in _columns(name, metric).items()}


def _columns(name: str, metric: Metric) -> Row:
    row = interval_columns(name, metric)
    if metric.baseline is not None:
        row[f"{name}_baseline"] = metric.baseline
    if metric.seeds:
        row[f"{name}_sd"] = stdev(metric.seeds)
    return row
