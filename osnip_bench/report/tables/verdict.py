"""The verdict on a defense: what leaks, what is left, what it costs, how it compares, and why that may be wrong."""

from collections.abc import Iterator, Sequence

import numpy as np

from ..._internal.printable import counted
from ...assessment.selection import age, current, dataset, grouped, strongest, task_name
from ...records.schema import CONTROL, FLOOR, Estimate, Record
from ...scoring.strongest import LOW
from .doubts import doubts
from .leaderboard import MIN_KEPT
from .notes import CONTROL_RECOVERY, FEW_PROMPTS, WARNING
from .table import Table, number

VERDICT, DROP = "verdict", "drop"
SOME = 0.1
SHOWN_TYPES = 3


class Subject:
    """One defense on one model and dataset: its attacks, and its benchmarks on the same data."""

    def __init__(self, attacks: Sequence[Record], everything: Sequence[Record]) -> None:
        first = attacks[0]
        self.attacks, self.name, self.spec = attacks, first.labels.defense, first.spec
        self.is_reference = all(record.environment.get("reference") for record in attacks)
        self.benchmarks = [
            record
            for record in everything
            if record.spec.benchmark
            and (record.labels.defense, record.spec.model, record.spec.data["name"])
            == (self.name, first.spec.model, first.spec.data["name"])
        ]
        self.winner = strongest([record for record in attacks if record.labels.access != "key"])
        self.leaked = self.winner.metrics["leaked"] if self.winner else None
        kept = self.benchmark("kept")
        self.kept = kept.metrics["kept"] if kept and kept.value("kept") is not None else None

    def benchmark(self, name: str) -> Record | None:
        own = [record for record in self.benchmarks if task_name(record) == name]
        return max(own, key=lambda record: (record.spec.data["count"], age(record)), default=None)


def verdicts(records: Sequence[Record]) -> list[Table]:
    """One for each defense that was attacked, but for the controls and the shipped reference points."""
    return [
        _verdict(subject, subjects)
        for subjects in contests(records)
        for subject in subjects
        if not subject.is_reference and subject.spec.defense.name not in (CONTROL, FLOOR, DROP)
    ]


def contests(records: Sequence[Record]) -> list[list[Subject]]:
    """The attacked defenses, for each model and dataset."""
    kept = current(records)[0]
    return [
        [Subject(own, kept) for own in grouped(contest, lambda record: record.labels.defense)]
        for contest in grouped((record for record in kept if record.spec.attack), dataset)
    ]


def _verdict(subject: Subject, subjects: Sequence[Subject]) -> Table:
    control = next((each for each in subjects if each.spec.defense.name == CONTROL), None)
    own = [*subject.attacks, *subject.benchmarks]
    failed = [record for record in own if record.status == "failed"]
    notes = [
        *(
            f"{WARNING}Failed: {', '.join(r.labels.task for r in same)}. {same[0].reason}"
            for same in grouped(failed, lambda r: r.reason)[:3]
        ),
        f"Leaks: {_leaks(subject.winner)}",
        f"Answers: {_answers(subject)}",
        f"Time: {_time(subject.benchmark('latency'))}",
        f"Against deleting words: {_against_deleting(subject, subjects)}",
        f"Against other defenses: {_against_others(subject, subjects)}",
        f"It may be wrong: {' '.join(_doubts(subject, control))}",
    ]
    title = f"Verdict on {subject.name}: {'INCOMPLETE, as a part failed' if failed else _word(subject)}"
    setting = f"{subject.spec.model['name']} · {subject.spec.data['name']} · measured, with 95% intervals"
    return Table(title, setting, [], 0, notes=notes, name=VERDICT)


def _word(subject: Subject) -> str:
    if subject.leaked is None or subject.winner is None:
        return "not judged, as no attack gave a result"
    leaked, secret = subject.leaked.value or 0, subject.winner.value("secret") or 0
    if leaked >= LOW:
        word = "most of the words get out"
    elif secret >= LOW:
        word = "most of the secrets get out"
    elif not any("auto" in record.contents for record in subject.attacks):
        word = "not judged, as it has not faced --attack auto"
    elif max(leaked, secret) >= SOME:
        word = "part of the prompt gets out"
    elif doubted := next(doubts(subject.attacks, subject.benchmarks), None):
        word = f"the attacks recover little, but do not trust that: see [{doubted.name}]"
    else:
        word = "the attacks tried recover little"
    return word + ", and under half of its effect on the answer is kept" * bool(
        subject.kept and (subject.kept.value or 0) < MIN_KEPT
    )


def _percent(estimate: Estimate) -> str:
    low, high = estimate.low, estimate.high
    return f"{number(estimate.value)}%" + (
        "" if low is None or high is None else f" ({100 * low:.0f} to {100 * high:.0f})"
    )


def _leaks(winner: Record | None) -> str:
    if winner is None:
        return "not measured."
    text = f"{winner.labels.task} recovers {_percent(winner.metrics['leaked'])} of the content words"
    if (secret := winner.metrics["secret"]).value is not None:
        out = {kind: round((each.value or 0) * each.n) for kind, each in (secret.by or {}).items()}
        worst = sorted(filter(out.get, out), key=lambda kind: -out[kind])[:SHOWN_TYPES]
        types = ", ".join(f"{kind} {out[kind]} of {(secret.by or {})[kind].n}" for kind in worst)
        text += f" and {_percent(secret)} of {counted(secret.n, 'marked secret')}" + f" ({types})" * bool(worst)
    method = winner.details.get("attack", {}).get("method", "")
    return f"{text}, on {counted(winner.spec.data['count'], 'prompt')}." + f" How: {method}" * bool(method)


def _answers(subject: Subject) -> str:
    parts = []
    if subject.kept:
        parts.append(f"{_percent(subject.kept)} of the prompt's effect on the answer is kept.")
    if (lookup := subject.benchmark("lookup")) and lookup.value("lookup") is not None:
        metric = lookup.metrics["lookup"]
        by = {
            name: each.value
            for name, each in (metric.by or {}).items()
            if each.value != metric.value or name == "alone"
        }
        others = {
            "with no defense": metric.baseline,
            "from the server's raw answer": by.get("raw"),
            "from its local model alone": by.get("alone"),
        }
        beside = ", ".join(f"{number(value)}% {words}" for words, value in others.items() if value is not None)
        parts.append(f"The model finds a secret that it is asked for in {_percent(metric)}, against {beside}.")
    absent = [
        record
        for name in ("kept", "lookup")
        if (record := subject.benchmark(name)) and record.status == "not_applicable"
    ]
    return (
        " ".join([*parts, *(f"{record.labels.task} is n/a. {record.reason}" for record in absent)]) or "not measured."
    )


def _time(record: Record | None) -> str:
    if record is None or record.value("perturb_ms") is None:
        return "not measured."
    before, after, size = (number(record.value(name), "number") for name in ("perturb_ms", "postprocess_ms", "bytes"))
    return f"{before} ms before a request and {after} ms after it, here. It sends {size} bytes."


def against_deleting(subject: Subject, subjects: Sequence[Subject], rate: str = "leaked") -> tuple[float, int] | None:
    """What `drop` leaks when it keeps as much, and whether the subject leaks clearly less (-1), clearly more (1) or 0.

    The line of `drop` joins its measured points, from deleting everything to deleting nothing.
    """
    drops = [each for each in subjects if each.spec.defense.name == DROP]
    line = sorted((each.kept.value or 0, each.winner.value(rate) or 0) for each in drops if each.kept and each.winner)
    kept, leaked = subject.kept, subject.winner.metrics[rate] if subject.winner else None
    if not (line and kept and leaked):
        return None

    def leak_at(share: float | None) -> float:
        shares, leaks = np.array(sorted([(0.0, 0.0), *line, (1.0, 1.0)])).T
        return float(np.interp(share or 0, shares, leaks))

    side = -1 if (leaked.high or 1) < leak_at(kept.low) else int((leaked.low or 0) > leak_at(kept.high or 1))
    return leak_at(kept.value), side


def _against_deleting(subject: Subject, subjects: Sequence[Subject]) -> str:
    if not (found := against_deleting(subject, subjects)):
        return "not measured."
    leak, side = found
    word = {-1: "It beats that.", 0: "It does not clearly beat that.", 1: "It is worse than that."}[side]
    return f"deleting words at random keeps as much and leaks {100 * leak:.0f}%. {word}"


def _against_others(subject: Subject, subjects: Sequence[Subject]) -> str:
    points = {
        each.name: (each.leaked.value or 0, each.kept.value or 0, each.leaked.high or 1)
        for each in subjects
        if each.leaked and each.kept and each.spec.defense.name not in (CONTROL, FLOOR, DROP)
    }
    own = points.pop(subject.name, None)
    if not points:
        return "none was measured on this model and data. The shipped points are for the defaults alone."
    listed = ", ".join(
        f"{name} {100 * leaked:.0f}/{100 * kept:.0f}"
        for name, (leaked, kept, _) in sorted(points.items(), key=lambda item: item[1])
    )
    if own is None or subject.leaked is None:
        return f"leaked/kept in %: {listed}."
    better = [name for name, (_, kept, most) in points.items() if most < (subject.leaked.low or 0) and kept > own[1]]
    return f"leaked/kept in %: {listed}. Clearly less leaked, and more kept: {', '.join(better) or 'none'}."


def _doubts(subject: Subject, control: Subject | None) -> Iterator[str]:
    winner, tried = (
        subject.winner,
        {task_name(record) for record in subject.attacks if record.value("leaked") is not None},
    )
    yield f"Leaks are lower bounds, from {counted(len(tried), 'general attack')}, and hold for this model and data."
    if winner is None:
        return
    checks = [record for record in control.attacks if record.labels.task == winner.labels.task] if control else []
    if (winner.value("leaked") or 0) < CONTROL_RECOVERY and not any(
        (r.value("leaked") or 0) >= CONTROL_RECOVERY for r in checks
    ):
        yield f"[control] Nothing shows that {winner.labels.task} recovers an undefended prompt."
    if winner.spec.data["count"] < FEW_PROMPTS:
        yield "[few-prompts] The intervals mean little."
    if winner.status == "partial":
        yield f"[partial] {winner.reason}"
    stored = [flag for record in (winner, *subject.benchmarks) for flag in record.flags if flag.name != "ignores-key"]
    for flag in dict.fromkeys([*doubts(subject.attacks, subject.benchmarks), *stored]):
        yield f"[{flag.name}] {flag.message}"
