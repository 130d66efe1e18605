"""How a defense stands against deleting words, when both leave the answers equally useful."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from .measured import AIM_RATES, Measured
from .selection import grouped

Result = Literal["better", "unclear", "worse"]
Line = list[tuple[float, float]]
"""Usefulness and a rate, from deleting everything to deleting nothing."""
_OF_MEANING = {"prompt": ("inferred", "fact"), "secrets": ("inferred",)}
"""A defense that aims at the marked secrets means to leave the facts."""


@dataclass(frozen=True)
class AgainstDeleting:
    """Compares a defense with the control `drop`, where both leave the answers equally useful."""

    measure: str
    """The measure of usefulness that is held equal."""
    rates: dict[str, float]
    """What deleting words lets out there, by the best way of deleting that was measured."""
    results: dict[str, Result]
    """For each rate, whether the defense's whole interval lies below or above that."""
    result: Result
    """That of the aim's rate. It is `better` only if no rate is `lost`, and nothing puts the rate in doubt.

    Where that rate is unclear, a rate of meaning that is clearly higher makes it `worse`.
    """
    lost: tuple[str, ...] = ()
    """The rates of secrets and of meaning that are higher than under deleting words, or were not measured there."""


def against_deleting(subject: Measured, rivals: Sequence[Measured], is_trusted: bool) -> AgainstDeleting | None:
    """Compare a defense with `drop`. Return None unless both have the aim's rate and one measure of usefulness."""
    useful, drops = subject.usefulness, [rival for rival in rivals if rival.role == "deleting"]
    if useful is None or subject.role != "defense" or not _has_own_data(subject, useful.measure):
        return None
    share = useful.share
    ends = [share.value or 0, share.low or 0, 1 if share.high is None else share.high]
    controls = [rival for rival in rivals if rival.role == "control"]
    rates: dict[str, float] = {}
    results: dict[str, Result] = {}
    for rate in ("leaked", "secret", "exposed", *subject.scored):
        found, lines = subject.rates.get(rate), _lines(drops, controls, useful.measure, rate)
        if found and lines and not found.record.identifies:  # the lines have not met the swap test
            rates[rate], at_least, at_most = np.min([np.interp(ends, *np.array(line).T) for line in lines], 0).tolist()
            low, high = found.metric.low or 0, 1 if found.metric.high is None else found.metric.high
            results[rate] = "better" if high < at_least else "worse" if low > at_most else "unclear"
    if (result := results.get(AIM_RATES[subject.aim])) is None:
        return None
    meaning = [rate for rate in _OF_MEANING[subject.aim] if subject.tells(rate)]
    guarded = ["secret", *meaning] if "secret" in rates else meaning
    lost = tuple(rate for rate in guarded if subject.rates[rate].value > rates.get(rate, 0))
    if result == "better" and (lost or not is_trusted):
        result = "unclear"
    elif result == "unclear" and any(results.get(rate) == "worse" for rate in lost if rate in meaning):
        result = "worse"
    return AgainstDeleting(useful.measure, rates, results, result, lost)


def ways_of_deleting(drops: Sequence[Measured]) -> list[list[Measured]]:
    """Group the settings of `drop` that differ only in how much they delete, with the least deleted first."""
    ordered = sorted(drops, key=lambda drop: drop.newest.spec.defense.options.get("share", 0))
    return grouped(ordered, way_of)


def way_of(drop: Measured) -> str:
    return str(drop.newest.spec.defense.options.get("by", "random"))


def _lines(drops: Sequence[Measured], controls: Sequence[Measured], measure: str, rate: str) -> list[Line]:
    """Each runs from deleting everything to deleting nothing, which is no defense."""
    undefended = max((point.value(rate) or 0 for point in (*drops, *controls)), default=0)
    lines = []
    for way in ways_of_deleting([drop for drop in drops if _has_own_data(drop, measure)]):
        points = [
            (min(max(share.value or 0, 0), 1), leak)
            for drop in way
            if (share := drop.share(measure)) and (leak := drop.value(rate)) is not None
        ]
        if not points:
            continue
        # A scorer guesses right by chance, and misses some of what is there even if nothing is deleted.
        chances = [drop.rates[rate].metric.floor or 0.0 for drop in way if rate in drop.rates and rate in drop.scored]
        least, most = (max(chances), undefended) if chances else (0.0, 1.0)
        lines.append(sorted([(0.0, least), *points, (1.0, most)]))
    return lines


def _has_own_data(subject: Measured, measure: str) -> bool:
    record = subject.benchmark(measure)
    return record is not None and not subject.is_on_other_data(record)
