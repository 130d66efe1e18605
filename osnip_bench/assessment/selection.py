"""Which records of a folder a report shows, in what order, and which of them compare."""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import astuple
from typing import Any, TypeVar

from .._internal.printable import counted
from .._internal.storage import digest
from ..records.schema import Record
from ..scoring.worst import is_finalist
from .conditions import Conditions
from .naming import OLDER, argument, titled

_T = TypeVar("_T")
CLOSED_TASKS = {
    "arc_easy": "ARC-E",
    "piqa": "PIQA",
    "mnli": "MNLI",
    "sst2": "SST2",
    "anli_r1": "ANLI1",
    "anli_r2": "ANLI2",
    "anli_r3": "ANLI3",
    "wic": "WiC",
    "hellaswag": "HellaS†",
    "mmlu": "MMLU†",
}
"""The paper's ten, in its order and with its headings."""
TASKS = ("knn", "vocab-match", *CLOSED_TASKS, "wikitext", "cnn_dailymail", "fidelity", "latency")


def current(records: Iterable[Record]) -> tuple[list[Record], list[str]]:
    """Return the newest record of each cell in a stable order, and notes on what was left out or renamed.

    Among the results, a defense's label stands for one version of it on each model. The arguments are not changed.
    """
    by_age = sorted({record.id: record for record in sorted(records, key=_worth)}.values(), key=age)
    cells = grouped(under_models(by_age), _cell)
    notes = []
    if reruns := [cell for cell in cells if len(cell) > 1]:
        names = ", ".join(sorted({cell[-1].labels.defense for cell in reruns}))
        left_out = counted(sum(len(cell) - 1 for cell in reruns), "older record")
        notes.append(f"Left out: {left_out} of cells that were run again ({names}). The newest of each is shown.")
    newest = sorted((cell[-1] for cell in cells), key=age)
    kept = [record for group in grouped(newest, lambda record: record.spec.model["name"]) for record in _named(group)]
    if older := sorted({record.labels.defense for record in kept if OLDER in record.labels.defense}):
        notes.append(
            f"! {', '.join(older)} [versions]: Measured with another checkpoint, source or default than the newest "
            "records of that name, and so shown apart. Run those cells again to bring them up to date."
        )
    return sorted(titled(kept), key=_order), notes


def under_models(records: Sequence[Record], beside: Sequence[Record] = ()) -> list[Record]:
    """Put each record of a run without a model under every model that other records of the same data name.

    It holds under any model, and so compares with them. Its first copy keeps the id. Those `beside` name models too.
    """
    models: dict[str, dict[str, dict[str, Any]]] = {}
    for record in (*records, *beside):
        if record.has_model:
            models.setdefault(record.spec.data["name"], {})[digest(record.spec.model)] = record.spec.model
    placed = []
    for record in records:
        others = {} if record.has_model else models.get(record.spec.data["name"], {})
        for place, (name, model) in enumerate(sorted(others.items())):
            spec = record.spec.model_copy(update={"model": model})
            placed.append(
                record.model_copy(update={"spec": spec, "id": digest(record.id, name)[:20] if place else record.id})
            )
        if not others:
            placed.append(record)
    return placed


def grouped(items: Iterable[_T], key: Callable[[_T], object]) -> list[list[_T]]:
    """Group the items with equal keys, in the order of their first. A key is anything that JSON can hold."""
    groups: dict[str, list[_T]] = {}
    for item in items:
        groups.setdefault(json.dumps(key(item), sort_keys=True), []).append(item)
    return list(groups.values())


def comparable(records: Iterable[Record]) -> list[list[Record]]:
    """Group the records by their conditions."""
    return grouped(records, lambda record: astuple(Conditions.of(record)))


def samples(record: Record) -> object:
    """Give a key that is equal for records that may share a column: same conditions, samples and server."""
    return astuple(Conditions.of(record)), record.spec.seed, record.spec.data.get("content"), record.spec.server


def by_seed(records: Iterable[Record]) -> dict[int, list[Record]]:
    """Group the records by their seed, the lowest first."""
    return dict(sorted((runs[0].spec.seed, runs) for runs in grouped(records, lambda record: record.spec.seed)))


def by_defense(records: Iterable[Record]) -> dict[str, Record]:
    """Pick for each defense its record with the most keys, among one task's records on the same samples."""
    groups = grouped(records, lambda record: record.labels.defense)
    return {
        group[0].labels.defense: max(group, key=lambda record: (bool(record.metrics), record.spec.keys, age(record)))
        for group in groups
    }


def is_reference(record: Record) -> bool:
    """Tell whether a record came with the package, and was not measured by the user."""
    return bool(record.environment.get("reference"))


def task_name(record: Record) -> str:
    """Name a record's attack or benchmark, without its options."""
    plugin = record.spec.attack or record.spec.benchmark
    return plugin.name if plugin else record.labels.task


def age(record: Record) -> tuple[str, str]:
    """Give a key that sorts the newest record last."""
    return str(record.environment.get("created", "")), record.id


def _worth(record: Record) -> tuple[bool, tuple[str, str]]:
    """Among copies of one id, a failure never takes the place of a result."""
    return record.status != "failed", age(record)


def _cell(record: Record) -> object:
    """A limit above the size of the data changes nothing."""
    return record.spec.model_dump(mode="json", exclude={"data": {"limit"}}), is_finalist(record)


def _version(record: Record) -> str:
    """The harness's own defenses do the same in every release."""
    contents = None if record.labels.role in ("control", "floor") else record.contents.get("defense")
    return digest(record.spec.defense.model_dump(mode="json"), contents)


def _named(records: Sequence[Record]) -> list[Record]:
    """`records` are of one model, oldest first. A label stays with the newest version that bore it."""
    versions = [_version(record) for record in records]
    labels = {version: argument(record) for version, record in zip(versions, records, strict=True)}
    owners = {labels[version]: version for version in versions}
    named = []
    for version, record in zip(versions, records, strict=True):
        label = labels[version] + ("" if owners[labels[version]] == version else f"{OLDER}{version[:6]}]")
        renamed = record.labels.model_copy(update={"defense": label, "argument": ""})
        named.append(record if label == argument(record) else record.model_copy(update={"labels": renamed}))
    return named


def _order(record: Record) -> tuple[object, ...]:
    spec, task = record.spec, task_name(record)
    place = 0 if record.is_control else 2 if record.labels.role == "floor" else 1
    return (
        (spec.model["name"], place, spec.defense.name, OLDER in record.labels.defense, _natural(record.labels.defense)),
        (TASKS.index(task) if task in TASKS else len(TASKS), _natural(record.labels.task)),
        (spec.data["name"], -spec.data["count"], record.id),
    )


def _natural(label: str) -> list[str | float]:
    """Puts layer=5 before layer=10."""
    return [float(part) if place % 2 else part for place, part in enumerate(re.split(r"(\d+(?:\.\d+)?)", label))]
