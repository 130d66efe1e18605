"""What the frontier shows, in sentences and short tables that follow from the records."""

from collections.abc import Callable, Iterable, Sequence

from found import grid

from osnip_bench import Assessment
from osnip_bench.assessment.assess import judged
from osnip_bench.assessment.measured import MIN_KEPT
from osnip_bench.assessment.selection import grouped
from osnip_bench.report.tables.table import number

NEARLY_ALL = 0.95
RECOMMENDED, RIVAL = "surrogate", "presidio"


class Contest:
    """Holds the assessments of one dataset, at one send."""

    def __init__(self, assessments: Sequence[Assessment], data: str = "builtin") -> None:
        every = [subject for subject in assessments if subject.conditions.data == data]
        self.defenses = judged(every)
        self.deleting = [subject for subject in every if subject.role == "deleting" and subject.conditions.sends == 1]
        self.control = next(s for s in every if s.role == "control" and s.conditions.sends == 1 and s.rates)
        if lacking := [subject.defense for subject in self.defenses if not subject.against_deleting]:
            raise LookupError(f"There is no attack or no usefulness for {', '.join(lacking)}. Run `make reference`.")

    def of(self, aim: str) -> list[Assessment]:
        return [subject for subject in self.defenses if subject.aim == aim]

    def named(self, argument: str) -> Assessment:
        (found,) = (subject for subject in self.defenses if subject.argument == argument)
        return found

    def best_settings(self) -> list[Assessment]:
        """Rank the defenses of the whole prompt, each at its best setting."""
        sweeps = grouped(self.of("prompt"), lambda subject: subject.newest.spec.defense.name)
        return sorted(map(_best, sweeps), key=lambda subject: (not is_useful(subject), subject.value("leaked")))

    def sanitizers(self) -> list[Assessment]:
        return sorted(map(self.named, (RECOMMENDED, RIVAL)), key=lambda subject: subject.value("secret"))


def advice(contest: Contest) -> str:
    """Say what protects what, what it costs, and what nothing protects."""
    ours, rival = contest.named(RECOMMENDED), contest.named(RIVAL)
    if ours.rates["secret"].metric.high >= rival.rates["secret"].metric.low or not is_useful(ours):
        raise LookupError(f"The records no longer show that {RECOMMENDED} is the better sanitizer. Reword the advice.")
    best = min(filter(is_useful, contest.of("prompt")), key=lambda subject: subject.value("leaked"))
    vectors = [subject for subject in contest.of("prompt") if subject.newest.labels.sends_vectors]
    least_facts = min(subject.value("fact") for subject in contest.defenses if is_useful(subject))
    conditions = ours.worst("secret/condition").metric
    share = conditions.value * conditions.n / (ours.value("secret") * ours.rates["secret"].metric.n)
    milliseconds = ours.utility("latency/perturb_ms").value
    return "\n".join(
        [
            f"- **To hide names and numbers, use [`{RECOMMENDED}`](docs/defenses.md#{RECOMMENDED}):** it lets out "
            f"{ours.value('secret'):.0%} of the secrets ({share:.0%} of those are medical conditions) where Presidio "
            f"lets out {rival.value('secret'):.0%}, keeps {useful(ours):.0%} of the answers' meaning, and adds "
            f"{milliseconds:.0f} ms to a request on a CPU.",
            f"- **Hiding the wording costs the answer:** of the settings that keep half of its usefulness, the best "
            f"(`{best.defense}`) still leaks {best.value('leaked'):.0%} of the words, and OSNIP and all others that "
            f"send vectors leak {_down(min(s.value('leaked') for s in vectors if is_useful(s)))} or more.",
            f"- **Nothing here hides what a prompt is about:** under each of those settings, sanitizers included, the "
            f"server picks the writer's private fact from 16 at least {_down(least_facts)} of the time, against "
            f"{contest.control.value('fact'):.0%} with no defense and 6% by chance.",
        ]
    )


def boards(contest: Contest) -> str:
    """Build a short leaderboard for each aim. A defense of the whole prompt stands at its best useful setting."""
    best = contest.best_settings()
    whole = [
        ["To hide the whole prompt", "Words out", "Facts out", "Useful", "Against deleting words"],
        *([_name(s), *_shares(s.value("leaked"), s.value("fact"), useful(s)), _against(s)] for s in best),
    ]
    secrets = [
        ["To hide names and numbers", "Secrets out", "Facts out", "Useful", "Harmless words removed", "Restored"],
        *(
            [
                _name(s),
                *_shares(s.value("secret"), s.value("fact"), useful(s), *map(_breaks(s), ("removed", "restored"))),
            ]
            for s in contest.sanitizers()
        ),
    ]
    return f"{grid(secrets)}\n\n{grid(whole)}"


def findings(contest: Contest, chats: Contest) -> str:
    whole = contest.of("prompt")
    better, unclear, worse = (
        [subject for subject in whole if subject.against_deleting.result == result]
        for result in ("better", "unclear", "worse")
    )
    guarded = [subject for subject in contest.of("secrets") if subject.against_deleting.result == "better"]
    vectors = [subject for subject in whole if subject.newest.labels.sends_vectors]
    unread = [subject for subject in vectors if subject.value("leaked") < NEARLY_ALL]
    resent = [subject for subject in (*contest.defenses, *contest.deleting) if subject.resent]
    worsened = [subject for subject in resent if subject.is_worsened_in(subject.resent)]
    rises = (f"`{s.defense}` ({s.headline.value:.0%} to {s.resent.headline.value:.0%})" for s in worsened)
    on_words = [subject for subject in whole if subject.against_deleting.results["leaked"] == "better"]
    lines = [
        f"Of {len(whole)} settings of {len({subject.newest.spec.defense.name for subject in whole})} defenses of the "
        f"whole prompt, {len(better) or 'none'} clearly beat deleting words at equal usefulness{_after(better)}. "
        f"{len(worse)} are clearly worse on words, secrets or facts, and {len(unclear)} are neither.",
        f"On words alone, {len(on_words) or 'none'} clearly let out less than deleting does{_after(on_words)}.",
        f"Of {len(contest.of('secrets'))} settings of sanitizers, {len(guarded) or 'none'} clearly beat it"
        f"{_after(guarded)}.",
        f"In whole conversations with tools{_after(chats.defenses)}.",
        f"{len(vectors) - len(unread)} of the {len(vectors)} settings that send vectors leak at least {NEARLY_ALL:.0%} "
        f"of the words. The rest{_after(unread) or ': none'}.",
        f"If each prompt is sent ten times under new noise, more gets out of {', '.join(rises) or 'none'}. The attacks "
        f"found no clear rise for {', '.join(f'`{s.defense}`' for s in resent if s not in worsened) or 'none'}.",
    ]
    return "\n".join(f"- {line}" for line in lines)


def _best(sweep: Sequence[Assessment]) -> Assessment:
    """Take the useful setting that leaks least, and of equals the most useful. If none is useful, the nearest."""
    if fit := list(filter(is_useful, sweep)):
        return min(fit, key=lambda subject: (round(subject.value("leaked"), 2), -useful(subject)))
    return max(sweep, key=useful)


def useful(subject: Assessment) -> float:
    return subject.usefulness.share.value


def is_useful(subject: Assessment) -> bool:
    return useful(subject) >= MIN_KEPT


def _breaks(subject: Assessment) -> Callable[[str], float]:
    return lambda rate: subject.utility(f"breaks/{rate}").value


def _name(subject: Assessment) -> str:
    return f"`{subject.defense}`" + ("" if is_useful(subject) else " (too lossy)")


def _against(subject: Assessment) -> str:
    found = subject.against_deleting
    if found.result == "worse" and found.results["leaked"] != "worse":
        return f"worse on {'facts' if found.results.get('fact') == 'worse' else 'secrets'}"
    return {"better": "better", "unclear": "no clear difference", "worse": "worse on words"}[found.result]


def _shares(*values: float) -> list[str]:
    return [f"{number(value)}%" for value in values]


def _down(value: float) -> str:
    return f"{int(100 * value)}%"


def _after(subjects: Sequence[Assessment]) -> str:
    return f": {_listed(subjects)}" if subjects else ""


def _listed(subjects: Iterable[Assessment]) -> str:
    return ", ".join(
        f"`{subject.defense}` (leaks {subject.headline.value:.0%} of the "
        f"{'words' if subject.aim == 'prompt' else 'secrets'}, keeps {useful(subject):.0%})"
        for subject in subjects
    )
