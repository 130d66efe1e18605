"""Turn the `secrets` field of a prompt file into checked spans."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any

import regex

from ..._internal.errors import InputError
from ..prompts import Prompt, Secret, is_unicode
from ..words import UNSPACED
from .doubts import Doubts
from .source import parse_cell, with_lf

_FORMS = 'Write a string found in the prompt, {"text", "type"} or {"start", "end", "type"}.'
_PARTS = {
    "start": ("start", "start_position", "start_offset", "startoffset", "start_char", "begin", "beginoffset"),
    "end": ("end", "end_position", "end_offset", "endoffset", "end_char"),
    "text": ("text", "value", "entity_value"),
    "type": ("type", "entity_type", "entity_group", "label", "labels", "types", "category", "tag"),
}
"""What other tools call the parts of a mark."""

# Korean has spaces, but joins its particles to a name.
_LETTER = rf"[[\p{{L}}\p{{M}}\p{{N}}]--[{UNSPACED}\p{{Hangul}}\p{{Lm}}\p{{Variation_Selector}}]]"
_INSIDE_WORD = regex.compile(rf"(?V1)(?<={_LETTER}){_LETTER}|(?<=\p{{L}})\p{{M}}")


def marked_secrets(
    prompt: str, marks: object, more: Sequence[Secret] = (), written: str | None = None
) -> tuple[Secret, ...]:
    """The secrets of `prompt` in order of position, from a list of marks or that list as JSON, with `more`.

    `written` is the prompt as its file has it, if that has CRLF. Offsets count that text.
    """
    secrets = set(more)
    for number, mark in enumerate(listed(marks), start=1):
        secrets.update(_numbered_spans(prompt, mark, number, written))
    return tuple(sorted(secrets, key=lambda secret: (secret.start, secret.end, secret.type)))


def shared_marks(turns: Sequence[str], marks: object) -> list[list[Secret]]:
    """For each user turn, the secrets that the marks of the whole conversation give it."""
    found: list[list[Secret]] = [[] for _ in turns]
    joined = "\0".join(turns)
    starts = list(accumulate((len(turn) + 1 for turn in turns), initial=0))
    for number, mark in enumerate(listed(marks), start=1):
        spans = _numbered_spans(joined, mark, number)
        by_offsets = "start" in parts_of(mark)
        if len(turns) > 1 and (by_offsets or "\0" in joined[spans[0].start : spans[0].end]):
            raise InputError(f"secret {number} does not say which turn it is in. Move it to that message's secrets.")
        for span in spans:
            turn = bisect_right(starts, span.start) - 1
            found[turn].append(Secret(span.start - starts[turn], span.end - starts[turn], span.type))
    return found


def listed(marks: object) -> list[object]:
    if isinstance(marks, str):
        try:
            marks = parse_cell(marks) if marks.strip() else None
        except InputError as error:
            raise InputError(f"the secrets must be a JSON list, but: {error}") from None
    if marks is not None and not isinstance(marks, list):
        raise InputError(f"the secrets are of type {type(marks).__name__}. Write a list, in square brackets.")
    return marks or []


def parts_of(mark: object, strict: bool = True) -> dict[str, Any]:
    """A mark's fields under our names. Those that `_PARTS` does not know are kept only if `strict`."""
    if isinstance(mark, str):
        return {"text": mark}
    if isinstance(mark, list | tuple) and (len(mark) == 2 or (len(mark) == 3 and isinstance(mark[2], str))):
        return dict(zip(("start", "end", "type"), mark, strict=False))
    if not isinstance(mark, dict):
        return {}
    given = {str(name).casefold(): value for name, value in mark.items() if value is not None}
    parts = {}
    for part, names in _PARTS.items():
        if values := [given.pop(name) for name in names if name in given]:
            parts[part] = values[0]
    if isinstance(kinds := parts.get("type"), list) and kinds:
        parts["type"] = kinds[0]
    return parts | given if strict else parts


def holds(prompt: str, value: str) -> bool:
    return _pattern(value).search(prompt) is not None


def without_absent(texts: Sequence[str], marks: object) -> tuple[list[object], tuple[tuple[str, str], ...]]:
    """Return the marks that have a place in `texts`, and the value and the type of each of the others.

    Lists that a model wrote often hold a value in other words than the prompt's.
    """
    placed, absent = [], []
    for mark in listed(marks):
        parts = parts_of(mark)
        value, kind = parts.get("text"), parts.get("type")
        if "start" in parts or not isinstance(value, str) or any(holds(text, value) for text in texts):
            placed.append(mark)
        elif value.strip():
            absent.append((value, kind if isinstance(kind, str) and kind.strip() and is_unicode(kind) else Secret.type))
    return placed, tuple(dict.fromkeys(absent))


def doubt_cut_words(doubts: Doubts, place: str, prompts: Sequence[Prompt], marks: Sequence[object]) -> None:
    """A shifted mark hides a leak, as it scores the wrong characters. Marks that give their text cannot be shifted."""
    if all("text" in parts_of(mark) for mark in marks):
        return
    cut = [(prompt.text, secret) for prompt in prompts for secret in prompt.secrets if _is_suspect(prompt.text, secret)]
    if cut:
        cause = f"Marks that cut a word or are shifted, likely as {_cause(*cut[0])}"
        remedy = 'Count characters from 0, end excluded, or add each mark\'s "text".'
        doubts.add("unread-marks", place, cause, remedy, len(cut))


def _is_suspect(text: str, secret: Secret) -> bool:
    start, end = secret.start, secret.end
    if not _is_whole(text, start, end):
        return True
    # After an emoji, a shift may land on a space, or lie in a script that has no spaces to show it.
    return not _is_neat(text, start, end) and _from_units(text, start, "utf-16-le") != start


def _cause(text: str, secret: Secret) -> str:
    start, end = secret.start, secret.end
    before, within = text.count("\n", 0, start), text.count("\n", 0, end)
    meant = {
        "the offsets count UTF-16 units, as JavaScript and Java do, where an emoji is two": [
            _from_units(text, offset, "utf-16-le") for offset in (start, end)
        ],
        "the offsets count bytes of UTF-8": [_from_units(text, offset, "utf-8") for offset in (start, end)],
        "the offsets count a line break as CRLF, and the file has LF": [start - before, end - within],
        "the offsets count a line break as LF, and the file has CRLF": [start + before, end + within],
        "the end is included": [start, end + 1],
        "the offsets count from 1": [start - 1, end - 1],
        "the offsets count from 1, and include the end": [start - 1, end],
    }
    fitting = (cause for cause, (a, b) in meant.items() if _is_neat(text, a, b))
    return next(fitting, "the text was edited after it was marked, or the secret is a part of a word")


def _is_whole(text: str, start: int, end: int) -> bool:
    return not _INSIDE_WORD.match(text, start) and not _INSIDE_WORD.match(text, end)


def _is_neat(text: str, start: int, end: int) -> bool:
    return 0 <= start < end <= len(text) and text[start:end] == text[start:end].strip() and _is_whole(text, start, end)


def _from_units(text: str, offset: int, encoding: str) -> int:
    """The position in `text` of an offset that counts the units of `encoding`."""
    size = offset * len("a".encode(encoding))
    return len(text[:offset].encode(encoding)[:size].decode(encoding, errors="ignore"))


def _numbered_spans(prompt: str, mark: object, number: int, written: str | None = None) -> list[Secret]:
    try:
        return _spans(prompt, mark, written or prompt)
    except InputError as error:
        raise InputError(f"secret {number} {error}") from None


def _spans(prompt: str, mark: object, written: str) -> list[Secret]:
    fields = parts_of(mark)
    if not fields and not isinstance(mark, dict):
        raise InputError(f"is of type {type(mark).__name__}. {_FORMS}")
    if fields.keys() - {"type"} not in ({"text"}, {"start", "end"}, {"start", "end", "text"}):
        raise InputError(f"has missing or unknown fields. {_FORMS}")
    kind, text = fields.get("type", Secret.type), fields.get("text")
    if not isinstance(kind, str) or not kind.strip() or not is_unicode(kind):
        raise InputError('has a type that is empty or not text. Write a name such as "email", or leave it out.')
    if "start" not in fields:
        return [Secret(start, end, kind) for start, end in _occurrences(prompt, text)]
    start, end = _offset(fields["start"]), _offset(fields["end"])
    span = _located(prompt, written, start, end, text)
    if span is None and not 0 <= start < end <= len(written):
        hint = " An emoji counts as one." * (max(written) > "\uffff")
        raise InputError(
            f"spans {start} to {end}. It needs 0 <= start < end <= {len(written)}, the prompt's length.{hint}"
        )
    if span is None:
        raise InputError(f"has a text that differs from characters {start} to {end}. Count from 0, end excluded.")
    if not prompt[span[0] : span[1]].strip():
        raise InputError(f"spans only white space, from {start} to {end}. Count characters from 0, end excluded.")
    return [Secret(*span, kind)]


def _located(prompt: str, written: str, start: int, end: int, text: object) -> tuple[int, int] | None:
    """The span in `prompt` of offsets into `written`. A mark's text may prove that they count in another way."""

    def in_prompt(a: int, b: int) -> tuple[int, int]:
        return (a, b) if written == prompt else (a - written.count("\r\n", 0, a), b - written.count("\r\n", 0, b))

    def readings() -> Iterator[tuple[int, int]]:
        if end <= len(written):
            yield in_prompt(start, end)
        if text is not None:
            if end <= len(prompt):
                yield start, end
            for encoding in ("utf-16-le", "utf-8"):
                if end * len("a".encode(encoding)) <= len(written.encode(encoding)):
                    yield in_prompt(_from_units(written, start, encoding), _from_units(written, end, encoding))

    if not 0 <= start < end:
        return None
    return next(((a, b) for a, b in readings() if text is None or with_lf(str(text)) == with_lf(prompt[a:b])), None)


def _offset(value: object) -> int:
    # A data frame with a gap in it writes 12 as 12.0.
    if type(value) is int or (type(value) is float and value.is_integer()):
        return int(value)
    raise InputError("has a start or an end that is not a whole number. Write both as numbers, without quotes.")


def _pattern(value: str) -> re.Pattern[str]:
    return re.compile(r"(?:\r\n?|\n)".join(map(re.escape, with_lf(value).split("\n"))), re.IGNORECASE)


def _occurrences(prompt: str, text: object) -> list[tuple[int, int]]:
    if not isinstance(text, str) or not text.strip():
        raise InputError(f"has a text that is empty or not a string. {_FORMS}")
    spans = [match.span() for match in _pattern(text).finditer(prompt)]
    if not spans:
        raise InputError("does not occur in the prompt. Copy it exactly.")
    # "Ann" must not mark "Annual" too.
    return [(start, end) for start, end in spans if _is_whole(prompt, start, end)] or spans
