"""Split records by a column of the user's data, so that each of its values reads as a dataset of its own."""

from collections.abc import Iterable, Sequence
from typing import Any

from .._internal.errors import InputError
from .._internal.storage import digest
from ..plugins.benchmark import Measure
from ..records.schema import Record, Sample, flattened, scored_rates
from ..scoring.intervals import summarize
from ..scoring.pairing import measure_behind
from ..scoring.worst import is_trial
from .results import Results

Parts = dict[str, list[Sample]]
"""A record's samples, by their value in the column."""


def split_by(records: Iterable[Record], field: str) -> Results:
    """Return a copy of each record for each value of `field`, measured on that value's samples alone.

    A record that lacks the field stays whole. A cell that failed has no samples, and is copied to every value, so
    that none looks fully attacked.
    """
    reused: frozenset[str] = getattr(records, "reused", frozenset())
    records = list(records)
    parts = [_parts(record, field) for record in records]
    split = [(record, by_value) for record, by_value in zip(records, parts, strict=True) if by_value]
    if not split:
        known = sorted({name for record in records for sample in record.samples for name in sample.fields or ()})
        others = f" They can be split by {', '.join(known)}." if known else ""
        raise InputError(
            f"No record holds the column '{field}'.{others} Run the same command again with --by {field}: "
            "finished cells are reused, and gain the column."
        )
    by_data = {_data_key(record): by_value for record, by_value in split}
    controls = {_task_key(record): by_value for record, by_value in split if record.is_control}
    results = Results()
    for record, by_value in zip(records, parts, strict=True):
        if not record.samples:
            by_value = by_data.get(_data_key(record), {})
        measures = _measures(record)
        copies = []
        if measures is not None:
            control = controls.get(_task_key(record), {}) if record.spec.benchmark and not record.is_control else {}
            for value, samples in by_value.items():
                copies.append(copy := _renamed(record, field, value, samples))
                if record.samples:
                    _measure(copy, samples, measures, control.get(value))
                if contest := record.contents.get("auto"):
                    copy.contents["auto"] = contest | {"prompts": _trial_size(record, value, samples, split)}
        results += copies or [record]
        if record.id in reused:
            results.reused |= {copy.id for copy in copies or [record]}
    return results


def _parts(record: Record, field: str) -> Parts:
    """Empty unless every sample has the field."""
    parts: Parts = {}
    for sample in record.samples:
        if (value := (sample.fields or {}).get(field)) is None:
            return {}
        parts.setdefault(value, []).append(sample)
    return dict(sorted(parts.items()))


def _data_key(record: Record) -> str:
    return digest(record.spec.data["name"], record.spec.data.get("content"))


def _task_key(record: Record) -> str:
    """Equal for a benchmark's record and its control."""
    return digest(record.spec.model_dump(mode="json", exclude={"defense", "keys"}), record.contents.get("benchmark"))


def _indices(samples: Iterable[Sample]) -> list[int]:
    return sorted({sample.index for sample in samples})


def _renamed(record: Record, field: str, value: str, samples: Sequence[Sample]) -> Record:
    whole, indices = record.spec.data, _indices(samples)
    data: dict[str, Any] = {name: entry for name, entry in whole.items() if name != "mix"} | {
        "name": f"{whole['name']}, {field}={value}",
        "by": field,
        "count": len(indices),
        "content": digest(whole.get("content"), indices),
    }
    copy = record.model_copy(update={"samples": []}).model_copy(deep=True)
    copy.id, copy.spec.data = digest(record.id, field, value)[:20], data
    return copy


def _measure(copy: Record, samples: list[Sample], measures: dict[str, Measure], control: list[Sample] | None) -> None:
    """Give the copy its samples, and replace the whole record's metrics with theirs."""
    whole = copy.metrics
    if copy.spec.attack and not copy.identifies:  # a rate stays even where it is undefined, and a count does not
        seen = {name.partition("/")[0] for sample in samples for name in sample.values}
        measures = {name: measure for name, measure in measures.items() if name in seen or measure.unit == "rate"}
    copy.samples, copy.metrics = samples, summarize(samples, measures, control)
    # Chance among candidates is the same on any prompts. The floor of guessing frequent tokens needs their text.
    for name in [name for name in copy.metrics if copy.identifies or name in scored_rates([copy])]:
        metric = copy.metrics[name]
        for entry in (metric, *(metric.by or {}).values()):
            entry.floor = whole[name].floor
    if copy.status == "partial" and "exhausted" in whole:
        exhausted = copy.value("exhausted")
        copy.status = "partial" if exhausted else "ok"
        copy.reason = (
            f"The attack ran out of budget on {exhausted:.0f} of {len(samples)} prompts." if exhausted else None
        )


def _measures(record: Record) -> dict[str, Measure] | None:
    """How each metric was aggregated, or None if the samples do not give one of them."""
    measures = {}
    for name, metric in record.metrics.items():
        defined = [entry for entry, found in flattened({name: metric}).items() if found.value is not None]
        if (measure := measure_behind([record], defined[0]) if defined else Measure(unit=metric.unit)) is None:
            return None
        measures[name] = measure
    return measures


def _trial_size(finalist: Record, value: str, samples: Sequence[Sample], split: Sequence[tuple[Record, Parts]]) -> int:
    """How many of the prompts that `auto` tried its attacks on have this value."""
    spec = finalist.spec
    sizes = [
        len(_indices(parts.get(value, [])))
        for record, parts in split
        if (record.spec.model, record.spec.defense, record.spec.seed) == (spec.model, spec.defense, spec.seed)
        and record.spec.data["name"] == spec.data["name"]
        and is_trial(record, [finalist])
    ]
    return max(sizes, default=min(finalist.contents["auto"]["prompts"], len(_indices(samples))))
