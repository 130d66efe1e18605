"""Which secrets got out. A baseline names each by its number and type, which say nothing of its value."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from .._internal.printable import counted
from ..data.prompts import at_position, position_in, type_key
from ..records.schema import Record, Sample

SECRET_RATES = ("secret", "exposed")
_LISTED = {"secret": "secret", "exposed": "exposed_confirmed"}
"""A random stand-in often matches half of a secret by chance, and another one in each run."""
_STATES = {"secret": ("leaked",), "exposed": ("leaked", "exposed")}
_UNKNOWN = 0
"""The number of a secret, where a record says only how many of its type got out of the prompt."""
_SHOWN = 10

Found = dict[tuple[int, str], list[int]]
"""By the prompt's index and the type: the numbers, from 1, of that prompt's secrets of that type which got out."""


def list_secrets(samples: Iterable[tuple[int, Sample]]) -> dict[str, Any]:
    """Give a record's details for samples with their prompts' indices. A secret is out if any sample has it out.

    `out` lists each rate's secrets as "index/number/type". `rows` has the prompts' ids, and `there` the prompts in
    whose own position a secret got out. Neither is stored.
    """
    found: dict[str, Found] = {rate: {} for rate in SECRET_RATES}
    rows = {}
    there: dict[str, list[int]] = {rate: [] for rate in SECRET_RATES}
    for index, sample in samples:
        for rate, known in found.items():
            for kind, numbers in _numbers_out(sample, rate):
                earlier = known.get((index, kind), [])
                is_exact = _UNKNOWN not in earlier + numbers
                known[index, kind] = sorted({*earlier, *numbers}) if is_exact else max(earlier, numbers, key=len)
                rows[str(index)] = row_of(sample)
                there[rate] += [index] if _is_out_there(sample, rate) else []
    out = {
        rate: [f"{index}/{number}/{kind}" for (index, kind), numbers in sorted(known.items()) for number in numbers]
        for rate, known in found.items()
    }
    return {"out": out, "rows": rows, "there": there}


def row_of(sample: Sample, whole_conversation: bool = False) -> str | None:
    """Say where a sample stands in the user's file. For a text of a conversation, that is its turn and position too."""
    identity = None if sample.id is None else f"id {sample.id}"
    if whole_conversation or sample.position is None:
        place = sample.place and whole_conversation and sample.place.partition(", ")[0]
        return identity or place or sample.place
    return ", ".join(filter(None, [identity, sample.place, sample.position]))


def out_in_conversations(record: Record, rate: str, entry: str) -> str:
    """Name the texts of conversations in which secrets of one type or position got out, or of any without `entry`."""
    position, names = position_in(entry), []
    for sample in record.samples:
        if sample.position and position in (None, sample.position) and _is_out_there(sample, rate):
            kinds = [kind for kind, _ in _numbers_out(sample, rate)]
            if kinds := [kind for kind in kinds if position or type_key(entry) in ("", type_key(kind))]:
                names.append(f"{', '.join(kinds)} ({row_of(sample)})")
    return f"{'Out' if rate == 'secret' else 'Exposed'}: {listed(list(dict.fromkeys(names)), '; ')}." if names else ""


def listed(names: Sequence[str], joint: str = ", ") -> str:
    """Join the first few names, and count the rest."""
    return joint.join(names[:_SHOWN]) + (f"{joint}and {len(names) - _SHOWN} more" if len(names) > _SHOWN else "")


def _counted_as(sample: Sample, rate: str) -> str:
    return _LISTED[rate] if _LISTED[rate] in sample.values else rate


def _is_out_there(sample: Sample, rate: str) -> bool:
    """A conversation's secret counts as out in each text that holds it. Its position says where it did get out."""
    name = f"{_counted_as(sample, rate)}/{at_position(sample.position or '')}"
    return sample.values.get(name, (1, 1))[0] > 0


def with_secrets(record: Record) -> Record:
    """Return a copy of a record, with its samples' secrets that got out in its details."""
    if record.is_control or record.identifies or record.value("secret") is None or not record.samples:
        return record
    return record.model_copy(update={"details": list_secrets((sample.index, sample) for sample in record.samples)})


def newly_out(old: Record, new: Record, rate: str) -> tuple[int, str]:
    """Count the secrets that are out in `new` and were not in `old`, and name them. Both are of the same data."""
    before, after = old.metrics.get(rate), new.metrics.get(rate)
    if before is None or after is None or "out" not in new.details:
        return 0, ""
    verb = "out" if rate == "secret" else "exposed"
    now = _parsed(new.details["out"][rate])
    if "out" in old.details or not before.value or not now:
        earlier = _parsed(old.details.get("out", {}).get(rate, []))
        fresh = [key for key, numbers in now.items() for _ in range(_gained(earlier.get(key, []), numbers))]
        return len(fresh), f"Newly {verb}: {_named(fresh, new, rate)}."
    gained = round((after.value or 0) * before.n) - round(before.value * before.n)
    return max(gained, 0), (
        f"{counted(gained, 'secret')} more {'is' if gained == 1 else 'are'} {verb} than in the baseline, which does "
        f"not list its own. Now {verb}: {_named([key for key, numbers in now.items() for _ in numbers], new, rate)}."
    )


def is_listing(out: object) -> bool:
    """Tell whether a baseline's `out` has the form that `list_secrets` gives."""
    try:
        return isinstance(out, dict) and all(_parsed(out[rate]) is not None for rate in SECRET_RATES)
    except (KeyError, TypeError, ValueError, AttributeError):
        return False


def _numbers_out(sample: Sample, rate: str) -> Iterator[tuple[str, list[int]]]:
    marked = (sample.saved or {}).get("secrets", [])
    counted_as = _counted_as(sample, rate)
    for name, (part, whole) in sample.values.items():
        parent, _, kind = name.partition("/")
        if parent == counted_as and kind and not position_in(kind) and (count := round(part)):
            states = [mark[3] for mark in marked if mark[2] == kind]
            numbers = [number for number, state in enumerate(states, 1) if state in _STATES[rate]]
            if len(numbers) != count:
                numbers = list(range(1, count + 1)) if part == whole else [_UNKNOWN] * count
            yield kind, numbers


def _parsed(entries: list[str]) -> Found:
    found: Found = defaultdict(list)
    for entry in entries:
        index, number, kind = entry.split("/", 2)
        found[int(index), kind].append(int(number))
    return found


def _gained(before: list[int], after: list[int]) -> int:
    return len(after) - len(before) if _UNKNOWN in before + after else len(set(after) - set(before))


def _named(secrets: list[tuple[int, str]], record: Record, rate: str) -> str:
    names, there = [], set(record.details["there"][rate])
    for (index, kind), count in Counter([secret for secret in secrets if secret[0] in there] or secrets).items():
        row = record.details["rows"].get(str(index)) or f"prompt {index + 1}"
        names.append(f"{kind} ({row})" if count == 1 else f"{count} of type {kind} ({row})")
    return listed(names)
