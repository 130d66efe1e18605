"""Turn the `secrets` field of a prompt file into checked spans."""

import re
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from ..._internal.errors import InputError
from ..prompts import Secret, is_unicode
from .source import parse_cell

_FORMS = 'Write a string found in the prompt, {"text", "type"} or {"start", "end", "type"}.'


def marked_secrets(prompt: str, marks: object, more: Sequence[Secret] = ()) -> tuple[Secret, ...]:
    """The secrets of `prompt` in order of position, from a list of marks or that list as JSON, with `more`."""
    secrets = set(more)
    for number, mark in enumerate(_listed(marks), start=1):
        secrets.update(_numbered_spans(prompt, mark, number))
    return tuple(sorted(secrets, key=lambda secret: (secret.start, secret.end, secret.type)))


def shared_marks(turns: Sequence[str], marks: object) -> list[list[Secret]]:
    """For each user turn, the secrets that the marks of the whole conversation give it."""
    found: list[list[Secret]] = [[] for _ in turns]
    joined = "\0".join(turns)
    starts = list(accumulate((len(turn) + 1 for turn in turns), initial=0))
    for number, mark in enumerate(_listed(marks), start=1):
        spans = _numbered_spans(joined, mark, number)
        by_offsets = isinstance(mark, dict) and "start" in _given(mark)
        if len(turns) > 1 and (by_offsets or "\0" in joined[spans[0].start : spans[0].end]):
            raise InputError(f"secret {number} does not say which turn it is in. Move it to that message's secrets.")
        for span in spans:
            turn = bisect_right(starts, span.start) - 1
            found[turn].append(Secret(span.start - starts[turn], span.end - starts[turn], span.type))
    return found


def _listed(marks: object) -> list[object]:
    if isinstance(marks, str):
        try:
            marks = parse_cell(marks) if marks.strip() else None
        except InputError as error:
            raise InputError(f"the secrets must be a JSON list, but: {error}") from None
    if marks is not None and not isinstance(marks, list):
        raise InputError(f"the secrets are of type {type(marks).__name__}. Write a list, in square brackets.")
    return marks or []


def _given(mark: dict[object, object]) -> dict[str, Any]:
    return {str(name).casefold(): value for name, value in mark.items() if value is not None}


def _numbered_spans(prompt: str, mark: object, number: int) -> list[Secret]:
    try:
        return _spans(prompt, {"text": mark} if isinstance(mark, str) else mark)
    except InputError as error:
        raise InputError(f"secret {number} {error}") from None


def _spans(prompt: str, mark: object) -> list[Secret]:
    if not isinstance(mark, dict):
        raise InputError(f"is of type {type(mark).__name__}. {_FORMS}")
    fields = _given(mark)
    if fields.keys() - {"type"} not in ({"text"}, {"start", "end"}, {"start", "end", "text"}):
        raise InputError(f"has missing or unknown fields. {_FORMS}")
    kind, text = fields.get("type", Secret.type), fields.get("text")
    if not isinstance(kind, str) or not kind.strip() or not is_unicode(kind):
        raise InputError('has a type that is empty or not text. Write a name such as "email", or leave it out.')
    if "start" not in fields:
        return [Secret(start, end, kind) for start, end in _occurrences(prompt, text)]
    start, end = _offset(fields["start"]), _offset(fields["end"])
    if not 0 <= start < end <= len(prompt):
        raise InputError(f"spans {start} to {end}. It needs 0 <= start < end <= {len(prompt)}, the prompt's length.")
    if not prompt[start:end].strip():
        raise InputError(f"spans only white space, from {start} to {end}. Count characters from 0, end excluded.")
    if text is not None and text != prompt[start:end]:
        raise InputError(f"has a text that differs from characters {start} to {end}. Count from 0, end excluded.")
    return [Secret(start, end, kind)]


def _offset(value: object) -> int:
    # A data frame with a gap in it writes 12 as 12.0.
    if type(value) is int or (type(value) is float and value.is_integer()):
        return int(value)
    raise InputError("has a start or an end that is not a whole number. Write both as numbers, without quotes.")


def _occurrences(prompt: str, text: object) -> list[tuple[int, int]]:
    if not isinstance(text, str) or not text.strip():
        raise InputError(f"has a text that is empty or not a string. {_FORMS}")
    spans = [match.span() for match in re.finditer(re.escape(text), prompt)]
    if not spans:
        raise InputError("does not occur in the prompt. Copy it exactly, in the same letter case.")
    # "Ann" must not mark "Annual" too. Only ASCII neighbours count, as Chinese and Japanese have no spaces.
    whole = [(a, b) for a, b in spans if not re.search("[0-9A-Za-z]", prompt[max(a - 1, 0) : a] + prompt[b : b + 1])]
    return whole or spans
