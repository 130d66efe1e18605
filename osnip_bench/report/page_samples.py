"""The saved samples that the page shows: a few for each defense, under its strongest attacks."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..records.schema import Record, Sample
from ..scoring.strongest import FAIR_LEVELS
from .captions import setting
from .selection import dataset

ATTACKS, PROMPTS, CHARACTERS = 3, 3, 1500
"""The most that are shown of each defense, of each attack, and of each text."""


@dataclass(frozen=True)
class Example:
    prompt: str
    sent: str | None
    """None where vectors were sent."""
    pieces: list[tuple[str, bool]]
    is_cut: bool


@dataclass(frozen=True)
class Attempt:
    record: Record
    setting: str
    examples: list[Example]


def saved_samples(records: Sequence[Record]) -> dict[str, list[Attempt]]:
    """By defense, with the control last."""
    saved = [record for record in records if record.spec.attack and any(sample.saved for sample in record.samples)]
    found: dict[str, list[Attempt]] = {}
    for record in sorted(saved, key=_rank):
        attempts = found.setdefault(record.labels.defense, [])
        if len(attempts) < ATTACKS and _attack(record) not in [_attack(shown.record) for shown in attempts]:
            # By group, which follows a prompt's hash: the same prompts for every defense, and none picked by its score.
            firsts = {sample.group: sample for sample in reversed(record.samples) if sample.saved}
            examples = [_example(firsts[group]) for group in sorted(firsts)[:PROMPTS]]
            attempts.append(Attempt(record, setting([record], "prompt"), examples))
    return found


def _attack(record: Record) -> object:
    """Equal for the two runs that auto gives a winner."""
    return record.labels.task, dataset(record)


def _rank(record: Record) -> tuple[bool, bool, float, int]:
    has_key = record.labels.access not in FAIR_LEVELS
    return record.is_control, has_key, -(record.value("leaked") or 0), -record.spec.data["count"]


def _example(sample: Sample) -> Example:
    saved = sample.saved or {}
    prompt, sent = str(saved.get("prompt", "")), saved.get("sent")
    pieces, length = [], 0
    for text, is_right in saved.get("pieces", []):
        if length < CHARACTERS:
            pieces.append((text[: CHARACTERS - length], is_right))
        length += len(text)
    is_cut = max(len(prompt), len(sent or ""), length) > CHARACTERS
    return Example(prompt[:CHARACTERS], sent and sent[:CHARACTERS], pieces, is_cut)
