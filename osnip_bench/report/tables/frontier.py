"""Privacy against utility: the assessments that one leaderboard ranks and one picture plots."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ...assessment.assess import Assessment, assess, contests, judged
from ...assessment.measured import AIM_RATES
from ...assessment.naming import sweeps
from ...assessment.selection import grouped, task_name
from ...records.schema import Aim, Record
from .costs import Column, cost_columns
from .notes import serving

NARROW = 2
"""A dataset with no more kinds of attack than this yields to a broader contest."""


@dataclass
class Frontier:
    """A frontier holds the controls and the defenses of one aim that were attacked under the same conditions."""

    aim: Aim
    points: list[Assessment]
    """The most private first, and no defense last."""
    costs: dict[str, Column]
    """Utility and latency as columns, by the name of the measure."""
    left_out: Sequence[str] = ()
    """The model's defenses that no frontier holds. Only its first frontier names them."""
    other_rate: str | None = None

    @property
    def rate(self) -> str:
        """Name the rate that its points are ranked and plotted by."""
        return self.other_rate or AIM_RATES[self.aim]

    @property
    def of_facts(self) -> list["Frontier"]:
        """List the same frontier by `fact`, if its aim is the whole prompt and that rate was measured."""
        is_scored = any("fact" in point.rates for point in self.points if point.role == "defense")
        return [replace(self, other_rate="fact")] if self.aim == "prompt" and is_scored else []

    @property
    def sweeps(self) -> list[tuple[str, list[Assessment]]]:
        """List each numeric option with the settings that differ in it alone, by its value.

        A setting is in one sweep at most: a grid over two options is cut along the one with more values.
        """
        free, lines = {point.defense: point for point in self.points}, []
        for option, names in sweeps({name: point.newest.spec.defense for name, point in free.items()}):
            if len(names := [name for name in names if name in free]) > 1:
                lines.append((option, [free.pop(name) for name in names]))
        return lines

    @property
    def setting(self) -> str:
        """Word the model, the data and the precision, for a subtitle."""
        first, seeds = self.points[0], sorted({seed for point in self.points for seed in point.seeds})
        return f"{first.conditions.model} · {first.conditions.data} · {serving(first.newest, seeds)}"


def frontiers(records: Sequence[Record]) -> list[Frontier]:
    """List a frontier for each aim and set of conditions, with each model's broadest contest first."""
    found = []
    for of_model in grouped(assess(records), lambda assessment: assessment.conditions.model):
        attacked = [point for point in of_model if any(not record.identifies for record in point.attacks)]
        groups = [rivals for rivals in contests(attacked) if any(point.role != "control" for point in rivals)]
        main = judged(of_model)  # those under ten sends or a long-lived key only follow up on these
        groups.sort(key=lambda rivals: (any(point in main for point in rivals), _breadth(rivals)), reverse=True)
        kept = [rivals for rivals in groups if _breadth(rivals) > NARROW or _breadth(rivals) == _breadth(groups[0])]
        made = [_frontier(aim, rivals, of_model) for rivals in kept for aim in _aims(rivals)]
        if made:
            listed = {point.defense for rivals in kept for point in rivals}
            made[0].left_out = list(dict.fromkeys(point.defense for point in attacked if point.defense not in listed))
        found += made
    return found


def _aims(rivals: Sequence[Assessment]) -> list[Aim]:
    """Reference points open no leaderboard of their own beside the user's."""
    defenses = [point for point in rivals if point.role == "defense"]
    own = [point for point in defenses if not point.is_reference] or defenses or rivals
    return sorted({point.aim for point in own})


def _frontier(aim: Aim, rivals: Sequence[Assessment], of_model: Sequence[Assessment]) -> Frontier:
    def order(point: Assessment) -> tuple[object, ...]:
        value = point.value(AIM_RATES[aim])
        return point.role == "control", value is None, value or 0, point.value("exposed") or 0

    points = sorted((point for point in rivals if point.role != "defense" or point.aim == aim), key=order)
    floors = [
        point for point in of_model if point.role == "floor" and point.conditions.same_model(points[0].conditions)
    ]
    benchmarks = {record.id: record for point in (*points, *floors) for record in point.benchmarks}
    return Frontier(aim, points, cost_columns(list(benchmarks.values()), [point.defense for point in points]))


def _breadth(rivals: Sequence[Assessment]) -> int:
    attacks = (record for point in rivals if point.role != "control" for record in point.attacks)
    return len({task_name(record) for record in attacks if record.metrics and not record.identifies})
