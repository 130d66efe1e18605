"""Privacy against utility, from records: the points that the leaderboard ranks and the page plots."""

from collections.abc import Sequence
from dataclasses import dataclass

from ...records.schema import Record
from ...scoring.strongest import FAIR_LEVELS
from ..selection import current, dataset, grouped, identifies, strongest, task_name
from .costs import Column, cost_columns
from .notes import serving
from .table import Entry

NARROW = 2
"""A dataset with no more kinds of attack than this yields to a broader contest."""


@dataclass
class Point:
    """One setting of a defense."""

    records: list[Record]
    """The attacks on it."""
    winner: Record | None
    """The strongest of them, which holds each privacy metric with its interval."""
    costs: dict[str, Entry]
    """Utility and latency by the name of the measure, where they gave a number."""

    @property
    def defense(self) -> str:
        return self.records[0].labels.defense

    @property
    def is_control(self) -> bool:
        return self.records[0].is_control

    @property
    def tried(self) -> set[str]:
        return {record.labels.task for record in self.records if record.value("leaked") is not None}

    @property
    def leaked(self) -> float | None:
        """None for what is not ranked."""
        return self.winner.value("leaked") if self.winner and not self.is_control else None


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
    costs = cost_columns(of_model, [point.defense for point in points])
    for point in points:
        entries = {name: column.entry(point.defense) for name, column in costs.items()}
        point.costs = {name: e for name, e in entries.items() if e.estimate and e.estimate.value is not None}
    return Frontier(attacks, points, costs)


def _breadth(records: Sequence[Record]) -> int:
    return len({task_name(record) for record in records if record.metrics and not record.is_control})
