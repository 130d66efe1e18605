"""The leaderboard: a frontier's points as a ranked table, with warnings where ranks do not compare."""

from collections.abc import Iterator, Sequence

from ...records.schema import Record
from ...scoring.strongest import BROKEN, FAIR_LEVELS
from ..selection import current, dataset, grouped, identifies, samples, task_name
from .attacks import LOWER_BOUND
from .doubts import doubt_notes
from .frontier import Frontier, Point, frontiers
from .identified import IDENTIFIED, IDENTIFIED_NOTE, most_identified
from .notes import (
    FEW_PROMPTS,
    defense_entry,
    flag_notes,
    metric_entry,
    pattern_notes,
    serving,
    status_notes,
    warnings_last,
)
from .table import MISSING, Entry, Table, whole

NOTES = (
    "Ranked by Leaked, the % of content words that the strongest attack tried recovers. Secret is the % of marked "
    "secrets recovered. Attacks that hold the user's key do not count. Ranks whose intervals overlap may be chance.",
    "Privacy alone would rank first a defense that destroys the prompt: read each rank beside the utility.",
    "Access is what the attacker has: the embedding table; also the model's weights; also the defense. Tried counts "
    "the attack settings that gave a result.",
)


def leaderboards(records: Sequence[Record]) -> list[Table]:
    """One for each model and attacked dataset, with the broadest contest first."""
    identifying = list(filter(identifies, current(records)[0]))
    return [
        _leaderboard(frontier, [record for record in identifying if dataset(record) == dataset(frontier.attacks[0])])
        for frontier in frontiers(records)
    ]


def _leaderboard(frontier: Frontier, identifying: Sequence[Record]) -> Table:
    attacks, points, costs = frontier.attacks, frontier.points, frontier.costs.values()
    contested = [own for own in points if not own.is_control]
    warnings = {own.defense: list(_warnings(own, contested)) for own in contested}
    table = Table(
        "Leaderboard (measured; most private first; 95% intervals)",
        frontier.setting,
        ["Rank", "Defense", "Strongest attack", "Access", "Tried", "Prompts", "Leaked", "Secret"],
        labels=2,
        name="leaderboard",
    )
    identified = {
        own.defense: most_identified([record for record in identifying if record.labels.defense == own.defense])
        for own in points
    }
    has_identified = any(identified.values())
    table.columns += ["Identified"] * has_identified + [column.heading for column in costs]
    for own in points:
        ahead = sum(other.leaked < own.leaked for other in contested if other.leaked is not None and own.leaked)
        rank = Entry(MISSING) if own.leaked is None else whole(1 + ahead)
        privacy = _privacy(own, bool(warnings.get(own.defense)))
        privacy += [metric_entry(identified[own.defense], IDENTIFIED)] * has_identified
        table.rows.append([rank, defense_entry(own.records[0]), *privacy, *(c.entry(own.defense) for c in costs)])
    won = [own.winner for own in points if own.winner]
    notes = [
        *NOTES,
        *[IDENTIFIED_NOTE] * has_identified,
        *pattern_notes(attacks),
        *[LOWER_BOUND] * all(task_name(record) == "knn" and "auto" not in record.contents for record in attacks),
        *([] if costs else ["No utility was measured. --benchmark fidelity is the quickest."]),
        *(note.replace(f" · {serving(attacks[0])}", "") for column in costs for note in column.notes),
        *status_notes([record for record in attacks if record.status in ("failed", "partial")]),
        *_merged(warnings),
        *_sample_notes([winner for winner in won if not winner.is_control]),
        *(note for note in flag_notes(won) if "[few-prompts]" not in note),
        *doubt_notes([*attacks, *identifying]),
    ]
    table.notes = warnings_last(notes)
    if names := ", ".join(frontier.left_out):
        table.notes.append(f"! {names} [not-ranked]: Faced few attacks, and under other data or settings.")
    return table


def _privacy(own: Point, warned: bool) -> list[Entry]:
    tried, winner = whole(len(own.tried), "fewer!" if warned else ""), own.winner
    if winner is None:
        worst = min(own.records, key=lambda record: record.status != "failed")
        return [Entry(MISSING), Entry(MISSING), tried, Entry(MISSING), *[metric_entry(worst, "leaked")] * 2]
    keys = winner.spec.keys
    return [
        Entry(winner.labels.task),
        Entry(winner.labels.access or MISSING),
        tried,
        whole(winner.spec.data["count"], f"× {keys} keys" if keys > 1 else ""),
        metric_entry(winner, "leaked"),
        metric_entry(winner, "secret"),
    ]


def _warnings(own: Point, rivals: Sequence[Point]) -> Iterator[str]:
    """Why a defense may look more private than it is."""
    if own.winner is None:
        return
    kind = own.winner.labels.kind
    if contest := own.winner.contents.get("auto"):
        others = [other.winner for other in rivals if other.winner and other.winner.labels.kind == kind]
        failed = sorted(record.labels.task for record in own.records if record.status == "failed")
        if (own.leaked or 0) < BROKEN and failed:
            yield f"No result for {', '.join(failed)}, so it may leak more than its rank suggests."
        elif any(other.contents.get("auto", contest)["attacks"] != contest["attacks"] for other in others):
            yield "auto had other attacks, or other versions of them, for some defenses. Run them again to compare."
        return
    excused = {record.labels.task for record in own.records if record.status == "not_applicable"}
    faced = {task for other in rivals if other.records[0].labels.kind == kind for task in other.tried}
    faced |= {record.labels.task for record in own.records if record.status == "failed"}
    most = max(len(other.tried) for other in rivals)
    if missed := sorted(faced - own.tried - excused):
        yield f"No result for {', '.join(missed)}, so it may leak more than its rank suggests."
    elif len(own.tried) < most:
        yield f"Faced {len(own.tried)} of up to {most} attack settings. Some apply to one kind of defense only."
    elif _reach(own) < max(map(_reach, rivals)):
        yield f"Faced no attacker with more access than '{FAIR_LEVELS[_reach(own)]}', as others did."


def _reach(own: Point) -> int:
    levels = {record.labels.access for record in own.records if record.metrics}
    return max((place for place, level in enumerate(FAIR_LEVELS) if level in levels), default=0)


def _merged(warnings: dict[str, list[str]]) -> list[str]:
    subjects: dict[str, list[str]] = {}
    for defense, messages in warnings.items():
        for message in messages:
            subjects.setdefault(message, []).append(defense)
    return [f"! {', '.join(names)} [fewer-attacks]: {message}" for message, names in subjects.items()]


def _sample_notes(won: Sequence[Record]) -> Iterator[str]:
    if len(grouped(won, samples)) > 1:
        yield "! [other-samples]: The rows rest on different prompts of this data. Prompts says how many."
    if few := [record.labels.defense for record in won if record.spec.data["count"] < FEW_PROMPTS]:
        yield f"! {', '.join(few)} [few-prompts]: With under {FEW_PROMPTS} prompts, the intervals mean little."
