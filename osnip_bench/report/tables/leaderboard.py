"""The leaderboard: a frontier's points as a ranked table, with warnings where ranks do not compare."""

from collections.abc import Iterator, Sequence

from ..._internal.errors import InputError
from ...assessment.selection import current, dataset, grouped, identifies, samples, task_name
from ...records.schema import Record
from ...scoring.strongest import BROKEN, FAIR_LEVELS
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

MIN_KEPT = 0.5
LOSSY, UNMEASURED = "too lossy", "no Kept"
NOTES = (
    "Ranked by Leaked, the % of content words that the strongest attack tried recovers. Secret is the % of marked "
    "secrets recovered. Attacks that hold the user's key do not count. Ranks whose intervals overlap may be chance.",
    "Access is what the attacker has: the embedding table; also the model's weights; also the defense. Tried counts "
    "the attack settings that gave a result.",
)


def leaderboards(records: Sequence[Record], min_kept: float = MIN_KEPT) -> list[Table]:
    """One for each model and attacked dataset, with the broadest contest first."""
    if not 0 <= min_kept <= 1:
        raise InputError(f"--min-kept is a share from 0 to 1, such as 0.5, and not {min_kept}.")
    identifying = list(filter(identifies, current(records)[0]))
    return [
        _leaderboard(
            frontier, [record for record in identifying if dataset(record) == dataset(frontier.attacks[0])], min_kept
        )
        for frontier in frontiers(records)
    ]


def _barred(frontier: Frontier, min_kept: float) -> dict[str, str]:
    """Why a defense is not ranked, by its name. Empty where `kept` was not measured."""
    if not min_kept or all(point.kept is None for point in frontier.points):
        return {}
    return {
        point.defense: UNMEASURED if point.kept is None else LOSSY
        for point in frontier.points
        if point.role != "control" and (point.kept is None or point.kept < 100 * min_kept)
    }


def _ranking_notes(frontier: Frontier, barred: dict[str, str], min_kept: float) -> Iterator[str]:
    points = frontier.points
    if min_kept and any(point.kept is not None for point in points):
        yield f"Only settings that keep at least {100 * min_kept:g}% are ranked (--min-kept). The rest are too lossy."
    else:
        yield "Privacy alone would rank first a defense that destroys the prompt: read each rank beside the utility."
    if names := ", ".join(name for name, reason in barred.items() if reason == UNMEASURED):
        yield f"! {names} [no-kept]: Not ranked, as Kept is missing or failed. --benchmark kept measures it."
    if any(point.is_drop for point in points):
        yield "drop deletes words at random. A defense must leak less than drop does at the same Kept."
    if any(point.role == "reference" for point in points):
        yield "A reference point came with the package, and was not measured in this run."


def _name(point: Point) -> Entry:
    variant = defense_entry(point.records[0]).detail if not point.is_control else ""
    return Entry(point.defense, ", ".join(filter(None, [point.role * (point.role != "own"), variant])))


def _leaderboard(frontier: Frontier, identifying: Sequence[Record], min_kept: float) -> Table:
    attacks, costs, barred = frontier.attacks, frontier.costs.values(), _barred(frontier, min_kept)
    points = sorted(
        frontier.points,
        key=lambda own: (
            own.role == "control",
            own.leaked is None,
            own.defense in barred,
            barred.get(own.defense) == UNMEASURED,
        ),
    )
    contested = [own for own in points if own.role != "control"]
    ranked = {own.defense: own.leaked for own in contested if own.leaked is not None and own.defense not in barred}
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
        rank = Entry(barred.get(own.defense, MISSING) if own.winner else MISSING)
        if own.defense in ranked:
            rank = whole(1 + sum(leaked < ranked[own.defense] for leaked in ranked.values()))
        privacy = _privacy(own, bool(warnings.get(own.defense)))
        privacy += [metric_entry(identified[own.defense], IDENTIFIED)] * has_identified
        table.rows.append([rank, _name(own), *privacy, *(c.entry(own.defense) for c in costs)])
    won = [own.winner for own in points if own.winner]
    notes = [
        NOTES[0],
        *_ranking_notes(frontier, barred, min_kept),
        NOTES[1],
        *[IDENTIFIED_NOTE] * has_identified,
        *pattern_notes(attacks),
        *[LOWER_BOUND] * all(task_name(record) == "knn" and "auto" not in record.contents for record in attacks),
        *([] if costs else ["No utility was measured. --benchmark kept needs no dataset."]),
        *(note.replace(f" · {serving(attacks[0])}", "") for column in costs for note in column.notes),
        *status_notes([record for record in attacks if record.status in ("failed", "partial")]),
        *_merged(warnings),
        *_sample_notes([winner for winner in won if not winner.is_control]),
        *(note for note in flag_notes(won) if "[few-prompts]" not in note),
        *doubt_notes(
            [*attacks, *identifying],
            [record for column in frontier.costs.values() for record in column.records.values()],
        ),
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
