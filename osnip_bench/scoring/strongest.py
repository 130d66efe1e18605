"""Which attack is the strongest."""

from collections.abc import Sequence

from ..plugins.attack import ACCESS_LEVELS
from ..records.schema import Record

BROKEN = 0.99
"""With this much leaked, no stronger attack could change the verdict."""
LOW = 0.5
"""With less leaked, the attacks may have failed where the defense did not succeed, so the harness looks further."""
FAIR_LEVELS = ACCESS_LEVELS[:-1]
"""An attack with the victim's key is a control, and never a headline."""


def winners(records: Sequence[Record]) -> dict[str, Record]:
    """Of one defense's records on the same prompts: the best with at most each access level that occurs.

    `leaked` decides. A tie goes to the attack that needs less access.
    """
    scored = [record for record in records if record.value("leaked") is not None]
    best: dict[str, Record] = {}
    leaders: list[Record] = []
    for level in FAIR_LEVELS:
        entrants = [record for record in scored if record.labels.access == level]
        if entrants:
            entrants.sort(key=lambda record: (-(record.value("top1") or 0), record.labels.task))
            best[level] = max(leaders + entrants, key=lambda record: record.value("leaked") or 0)
            leaders = [best[level]]
    return best
