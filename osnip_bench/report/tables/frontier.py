"""Privacy against utility, from records: the points that the leaderboard ranks and the page plots."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from ...assessment.naming import sweeps
from ...assessment.selection import current, dataset, grouped, identifies, is_reference, strongest, task_name
from ...records.schema import CONTROL, FLOOR, SAMPLING, Record
from ...scoring.strongest import FAIR_LEVELS
from .costs import Column, cost_columns
from .notes import serving
from .table import Entry

NARROW = 2
"""A dataset with no more kinds of attack than this yields to a broader contest."""
DROP = "drop"
CONTROLS = (CONTROL, DROP, FLOOR)
"""Shown for comparison, and never ranked."""
ON_PROMPTS = ("kept", "lookup", "fidelity")
"""The benchmarks that read the run's own prompts, and so can rest on the data that was attacked."""


@dataclass
class Point:
    """One setting of a defense."""

    records: list[Record]
    """The attacks on it."""
    winner: Record | None
    """The strongest of them, which holds each privacy metric with its interval."""
    costs: dict[str, Entry]
    """Utility and latency by the name of the measure, where they gave a number."""
    other_data: dict[str, str] = field(default_factory=dict)
    """The measures that could rest on the attacked data and do not, each with the name of its own."""

    @property
    def defense(self) -> str:
        return self.records[0].labels.defense

    @property
    def is_control(self) -> bool:
        return self.records[0].is_control

    @property
    def is_drop(self) -> bool:
        return self.records[0].spec.defense.name == DROP

    @property
    def role(self) -> Literal["own", "reference", "control"]:
        """A reference point came with the package."""
        if self.records[0].spec.defense.name in CONTROLS:
            return "control"
        return "reference" if is_reference(self.winner or self.records[0]) else "own"

    @property
    def kept(self) -> float | None:
        """In %."""
        estimate = self.costs["kept"].estimate if "kept" in self.costs else None
        return estimate.value if estimate else None

    @property
    def tried(self) -> set[str]:
        return {record.labels.task for record in self.records if record.value("leaked") is not None}

    @property
    def leaked(self) -> float | None:
        """None for no defense, and where no attack gave a result."""
        return self.winner.value("leaked") if self.winner and not self.is_control else None


@dataclass
class Sweep:
    """Settings of one defense that differ in one numeric option."""

    option: str
    points: list[Point]
    """By the option's value."""


@dataclass
class Frontier:
    """The defenses that were attacked on one model and dataset."""

    attacks: list[Record]
    points: list[Point]
    """The most private first, and the control last."""
    costs: dict[str, Column]
    """The heading and the notes of each measure in `Point.costs`."""
    left_out: Sequence[str] = ()
    """The model's defenses that no frontier holds. Only its first frontier names them."""

    @property
    def sweeps(self) -> list[Sweep]:
        """A setting is in one at most: a grid over two options is cut along the one with more values."""
        free, found = {point.defense: point for point in self.points}, []
        for option, names in sweeps({name: point.records[0].spec.defense for name, point in free.items()}):
            if len(names := [name for name in names if name in free]) > 1:
                found.append(Sweep(option, [free.pop(name) for name in names]))
        return found

    @property
    def setting(self) -> str:
        first = self.attacks[0]
        return f"{first.spec.model['name']} · {first.spec.data['name']} · {serving(first)}"


def frontiers(records: Sequence[Record]) -> list[Frontier]:
    """One for each model and attacked dataset, with the most kinds of attack first."""
    found = []
    for own in grouped(current(records)[0], lambda record: record.spec.model["name"]):
        fair = [r for r in own if r.spec.attack and not identifies(r) and r.labels.access in (*FAIR_LEVELS, None)]
        contests = [group for group in grouped(fair, dataset) if not all(record.is_control for record in group)]
        contests.sort(key=_breadth, reverse=True)
        kept = [group for group in contests if _breadth(group) > NARROW or _breadth(group) == _breadth(contests[0])]
        made = [_frontier(group, [r for r in own if r.spec.model == group[0].spec.model]) for group in kept]
        if made:
            listed = {record.labels.defense for group in kept for record in group}
            made[0].left_out = list(dict.fromkeys(r.labels.defense for r in fair if r.labels.defense not in listed))
        found += made
    return found


def _frontier(attacks: list[Record], of_model: Sequence[Record]) -> Frontier:
    points = [Point(own, strongest(own), {}) for own in grouped(attacks, lambda record: record.labels.defense)]
    points.sort(key=lambda point: (point.is_control, point.leaked is None, point.leaked or 0))
    near = [r for r in of_model if r.spec.benchmark and not _on_other_data(r, attacks[0])]
    covered = {(record.labels.defense, task_name(record)) for record in near}
    far = [r for r in of_model if r.spec.benchmark and (r.labels.defense, task_name(r)) not in covered]
    costs = cost_columns(near + far, [point.defense for point in points])
    for point in points:
        entries = {name: column.entry(point.defense) for name, column in costs.items()}
        point.costs = {name: e for name, e in entries.items() if e.estimate and e.estimate.value is not None}
        used = {name: costs[name].records.get(point.defense) for name in point.costs}
        point.other_data = {
            name: r.spec.data["name"] for name, r in used.items() if r and _on_other_data(r, attacks[0])
        }
    for name, column in costs.items():
        for data in dict.fromkeys(point.other_data[name] for point in points if name in point.other_data):
            names = ", ".join(point.defense for point in points if point.other_data.get(name) == data)
            column.notes.append(
                f"! {names} [other-data]: {column.heading} rests on other data than the attacks: {data}."
            )
    return Frontier(attacks, points, costs)


def _on_other_data(benchmark: Record, attack: Record) -> bool:
    """Another file, or the same one read in another way."""
    own, attacked = benchmark.spec.data, attack.spec.data
    shared = (own.keys() & attacked.keys()) - {*SAMPLING, "secrets"}
    return task_name(benchmark) in ON_PROMPTS and any(own[name] != attacked[name] for name in shared)


def _breadth(records: Sequence[Record]) -> int:
    return len({task_name(record) for record in records if record.metrics and not record.is_control})
