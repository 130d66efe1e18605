"""The limits on what a sanitizer breaks. The benchmark `breaks` gives all their rates."""

from collections.abc import Iterator

from .._internal.errors import InputError
from .._internal.printable import counted
from ..assessment.assess import Assessment
from ..records.schema import Metric, Record
from ..report.tables.breaks import BREAKS, RATES
from ..report.tables.table import count_of, number
from .secrets import listed, row_of

AT_MOST = ("removed", "touched")
AT_LEAST = ("restored", "consistent", "valid")
_UNDEFINED = {
    "removed": "the data has no unmarked content word",
    "touched": "every prompt or conversation has a mark. Add some that hold nothing private",
    "restored": "it hid no marked secret",
    "consistent": "no secret that it hid occurs twice in one prompt or conversation",
    "valid": "the data has no JSON: no tool call, no tool's result and no prompt in that form",
}


def is_of_breaks(name: str) -> bool:
    """Tell whether a limit's name, such as `restored/case`, is a rate of `breaks`."""
    return name.partition("/")[0] in RATES


def check_name(flag: str, name: str) -> None:
    """Refuse a limit on what a sanitizer breaks that is misnamed, or that points the wrong way."""
    rate, slash, entry = name.partition("/")
    refusal = f"{flag} cannot limit '{name}'"
    if rate == BREAKS:
        raise InputError(f"{refusal}. Give {' or '.join(AT_MOST)} to --max, and {', '.join(AT_LEAST)} to --min.")
    if flag == "--min" and rate in AT_MOST:
        raise InputError(f"{refusal}, as a higher rate is worse. Write --max {rate}=0.05.")
    if flag == "--max" and rate in AT_LEAST:
        raise InputError(f"{refusal}, as a higher rate is better. Write --min {rate}=1.")
    if rate in RATES and slash and not (rate == "restored" and entry):
        raise InputError(f"{refusal}. Limit {rate} as a whole. Only restored has parts, as in restored/as-sent=1.")


def fault_of(subject: Assessment, name: str, limit: float) -> str | None:
    """Say why a limit does not hold. The interval decides, but 0 and 1 ask only that no fault is seen."""
    record, metric = subject.benchmark(BREAKS), subject.utility(f"{BREAKS}/{name}")
    if record is None:
        return f"{name} was not measured. Add --benchmark {BREAKS}."
    if record.status != "ok":
        return f"{name} was not measured. {record.reason}"
    if metric is None:
        rate = name.partition("/")[0]
        if forms := ", ".join(record.metrics[rate].by or {}):
            return f"{name} is undefined, as the answer was not tried in that form. Its forms were: {forms}."
        return f"{name} is undefined, as {_UNDEFINED[rate]}."
    values, is_most = metric.seeds or [metric.value or 0], name in AT_MOST
    beyond = f"{'over' if is_most else 'under'} the limit of {100 * limit:g}%"
    if (worst := max(values)) > limit if is_most else (worst := min(values)) < limit:
        return " ".join([f"{name} is {number(worst)}% ({count_of(metric)}), {beyond}.", *_causes(record, name, metric)])
    end, strict = (metric.high or 1, 0) if is_most else (metric.low or 0, 1)
    if limit != strict and (end > limit if is_most else end < limit):
        return (
            f"{name} is {number(metric.value)}% ({count_of(metric)}), but its interval reaches {number(end)}%, "
            f"{beyond}. Give more prompts, or {'--max' if is_most else '--min'} {name}={strict} to ask that no fault "
            "is seen."
        )
    return None


def grounds_of(subject: Assessment, name: str) -> str:
    """Word what a limit that holds rests on."""
    record, metric = subject.benchmark(BREAKS), subject.utility(f"{BREAKS}/{name}")
    assert record and metric
    return f"{name} of {number(metric.value)}% ({count_of(metric)}) on {counted(record.spec.data['count'], 'sample')}"


def _causes(record: Record, name: str, metric: Metric) -> Iterator[str]:
    if blocked := record.value("blocked"):
        yield f"It blocked {counted(round(blocked), 'request')}."
    if name == "restored":
        forms = [f"{form} {count_of(found)}" for form, found in (metric.by or {}).items() if found.value != 1]
        yield f"Back by form: {', '.join(forms)}."
    elif name == "removed":
        yield "`osnip-bench report --removed` lists the words."
    rows = []
    for sample in record.samples:
        part, whole = sample.values.get(name, (0, 0))
        if part if name in AT_MOST else part < whole:
            rows.append(row_of(sample, whole_conversation=True) or f"sample {sample.index + 1}")
    if name != "removed":
        yield f"See {listed(list(dict.fromkeys(rows)), '; ')}."
