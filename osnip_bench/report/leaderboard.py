"""Each defense under its strongest attack, beside what it costs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ..records.schema import Record
from ..scoring.strongest import FAIR_LEVELS, winners
from .captions import defense_entry, metric_entry, pattern_notes, serving, status_notes
from .costs import cost_columns
from .flags import FEW_PROMPTS, flag_notes
from .headline import largest
from .selection import current, dataset, grouped, samples, task_name
from .summary import LOWER_BOUND
from .table import MISSING, Entry, Table, whole

NARROW = 2
"""A dataset with no more kinds of attack than this yields to a broader contest."""
NOTES = (
    "Ranked by Leaked, the % of content words that the strongest attack tried recovers. Secret is the % of marked "
    "secrets recovered. Attacks that hold the user's key do not count. Ranks whose intervals overlap may be chance.",
    "Privacy alone would rank first a defense that destroys the prompt: read each rank beside the utility.",
    "Access is what the attacker has: the embedding table; also the model's weights; also the defense. Tried counts "
    "the attack settings that gave a result.",
)


@dataclass
class Standing:
    records: list[Record]
    """Of one defense."""
    winner: Record | None

    @property
    def defense(self) -> str:
        return self.records[0].labels.defense

    @property
    def tried(self) -> set[str]:
        return {record.labels.task for record in self.records if record.value("leaked") is not None}

    @property
    def leaked(self) -> float | None:
        """None for what is not ranked."""
        return self.winner.value("leaked") if self.winner and not self.winner.is_control else None


def leaderboards(records: Sequence[Record]) -> list[Table]:
    """One for each model and attacked dataset, with the broadest contest first."""
    tables = []
    for own in grouped(current(records)[0], lambda record: record.spec.model["name"]):
        fair = [r for r in own if r.spec.attack and r.labels.access in (*FAIR_LEVELS, None)]
        contests = [group for group in grouped(fair, dataset) if not all(record.is_control for record in group)]
        contests.sort(key=_breadth, reverse=True)
        kept = [group for group in contests if _breadth(group) > NARROW or _breadth(group) == _breadth(contests[0])]
        boards = [_leaderboard(group, [r for r in own if r.spec.model == group[0].spec.model]) for group in kept]
        listed = {record.labels.defense for group in kept for record in group}
        if boards and (absent := dict.fromkeys(r.labels.defense for r in fair if r.labels.defense not in listed)):
            names = ", ".join(absent)
            boards[0].notes.append(f"! {names} [not-ranked]: Faced few attacks, and under other data or settings.")
        tables += boards
    return tables


def strongest(records: Sequence[Record]) -> Record | None:
    """Of one defense's records on one dataset.

    Attacks are compared on the prompts that most of them share, and the winner is taken on the most that it ran on.
    It must then also beat every attack that ran on other prompts.
    """
    scored = [record for record in records if record.value("leaked") is not None]
    contest = max(grouped(scored, samples), key=len, default=[])
    if not (best := list(winners(contest).values())):
        return None
    shared = {record.id for record in contest}
    longest = [largest(record, scored) for record in scored]
    finalists = [largest(best[-1], scored), *(record for record in longest if record.id not in shared)]
    return list(winners(finalists).values())[-1]


def _breadth(records: Sequence[Record]) -> int:
    return len({task_name(record) for record in records if record.metrics and not record.is_control})


def _leaderboard(attacks: Sequence[Record], of_model: Sequence[Record]) -> Table:
    standings = [Standing(own, strongest(own)) for own in grouped(attacks, lambda record: record.labels.defense)]
    standings.sort(key=lambda own: (own.records[0].is_control, own.leaked is None, own.leaked or 0))
    contested = [own for own in standings if not own.records[0].is_control]
    warnings = {own.defense: list(_warnings(own, contested)) for own in contested}
    costs = cost_columns(of_model, [own.defense for own in standings])
    spec = attacks[0].spec
    table = Table(
        "Leaderboard (measured; most private first; 95% intervals)",
        f"{spec.model['name']} · {spec.data['name']} · {serving(attacks[0])}",
        ["Rank", "Defense", "Strongest attack", "Access", "Tried", "Prompts", "Leaked", "Secret"],
        labels=2,
        name="leaderboard",
    )
    table.columns += [column.heading for column in costs]
    for own in standings:
        ahead = sum(other.leaked < own.leaked for other in contested if other.leaked is not None and own.leaked)
        rank = Entry(MISSING) if own.leaked is None else whole(1 + ahead)
        privacy = _privacy(own, bool(warnings.get(own.defense)))
        table.rows.append([rank, defense_entry(own.records[0]), *privacy, *(c.entry(own.defense) for c in costs)])
    won = [own.winner for own in standings if own.winner]
    notes = [
        *NOTES,
        *pattern_notes(attacks),
        *[LOWER_BOUND] * all(task_name(record) == "knn" for record in attacks),
        *([] if costs else ["No utility was measured. --benchmark fidelity is the quickest."]),
        *(note.replace(f" · {serving(attacks[0])}", "") for column in costs for note in column.notes),
        *status_notes([record for record in attacks if record.status in ("failed", "partial")]),
        *_merged(warnings),
        *_sample_notes([winner for winner in won if not winner.is_control]),
        *(note for note in flag_notes(won) if "[few-prompts]" not in note),
    ]
    table.notes = sorted(dict.fromkeys(notes), key=lambda note: note.startswith("! "))
    return table


def _privacy(own: Standing, warned: bool) -> list[Entry]:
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


def _warnings(own: Standing, rivals: Sequence[Standing]) -> Iterator[str]:
    """Why a defense may look more private than it is."""
    if own.winner is None:
        return
    kind = own.winner.labels.kind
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


def _reach(own: Standing) -> int:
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
