"""The reference points that the package ships: the built-in defenses, as an audit measures them."""

import json
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from ..records.schema import Record, scored_rates
from ..scoring.worst import Worst, is_finalist, worst
from .conditions import Conditions
from .measured import USEFULNESS
from .selection import grouped, task_name

POINTS = Path(__file__).parents[1] / "suites" / "reference_points.json"


@cache
def shipped_points() -> Sequence[Record]:
    """Read the records of the reference points, which hold no samples."""
    return tuple(Record.model_validate(fields) for fields in json.loads(POINTS.read_bytes()))


def known_attack(record: Record, rate: str) -> Worst | None:
    """Find a rate's worst value among the reference points of the record's defense, in that very setting."""
    defense = record.spec.defense
    same = [
        point
        for point in shipped_points()
        if point.spec.defense.name == defense.name
        and point.spec.data["name"] == "builtin"
        and all(point.spec.defense.options.get(name) == defense.options[name] for name in defense.chosen)
        and all(defense.options.get(name) == point.spec.defense.options[name] for name in point.spec.defense.chosen)
    ]
    return worst(same, rate)


def comparable_points(records: Sequence[Record]) -> list[Record]:
    """List other defenses' points that have the conditions, seed, keys and benchmarks of `records`."""
    attacks = [record for record in records if record.spec.attack and not record.is_control]
    attacks = [record for record in attacks if not record.spec.known] or attacks  # `auto` adds those unasked
    experiments = {(Conditions.of(record), record.spec.seed, record.spec.keys) for record in attacks}
    largest = max(map(_prompts_asked, attacks), default=0)
    if len(experiments) != 1:
        return []
    ((conditions, seed, keys),) = experiments
    utility = {task_name(record): _utility(record) for record in records if record.spec.benchmark}
    scorers = {score.scorer.name: score.contents for record in attacks for score in record.scores.values()}

    def fits(point: Record) -> bool:
        if (point.spec.seed, point.spec.keys) != (seed, keys):
            return False
        if point.spec.benchmark:
            return Conditions.of(point).same_model(conditions) and utility.get(task_name(point)) == _utility(point)
        if any(scorers.get(score.scorer.name, score.contents) != score.contents for score in point.scores.values()):
            return False  # as under another encoder
        return Conditions.of(point) == conditions and point.spec.data["count"] <= largest

    names = {record.labels.defense for record in records}
    others = [
        point
        for point in shipped_points()
        if point.labels.defense not in names
        and point.spec.data["name"] == conditions.data
        and (point.spec.attack or task_name(point) in utility)
    ]
    by_defense = grouped(others, lambda point: point.labels.defense)
    return [point for points in by_defense if all(map(fits, points)) for point in points]


def _prompts_asked(record: Record) -> int:
    """A search that broke the defense stops early, and still stands for all the prompts that it was given."""
    contest = record.contents.get("auto", {})
    return contest["of"] if contest.get("stopped") == "broken" else record.spec.data["count"]


def as_points(records: Sequence[Record]) -> list[Record]:
    """Keep what the package ships of each defense: its worst attack at each rate and its utility, with no sample."""
    points = []
    for of_defense in grouped(
        (record for record in records if not record.is_control),
        lambda record: (record.labels.defense, record.spec.data["name"]),
    ):
        rates = ("leaked", "secret", "exposed", *scored_rates(of_defense))
        attacks = [found.record for rate in rates if (found := worst(of_defense, rate))]
        others = [record for record in of_defense if is_finalist(record) or task_name(record) in USEFULNESS]
        for record in {record.id: record for record in attacks + others}.values():
            method = record.details.get("attack", {}).get("method")
            environment = {"created": record.environment["created"], "reference": True}
            bare = {"samples": [], "timing": {}, "details": {"attack": {"method": method}} if method else {}}
            points.append(record.model_copy(update=bare | {"environment": environment, "command": None}))
    return points


def _utility(record: Record) -> object:
    """Leave the benchmark's code out: an audit runs today's, and a test keeps the shipped points at its version."""
    inputs = {name: value for name, value in record.contents["benchmark"].items() if name != "source"}
    return record.spec.benchmark, record.spec.data["content"], record.spec.server, inputs
