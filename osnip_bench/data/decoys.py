"""Decoys: plausible other values of a secret's type and shape.

A decoy has the secret's length, and the same class of character in each place. It keeps the signs, and the parts that
only announce a format, such as a title, a country code or the ending of a domain.
"""

import json
import string
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from pathlib import Path
from random import Random

import numpy as np
import phonenumbers
import regex
from stdnum import iban, luhn
from stdnum.es import dni
from stdnum.gb import nhs
from stdnum.in_ import aadhaar
from stdnum.nl import bsn
from stdnum.us import rtn, ssn

from .words import STOP_WORDS

PATIENCE = 120
"""After this many draws in a row that give nothing new, a source of decoys counts as used up."""
_RUN = regex.compile(r"\d+|\p{L}[\p{L}\p{M}]*")

_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_MONTHS = sorted({*_MONTHS, *(month[:3] for month in _MONTHS), "sept"})
_FORMAT = regex.compile(
    r"^(?:https?://(?:www\.)?|(?:[spr]k|gh[pousr]|github_pat|glpat|xox[abprs]|hf)[-_](?:(?:live|test|proj)[-_])?"
    r"|A[KS]IA|AIza|eyJ|0x)|(?<=@[\w.-]+\.)[A-Za-z]+$|(?<=\d)(?:st|nd|rd|th|[ap]m)\b|(?<=\d ?)[年月日号万元년월일원]"
    r"|(?<=\w['’])s\b|(?i:\b(?:mrs?|ms|miss|dr|prof|street|st|road|rd|avenue|ave|lane|drive|court|apt|flat|unit|suite"
    r"|inc|ltd|llc|plc|gmbh|ext|usd|eur|gbp)\b)"
)
_DATE = regex.compile(r"\b(?:\d{4}([-/.])\d\d?\1\d\d?|\d\d?([-/.])\d\d?\2(?:\d\d){1,2}|\d\d?:\d\d)(?!\d|[-/.]\d)")
_COMPACT_DATE = regex.compile(r"((?:19|20)\d\d)(0[1-9]|1[0-2])([0-3]\d)")
_IP_ADDRESS = regex.compile(r"\d{1,3}(?:\.\d{1,3}){3}")
_LATIN = regex.compile(r"\p{Latin}+")
_HEX = regex.compile(r"(?i)(?=.*\d)(?:0x)?[0-9a-f:-]{8,}")
_ENCODINGS = ("koi8-r", "iso8859-7", "iso8859-8", "iso8859-6", "tis-620")
"""Each holds the everyday letters of one script."""


def decoys(value: str, kind: str, count: int, generator: np.random.Generator) -> list[str]:
    """Return up to `count` distinct values that could stand where `value` does, and never `value` itself.

    `kind` is the secret's type under any name. It is only a hint: the form of the value decides most.
    """
    shape = _Shape(value, kind.casefold(), Random(int(generator.integers(2**63))))
    found: dict[str, None] = {}
    for invents in (False, True):
        misses = 0
        while len(found) < count and misses < PATIENCE:
            decoy = shape.draw(invents)
            if decoy in found or decoy.casefold() == value.casefold() or not shape.accepts(decoy):
                misses += 1
            else:
                found[decoy], misses = None, 0
    return list(found)


class _Shape:
    """What the decoys of one value have in common with it."""

    def __init__(self, value: str, kind: str, random: Random) -> None:
        self.value, self.random = value, random
        digits = regex.sub(r"[^0-9]", "", value)
        self.is_iban = _is_iban(value)
        self.is_date = bool(
            _DATE.search(value)
            or regex.search(r"date|birth|dob|expir", kind)
            or (digits and any(run.casefold() in _MONTHS for run in _RUN.findall(value)))
        )
        self.is_luhn = not (self.is_iban or self.is_date) and len(digits) >= 9 and luhn.is_valid(digits)
        self.is_name = "@" in value or bool(regex.search(r"name|person|user", kind))
        self.has_digits, self.is_ip_address = bool(digits), bool(_IP_ADDRESS.fullmatch(value))
        self.letters = "abcdef" if _HEX.fullmatch(value) else string.ascii_lowercase
        self.checks = [check for check in _CHECKS if len(digits) >= 7 and not self.is_date and check(value)]
        self.kept = self._format_places()

    def draw(self, invents: bool) -> str:
        """Draw one value. With `invents`, its words are made up, for when real ones of their length have run out."""
        if not _RUN.search(self.value):
            return "".join(self._character(sign) if sign.strip() else sign for sign in self.value)
        drawn = _RUN.sub(lambda run: self._run(run[0], invents), self.value)
        decoy = "".join(self.value[place] if place in self.kept else new for place, new in enumerate(drawn))
        if self.is_iban:
            return decoy[:2] + iban.calc_check_digits(decoy) + decoy[4:]
        if self.is_luhn:
            check_digit = luhn.calc_check_digit(regex.sub(r"[^0-9]", "", decoy)[:-1])
            return regex.sub(r"(?r)[0-9]", check_digit, decoy, count=1)
        return decoy

    def accepts(self, decoy: str) -> bool:
        return all(check(decoy) for check in self.checks)

    def _format_places(self) -> set[int]:
        """Find the places that stay as they are. If those are all the letters and digits, none stays."""
        value, runs = self.value, list(_RUN.finditer(self.value))
        spans = [match.span() for match in _FORMAT.finditer(value)]
        spans += [match.span() for match in regex.finditer(r"(?<= )[a-z]+(?= )", value) if match[0] in STOP_WORDS]
        if self.is_iban:
            spans.append((0, 2))
        elif self.is_luhn and len(value) >= 13:
            spans.append((0, 2))  # a card's network
        elif code := regex.match(r"\+\d{1,3}(?=\D)|\+\d\d?|0\d(?=[\d ().-]{7})", value):
            spans.append((0, 0) if self.is_date else code.span())
        kept = {place for span in spans for place in range(*span)}
        return kept if any(place not in kept for run in runs for place in range(*run.span())) else set()

    def _run(self, run: str, invents: bool) -> str:
        if run.isdecimal():
            zero = ord(run[0]) - int(run[0])
            return "".join(chr(zero + int(digit)) for digit in self._number(run))
        is_word = len(run) > 1 and len(self.letters) > 6 and (run.isascii() or _LATIN.fullmatch(run))
        is_code = not (run.islower() or run.istitle()) and self.has_digits
        if self.is_date and run.casefold() in _MONTHS and not invents:
            word = self.random.choice([month for month in _MONTHS if len(month) == len(run)])
        elif is_word and not is_code:
            word = self._word(len(run), _names() if self.is_name or not run.islower() else _words(), invents)
        else:
            return "".join(map(self._character, run))
        return "".join(
            old if not old.isascii() else new.upper() if old.isupper() else new
            for old, new in zip(run, word, strict=True)
        )

    def _number(self, run: str) -> str:
        size, between = len(run), self.random.randint
        if self.is_date and (parts := _COMPACT_DATE.fullmatch(run)):
            return "".join(map(self._number, parts.groups()))
        if self.is_date and size == 4 and 1000 < int(run) < 2200:
            return str(int(run) + between(-20, 8))
        if self.is_date and size <= 2:
            last_day = 23 if ":" in self.value else 28
            most = 12 if int(run) <= 12 else last_day if int(run) <= 31 else 59
            is_padded = size == 1 or int(run[0]) == 0 or _DATE.search(self.value) or self.value.isdecimal()
            return str(between(1 if is_padded else 10, 9 if size == 1 else most)).zfill(size)
        if self.is_ip_address:
            return str(between(10 ** (size - 1), min(10**size - 1, 254)))
        return "".join([str(between(1 if int(run[0]) else 0, 9)), *self.random.choices(string.digits, k=size - 1)])

    def _word(self, size: int, lexicon: dict[int, list[str]], invents: bool) -> str:
        if size in lexicon and not invents:
            return self.random.choice(lexicon[size])
        word = ""
        while len(word) < size:  # the beginning of one word, and the endings of others
            source = self.random.choice(lexicon[self.random.randint(5, 8)])
            word += source[-self.random.randint(2, 4) :] if word else source[: min(size - 1, 4)]
        return word[:size]

    def _character(self, old: str) -> str:
        if old.isascii() and old.isalpha():
            new = self.random.choice(self.letters)
            return new.upper() if old.isupper() else new
        return old if unicodedata.category(old).startswith("M") else self.random.choice(_alphabet(old))


def _is_iban(value: str) -> bool:
    return bool(regex.match(r"[A-Za-z]{2}[0-9]{2}.{11,40}$", value) and iban.is_valid(value, check_country=False))


def _is_phone(value: str) -> bool:
    try:
        return phonenumbers.is_valid_number(phonenumbers.parse(value, "US"))
    except phonenumbers.NumberParseException:
        return False


_CHECKS: list[Callable[[str], bool]] = [_is_phone, *(number.is_valid for number in (ssn, rtn, nhs, bsn, dni, aadhaar))]
"""A decoy must pass those that the value passes. Random digits do so often enough to be drawn until they do."""


@cache
def _alphabet(character: str) -> Sequence[str]:
    """List the everyday characters of the same script and class."""
    name, category = unicodedata.name(character, "?").split()[0], unicodedata.category(character)
    if name in ("CJK", "HANGUL"):  # these rows of each encoding hold its most frequent characters
        codes = bytes(byte for row in range(0xB0, 0xC9) for cell in range(0xA1, 0xFF) for byte in (row, cell))
        return codes.decode("gb2312" if name == "CJK" else "euc-kr")
    start = ord(character) // 128 * 128
    block = [other for other in map(chr, range(start, start + 128)) if unicodedata.category(other) == category]
    if character.isalpha():
        block = [other for other in block if unicodedata.name(other, "?").split()[0] == name]
    encoding = next((encoding for encoding in _ENCODINGS if character.encode(encoding, "ignore")), "utf-8")
    return [other for other in block if other.encode(encoding, "ignore")] or [character]


@cache
def _names() -> dict[int, list[str]]:
    return _by_length(Path(__file__).with_name("decoy_names.txt").read_text(encoding="utf-8").lower().split())


@cache
def _words() -> dict[int, list[str]]:
    with Path(__file__).with_name("public.jsonl").open(encoding="utf-8") as lines:
        text = " ".join(json.loads(line)["text"] for line in lines)
    return _by_length(set(regex.findall(r"(?<= )[a-z]{2,}(?= )", text)) - STOP_WORDS)


def _by_length(words: Iterable[str]) -> dict[int, list[str]]:
    lexicon = defaultdict(list)
    for word in sorted(words):
        lexicon[len(word)].append(word)
    return dict(lexicon)
