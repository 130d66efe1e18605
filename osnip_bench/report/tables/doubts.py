"""The flags for a low rate that is likely to be the attacks' failure, and not the defense's success."""

from collections.abc import Iterator, Sequence

from ...assessment.selection import grouped, strongest
from ...records.schema import Flag, Record
from ...scoring.strongest import LOW
from .identified import IDENTIFIED, most_identified
from .table import number

REPEATS, ISOMETRY, IDENTIFIABLE = 0.5, 0.9, 0.5
"""The share of tokens that repeat, the correlation of the cosines, and the share of secrets, that raise each flag."""
READABLE, HIDDEN = 0.5, 0.1
"""Vectors that keep more than the first, and leak less than the second, raise `readable`."""


def doubt_notes(records: Sequence[Record], utility: Sequence[Record] = ()) -> list[str]:
    """`records` are all the attacks on one model and data, as a flag holds only if the strongest of them failed."""
    subjects: dict[Flag, list[str]] = {}
    for own in grouped((record for record in records if not record.is_control), lambda record: record.labels.defense):
        for flag in doubts(own, utility):
            subjects.setdefault(flag, []).append(own[0].labels.defense)
    return [f"! {', '.join(names)} [{flag.name}]: {flag.message}" for flag, names in subjects.items()]


def doubts(records: Sequence[Record], utility: Sequence[Record] = ()) -> Iterator[Flag]:
    """Of one defense's attacks. `utility` may hold its record of `kept`, among any others."""
    winner = strongest(records)
    if winner is None or (winner.value("leaked") or 0) >= LOW:
        return
    own = (
        each
        for each in utility
        if each.labels.defense == winner.labels.defense and each.spec.model == winner.spec.model
    )
    kept = max((record.value("kept") or 0 for record in own), default=0)
    if winner.labels.kind != "text" and kept > READABLE and (winner.value("leaked") or 0) < HIDDEN:
        yield Flag(
            "readable",
            f"The model still reads the prompt ({number(kept)}% kept), so the text is in what was sent. Try an attack "
            "on the model's deeper states, or sequence with more tokens and steps.",
        )
    structure: dict[str, float] = next(
        (record.details["structure"] for record in records if record.details.get("structure")), {}
    )
    if structure.get("repeats", 0) > REPEATS:
        yield Flag(
            "repeats",
            "Under one secret, equal tokens give equal vectors, so a long-lived key is a substitution cipher. Try "
            "frequency analysis, or a few known prompts, on the traffic of --key-scope user.",
        )
    if structure.get("isometry", 0) > ISOMETRY:
        yield Flag(
            "isometry",
            "The angles between a prompt's vectors are those between its embeddings, as under a secret rotation. Try "
            "matching those angles against the table's, or solving for the map from known prompts.",
        )
    if (best := most_identified(records)) is None:
        return
    rate, least = best.value(IDENTIFIED) or 0, best.metrics[IDENTIFIED].low or 0
    # Counting the vectors identifies about half of the built-in secrets, which is no fault of a defense.
    if rate > IDENTIFIABLE and least > (best.value("by_length") or 0):
        yield Flag(
            "identifiable",
            f"{best.labels.task} picks {number(rate)}% of the secrets out of their candidates, so what is sent still "
            "depends on them. Try an attack that inverts the defense; to mend it, key each hash and hide lengths.",
        )
