"""Where a word ends, for putting values back into an answer."""

import regex

_LETTER = r"[\w--[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]]"
"""A character that goes on with a word. These scripts set no space after a name, so theirs do not."""
_EDGE = rf"(?:(?<!{_LETTER})|(?!{_LETTER}))"


def whole(pattern: str) -> str:
    """Return a pattern for `compiled` that neither begins nor ends inside a word."""
    return f"{_EDGE}(?:{pattern}){_EDGE}"


def compiled(pattern: str) -> regex.Pattern[str]:
    return regex.compile(pattern, regex.VERSION1)
