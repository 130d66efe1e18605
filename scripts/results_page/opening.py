"""What the frontier shows, in sentences that follow from the records."""

from collections.abc import Iterable, Sequence

from osnip_bench import Assessment, Record, assess
from osnip_bench.assessment.measured import MIN_KEPT

NEARLY_ALL = 0.95


def findings(records: Sequence[Record]) -> str:
    judged = [a for a in assess(records) if a.conditions.data == "builtin" and a.role == "defense"]
    if lacking := [subject.defense for subject in judged if not (subject.headline and subject.usefulness)]:
        raise LookupError(f"There is no attack or no usefulness for {', '.join(lacking)}. Run `make reference`.")
    compared = [subject for subject in judged if subject.against_deleting]
    better, unclear, worse = (
        [subject for subject in compared if subject.against_deleting.result == result]
        for result in ("better", "unclear", "worse")
    )
    guarded = [subject for subject in compared if subject.against_deleting.results["secret"] == "better"]
    useful = [subject for subject in judged if subject.usefulness.share.value >= MIN_KEPT]
    vectors = [subject for subject in judged if subject.newest.labels.sends_vectors]
    unread = [subject for subject in vectors if subject.value("leaked") < NEARLY_ALL]
    lines = [
        f"**Of {len(compared)} settings of {len({subject.newest.spec.defense.name for subject in compared})} defenses, "
        f"{len(better) or 'none'} clearly beat deleting words at random, at the same usefulness**{_after(better)}. "
        f"{len(worse)} clearly leaked more, and {len(unclear)} lie on that line within their intervals.",
        f"Of those that keep at least {MIN_KEPT:.0%} of the answers' usefulness, the fewest words get out of "
        f"{_listed([min(useful, key=lambda subject: subject.value('leaked'))])}.",
        f"{len(guarded) or 'None'} clearly let fewer secrets out than deleting words does{_after(guarded, 'secret')}.",
        f"{len(vectors) - len(unread)} of the {len(vectors)} settings that send vectors leak at least {NEARLY_ALL:.0%} "
        f"of the words. The rest{_after(unread) or ': none'}.",
    ]
    if apart := [subject for subject in judged if subject not in compared]:
        lines.append(
            "Those with a last step of their own are judged by Lookup, which was not measured for deleting words"
            f"{_after(apart, 'secret')}."
        )
    return "\n".join(f"- {line}" for line in lines)


def _after(subjects: Sequence[Assessment], rate: str = "leaked") -> str:
    return f": {_listed(subjects, rate)}" if subjects else ""


def _listed(subjects: Iterable[Assessment], rate: str = "leaked") -> str:
    what = "words" if rate == "leaked" else "secrets"
    return ", ".join(
        f"`{subject.defense}` (leaks {subject.value(rate):.0%} of the {what}, "
        f"keeps {subject.usefulness.share.value:.0%})"
        for subject in subjects
    )
