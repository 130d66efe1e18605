"""Results under several seeds, as one."""

from collections.abc import Sequence
from statistics import fmean

from .._internal.storage import digest
from ..records.schema import Estimate, Metric, Record, Sample
from ..scoring.worst import is_finalist
from .selection import grouped


def pool_metrics(metrics: Sequence[Metric]) -> Metric:
    """Average a metric over the seeds, and keep each seed's value in `seeds`.

    Its bounds are the means of theirs. Seeds may share their prompts, so they are not taken for more evidence.
    """
    defined = [metric for metric in metrics if metric.value is not None]
    if len(defined) < 2:
        return (defined or metrics)[0]
    differences = [metric.difference for metric in defined if metric.difference]
    return Metric(
        **_means(defined, "value", "low", "high", "floor", "baseline", "ratio"),
        n=sum(metric.n for metric in defined),
        unit=defined[0].unit,
        difference=Estimate(**_means(differences, "value", "low", "high")) if differences else None,
        by=_pool_by_name([metric.by or {} for metric in defined]) or None,
        seeds=[metric.value or 0 for metric in defined],
    )


def pool_seeds(records: Sequence[Record]) -> list[Record]:
    """Join the records of one cell under several seeds into one. A cell that failed stays apart."""

    def cell(record: Record) -> object:
        spec = record.spec.model_dump(mode="json", exclude={"seed": True, "data": {"content", "mix"}})
        return spec, record.labels.defense, is_finalist(record), record.status, record.contents.get("scoring")

    pooled = []
    for runs in grouped(records, cell):
        is_one_for_each_seed = len({run.spec.seed for run in runs}) == len(runs)
        pooled += [_joined(runs)] if len(runs) > 1 and is_one_for_each_seed else runs
    return pooled


def seeds_of(record: Record) -> list[int]:
    """List the record's seed, or all those that were pooled in it."""
    return record.environment.get("seeds", [record.spec.seed])


def _pool_by_name(seeds: Sequence[dict[str, Metric]]) -> dict[str, Metric]:
    names = dict.fromkeys(name for metrics in seeds for name in metrics)
    return {name: pool_metrics([metrics[name] for metrics in seeds if name in metrics]) for name in names}


def _means(estimates: Sequence[Estimate], *names: str) -> dict[str, float | None]:
    columns = {name: [getattr(estimate, name) for estimate in estimates] for name in names}
    return {name: None if None in values else fmean(values) for name, values in columns.items()}


def _joined(runs: Sequence[Record]) -> Record:
    runs = sorted(runs, key=lambda run: run.spec.seed)
    first, contents = runs[0], list(dict.fromkeys(run.spec.data.get("content") for run in runs))
    samples: list[Sample] = []
    for number, run in enumerate(runs):
        # The same prompts under another seed are more keys. Another sample is more prompts.
        shift = contents.index(run.spec.data.get("content")) * first.spec.data["count"]
        samples += [
            sample.model_copy(
                update={
                    "index": sample.index + shift,
                    "group": sample.group + shift,
                    "key": sample.key + number * first.spec.keys,
                }
            )
            for sample in run.samples
        ]
    seeds = [run.spec.seed for run in runs]
    data = first.spec.data | {"content": digest(contents, seeds)}
    return first.model_copy(
        update={
            "id": digest([run.id for run in runs])[:20],
            "spec": first.spec.model_copy(update={"data": data}),
            "metrics": _pool_by_name([run.metrics for run in runs]),
            "flags": list(dict.fromkeys(flag for run in runs for flag in run.flags)),
            "environment": first.environment | {"seeds": seeds},
            "samples": samples,
        }
    )
