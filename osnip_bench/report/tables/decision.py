"""Several defenses side by side, in one table to decide from."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from ..._internal.printable import percent
from ...assessment.assess import Assessment, assess, contests, judged
from ...assessment.measured import MIN_KEPT
from ...data.prompts import at_position
from ...records.schema import Estimate, Record
from ...scoring.worst import LOW
from .notes import WARNING
from .table import MISSING, Entry, Table
from .verdict import (
    BREAKS,
    PLACES,
    UTILITIES,
    VERDICT,
    added_time,
    measured_on,
    remembered_notes,
    short_name,
    verdicts,
    warnings,
)

Reading = Callable[[Assessment], Estimate | None]


def decisions(records: Sequence[Record]) -> list[Table]:
    """Build a table for each set of conditions under which several defenses were attacked."""
    assessments = assess(records)
    controls = {subject.conditions: subject for subject in assessments if subject.role == "control"}
    several = [rivals for rivals in contests(judged(assessments)) if len(rivals) > 1]
    return [_decision(rivals, controls.get(rivals[0].conditions)) for rivals in several]


def conclusion(records: Sequence[Record], out: Path | None) -> list[Table]:
    """Build what an audit prints: the verdict on a sole defense, or else the table of them all."""
    if any(len(rivals) == 1 for rivals in contests(judged(assess(records)))):
        return verdicts(records, out)
    tables = decisions(records)
    for table in tables[-1:] if out else ():
        table.notes.append("Next: Read the verdict on each, with the types that it misses most, on the page.")
    return tables


def _decision(subjects: Sequence[Assessment], control: Assessment | None) -> Table:
    names = [short_name(subject.defense) for subject in subjects]
    if len(set(names)) < len(names):
        names = [subject.defense for subject in subjects]
    name_of = dict(zip(subjects, names, strict=True))
    widest = max(subjects, key=lambda subject: subject.lead.spec.data["count"])
    subtitle = f"{measured_on(widest)} In brackets: the 95% interval."
    table = Table(_sentence(name_of), subtitle, ["", *names, "No defense"], name=VERDICT)
    for label, read, shows_control in _rows(subjects):
        if any(cells := [read(subject) for subject in subjects]):
            undefended = read(control) if control and shows_control else None
            plain = f"{undefended.value:.0%}" if undefended and undefended.value is not None else ""
            table.rows.append([Entry(label), *map(_entry, cells), Entry(plain)])
    if any(times := list(map(added_time, subjects))):
        label = max(time[0] for time in times if time)
        table.rows.append([Entry(label), *(Entry(time[1] if time else MISSING) for time in times), Entry("")])
    table.notes = list(_notes(name_of))
    return table


def _rows(subjects: Sequence[Assessment]) -> Iterator[tuple[str, Reading, bool]]:
    def rate(name: str) -> Reading:
        return lambda subject: found.metric if (found := subject.worst(name)) else None

    def utility(name: str) -> Reading:
        return lambda subject: subject.utility(name)

    yield "Secrets that get out", rate("secret"), True
    for position, place in PLACES.items():
        yield f"  readable in {place}", rate(f"secret/{at_position(position)}"), False
    yield "Secrets out, if only in part", rate("exposed"), True
    if any(subject.aim == "prompt" for subject in subjects):
        yield "Words the server can read", rate("leaked"), True
    yield "Facts it can still tell", rate("fact"), False
    for name, label in BREAKS.items():
        yield label, utility(f"breaks/{name}"), False
    goes_by_agree = any(subject.finishes or subject.utility("agree") for subject in subjects)
    shows_kept = not goes_by_agree or any(subject.answers_alone for subject in subjects)
    for name, label in UTILITIES.items():
        if name != "kept" or shows_kept:
            yield label, utility(name), True


def _entry(estimate: Estimate | None) -> Entry:
    if estimate is None or estimate.value is None:
        return Entry(MISSING)
    low, high = estimate.low, estimate.high
    bounds = "" if low is None or high is None else f" ({100 * low:.0f} to {100 * high:.0f})"
    return Entry(percent(estimate.value) + bounds)


def _sentence(names: dict[Assessment, str]) -> str:
    """Name the one that lets out least, of those whose rate may be believed and whose answers are still of use."""
    rate, noun = ("secret", "secrets") if any(subject.aim == "secrets" for subject in names) else ("leaked", "words")
    opening = "INCOMPLETE, as a part failed. " if any(subject.failed for subject in names) else ""
    rated = [subject for subject in names if rate in subject.rates]
    if not rated:
        return f"{opening}None is judged: no attack gave a rate of {noun}. Does the data mark any?"
    sound = [subject for subject in rated if subject.is_trusted and not subject.failed and not _is_lossy(subject)]
    if not sound:
        return f"{opening}None can be recommended: each is in doubt, or leaves under half of the answers' usefulness."
    best = min(sound, key=lambda subject: subject.rates[rate].value)
    found = best.rates[rate]
    if (found.metric.low or 0) >= LOW:
        among = "" if len(sound) == len(rated) else " that is beyond doubt and leaves useful answers"
        return f"{opening}None{among} hides most of the {noun}: even {names[best]} lets out {percent(found.value)}."
    close = [s for s in sound if s is not best and (s.rates[rate].metric.low or 0) <= (found.metric.high or 1)]
    among = "" if len(sound) == len(rated) else "Of those that are beyond doubt and leave useful answers, "
    text = f"{opening}{among}{names[best]} lets out the fewest {noun}: {percent(found.value)}"
    return text + (f", but not clearly fewer than {', '.join(map(names.__getitem__, close))}." if close else ".")


def _is_lossy(subject: Assessment) -> bool:
    return subject.usefulness is not None and (subject.usefulness.share.value or 0) < MIN_KEPT


def _notes(names: dict[Assessment, str]) -> Iterator[str]:
    if any(subject.positions() for subject in names):
        yield "A secret is out if it can be read anywhere in its conversation. A better attack may read more."
    else:
        yield "A better attack may read more."
    for result, finding in (("better", "Clearly better"), ("unclear", "Not clearly better"), ("worse", "Worse")):
        same = [name for s, name in names.items() if s.against_deleting and s.against_deleting.result == result]
        if same:
            yield f"{finding} than simply deleting words until the answers are as useful: {', '.join(same)}."
    if len({subject.lead.spec.data["count"] for subject in names}) > 1:
        counts = ", ".join(f"{name} {subject.lead.spec.data['count']:,}" for subject, name in names.items())
        yield f"The attacks stop early on a defense that is broken, so they read different numbers of texts: {counts}."
    lines = [(name, line) for subject, name in names.items() for line in (*_worsened(subject), *warnings(subject))]
    for line in dict.fromkeys(line for _, line in lines):
        about = ", ".join(name for name, other in lines if other == line)
        doubt, colon, text = line.partition("]: ")
        yield f"{doubt}{colon}{about}: {text}" if line.startswith(WARNING) else f"{about}: {line}"


def _worsened(subject: Assessment) -> Iterator[str]:
    """Only what is bad news or a failure, as the table must stay short."""
    others = [other for other in (subject.resent, subject.long_lived) if other]
    if any(other.failed for other in others) or (subject.resent and subject.is_worsened_in(subject.resent)):
        yield from remembered_notes(subject)
