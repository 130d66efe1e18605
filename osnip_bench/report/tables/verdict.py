"""The verdict on a defense: one sentence, one small table, and what to do next."""

import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..._internal.printable import counted, percent
from ..._internal.settings import DEFAULT_OUT
from ...assessment.assess import Assessment, assess, judged
from ...assessment.doubts import under_one_key, what_gets_out
from ...assessment.measured import AIM_RATES, MIN_KEPT
from ...assessment.selection import grouped, task_name
from ...records.schema import Estimate, Record
from ...scoring.worst import HIDDEN, LOW
from .notes import WARNING, remembered
from .table import MISSING, Entry, Table, count_of, number

VERDICT = "verdict"
WIDTH = 100
"""A verdict fits 24 lines of this many columns."""
NAME, ATTACK, STEPS, TYPES = 32, 14, 3, 3
"""The most characters of a defense's name and of an attack's, and the most next steps and types of secret."""
_RATES = {
    "leaked": "Words the server can read",
    "secret": "Secrets it gets whole",
    "exposed": "Secrets it gets, if only in part",
}
_MEANING = {"fact": "facts", "inferred": "secrets"}
UTILITIES = {
    "kept": "Prompt's effect on the answer kept",
    "agree": "Answers' meaning kept",
    "lookup": "Questions on a secret answered",
}
BREAKS = {
    "removed": "Harmless words removed",
    "touched": "Harmless requests changed",
    "restored": "Hidden secrets restored in answers",
    "consistent": "Secrets that keep one stand-in",
    "valid": "Tools' JSON left valid",
}
PLACES = {
    "system": "system messages",
    "user": "the user's turns",
    "assistant": "the assistant's turns",
    "tool-call": "tool calls",
    "tool-result": "tool results",
    "other": "names and metadata",
}


def verdicts(records: Sequence[Record], out: Path | None = DEFAULT_OUT) -> list[Table]:
    """Build a verdict on each attacked defense but the controls and reference points. `out` is the records' folder."""
    assessments = assess(records)
    return [
        _verdict(subject, [rival for rival in assessments if rival.conditions == subject.conditions], out)
        for subject in judged(assessments)
    ]


def _verdict(subject: Assessment, rivals: Sequence[Assessment], out: Path | None) -> Table:
    """Build the verdict on one of `rivals`, which share their conditions."""
    control = next((rival for rival in rivals if rival.role == "control"), None)
    columns = ["", "Measured", "95% interval", "No defense", "Deleting words", "Attack"]
    table = Table(_sentence(subject), measured_on(subject), columns, rows=list(_rows(subject, control)), name=VERDICT)
    notes = [*_where(subject), *_broken(subject), *remembered_notes(subject), *warnings(subject)]
    steps = list(dict.fromkeys(_steps(subject, rivals, out)))[: max(1, STEPS - len(notes))]
    table.notes = [*_facts_left(subject), _comparison(subject), *notes, *(f"Next: {step}" for step in steps)]
    return table


def short_name(defense: str) -> str:
    """Return a defense's name without the folders of its files."""
    name = re.sub(r"^.*\.py:(?=\w)", "", defense) if ".py:" in defense.partition("=")[0] else defense
    name = re.sub(r"(?<==)[^,=]*[/\\]|^[^:]*[/\\]", "", name)
    return name if len(name) <= NAME else f"{name[: NAME - 1]}…"


def _sentence(subject: Assessment) -> str:
    name, found = short_name(subject.defense), subject.headline
    if found is None:
        if "leaked" in subject.rates:
            return f"{name} is not judged: it aims to hide secrets, and the data marks none."
        return f"{name} is not judged: no attack gave a result."
    text = _secrets_out(subject, name) if subject.aim == "secrets" else _words_out(subject, name)
    if useful := subject.usefulness:
        text += f"; {_cost(useful.measure, useful.share.value or 0)}"
    return f"INCOMPLETE, as a part failed: {text}." if subject.failed else f"{text}."


def _cost(measure: str, share: float) -> str:
    amount = f"only {percent(share)}" if share < MIN_KEPT else percent(share)
    if measure == "kept":
        return f"it keeps {amount if share > 0 else 'none'} of the prompt's effect on the answer"
    if measure == "agree":
        return f"the answers keep {amount if share > 0 else 'none'} of their meaning"
    return f"answers are right {amount} as often as without it" if share > 0 else "no answer is right"


def _words_out(subject: Assessment, name: str) -> str:
    leaked, secret = subject.value("leaked") or 0, subject.value("secret")
    read = f"{percent(leaked)} of the words" + ("" if secret is None else f" and {percent(secret)} of the secrets")
    if max(leaked, secret or 0) >= LOW:
        return f"{name} does not hide the prompt: the server can read {read}"
    if rate := next(filter(subject.tells, _MEANING), None):
        amount = "does not hide" if subject.rates[rate].value >= LOW else "hides only part of"
        if subject.is_trusted or subject.rates[rate].value >= LOW:
            told = f"{percent(subject.value(rate))} of the {_MEANING[rate]}"
            return f"{name} {amount} the prompt: the server can tell {told}, and read {percent(leaked)} of the words"
    if not subject.is_trusted:
        return f"{name} is not shown to be private, though the attacks read just {read}"
    if max(leaked, secret or 0, subject.value("exposed") or 0) >= HIDDEN:
        return f"{name} hides only part of the prompt: the server can read {read}"
    return f"{name} held against the attacks tried: they read {read}"


def _secrets_out(subject: Assessment, name: str) -> str:
    secret, exposed = subject.rates["secret"], subject.rates.get("exposed")
    count = f"{percent(secret.value)} of the secrets ({count_of(secret.metric)})"
    if exposed and any(doubt.name == "identifiable" for doubt in subject.doubts):
        return f"{name} gives away {percent(exposed.value)} of the secrets: what it sends tells them from look-alikes"
    if secret.value:
        return f"{name} lets out {count}"
    if subject.value("exposed_confirmed"):
        return f"{name} lets out parts of {percent(subject.value('exposed'))} of the secrets, and none whole"
    if not subject.is_trusted:
        return f"{name} is not shown to be private, though no attack read a secret"
    rest = ", though most other words" if (subject.value("leaked") or 0) >= LOW else ""
    return f"{name} let out none of {counted(secret.metric.n, 'secret')}{rest}"


def measured_on(subject: Assessment) -> str:
    """Word the sample and the model."""
    conditions = subject.conditions
    data = "the built-in data" if conditions.data == "builtin" else short_name(conditions.data)
    seeds = [f"{len(subject.seeds)} seeds"] if len(subject.seeds) > 1 else []
    sample = ", ".join([f"{counted(*subject.lead.draws)} of {data}", *remembered(subject.newest.spec), *seeds])
    return f"Measured on {sample}, with {short_name(conditions.model)}."


def _rows(subject: Assessment, control: Assessment | None) -> Iterator[list[Entry]]:
    deleting = subject.against_deleting
    for rate, label in (_RATES | subject.scored).items():
        if rate == "inferred" and subject.value(rate) == subject.value("secret"):
            continue
        if found := subject.rates.get(rate):
            undefended = control.value(rate) if control else None
            attack = "swap test" if found.record.identifies else short_name(task_name(found.record))[:ATTACK]
            if rate in subject.scored and found.metric.floor:
                label = f"{label} ({found.metric.floor:.0%} by chance)"
            row = _row(label, found.metric, undefended, deleting.rates.get(rate) if deleting else None, attack)
            # A scorer misses some even with no defense, and the control may have met fewer prompts.
            if rate in subject.scored and control and 0 < (undefended or 0) < 1:
                is_smaller = control.rates[rate].metric.n < found.metric.n
                row[3] = Entry(f"about {undefended:.0%}") if is_smaller else row[3]
            yield row
    for name in ("removed", "restored"):
        if metric := subject.utility(f"breaks/{name}"):
            yield _row(BREAKS[name], metric, None, None, "")
    for name, label in UTILITIES.items():
        if metric := subject.utility(name):
            is_equal = deleting is not None and deleting.measure == name
            # The line of deleting words ends at 0, where all is deleted.
            yield _row(label, metric, metric.baseline, max(metric.value or 0, 0) if is_equal else None, "")
    if added := added_time(subject):
        yield [Entry(text) for text in (*added, "", "", "", "")]


def added_time(subject: Assessment) -> tuple[str, str] | None:
    """Word the row of the client's time. In a conversation, only the user's turn was timed."""
    if not (before := subject.utility("latency/perturb_ms")):
        return None
    after, busy = (subject.utility(f"latency/{name}") for name in ("postprocess_ms", "busy"))
    added = number((before.value or 0) + ((after.value or 0) if after else 0), "number")
    unit = "user's turn" if subject.lead.draws[1] == "conversation" else "request"
    return "Time added, on a busy machine" if busy and busy.value else f"Time added to a {unit}, here", f"{added} ms"


def _row(label: str, measured: Estimate, undefended: float | None, deleting: float | None, attack: str) -> list[Entry]:
    low, high = measured.low, measured.high
    bounds = MISSING if low is None or high is None else f"{100 * low:.0f} to {100 * high:.0f}"
    others = ["" if value is None else f"{value:.0%}" for value in (undefended, deleting)]
    return [Entry(text) for text in (label, f"{number(measured.value)}%", bounds, *others, attack)]


def _facts_left(subject: Assessment) -> Iterator[str]:
    """A sanitizer means to leave the facts, so this informs and does not judge."""
    if subject.aim == "secrets" and subject.tells("fact"):
        metric, record = subject.rates["fact"]
        told = [sample for sample in record.samples if sample.values.get("fact", (0, 0))[0]]
        quotable = [] if record.is_private else [(sample.saved or {}).get("facts", ()) for sample in told]
        which = "; ".join(list(dict.fromkeys(sample.place for sample in told if sample.place))[:TYPES])
        if facts := [facts[0] for facts in quotable if len(facts) == 1]:
            which = f'"{min(facts, key=len).rstrip(".")}"'
        yield f"The server can still tell {count_of(metric)} facts" + (f", as in {which}." if which else ".")


def _where(subject: Assessment) -> Iterator[str]:
    positions = subject.positions() if subject.aim == "secrets" else {}
    worst = sorted((name for name in positions if positions[name].value), key=lambda name: -positions[name].value)
    if places := [f"{PLACES[name]} ({count_of(positions[name].metric)})" for name in worst[:2]]:
        yield f"Most get out in {' and '.join(places)}."


def _broken(subject: Assessment) -> Iterator[str]:
    faults = {"consistent": "{} repeated secrets keep a stand-in of their own", "valid": "{} JSON texts stay valid"}
    metrics = {name: subject.utility(f"breaks/{name}") for name in faults}
    if found := [faults[name].format(count_of(m)) for name, m in metrics.items() if m and (m.value or 0) < 1]:
        yield f"Only {', and '.join(found)}."
    always, as_sent = subject.utility("breaks/restored"), subject.utility("breaks/restored/as-sent")
    if always and as_sent and (always.value or 0) < (as_sent.value or 0):
        yield f"{count_of(as_sent)} hidden secrets come back from a plain echo. Its other forms restore fewer."


def _comparison(subject: Assessment) -> str:
    caveat = "A better attack may read more."
    if (deleting := subject.against_deleting) is None:
        measure = subject.measures[0]
        record = subject.benchmark(measure)
        if record and record.status == "not_applicable":
            return f"Its usefulness is unknown, as {measure} does not apply. {record.reason}"
        return f"It was not compared with deleting words. {caveat}"
    what = "words" if subject.aim == "prompt" else "secrets"
    if deleting.result == "worse" != deleting.results[AIM_RATES[subject.aim]]:
        what = "facts" if "fact" in deleting.lost and deleting.results.get("fact") == "worse" else "secrets"
    finding = {
        "better": f"would let out clearly more {what}: it beats that",
        "unclear": "may do as well: it does not clearly beat that",
        "worse": f"would let out clearly fewer {what}",
    }[deleting.result]
    if deleting.result == "unclear" and deleting.results[AIM_RATES[subject.aim]] == "better":
        reason, lost = "but its own rate is in doubt", [rate for rate in deleting.lost if rate in deleting.rates]
        if lost:
            reason = f"but fewer {'facts' if 'fact' in lost else 'secrets'}"
        elif deleting.lost:
            reason = f"but its {_MEANING[deleting.lost[-1]]} were not measured"
        finding = f"would let out more {what}, {reason}: it does not beat that"
    return f"Simply deleting words, until the answers are as useful, {finding}. {caveat}"


def remembered_notes(subject: Assessment) -> Iterator[str]:
    """Say what the server gains from a prompt that is sent again, and from a key that is kept."""
    if resent := subject.resent:
        line = f"Sent {resent.conditions.sends} times, as a chat's history is"
        if resent.failed:
            yield f"{WARNING}[failed]: {line}, it was not measured. {resent.failed[0].reason}"
        elif subject.is_worsened_in(resent):
            yield f"{line}, it gives away {what_gets_out(resent)}. Protect each message once, and send that again."
        else:
            prompts = counted(*max(record.draws for record in resent.attacks))
            yield f"{line}, the attacks read {what_gets_out(resent)}: on {prompts}, that is not clearly more."
    elif subject.ignores_key:
        yield "It sends the same each time, so a prompt that is sent again gives no more away."
    if (long_lived := subject.long_lived) and long_lived.failed:
        yield f"{WARNING}[failed]: Under a long-lived key it was not measured. {long_lived.failed[0].reason}"
    elif long_lived and not subject.is_worsened_in(long_lived):  # otherwise it is a doubt
        yield under_one_key(long_lived)


def warnings(subject: Assessment) -> Iterator[str]:
    """Word the failures, and the doubts that a reader must not miss."""
    for same in grouped([record for record in subject.failed if record.spec.benchmark], lambda record: record.reason):
        yield f"{WARNING}[failed]: {', '.join(record.labels.task for record in same)} failed. {same[0].reason}"
    for doubt in subject.doubts:
        if doubt.name == "paraphrase":  # the first sentence says it
            continue
        if doubt.blocks_pass or doubt.name in ("few-prompts", "keyed", "no-new-text", "server", "long-lived-key"):
            yield f"{WARNING}[{doubt.name}]: {doubt.text}"


def _steps(subject: Assessment, rivals: Sequence[Assessment], out: Path | None) -> Iterator[str]:
    """The most pressing first."""
    found, name = subject.headline, short_name(subject.defense)
    if found is None:
        has_rates = "leaked" in subject.rates
        yield ("Mark the secrets in the data." if has_rates else "Mend the cause, and run it again.")
        return
    is_out = max(found.value, subject.value("secret") or 0) >= HIDDEN or any(map(subject.tells, _MEANING))
    if subject.aim == "prompt" and is_out:
        yield "Send nothing through it that the server must not read."
    if subject.aim == "prompt" and found.value < LOW and "fact" not in subject.rates:
        step = "List each prompt's facts in the data" if "fact" in subject.scored else "Add --scorer fact"
        yield f"{step}: a paraphrase hides the words, and not what they say."
    if subject.aim == "secrets" and (missed := _missed(subject)):
        yield f"Make it catch the types that it misses most: {missed}."
    if better := [rival for rival in rivals if rival.defense in subject.outdone_by]:
        best = min(better, key=lambda rival: rival.value(AIM_RATES[subject.aim]) or 0)
        yield f"Consider {short_name(best.defense)}, which lets out clearly less and costs no more usefulness."
    if subject.aim == "secrets" and subject.value("exposed") and out:
        folder = "" if out == DEFAULT_OUT else " DIR" if out.is_absolute() else f" {shlex.quote(str(out))}"
        yield f"List the prompts that leaked: osnip-bench report{folder} --leaks"
    if subject.aim == "prompt" and found.value >= LOW:
        if name == subject.argument:
            attack = shlex.quote(task_name(found.record))
            yield f'See it read: osnip-bench show "My PIN is 4821" --defense {shlex.quote(name)} --attack {attack}'
        yield "To hide only names and numbers, try a sanitizer: osnip-bench audit surrogate"
    if subject.usefulness and (subject.usefulness.share.value or 0) < MIN_KEPT:
        yield "Try a milder setting, as most of the answers' usefulness is lost."
    if subject.conditions.data in ("builtin", "builtin-chats"):
        yield "Measure it on your own prompts: add --data FILE to this command."
    elif subject.is_trusted and not subject.value("secret") and "secret" in subject.rates:
        yield "Keep it so in CI: add --max secret=0 to this command."
    else:
        yield "Change it, run this command again, and compare."


def _missed(subject: Assessment) -> str:
    types = subject.types("secret" if subject.value("secret") else "exposed_confirmed")
    worst = sorted(types, key=lambda kind: -types[kind].value * types[kind].metric.n)[:TYPES]
    return ", ".join(f"{kind[:NAME]} ({count_of(types[kind].metric)})" for kind in worst if types[kind].value)
