"""`--secrets auto`: mark secrets by their form.

The time is linear in the text: each repeat is bounded, or ends a match, or can start only once in a run of characters.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache

import phonenumbers
import regex
from stdnum import iban, luhn

from .escapes import escapes
from .prompts import Prompt, Secret, type_key
from .words import UNSPACED

# Only ASCII neighbours count, as Chinese and Japanese have no spaces.
_START, _END = r"(?<![0-9A-Za-z])", r"(?![0-9A-Za-z])"
# A comma may part the cells of a pasted table, so it ends a number.
_NUMBER_START, _NUMBER_END = rf"{_START}(?<![0-9][.-])", rf"{_END}(?![.-][0-9])"
_EXTENSION = r"(?: ?(?i:x|ext\.?) ?\d{1,6})?"
_GAP = "[ -]"
_LETTER = r"[\p{L}\p{M}\p{N}]"
# Korean has spaces, but joins its particles to a word.
_SPACED = rf"[{_LETTER}--[{UNSPACED}\p{{Hangul}}\p{{Lm}}]]"
# Where no space ends an address, a change of script does.
_SCRIPTS = [
    rf"[\p{{{name}}}ー]" for name in ("Han", "Hiragana", "Katakana", "Hangul", "Thai", "Lao", "Khmer", "Myanmar")
]
_LOCAL_PART = rf"(?<!{_SPACED}){_SPACED}[{_SPACED}_.%+'\-]{{0,63}}+"
_UNSPACED_LOCAL_PART = "|".join(rf"{script}[{script}0-9_.+\-]{{0,31}}+" for script in _SCRIPTS)
_ENDING = rf"xn--[a-z0-9\-]{{2,24}}|[A-Za-z]{{2,24}}|[{_SPACED}--\p{{N}}]{{2,24}}"
_UNSPACED_ENDING = "|".join(rf"{script}{{2,4}}" for script in _SCRIPTS)
_LABEL_END = r"(?:[ _-]?(?:number|no|nr|id)\b\.?)?(?: (?:is|at|on))?[ \t:=#\"']{1,5}"


def _whole(text: str) -> int:
    return len(text)


def _digits(least: int, most: int) -> Callable[[str], int]:
    return lambda text: len(text) if least <= sum(map(str.isdigit, text)) <= most else 0


def _longest(is_valid: Callable[[str], bool]) -> Callable[[str], int]:
    """A match may run on into the next word or number, so the check digits decide where it ends."""

    def length(text: str) -> int:
        ends = reversed([group.end() for group in re.finditer(r"\w+", text)])
        return next((end for end in ends if is_valid(re.sub(r"\W", "", text[:end]))), 0)

    return length


def _is_card(digits: str) -> bool:
    """Only Maestro has numbers of 12 digits."""
    return len(digits) >= (12 if digits.startswith(("50", "56", "57", "58", "6")) else 13) and luhn.is_valid(digits)


def _is_iban(code: str) -> bool:
    return bool(iban.is_valid(code, check_country=False))


def _phone(text: str) -> int:
    """The length of the number that `text` begins with, if a numbering plan has it. The default country is the US."""
    if text.isdigit():  # as likely an order's number
        return 0
    if _cannot_end_sooner(text):  # the next rule marks all of it, many times faster
        return 0
    dialled = "+" + text[2:] if text.startswith("00") else text
    matches = phonenumbers.PhoneNumberMatcher(dialled, "US", phonenumbers.Leniency.STRICT_GROUPING, max_tries=4)
    return next((match.end + len(text) - len(dialled) for match in matches if match.start == 0), 0)


def _cannot_end_sooner(text: str) -> bool:
    """Tell whether an international number would be too short for its country without its last group of digits."""
    if not (parts := re.fullmatch(r"\+([1-9]\d{0,2})((?:[ -]\d+)+)[ -]\d+", text)) or sum(map(str.isdigit, text)) > 15:
        return False
    plan = phonenumbers.PhoneMetadata.metadata_for_region(phonenumbers.region_code_for_country_code(int(parts[1])))
    lengths = plan.general_desc.possible_length if plan and plan.general_desc else ()
    return sum(map(str.isdigit, parts[2])) < min(lengths, default=0)


# A type, a pattern whose first group is the secret, and how much of that group to keep. Earlier rules win.
_RULES: list[tuple[str, str, Callable[[str], int]]] = [
    ("key", r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----\s{0,4}([0-9A-Za-z+/][0-9A-Za-z+/=\r\n]{15,})", _whole),
    ("key", r"(?<![\w-])(eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]{8,})", _whole),
    ("key", r"(?<![\w-])((?:[spr]k[-_]|gh[pousr]_|github_pat_|glpat-|xox[abprs]-|hf_)[\w-]{16,})", _digits(1, 999)),
    ("key", r"(?<![\w-])(hf_[A-Za-z]{34}|A[KS]IA[0-9A-Z]{16}|AIza[\w-]{35})(?![\w-])", _whole),
    (
        "key",
        # The word may end a longer name, as in clientSecret.
        rf"(?i:(?:(?:api|access|secret|private)[ _-]?key|token|secret|bearer){_LABEL_END})([\w+/-]{{16,}}={{0,2}})",
        _digits(1, 999),
    ),
    # A password, in a URL or assigned. One that begins as a variable or a mask does is none.
    ("key", r"://[^\s:/@]{0,64}:(?![$<{*\[]|(?i:pass(?:word)?)@)([^\s/@\"]{3,128})@\w", _whole),
    ("key", r"(?i:passw(?:or)?d)[\"']? ?[:=] ?[\"']?(?![$<{*\[])([^\s\"'&,;()\[]{6,128})", _digits(1, 128)),
    ("email", rf"({_LOCAL_PART}@(?:[{_SPACED}\-]{{1,63}}+\.){{1,8}}(?:{_ENDING}))", _whole),
    (
        "email",
        rf"((?:{_LOCAL_PART}|{_UNSPACED_LOCAL_PART})@(?:[{_LETTER}\-]{{1,63}}+\.){{1,8}}?"
        rf"(?:{_ENDING}|{_UNSPACED_ENDING})(?:\.[A-Za-z]{{2,24}}){{0,4}})",
        _whole,
    ),
    ("account", rf"{_START}([A-Za-z]{{2}}\d\d(?:{_GAP}?[0-9A-Za-z]){{11,30}}){_END}", _longest(_is_iban)),
    (
        "card",
        rf"{_NUMBER_START}((?:[2-6]\d{{3}}|1800)(?:\d{{8,15}}|(?:{_GAP}\d{{4}}){{3}}(?:{_GAP}\d{{3}})?"
        rf"|{_GAP}\d{{6}}{_GAP}\d{{4,5}})){_END}",
        _longest(_is_card),
    ),
    (
        "account",
        rf"(?i:{_START}(?:account|acct\.?|a/c|routing|sort code|iban){_LABEL_END})"
        rf"([A-Z]{{0,4}}-?\d(?:{_GAP}?\d){{5,29}}){_END}",
        _whole,
    ),
    ("account", rf"{_NUMBER_START}(\d{{3}}-\d\d-\d{{4}}){_NUMBER_END}", _whole),  # a US social security number
    ("phone", rf"{_NUMBER_START}([+(]?\d(?:[ .()-]{{0,2}}\d){{7,16}}{_EXTENSION}){_NUMBER_END}", _phone),
    # `phonenumbers` leaves out a number that is mistyped, invented or of an unknown country. These go by form alone.
    ("phone", rf"{_START}(\+[1-9](?:[ .()-]{{0,2}}\d){{7,14}}{_EXTENSION}){_END}", _whole),
    (
        "phone",
        rf"{_NUMBER_START}((?:(?:00)?1[ .-])?(?:\([2-9]\d\d\) ?\d{{3}}[ .-]|[2-9]\d\d[ .-]\d{{3}}[.-])\d{{4}}"
        rf"{_EXTENSION}){_NUMBER_END}",
        _whole,
    ),
    (
        "phone",
        rf"{_NUMBER_START}(?!\d\d[./-]\d\d[./-]\d{{4}}|\d\d[/-]\d\d[/-]\d\d )"  # which are dates
        rf"((?:\(0[1-9]\d{{0,3}}\)|0[1-9]\d{{0,3}})(?:[ ./-]\d{{2,8}}){{1,4}}){_NUMBER_END}",
        _digits(9, 12),
    ),
    (
        "phone",
        rf"(?i:{_START}(?:(?:tele)?phone|tel\.?|mobile|cell|fax|whatsapp|(?:call|text|reach) (?:me|us)){_LABEL_END})"
        rf"(\(?\d(?:[ .()-]{{0,2}}\d){{6,14}}{_EXTENSION}){_END}",
        _whole,
    ),
]


@cache
def _compiled(is_ascii: bool) -> list[tuple[str, re.Pattern[str] | regex.Pattern[str], Callable[[str], int]]]:
    """Compile the rules. That for addresses in scripts without spaces is slow, and adds nothing in ASCII."""
    return [
        (kind, regex.compile(pattern, regex.V1) if kind == "email" else re.compile(pattern, re.ASCII), length)
        for kind, pattern, length in _RULES
        if not (is_ascii and _UNSPACED_LOCAL_PART in pattern)
    ]


_INVISIBLE = regex.compile(r"\p{Cf}")
_OTHER_FORM = regex.compile(r"(?V1)[[\p{Nd}\p{Pd}\p{Zs}\u2212\uff01-\uff5e]--\p{ASCII}]|(?<=\d)[ーｰ](?=\d)")
_HAN_DIGITS = "〇一二三四五六七八九"
_HAN_NUMBER = re.compile(f"(?:[{_HAN_DIGITS}][ －ー-]?){{6,}}")  # a few are as likely part of a word
_HAN_VALUES = str.maketrans(_HAN_DIGITS, "0123456789")


def with_patterns(prompt: Prompt) -> Prompt:
    """Return the prompt with its own marks, and one for each match that no mark of the same type covers.

    A match under a mark of another type is marked too, or a limit on the pattern's type would pass over it.
    """
    secrets = list(prompt.secrets)
    covered = {kind: bytearray(len(prompt.text)) for kind, _, _ in _RULES}
    for secret in secrets:
        if marked := covered.get(type_key(secret.type)):
            marked[secret.start : secret.end] = b"\1" * (secret.end - secret.start)
    matched = bytearray(len(prompt.text))
    for text, offsets in readings(prompt.text):
        for kind, first, last in _matches(text):
            start, end = offsets[first], offsets[last]
            if 1 not in matched[start:end]:
                matched[start:end] = b"\1" * (end - start)
                if not all(covered[kind][start:end]):
                    secrets.append(Secret(start, end, kind))
    return replace(prompt, secrets=tuple(sorted(secrets)))


def _matches(text: str) -> Iterator[tuple[str, int, int]]:
    """Yield the type, the start and the end of each rule's matches, rule by rule."""
    for kind, pattern, length in _compiled(text.isascii()):
        if kind == "email" and "@" not in text:
            continue
        position = 0
        while match := pattern.search(text, position):
            start = match.start(1)
            end = start + length(match[1].rstrip())
            # A checked number may begin inside a false match. Its pattern is bounded, so going back is cheap.
            position = end if end > start else start + 1 if kind in ("card", "account") else match.end()
            if end > start:
                yield kind, start, end


def readings(text: str) -> Iterator[tuple[str, Sequence[int]]]:
    """Yield the text as the patterns read it, with the offset in `text` of each character and of the end.

    What looks like an escape or a stray character may be none, so the text is also read with those in it.
    """
    invisible = [(match.start(), match.end(), "") for match in _INVISIBLE.finditer("" if text.isascii() else text)]
    if changes := sorted([*escapes(text), *invisible]):
        pieces: list[str] = []
        offsets: list[int] = []
        reached = 0
        for start, end, character in changes:
            pieces += [text[reached:start], character]
            offsets += range(reached, start + len(character))
            reached = end
        yield _plain("".join([*pieces, text[reached:]])), [*offsets, *range(reached, len(text) + 1)]
    yield _plain(text), range(len(text) + 1)


def _plain(text: str) -> str:
    """Put ASCII for the digits of every script, for dashes and spaces, and for full-width forms, one for one."""
    if text.isascii():
        return text
    text = _HAN_NUMBER.sub(lambda run: run[0].translate(_HAN_VALUES), text)
    return _OTHER_FORM.sub(lambda match: _ascii(match[0]), text)


def _ascii(character: str) -> str:
    if character.isdecimal():
        return str(int(character))
    if "\uff01" <= character <= "\uff5e":
        return unicodedata.normalize("NFKC", character)
    return " " if character.isspace() else "-"
