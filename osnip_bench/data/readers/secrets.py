"""The third step ends: turn marks into checked spans, with types that give no secret away."""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import Any, NamedTuple

import regex

from ..._internal.errors import InputError
from ..occurrences import Occurrences
from ..prompts import Secret, is_unicode
from ..words import UNSPACED, fold, folded_words
from .columns import is_common_name
from .source import with_lf

FORMS = 'Write a string found in the prompt, {"text", "type"} or {"start", "end", "type"}.'
MANY_VALUES = 100
"""From about this many values on, an index of the prompt costs less than a scan for each."""

# Korean has spaces, but joins its particles to a name.
_LETTER = rf"[[\p{{L}}\p{{M}}\p{{N}}]--[{UNSPACED}\p{{Hangul}}\p{{Lm}}\p{{Variation_Selector}}]]"
_INSIDE_WORD = regex.compile(rf"(?V1)(?<={_LETTER}){_LETTER}|(?<=\p{{L}})\p{{M}}")


class Mark(NamedTuple):
    """A secret as its file has it. Of the `parts`, a label stood where either a type or the text could."""

    parts: dict[str, Any]
    strict: bool
    """False for another tool's list, which often holds a value in other words than the prompt's."""


def marked(
    texts: Sequence[str], marks: Sequence[Mark], written: str | None = None
) -> tuple[list[set[Secret]], list[tuple[str, str]]]:
    """Return the secrets of each turn of a row, and the value and the type of each mark that is in none.

    `written` is a sole turn as its file has it, with CRLF.
    """
    secrets: list[set[Secret]] = [set() for _ in texts]
    if not marks:
        return secrets, []
    joined = "\0".join(texts)
    starts = list(accumulate((len(text) + 1 for text in texts), initial=0))
    occurrences = Occurrences(joined, is_indexed=sum("start" not in mark.parts for mark in marks) > MANY_VALUES)
    placed, unplaced = {}, []
    for number, mark in enumerate(marks, start=1):
        if repr(mark) in placed:  # a value is often listed once for each time that it occurs
            continue
        try:
            if len(texts) > 1 and ("start" in mark.parts or "\0" in str(mark.parts.get("text"))):
                raise InputError("does not say which turn it is in. Move it to that message's secrets.")
            spans = _spans(joined, mark, written or joined, occurrences)
        except InputError as error:
            raise InputError(f"secret {number} {error}") from None
        placed[repr(mark)] = mark.parts, spans, joined[slice(*spans[0])] if spans else mark.parts["text"]
    values = {_words(value) for _, _, value in placed.values()}
    for parts, spans, value in placed.values():
        kind = _type(parts, value, values, joined)
        if not spans:
            unplaced.append((value, kind))
        for start, end in spans:
            turn = bisect_right(starts, start) - 1
            secrets[turn].add(Secret(start - starts[turn], end - starts[turn], kind))
    return secrets, unplaced


def types_of(marks: Sequence[Mark], prompt: str) -> list[str]:
    """Return the type that records may store for each of these marks, which have their texts."""
    values = {_words(mark.parts["text"]) for mark in marks}
    return [_type(mark.parts, mark.parts["text"], values, prompt) for mark in marks]


def _type(parts: dict[str, Any], value: str, values: set[str], prompt: str) -> str:
    """Records store a type, so one that may spell a secret gives way to what precedes its colon, or to the default."""
    given = parts.get("type") or parts.get("label") or Secret.type
    for kind in (given, given.partition(":")[0]):
        is_secret = _words(kind) in values or _words(value) in _words(kind) or re.search(r"@|\d{4}|.{61}", kind)
        is_quoted = (" " in kind or "type" not in parts) and _is_quoted(kind, prompt)
        if is_common_name(kind) or not (is_secret or is_quoted):
            return kind
    return Secret.type


def _words(text: str) -> str:
    return f" {' '.join(folded_words(text))} "


@lru_cache(maxsize=64)  # a long prompt has many marks of one type
def _is_quoted(label: str, prompt: str) -> bool:
    """Return whether `label` is copied from the prompt. A word in one letter case may stand in both by chance."""
    return not re.fullmatch("[a-z_ ]+|[A-Z_]+", label) and not is_common_name(label) and label in prompt


def is_shifted(text: str, secret: Secret) -> bool:
    """Return whether a span cuts a word. A shifted mark hides a leak, as it scores the wrong characters."""
    value = text[secret.start : secret.end]
    # After an emoji, a shift may land on a space, or lie in a script that has no spaces to show it.
    is_off = value != value.strip() and _from_units(text, secret.start, "utf-16-le") != secret.start
    return is_off or not is_whole(text, secret.start, secret.end)


def is_whole(text: str, start: int, end: int) -> bool:
    return not _INSIDE_WORD.match(text, start) and not _INSIDE_WORD.match(text, end)


def _from_units(text: str, offset: int, encoding: str) -> int:
    """Return the position in `text` of an offset that counts the units of `encoding`."""
    size = offset * len("a".encode(encoding))
    return len(text[:offset].encode(encoding)[:size].decode(encoding, errors="ignore"))


def _spans(prompt: str, mark: Mark, written: str, occurrences: Occurrences) -> list[tuple[int, int]]:
    parts = mark.parts
    if parts.keys() - {"type", "label"} not in ({"text"}, {"start", "end"}, {"start", "end", "text"}):
        raise InputError(f"has missing or unknown fields. {FORMS}")
    kind, text = parts.get("type") or parts["label"] or Secret.type, parts.get("text")
    if not isinstance(kind, str) or not kind.strip() or not is_unicode(kind):
        raise InputError('has a type that is empty or not text. Write a name such as "email", or leave it out.')
    if "start" not in parts:
        if not isinstance(text, str) or not text.strip():
            raise InputError(f"has a text that is empty or not a string. {FORMS}")
        spans = occurrences.of(text)
        if mark.strict and not spans:
            raise InputError("does not occur in the prompt. Copy it exactly.")
        return [span for span in spans if is_whole(prompt, *span)] or spans  # "Ann" must not mark "Annual" too
    start, end = _offset(parts["start"]), _offset(parts["end"])
    if text is None and "type" not in parts and _is_quoted(kind, prompt):
        text = kind
    span = _located(prompt, written, start, end, text)
    if span is None and not 0 <= start < end <= len(written):
        raise InputError(
            f"spans {start} to {end}. It needs 0 <= start < end <= {len(written)}, the prompt's length, in which an "
            "emoji counts as one."
        )
    if span is None:
        raise InputError(f"has a text that differs from characters {start} to {end}. Count from 0, end excluded.")
    if not prompt[span[0] : span[1]].strip():
        raise InputError(f"spans only white space, from {start} to {end}. Count characters from 0, end excluded.")
    return [span]


def _located(prompt: str, written: str, start: int, end: int, text: object) -> tuple[int, int] | None:
    """Return the span in `prompt` of offsets into `written`. A mark's text may prove that they count otherwise."""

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
            composed = unicodedata.normalize("NFC", prompt)
            yield len(unicodedata.normalize("NFD", composed[:start])), len(unicodedata.normalize("NFD", composed[:end]))

    if not 0 <= start < end:
        return None
    wanted = fold(with_lf(str(text)))
    spans = ((a, b) for a, b in readings() if b <= len(prompt))
    return next(((a, b) for a, b in spans if text is None or wanted == fold(with_lf(prompt[a:b]))), None)


def _offset(value: object) -> int:
    # A data frame with a gap in it writes 12 as 12.0, and XML's converters write "12".
    if found := re.fullmatch(r"(-?\d{1,18})(\.0)?", str(value).strip()):
        return int(found[1])
    raise InputError("has a start or an end that is not a whole number. Correct it.")
