"""The reference points that the package ships: the built-in defenses, as an audit measures them."""

import json
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from ..records.schema import Record
from ..scoring.worst import Worst, worst

POINTS = Path(__file__).parents[1] / "suites" / "reference_points.json"


@cache
def shipped_points() -> Sequence[Record]:
    """The records, which hold no samples."""
    return tuple(Record.model_validate(fields) for fields in json.loads(POINTS.read_bytes()))


def known_attack(record: Record, rate: str) -> Worst | None:
    """The worst value of a rate that the reference points show for the record's defense, in that very setting."""
    defense = record.spec.defense
    same = [
        point
        for point in shipped_points()
        if point.spec.defense.name == defense.name
        and all(point.spec.defense.options.get(name) == defense.options[name] for name in defense.chosen)
        and all(defense.options.get(name) == point.spec.defense.options[name] for name in point.spec.defense.chosen)
    ]
    return worst(same, rate)
