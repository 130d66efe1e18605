"""Text as a person reads it: without invisible characters, and with look-alike letters and all digits made plain."""

import re
import unicodedata
from collections.abc import Callable
from functools import cache

import regex

from ..data.words import UNSPACED

_INVISIBLE = regex.compile(r"(?V1)[\p{Default_Ignorable_Code_Point}\p{Cf}[\p{Cc}--\s]]")
_HAN_DIGITS = "〇一二三四五六七八九"  # Unicode counts them as numerals, with many that are also names
_ACCENTS = regex.compile(r"(?V1)[\p{M}&&\p{Script=Inherited}]")
_RUN = regex.compile(rf"(?V1)[{UNSPACED}&&[\p{{L}}\p{{N}}]]\p{{M}}*|[[\p{{L}}\p{{M}}\p{{N}}]--{UNSPACED}]+")
_ASCII_RUN = re.compile("[A-Za-z0-9]+")
_LABEL_WORD = (
    "(?:person|name|first|last|given|surname|user|email|address|phone|number|location|city|street|date|time|account"
    "|credit|card|organization|company|private|secret|redacted|hidden|masked|removed)"
)
_LABEL = re.compile(rf"(?i)[\[<{{]{_LABEL_WORD}(?:[_ ]?{_LABEL_WORD}){{0,3}}(?=[_ -]?\d*[\]>}}])")
is_unspaced = regex.compile(UNSPACED).search


def runs(text: str) -> list[str]:
    """List the runs of letters and digits. In a script without spaces, each character is one."""
    return (_ASCII_RUN if text.isascii() else _RUN).findall(text)


def without_labels(text: str) -> str:
    """Blank the words of the usual placeholders, as <PERSON> is no misspelling of Persson."""
    return _LABEL.sub("[", text)


def visible(text: str) -> str:
    """Remove accents and the characters that take no room, and put the text in one Unicode form."""
    if text.isascii() and text.isprintable():
        return text
    bare = _ACCENTS.sub("", unicodedata.normalize("NFKD", _INVISIBLE.sub("", text)))
    return unicodedata.normalize("NFC", bare).replace("’", "'")


def by_letter(text: str) -> str:
    """Put `visible` text in lower case, and make each digit and each look-alike of a Latin letter plain ASCII."""
    return text.lower() if text.isascii() else "".join(map(_plain, text.casefold()))


def by_shape(text: str) -> str:
    """Fold as `by_letter` does, but by shape before case: Greek Ν is n, I, l and 1 are one, and rn is m."""
    shapes = text if text.isascii() else "".join(map(_look_alike, text))
    letters = by_letter(shapes.replace("I", "l")).replace("1", "l").replace("0", "o")
    return letters.replace("rn", "m").replace("vv", "w")


READINGS: tuple[Callable[[str], str], ...] = (by_letter, by_shape)
"""No one folding is blind to both case and shape, so scoring tries each and takes the worse for the defense."""


@cache
def _plain(lower: str) -> str:
    """Cyrillic в has no look-alike, but its capital has, and the two must stay equal."""
    forms = (_look_alike(form).lower() for form in (lower, lower.upper()))
    return next((form for form in forms if form.isascii() and len(form) == 1), lower)


@cache
def _look_alike(character: str) -> str:
    """The ASCII digit of its value, or else the letter or digit that Unicode's confusables (UTS 39) give."""
    if character.isascii() or not character.isalnum():
        return character
    if (value := unicodedata.digit(character, _HAN_DIGITS.find(character))) >= 0:
        return str(value)
    from confusable_homoglyphs.confusables import confusables_data

    twins = (entry["c"] for entry in confusables_data.get(character, ()))
    return next((twin for twin in twins if len(twin) == 1 and twin.isascii() and twin.isalnum()), character)
