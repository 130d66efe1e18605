"""What the frontier shows, in sentences that follow from the records."""

from collections.abc import Iterable, Sequence

from osnip_bench import Record
from osnip_bench.records.schema import CONTROL, FLOOR
from osnip_bench.report.tables.leaderboard import MIN_KEPT
from osnip_bench.report.tables.verdict import DROP, Subject, against_deleting, contests

NEARLY_ALL = 0.95


def findings(records: Sequence[Record]) -> str:
    (subjects,) = (each for each in contests(records) if each[0].spec.data["name"] == "builtin")
    judged = [each for each in subjects if each.spec.defense.name not in (CONTROL, FLOOR, DROP)]
    sides = _sides(judged, subjects, "leaked")
    guarded = _sides(judged, subjects, "secret")[-1]
    useful = [each for each in judged if each.kept.value >= MIN_KEPT]
    words = min(useful, key=lambda each: each.leaked.value)
    vectors = [each for each in judged if each.winner.labels.kind != "text"]
    read = [each for each in vectors if each.leaked.value >= NEARLY_ALL]
    left = [each for each in vectors if each not in read]
    lines = [
        f"**Of {len(judged)} settings of {len({each.spec.defense.name for each in judged})} defenses, "
        f"{len(sides[-1]) or 'none'} clearly leaked fewer words than deleting words at random does, at the same Kept**"
        + f": {_listed(sides[-1])}" * bool(sides[-1])
        + f". {len(sides[1])} clearly leaked more, and {len(sides[0])} lie on that line within their intervals.",
        f"Of those that keep at least {MIN_KEPT:.0%} of the prompt's effect on the answer, the fewest words get out of "
        f"{_listed([words])}.",
        f"{len(guarded) or 'None'} clearly let fewer secrets out than deleting words does"
        + f": {_listed(guarded, 'secret')}" * bool(guarded)
        + ".",
        f"{len(read)} of the {len(vectors)} settings that send vectors leak at least {NEARLY_ALL:.0%} of the words."
        + f" The rest: {_listed(left)}." * bool(left),
    ]
    return "\n".join(f"- {line}" for line in lines)


def _sides(judged: Sequence[Subject], subjects: Sequence[Subject], rate: str) -> dict[int, list[Subject]]:
    sides: dict[int, list[Subject]] = {-1: [], 0: [], 1: []}
    for each in judged:
        if not (found := against_deleting(each, subjects, rate)):
            raise LookupError(f"There is no record of kept on {each.name} or on {DROP}. Run `make reference`.")
        sides[found[1]].append(each)
    return sides


def _listed(subjects: Iterable[Subject], rate: str = "leaked") -> str:
    return ", ".join(
        f"`{each.name}` (leaks {each.winner.value(rate):.0%}, keeps {each.kept.value:.0%})" for each in subjects
    )
