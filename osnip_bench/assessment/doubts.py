"""The reasons why a defense's numbers may mislead, each with its remedy."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from .._internal.printable import counted, percent
from ..records.schema import Flag, Record
from ..scoring.worst import BROKEN, FAIR_LEVELS, HIDDEN, LOW
from .measured import AIM_RATES, USEFULNESS, Measured
from .reference import known_attack
from .selection import grouped, task_name

CONTROL_RECOVERY = 0.95
"""An attack that recovers less with no defense proves nothing by recovering little."""
FEW_PROMPTS = 30
GAP, UNTOUCHED, SAME_LENGTH = 0.2, 0.3, 0.99
MOSTLY = 0.5
"""A text defense that rewrites more of the unmarked words may have reworded the secrets too."""
READABLE = 0.5
"""Vectors that keep more than this, and leak almost nothing, hold a text that no attack has found."""

ADVISORY = frozenset(
    {
        *("beats-knn", "lengths", "moved", "untouched", "ignores-key", "global-randomness", "shortlist"),
        *("no-new-text", "few-decoys", "few-candidates", "keyed", "few-prompts", "other-contest", "partial"),
        *("overlap", "missed-target", "no-openings", "server", "other-data", "finish", "long-lived-key"),
        *("unread-script", "local-model"),
    }
)
"""The doubts that block no pass. Any other does, a plug-in's own flag too.

A limit has to hold under a long-lived key as well, so that doubt need not block it.
"""
CONTRADICTING = frozenset(
    {"readable", "identifiable", "same-text", "other-rows", "long-lived-key", "paraphrase", "inferable"}
)
"""Those that are evidence against a low rate, and not merely the lack of evidence for it."""
OF_SECRETS = frozenset({"identifiable", "inferable"})
"""Those of them that say nothing against a low rate of words."""
OTHER_ATTACKS = frozenset({"fewer-attacks", "readable", "identifiable", "control"})
"""Those that say that another attack would do better. They leave a claim about the named attacks standing."""
REMEDIES = {
    "fewer-attacks": "Run it with --attack auto.",
    "failed": "Mend the cause, and run it again.",
    "unloaded": "Mend or uninstall the attack's package.",
    "control": "Try more prompts, or another model.",
    "readable": "Try an attack on the model's deeper states, or sequence with more tokens and steps.",
    "identifiable": "Send a fixed placeholder or a random stand-in. If the server lacks its key, declare keyed=true.",
    "paraphrase": "Judge it by fact.",
    "inferable": "Remove what a secret means, and not only its wording.",
    "same-text": "Check that the sanitizer is up, and that its answers are rewrites.",
    "other-rows": "Check that each rewrite stands in its own prompt's row.",
    "unscored-secrets": "Split long prompts, or use another model.",
    "unscored-text": "Split long prompts, or use another model.",
    "later-states": "Show by other means that those states hide the prompt.",
    "long-lived-key": "Draw a new secret for each prompt, and declare renews_secret = True.",
    "finish": "Judge it by agree.",
    "local-model": "Judge it by kept.",
    "blocked": "Accept it only if those requests ought to be refused.",
}


@dataclass(frozen=True)
class Doubt:
    """A doubt is a reason why a number may mislead. One that `blocks_pass` keeps a limit from passing."""

    name: str
    """Its type, which is stable for programs, and which `--accept` takes."""
    message: str
    remedy: str
    """What to do about it. It is empty where the message says that itself, or nothing need be done."""
    blocks_pass: bool

    @property
    def text(self) -> str:
        """Join the message and the remedy."""
        return f"{self.message} {self.remedy}".strip()


def find_doubts(subject: Measured, rivals: Sequence[Measured], long_lived: Measured | None) -> list[Doubt]:
    """List all the doubts about one defense, with those that block a pass first."""
    flags = list(_unfinished(subject))
    if subject.role == "control":
        flags += _weak_controls(subject.attacks)
    elif subject.attacks:
        flags += [*_weak_attacks(subject, rivals), *_unread(subject), *_flattering(subject), *_utility(subject)]
        flags += _meaning(subject) if subject.role == "defense" else ()
    if subject.role == "defense" and long_lived and subject.is_worsened_in(long_lived):
        flags.append(Flag("long-lived-key", under_one_key(long_lived)))
    flags += _stored(subject)
    lead = subject.rates.get("leaked") if subject.role == "defense" else None
    if lead and lead.record.draws[0] < FEW_PROMPTS:
        flags.append(Flag("few-prompts", f"With {counted(*lead.record.draws)}, the intervals mean little."))
    doubts = [
        Doubt(flag.name, flag.message, REMEDIES.get(flag.name, ""), flag.name not in ADVISORY)
        for flag in dict.fromkeys(flags)
    ]
    return sorted(doubts, key=lambda doubt: not doubt.blocks_pass)


def what_gets_out(subject: Measured) -> str:
    """Word the rate of the defense's aim, and that of the secrets."""
    nouns = {"secret": "secrets"} if subject.aim == "secrets" else {"leaked": "words", "secret": "secrets"}
    shares = [f"{percent(subject.value(rate))} of the {noun}" for rate, noun in nouns.items() if rate in subject.rates]
    return " and ".join(shares) or "an unknown share"


def under_one_key(long_lived: Measured) -> str:
    """Say what gets out under a long-lived key."""
    known = counted(long_lived.conditions.known, "prompt")
    return f"If a user keeps one key and the server knows {known}, it reads {what_gets_out(long_lived)}."


def unsound(subject: Measured, attack: Record, rates: Sequence[str]) -> str | None:
    """Say why low `rates` under this attack would prove nothing, or return None if they would count."""
    task = attack.labels.task
    if attack.status != "ok":
        return f"{task} did not finish, so its low rates prove nothing. {attack.reason}"
    control = subject.control(attack)
    if control is None or control.value(rates[0]) is None:
        return f"{task} has no result with no defense, so nothing shows that it works."
    for rate in rates:
        if (recovered := control.value(rate)) is not None and recovered < CONTROL_RECOVERY:
            return f"With no defense, {task}'s {rate} is only {percent(recovered)}, so its low rates prove nothing."
    return None


def _unfinished(subject: Measured) -> Iterator[Flag]:
    for status in ("failed", "partial"):
        cells = [record for record in subject.attacks if record.status == status]
        for same in grouped(cells, lambda record: record.reason):
            tasks = ", ".join(dict.fromkeys(record.labels.task for record in same))
            yield Flag(status, f"{tasks} {'failed' if status == 'failed' else 'did not finish'}. {same[0].reason}")
    for name in sorted({name for record in subject.finalists for name in record.contents["auto"].get("unloaded", ())}):
        yield Flag("unloaded", f"The attack '{name}' could not be loaded, so auto left it out.")


def _stored(subject: Measured) -> Iterator[Flag]:
    """Attacks on several samples word one flag in several ways. The largest sample speaks for all."""
    useful = filter(None, map(subject.benchmark, (*USEFULNESS, "breaks")))
    first: dict[tuple[str, int], Record] = {}
    for record in [*sorted(subject.attacks, key=lambda record: -record.spec.data["count"]), *useful]:
        for flag in record.flags:
            is_moot = flag.name == "ignores-key" and (subject.aim == "secrets" or subject.role != "defense")
            if not is_moot and first.setdefault((flag.name, record.spec.seed), record) is record:
                yield flag


def _weak_controls(controls: Sequence[Record]) -> Iterator[Flag]:
    for record in controls:
        recovered = record.value("leaked" if record.value("top1") is None else "top1")
        if recovered is not None and recovered < CONTROL_RECOVERY:
            task = record.labels.task
            yield Flag("control", f"{task} recovers only {percent(recovered)} with no defense, so it proves little.")


def _unread(subject: Measured) -> Iterator[Flag]:
    """Signs that the text is in what was sent, although no attack has read it."""
    leaked, kept = subject.value("leaked"), subject.utility("kept")
    is_hidden = leaked is not None and leaked < HIDDEN
    if is_hidden and subject.newest.labels.sends_vectors and kept and (kept.value or 0) > READABLE:
        yield Flag("readable", f"The model still reads the prompt ({percent(kept.value)} kept), though no attack does.")
    exposed = subject.rates.get("exposed")
    if exposed and exposed.record.identifies:
        read = [reading.metric for reading in subject.readings("exposed") if not reading.record.identifies]
        if (exposed.metric.low or 0) > max((metric.value or 0 for metric in read), default=0):
            yield Flag(
                "identifiable",
                f"What is sent tells {percent(exposed.value)} of the secrets apart from look-alikes, so it still "
                "depends on them.",
            )


def _meaning(subject: Measured) -> Iterator[Flag]:
    """Signs that the wording is gone, and what it said is not."""
    leaked, fact = subject.value("leaked") or 0, subject.rates.get("fact")
    if subject.aim == "prompt" and fact and leaked < LOW <= (fact.metric.low or 0):
        yield Flag(
            "paraphrase", f"Most words are gone, but the server can still tell {percent(fact.value)} of the facts."
        )
    inferred = subject.rates.get("inferred")
    if inferred is None or (subject.value("rewritten") or 0) <= MOSTLY or (subject.value("secret") or 0) >= LOW:
        return
    for kind, found in {"": inferred, **subject.types("inferred")}.items():
        masked = found.record.value(f"inferred_if_masked/{kind}" if kind else "inferred_if_masked")
        if masked is not None and (found.metric.low or 0) > max(masked, inferred.metric.floor or 0):
            yield Flag(
                "inferable",
                f"The server can tell {percent(found.value)} of the secrets{f' of the type {kind}' if kind else ''} by "
                f"their meaning, against {percent(masked)} with the marks masked.",
            )
            return


def _weak_attacks(subject: Measured, rivals: Sequence[Measured]) -> Iterator[Flag]:
    """Reasons to think that another attack would recover more."""
    rate = AIM_RATES[subject.aim] if subject.headline else "leaked"
    found = subject.rates.get(rate)
    if found is None or found.value >= BROKEN or subject.role != "defense":
        return
    contests = [record.contents["auto"] for record in subject.finalists if record.metrics]
    if not any(contest.get("options", {}).get("access", FAIR_LEVELS[-1]) == FAIR_LEVELS[-1] for contest in contests):
        names = sorted({task_name(record) for record in subject.attacks if record.value("leaked") is not None})
        message = f"Only {', '.join(names)} ran, so it may leak more."
        if (known := known_attack(found.record, rate)) and known.value > found.value + GAP:
            message = (
                f"Only {', '.join(names)} ran, and {task_name(known.record)} is known to "
                f"{'break' if known.value >= LOW else 'weaken'} it: it recovers {percent(known.value)} of the "
                f"{'words' if rate == 'leaked' else 'secrets'} in the reference results."
            )
        yield Flag("fewer-attacks", message)
    elif any(
        record.contents["auto"]["attacks"].get(name, version) != version
        for rival in rivals
        for record in rival.finalists
        for name, version in contests[0]["attacks"].items()
    ):
        yield Flag("other-contest", "auto had other versions of its attacks for some defenses. Run them again.")
    if subject.finalists and not subject.is_reference and found.value < LOW:
        faults = [unsound(subject, record, ["leaked"]) for record in subject.finalists]
        if all(faults):
            yield Flag("control", str(faults[0]))


def _flattering(subject: Measured) -> Iterator[Flag]:
    """Why the rates of tokens, as the paper gives them, look better than the defense is."""
    if not (leaked := subject.rates.get("leaked")) or subject.role != "defense" or subject.aim == "secrets":
        return
    record = leaked.record
    by_knn = [run.value("leaked") or 0 for run in subject.attacks if task_name(run) == "knn" and run.metrics]
    if by_knn and (gap := leaked.value - max(by_knn)) > GAP:
        yield Flag("beats-knn", f"{record.labels.task} leaks {100 * gap:.0f} points more than knn does.")
    if (record.value("same_length") or 0) >= SAME_LENGTH:
        yield Flag("lengths", "Each vector keeps its token's length, and lengths can identify tokens.")
    if (content := record.value("content")) is not None and (record.value("leaked") or 0) - content > GAP:
        yield Flag("moved", "Leaked is far above Content: words are moved or respelled, and not hidden.")
    if (untouched := record.value("untouched_content") or 0) > UNTOUCHED:
        yield Flag("untouched", f"{percent(untouched)} of the content tokens pass unchanged.")


def _utility(subject: Measured) -> Iterator[Flag]:
    for record in subject.benchmarks:
        if record.metrics and subject.is_on_other_data(record):
            data = record.spec.data["name"]
            yield Flag("other-data", f"{task_name(record).capitalize()} rests on other data than the attacks: {data}.")
    if subject.answers_alone and subject.benchmarks:
        yield Flag(
            "local-model", "Its own local model reads the raw prompt, so a good answer may owe nothing to the server."
        )
    elif subject.finishes and any(task_name(record) == "kept" for record in subject.benchmarks):
        yield Flag("finish", "It has a last step of its own on the answer, which Kept does not see.")
