"""Where a text holds something to hide."""

import re
import unicodedata
from collections.abc import Iterator

from osnip_bench import STOP_WORDS

KINDS = ("EMAIL", "URL", "ADDRESS", "PHONE", "ID", "NUMBER", "NAME")

_STREET = (
    "Street|Road|Avenue|Lane|Drive|Boulevard|Court|Place|Square|Way|Terrace|Close|Crescent|Highway|Parkway|Circle"
    "|St|Rd|Ave|Ln|Dr|Blvd|Ct"
)
_FLAT = r"(?:,? (?i:apt|apartment|flat|suite|unit)\.? #?\d\w*)?"
# An earlier pattern wins where two overlap.
_PATTERNS = [
    (kind, re.compile(pattern))
    for kind, pattern in (
        ("URL", r"\b(?:[a-z]{2,12}://|www\.)[^\s<>\"]*[\w/]"),
        ("EMAIL", r"(?<![\w.+%-])[\w.+%-]+@[\w-]+(?:\.[\w-]+)+"),
        ("ADDRESS", rf"\b\d{{1,5}}[A-Za-z]? (?:[A-Z\d][\w'’-]*\.? ){{1,4}}(?i:{_STREET})\b{_FLAT}"),
        ("ADDRESS", r"\b(?i:p\.? ?o\.? box) \d+|\b[A-Z]{1,2}\d[A-Z\d]? \d[A-Z]{2}\b"),  # and a British postcode
        ("ADDRESS", r"\b[A-ZÄÖÜ]\w{1,30}(?:straße|strasse|weg|platz|gasse|straat|laan) \d+[a-z]?\b"),
        ("ID", r"\b[A-Z]{2}\d{2}(?: [A-Z\d]{4}){2,7}(?: \d{1,3})?\b"),  # an IBAN in groups
        ("PHONE", r"(?<![\w+])\+\d(?:[ .()-]{0,2}\d){6,14}\b"),
        ("PHONE", r"(?<![\w-])(?:\(\d{2,4}\) ?|\d{3}[.-])\d{3,4}[ .-]\d{4}(?![\w-])"),
        ("NUMBER", r"\b\d{3,4}(?: \d{3,6}){1,4}\b"),  # a card or an account in groups
    )
]
_TOKEN = re.compile(r"\w+(?:[-/]\w+|(?<=\d)[.,:]\d\w*)*")
_QUANTITY = re.compile(r"\d+(?:[-/.,:]\d+)*(?=(?:st|nd|rd|th|s|am|pm|[km]?g|[kcm]?m|ml|k|(?:-[a-z]+)+)?$)")

_WORD = re.compile(r"\b(?:[OD]['’])?[^\W\d_]+(?:-[^\W\d_]+)*\b(?!['’]t\b)")
_TITLES = {"mr", "mrs", "ms", "miss", "mx", "dr", "prof", "professor", "sir"}
_CALENDAR = (
    "monday tuesday wednesday thursday friday saturday sunday "
    "january february march april may june july august september october november december"
)
# Words that often open a sentence right before a name.
_OPENERS = (
    "ask call compare contact dear describe did email explain find give hello help hey hi invite let list meet "
    "please remind send show summarise summarize tell text thank thanks today tomorrow translate write yesterday"
)
_COMMON = {*STOP_WORDS, *_TITLES, *_CALENDAR.split(), *_OPENERS.split(), "i"}
_AFTER_TITLE = re.compile(rf"\b(?:{'|'.join(sorted(_TITLES))})\.? $", re.IGNORECASE)
_OPENS_SENTENCE = re.compile(r"(?:^|[.!?\n]|: *[\"“])[\s\"“‘'(*#>-]*$")
_ACTS = re.compile(r"['’]s\b| (?:and I|said|says|told|asked|wrote|called|lives|works|owes|wants|thinks|was born)\b")
_LOOK_BACK = 24
_FILLERS = "\u115f\u1160\u3164\uffa0"  # letters by their category, and yet blank


def find(text: str, digits: int, names: bool) -> list[tuple[int, int, str]]:
    """(start, end, kind), in order and without overlap."""
    candidates = []
    # An invisible character may stand inside a word or between two, so the text is read both ways.
    for invisible in ("", " ") if any(map(_is_invisible, text)) else ("",):
        read, offsets = as_read(text, invisible)
        spans = [(*match.span(), kind) for kind, pattern in _PATTERNS for match in pattern.finditer(read)]
        spans += _numbers(read, digits)
        spans += _names(read) if names else []
        candidates += [(offsets[start], offsets[end], kind) for start, end, kind in spans]
    covered, found = bytearray(len(text)), []
    for start, end, kind in candidates:
        # A candidate that reaches beyond an earlier one must not leave its remainder in the clear.
        for part in re.finditer(b"\0+", bytes(covered[start:end])):
            first, last = start + part.start(), start + part.end()
            if any(character.isalnum() for character in text[first:last]):
                found.append((first, last, kind))
        covered[start:end] = b"\1" * (end - start)
    return sorted(found)


def as_read(text: str, invisible: str = "") -> tuple[str, list[int]]:
    """One character for each letter with its marks, and where each starts in `text`, then where the last ends.

    An invisible character is dropped, or else read as the one character `invisible`.
    """
    letters: list[str] = []
    offsets = []
    for offset, character in enumerate(text):
        letter = invisible if _is_invisible(character) else character
        if letter and letters and unicodedata.category(letter).startswith("M"):
            letters[-1] = unicodedata.normalize("NFC", letters[-1] + letter)[0]
        elif letter:
            letters.append(unicodedata.normalize("NFC", letter)[0])
            offsets.append(offset)
    return "".join(letters), [*offsets, len(text)]


def _is_invisible(character: str) -> bool:
    return character in _FILLERS or (unicodedata.category(character) in ("Cf", "Cc") and not character.isspace())


def _numbers(text: str, digits: int) -> Iterator[tuple[int, int, str]]:
    for token in _TOKEN.finditer(text):
        count = sum(map(str.isdigit, token[0]))
        if quantity := _QUANTITY.match(token[0]):
            if count >= digits:
                yield token.start(), token.start() + quantity.end(), "NUMBER"
        elif count > 1 or (count and len(token[0]) > 5):  # a code or a password, and not "mp3"
            yield *token.span(), "ID"


def _names(text: str) -> list[tuple[int, int, str]]:
    """Word by word, so that "Ann Lee" and a later "Ann" agree. A word that is a name once is one everywhere."""
    words = [word for word in _WORD.finditer(text) if word[0][0].isupper() and not word[0].isupper()]
    starts, known = {word.start() for word in words if word[0].lower() not in _COMMON}, set()
    for word in words:
        before = text[max(0, word.start() - _LOOK_BACK) : word.start()]
        if _AFTER_TITLE.search(before) and word[0].lower() not in _TITLES:
            known.add(word[0])
        elif word.start() in starts:
            leads_name = text[word.end() : word.end() + 1] == " " and word.end() + 1 in starts
            if not _OPENS_SENTENCE.search(before) or leads_name or _ACTS.match(text, word.end()):
                known.add(word[0])
    return [(*word.span(), "NAME") for word in words if word[0] in known]
