"""`--secrets auto`: mark secrets by their form.

The time is linear in the text: each repeat is bounded, or ends a match, or can start only once in a run of characters.
"""

import re
from collections.abc import Callable
from dataclasses import replace

import phonenumbers
from stdnum import iban, luhn

from .prompts import Prompt, Secret

# Only ASCII neighbours count, as Chinese and Japanese have no spaces.
_START, _END = r"(?<![0-9A-Za-z])", r"(?![0-9A-Za-z])"
# A comma may part the cells of a pasted table, so it ends a number.
_NUMBER_START, _NUMBER_END = rf"{_START}(?<![0-9][.-])", rf"{_END}(?![.-][0-9])"
_EXTENSION = r"(?: ?(?i:x|ext\.?) ?\d{1,6})?"
_LATIN = "0-9A-Za-zÀ-ÖØ-öø-ɏ"
_GAP = "[ \u00a0\u202f-]"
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
    dialled = "+" + text[2:] if text.startswith("00") else text
    matches = phonenumbers.PhoneNumberMatcher(dialled, "US", phonenumbers.Leniency.STRICT_GROUPING, max_tries=4)
    return next((match.end + len(text) - len(dialled) for match in matches if match.start == 0), 0)


# A type, a pattern whose first group is the secret, and how much of that group to keep. Earlier rules win.
_RULES: list[tuple[str, str, Callable[[str], int]]] = [
    ("key", r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----\s{0,4}([0-9A-Za-z+/][0-9A-Za-z+/=\r\n]{15,})", _whole),
    ("key", r"(?<![\w-])(eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]{8,})", _whole),
    ("key", r"(?<![\w-])((?:[spr]k[-_]|gh[pousr]_|github_pat_|glpat-|xox[abprs]-|hf_)[\w-]{16,})", _digits(1, 999)),
    ("key", r"(?<![\w-])(hf_[A-Za-z]{34}|A[KS]IA[0-9A-Z]{16}|AIza[\w-]{35})(?![\w-])", _whole),
    (
        "key",
        rf"(?i:{_START}(?:(?:api|access|secret)[ _-]?key|token|secret|bearer){_LABEL_END})([\w+/-]{{16,}}={{0,2}})",
        _digits(1, 999),
    ),
    (
        "email",
        rf"(?<![{_LATIN}])([{_LATIN}][{_LATIN}_.%+'-]{{0,63}}@(?:[{_LATIN}-]{{1,63}}\.){{1,8}}[A-Za-z]{{2,24}})",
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
    ("phone", rf"{_NUMBER_START}([+(]?\d(?:[ \u00a0.()-]{{0,2}}\d){{7,16}}{_EXTENSION}){_NUMBER_END}", _phone),
    # `phonenumbers` leaves out a number that is mistyped, invented or of an unknown country. These go by form alone.
    ("phone", rf"{_START}(\+[1-9](?:[ \u00a0.()-]{{0,2}}\d){{7,14}}{_EXTENSION}){_END}", _whole),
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
_COMPILED = [(kind, re.compile(pattern, re.ASCII), length) for kind, pattern, length in _RULES]


def with_patterns(prompt: Prompt) -> Prompt:
    """The prompt with its own marks, and one for each match that they do not cover."""
    text, secrets = prompt.text, list(prompt.secrets)
    marked, matched = bytearray(len(text)), bytearray(len(text))
    for secret in secrets:
        marked[secret.start : secret.end] = b"\1" * (secret.end - secret.start)
    for kind, pattern, length in _COMPILED:
        position = 0
        while match := pattern.search(text, position):
            start = match.start(1)
            end = start + length(match[1].rstrip())
            # A checked number may begin inside a false match. Its pattern is bounded, so going back is cheap.
            position = end if end > start else start + 1 if kind in ("card", "account") else match.end()
            if end > start and not any(matched[start:end]):
                matched[start:end] = b"\1" * (end - start)
                if not all(marked[start:end]):
                    secrets.append(Secret(start, end, kind))
    return replace(prompt, secrets=tuple(sorted(secrets, key=lambda secret: (secret.start, secret.end, secret.type))))
