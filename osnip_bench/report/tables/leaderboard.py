"""The leaderboard: a frontier's assessments as a ranked table."""

from collections.abc import Iterator, Sequence

from ..._internal.errors import InputError
from ...assessment.assess import Assessment
from ...assessment.measured import MIN_KEPT
from ...records.schema import Record
from .attacks import heading, scored_columns
from .frontier import Frontier, frontiers
from .identified import IDENTIFIED, IDENTIFIED_NOTE
from .notes import defense_entry, doubt_notes, metric_entry, pattern_notes, serving, warnings_last
from .table import MISSING, Entry, Table, figure, whole

LOSSY, DOUBTED = "too lossy", "doubted"
_TITLES = {"prompt": "hiding the whole prompt", "secrets": "hiding the marked secrets"}
_RANKED_BY = {
    "prompt": "Ranked by Leaked, the % of content words recovered. Secret is the % of marked secrets recovered.",
    "secrets": "Ranked by Secret, the % of marked secrets recovered. Leaked is the % of content words recovered.",
}
_NOTES = (
    "Each rate is the worst over the attacks tried, without those that hold the user's key. Exposed also counts the "
    "secrets that got out in part. Ranks whose intervals overlap may be chance.",
    "Access is what the attacker has: the embedding table; also the model's weights; also the defense. Tried counts "
    "the attack settings that gave a result.",
)
_MEANING = (
    "Fact is the % of the prompts' facts that a reader picks from a lineup of 16, where chance gives 6%. Inferred is "
    "that of the secrets which got out or which it picks."
)


def leaderboards(records: Sequence[Record], min_kept: float = MIN_KEPT) -> list[Table]:
    """Build a leaderboard for each aim and set of conditions, with each model's broadest contest first."""
    if not 0 <= min_kept <= 1:
        raise InputError(f"--min-kept is a share from 0 to 1, such as 0.5, and not {min_kept}.")
    return [_leaderboard(frontier, min_kept) for frontier in frontiers(records)]


def _leaderboard(frontier: Frontier, min_kept: float) -> Table:
    contested = [point for point in frontier.points if point.role == "defense"]
    asks_utility = bool(min_kept) and any(point.usefulness for point in frontier.points)
    barred = {point: bar for point in contested if (bar := _bar(point, min_kept if asks_utility else 0))}
    ranked = [point.headline.value for point in contested if point.headline and point not in barred]
    rates = ["leaked", "secret", *(rate for rate in ("exposed", IDENTIFIED) if _has(frontier, rate))]
    rates += scored_columns([point for point in frontier.points if point.role != "control"])
    costs = frontier.costs.values()
    table = Table(
        f"Leaderboard for {_TITLES[frontier.aim]} (measured; most private first; 95% intervals)",
        frontier.setting,
        ["Rank", "Defense", "Strongest attack", "Access", "Tried", "Prompts"],
        labels=2,
        name="leaderboard",
    )
    table.columns += list(map(heading, rates)) + [column.heading for column in costs]

    def place(point: Assessment) -> tuple[object, ...]:
        return point.role != "defense", frontier.rate not in point.rates, point in barred, barred.get(point) != LOSSY

    for point in sorted(frontier.points, key=place):
        rank = Entry(barred.get(point, MISSING) if point.headline else MISSING)
        if point.role == "defense" and point.headline and point not in barred:
            rank = whole(1 + sum(value < point.headline.value for value in ranked))
        utility = [column.entry(point.defense) for column in costs]
        table.rows.append([rank, _name(point), *_privacy(point, frontier.rate, rates), *utility])
    attacks = [record for point in frontier.points for record in point.attacks]
    served = f" · {serving(frontier.points[0].newest)}"
    notes = [
        _RANKED_BY[frontier.aim],
        *_NOTES,
        *_ranking_notes(frontier, barred, min_kept if asks_utility else 0),
        *([IDENTIFIED_NOTE] if IDENTIFIED in rates else []),
        *([_MEANING] if {"fact", "inferred"}.intersection(rates) else []),
        *pattern_notes(attacks),
        *([] if costs else ["No utility was measured. --benchmark kept needs no dataset."]),
        *(note.replace(served, "") for column in costs for note in column.notes),
        *doubt_notes(frontier.points),
    ]
    table.notes = warnings_last(notes)
    return table


def _has(frontier: Frontier, rate: str) -> bool:
    return any(rate in point.rates for point in frontier.points if point.role != "control")


def _bar(point: Assessment, min_kept: float) -> str | None:
    """Why a defense is not ranked."""
    if point.is_contradicted:
        return DOUBTED
    if not min_kept:
        return None
    if point.usefulness is None:
        return f"no {point.measures[0].capitalize()}"
    return LOSSY if (point.usefulness.share.value or 0) < min_kept else None


def _ranking_notes(frontier: Frontier, barred: dict[Assessment, str], min_kept: float) -> Iterator[str]:
    points = frontier.points
    if min_kept:
        yield (
            f"Only settings that keep at least {100 * min_kept:g}% are ranked (--min-kept): of Kept or, for a defense "
            "that restores the answer or on a server, of Agree (or else of the Lookup with no defense). The rest "
            "are too lossy."
        )
    else:
        yield "Privacy alone would rank first a defense that destroys the prompt: read each rank beside the utility."
    for measure in ("Kept", "Agree"):
        if names := ", ".join(point.defense for point, bar in barred.items() if bar == f"no {measure}"):
            advice = f"--benchmark {measure.lower()} measures it."
            yield f"! {names} [no-kept]: Not ranked, as {measure} is missing or failed. {advice}"
    if any(point.role == "deleting" for point in points):
        yield "drop deletes words. A defense must leak less than drop does at the same usefulness."
    if any(point.is_reference and point.role == "defense" for point in points):
        yield "A reference point came with the package, and was not measured in this run."
    rows = [point for point in points if point.role != "control" and frontier.rate in point.rates]
    if len({(point.rates[frontier.rate].record.spec.data["count"], *point.seeds) for point in rows}) > 1:
        yield "! [other-samples]: The rows rest on different prompts of this data. Prompts says how many."
    if names := ", ".join(frontier.left_out):
        yield f"! {names} [not-ranked]: Faced few attacks, and under other data or settings."


def _name(point: Assessment) -> Entry:
    role = "control" if point.role != "defense" else "reference" if point.is_reference else ""
    variant = "" if point.role == "control" else defense_entry(point.newest).detail
    return Entry(point.defense, ", ".join(filter(None, [role, variant])))


def _privacy(point: Assessment, main: str, rates: Sequence[str]) -> list[Entry]:
    """The attack that is named is the strongest at `main`, or at words where the data marks no secrets."""
    is_weak = any(doubt.name in ("fewer-attacks", "failed", "unloaded") for doubt in point.doubts)
    tried, lead = (
        whole(len(point.tried), "fewer!" if is_weak else ""),
        point.rates.get(main) or point.rates.get("leaked"),
    )
    if lead is None:
        cell = min(point.attacks, key=lambda record: record.status != "failed")
        return [Entry(MISSING), Entry(MISSING), tried, Entry(MISSING), *(metric_entry(cell, rate) for rate in rates)]
    record = lead.record
    repeats = [
        f"× {count} {noun}" for count, noun in ((record.spec.keys, "keys"), (len(point.seeds), "seeds")) if count > 1
    ]
    return [
        Entry(record.labels.task),
        Entry(record.labels.access or MISSING),
        tried,
        whole(record.spec.data["count"], " ".join(repeats)),
        *(figure(point.rates[rate].metric if rate in point.rates else None) for rate in rates),
    ]
