"""Dates, phone numbers and amounts by their value, in any format, in digits or in words."""

import re
from collections import defaultdict
from collections.abc import Iterator
from decimal import Decimal
from functools import cache, cached_property, lru_cache

from ..data.languages import ENGLISH
from .legible import visible
from .shared_parts import without_calling_code

Date = tuple[str, int, int]
"""The year as it was written, the month and the day. One that is not given is "" or 0."""

_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_SPELT_LANGUAGES = ("de", "es", "fr", "it", "nl", "pt")
"""Those, beside English, whose numbers text2num reads."""
_NUMBER_WORD = (
    "(?:zero|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|(?:thir|four|fif|six|seven|eigh|nine)teen"
    "|(?:twen|thir|for|fif|six|seven|eigh|nine)t(?:y|ieth)|hundred|thousand|first|second|third|fifth|eighth|ninth"
    "|twelfth)(?:th)?"
)
_SPELT = re.compile(rf"\b{_NUMBER_WORD}(?:[ -](?:and |oh )?(?:{_NUMBER_WORD}|million|billion))*\b")
_DAY = r"(?P<d>[0-3]?\d)(?!\d)(?:st|nd|rd|th|er|\.|o)?"
_MONTH = r"(?P<m>[^\W\d_]{3,12})\.?"
_YEAR = r"(?P<y>(?:19|20) \d\d|\d{4}|'?\d\d)(?![\d:])"
_GAP = r"(?:[ ,./-]{1,2}(?:of |the |del? )?)"
_NAMED_DATES = [
    re.compile(rf"(?=(?P<all>{form}))")  # they may overlap, as the month is any word until it is looked up
    for form in (
        rf"(?<!\d){_DAY}{_GAP}?{_MONTH}(?:{_GAP}?{_YEAR})?",
        rf"\b{_MONTH}{_GAP}?{_DAY}(?:{_GAP}{_YEAR})?",
        rf"(?<!\d)(?P<y>\d{{4}}){_GAP}{_MONTH}{_GAP}{_DAY}",
        rf"\b{_MONTH}{_GAP}(?P<y>(?:19|20) ?\d\d)(?!\d)",
    )
]
_NUMERIC_DATE = re.compile(
    r"(?<!\d)(?:(\d{1,4})(?:[-/.]|\. | ?[年년] ?)(\d\d?)(?:[-/.]|\. | ?[月월] ?)(\d{1,4})[日일]?"
    r"|((?:19|20)\d\d)([01]\d)([0-3]\d)|([0-3]\d)([0-3]\d)((?:19|20)\d\d))(?!\d)"
)
_PHONE = re.compile(r"\(?\+?\d(?:[ .()/-]{0,3}\d){6,16}")
_CURRENCY = (
    r"[$€£¥₹₽₩元円원]|(?<![a-z])(?:us\$|usd|eur|gbp|chf|jpy|inr|cad|aud|dollars?|euros?|pounds?|francs?|yen|rupees?"
    r"|bucks|dolares|руб[а-я]*)(?![a-z])"
)
_SCALES = {"k": 3, "thousand": 3, "万": 4, "만": 4, "lakh": 5, "m": 6, "mio": 6, "million": 6, "bn": 9, "billion": 9}
_AMOUNT = re.compile(
    rf"(?P<before>(?:{_CURRENCY}) ?)?(?<![\d.,a-z])"
    r"(?P<whole>[1-9]\d{0,2}(?P<gap>[,.' ])(?:\d\d,){0,3}\d{3}(?:(?P=gap)\d{3}){0,4}|[1-9]\d{0,14}|0)"
    rf"(?:[.,](?P<part>\d\d?))?(?![.,]?\d)(?: ?(?P<scale>{'|'.join(_SCALES)})(?![a-z]))?(?P<after> ?(?:{_CURRENCY}))?"
)
_LETTERS = re.compile(r"[^\W\d_]+")
_DIGIT = re.compile(r"\d")
_OTHER_DIGIT = re.compile(r"(?![0-9])\d")
LONGEST = 120
"""A longer value is no date, phone number or amount."""


class Values:
    """Holds the dates, phone numbers and amounts of one `visible` text. Each kind is read when it is first sought."""

    def __init__(self, text: str, language: str) -> None:
        self._given, self._language = text, language

    @cached_property
    def text(self) -> str:
        """The text in lower case, with every number in ASCII digits."""
        return in_digits(self._given, self._language)

    def share(self, value: str, context: "Values | None" = None) -> float:
        """Give the share of `value` that the text holds in any format: 1, or less for a part of a date.

        A short number that the `context` has too, such as the rest of the prompt, is no evidence.
        """
        if len(value) > LONGEST or not _DIGIT.search(value := in_digits(value, self._language)) or not self._digits:
            return 0.0
        if self._has_phone(value) or self._has_amount(value, context):
            return 1.0
        return self._share_of_date(value)

    def _has_phone(self, value: str) -> bool:
        if not _PHONE.fullmatch(value):
            return False
        code, own = _phone_parts(value)
        if len(own) < 7 or own not in self._digits:
            return False
        return any(not (code and other) or code == other for other in self._phones.get(own, ()))

    def _has_amount(self, value: str, context: "Values | None") -> bool:
        if not (match := _AMOUNT.fullmatch(value.strip(" .,-"))) or (amount := _amount(match)) not in self._amounts:
            return False
        is_money = self._amounts[amount] and bool(match["before"] or match["after"])
        is_long = len(amount.normalize().as_tuple().digits) > 3
        return is_money or is_long or context is None or amount not in context._amounts

    def _share_of_date(self, value: str) -> float:
        if not (dates := list(_dates(value, self._language))):
            return 0.0
        digits, best = len(_DIGIT.findall(value)), 0.0
        longest = max(end - start for (start, end), _ in dates)
        for (start, end), (year, month, day) in dates:
            if end - start < longest or sum(map(str.isalpha, value[:start] + value[end:])) > len("the wednesday"):
                continue
            covered = len(_DIGIT.findall(value[start:end])) / digits  # the rest may be a time
            for other in self._dates.get((month, day), ()):
                if not year or other.endswith(year) or (other and year.endswith(other)):
                    best = max(best, covered)
                elif not other:
                    best = max(best, covered / 2)
        return best

    @cached_property
    def _digits(self) -> str:
        return "".join(_DIGIT.findall(self.text))

    @cached_property
    def _phones(self) -> dict[str, set[str]]:
        """The calling codes of each national number. A match may run on into the next number, so it may end sooner."""
        phones = defaultdict(set)
        for match in _PHONE.finditer(self.text):
            groups = list(re.finditer(r"\(?\+?\d+", match[0]))
            for place, first in enumerate(groups):
                for last in groups[place:]:
                    code, own = _phone_parts(match[0][first.start() : last.end()])
                    if not (place and match[0].lstrip("(").startswith("+")):  # it is another country's otherwise
                        phones[own].add(code)
        return phones

    @cached_property
    def _amounts(self) -> dict[Decimal, bool]:
        """Each amount, and whether a currency stands beside it. The parts of a date or a phone number are none."""
        amounts: dict[Decimal, bool] = defaultdict(bool)
        for match in _AMOUNT.finditer(re.sub(r"(?<!\d)\d+(?:[-/:]\d+)+", " ", self.text)):
            amounts[_amount(match)] |= bool(match["before"] or match["after"])
        return amounts

    @cached_property
    def _dates(self) -> dict[tuple[int, int], set[str]]:
        """The years of each month and day. A date is also listed without its day."""
        found, years = list(_dates(self.text, self._language)), defaultdict(set)
        dated = [span for span, (year, _, day) in found if year and day]
        inside = {offset for span in dated for offset in range(*span)}
        for (start, _), (year, month, day) in found:
            if year or start not in inside:
                years[month, day].add(year)
            if year:
                years[month, 0].add(year)
        return years


def is_date(value: str, language: str) -> bool:
    return any(_dates(in_digits(value, language), language))


def value_spans(text: str, language: str) -> set[tuple[int, int]]:
    """Find where a `visible` text has a date, a phone number or an amount."""
    lower = text.lower()
    if len(lower) != len(text):
        return set()
    spans = {match.span() for pattern in (_PHONE, _AMOUNT, _SPELT) for match in pattern.finditer(lower)}
    return spans | {span for span, _ in _dates(lower, language)}


@lru_cache(maxsize=64)
def in_digits(text: str, language: str) -> str:
    """Put a text in lower case, and its numbers in ASCII digits. Those in words are read in English and `language`."""
    text = text.lower() if text.isascii() else _OTHER_DIGIT.sub(lambda digit: str(int(digit[0])), text.lower())
    if language in _SPELT_LANGUAGES:
        text = _from_words(_with_accents(text, language), language)
    if _has_spelt_number(text):
        text = re.sub(rf"\b(double|triple) ({_NUMBER_WORD}|oh)\b", _repeated, re.sub("(?<=[a-z])-(?=[a-z])", " ", text))
        text = _from_words(re.sub(r"\b(?:oh|nought)\b(?!,)", "zero", text), ENGLISH)
    return text


def _has_spelt_number(text: str) -> bool:
    return any(map(_is_number_word, set(_LETTERS.findall(text))))


@lru_cache(maxsize=1 << 14)
def _is_number_word(word: str) -> bool:
    return _SPELT.fullmatch(word) is not None


def _from_words(text: str, language: str) -> str:
    from text_to_num import alpha2digit

    return visible(alpha2digit(text, language, 0))


def _with_accents(text: str, language: str) -> str:
    """Put back the accents without which text2num does not know a number."""
    for word in {"de": ("fünf", "zwölf"), "fr": ("zéro",)}.get(language, ()):
        text = text.replace(visible(word), word)
    return text


def _repeated(match: re.Match[str]) -> str:
    return " ".join([match[2]] * (2 if match[1] == "double" else 3))


def _phone_parts(number: str) -> tuple[str, str]:
    """Split a number into its calling code, if it has one, and the rest without the prefix for calls at home."""
    digits = re.sub(r"\D", "", number)
    rest = re.sub(r"\D", "", without_calling_code(re.sub(r"^\(?00", "+", number)))
    code = digits.removesuffix(rest).lstrip("0")
    is_prefixed = not code and len(rest) == 11 and rest[0] in "178"  # North America and Russia
    return code, rest[1:] if is_prefixed else rest.removeprefix("0")


def _amount(match: re.Match[str]) -> Decimal:
    whole = re.sub(r"\D", "", match["whole"])
    return Decimal(f"{whole}.{match['part'] or 0}").scaleb(_SCALES.get(match["scale"], 0))


def _dates(text: str, language: str) -> Iterator[tuple[tuple[int, int], Date]]:
    """Yield each date of a text in lower case, with its span. One such as 3/4/85 comes in each order that is valid."""
    for match in _NUMERIC_DATE.finditer(text):
        first, second, third = filter(None, match.groups())
        orders = [(first, second, third)] if len(first) > 2 else [(third, first, second), (third, second, first)]
        for year, month, day in orders:
            if len(year) in (2, 4) and 1 <= int(month) <= 12 and 1 <= int(day) <= 31:
                yield match.span(), (year, int(month), int(day))
    months = _months(language)
    if months.keys().isdisjoint(_LETTERS.findall(text)):
        return
    for pattern in _NAMED_DATES:
        for match in pattern.finditer(text):
            if match["m"] in months:
                parts = match.groupdict()
                year, day = re.sub(r"\D", "", parts["y"] or ""), int(parts.get("d") or 0)
                if day <= 31 and (day or year):
                    yield match.span("all"), (year, months[match["m"]], day)


@cache
def _months(language: str) -> dict[str, int]:
    """Give the number of each name of a month, in English and in `language`."""
    months = {name: number for number, month in enumerate(_MONTHS, 1) for name in (month, month[:3])} | {"sept": 9}
    if language == ENGLISH:
        return months
    from dateparser.languages.loader import default_loader

    try:
        names = default_loader.get_locale(language).info
    except ValueError:  # it lacks a few of the languages that have stop words
        return months
    return {visible(name): number for number, month in enumerate(_MONTHS, 1) for name in names[month]} | months
