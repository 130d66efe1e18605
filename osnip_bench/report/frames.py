"""Records as the rows of a data frame."""

from collections.abc import Iterator, Sequence

from ..assessment.selection import age, current, dataset, fair_attacks, grouped, strongest
from ..records.schema import Record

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
    """One for each defense, model and attacked dataset. An option that a column's name would hide gets `option_`."""
    found = []
    for own in grouped(current(records)[0], lambda record: (record.spec.model, record.labels.defense)):
        benchmarks = [record for record in own if record.spec.benchmark]
        for attacks in grouped(fair_attacks(own), dataset) or [[]]:
            first, winner = (attacks or own)[0], strongest(attacks)
            head: Row = {
                "model": first.spec.model["name"],
                "data": first.spec.data["name"] if attacks else None,
                "seed": first.spec.seed,
                "key_scope": first.spec.key_scope,
                "stopwords": first.spec.data.get("stopwords"),
                "defense": first.labels.defense,
                "name": first.spec.defense.name,
            }
            results: Row = {
                "failed": sum(record.status == "failed" for record in attacks + benchmarks),
                "attack": winner.labels.task if winner else None,
                "prompts": winner.spec.data["count"] if winner else None,
            }
            results |= (_metrics(winner) if winner else {}) | _utilities(benchmarks, first)
            found.append((head, first.spec.defense.options, results))
    taken = {name for head, _, results in found for name in head | results}
    columns = {name: f"option_{name}" if name in taken else name for _, options, _ in found for name in options}
    return [
        head | {column: options.get(name) for name, column in columns.items()} | results
        for head, options, results in found
    ]


def _utilities(benchmarks: Sequence[Record], attacked: Record) -> Row:
    """Of a benchmark's runs, the largest: on the attacked data and with its seed, if there is such a one."""

    def fit(record: Record) -> tuple[object, ...]:
        spec = record.spec
        return spec.data["name"] == attacked.spec.data["name"], spec.seed == attacked.spec.seed, spec.data["count"]

    row: Row = {}
    for runs in grouped((record for record in benchmarks if record.metrics), lambda record: record.labels.task):
        record = max(runs, key=lambda run: (fit(run), age(run)))
        task = record.labels.task
        for name, value in _metrics(record).items():
            is_own = task in record.metrics and name in (task, f"{task}_low", f"{task}_high", f"{task}_baseline")
            row[name if is_own else f"{task}/{name}"] = value
        row |= {f"{task}_data": record.spec.data["name"], f"{task}_samples": record.spec.data["count"]}
    return row


def _metrics(record: Record) -> Row:
    metrics, row = dict(record.metrics), Row()
    for name, metric in record.metrics.items() if record.spec.attack else ():
        metrics |= {f"{name}/{entry}": part for entry, part in (metric.by or {}).items()}
    for name, metric in metrics.items():
        row |= {name: metric.value, f"{name}_low": metric.low, f"{name}_high": metric.high}
        if metric.baseline is not None:
            row[f"{name}_baseline"] = metric.baseline
    return row
