"""What counts as a word, and which words carry no content."""

import re
import unicodedata
from collections.abc import Collection
from pathlib import Path

import regex

from .._internal.errors import InputError

# Scripts that put no spaces between words. Each of their characters counts as one.
UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
_LETTERS = rf"[[\p{{L}}\p{{N}}]--{UNSPACED}][[\p{{L}}\p{{M}}\p{{N}}]--{UNSPACED}]*"
_WORD = regex.compile(rf"(?V1)[{UNSPACED}&&[\p{{L}}\p{{N}}]]\p{{M}}*|{_LETTERS}(?:['’]{_LETTERS})*")
_UNIT = regex.compile(rf"{_WORD.pattern}|\S")
# The same for ASCII text, where they are several times as fast.
_ASCII_WORD = re.compile(r"[A-Za-z0-9]+(?:'[A-Za-z0-9]+)*")
_ASCII_UNIT = re.compile(rf"{_ASCII_WORD.pattern}|\S", re.ASCII)


def words(text: str) -> list[tuple[int, int]]:
    """Return the span of each word or number."""
    return [found.span() for found in (_ASCII_WORD if text.isascii() else _WORD).finditer(text)]


def listed_words(text: str) -> list[str]:
    """Return each word or number as it is written."""
    return (_ASCII_WORD if text.isascii() else _WORD).findall(text)


def units(text: str) -> list[tuple[int, int]]:
    """Return the span of each word, and of each other character that is not white space."""
    return [found.span() for found in (_ASCII_UNIT if text.isascii() else _UNIT).finditer(text)]


def fold(text: str) -> str:
    """Remove the differences that hide nothing: letter case, and Unicode's several forms of one letter."""
    return text.lower() if text.isascii() else unicodedata.normalize("NFKC", text).casefold().replace("’", "'")


def folded_words(text: str) -> list[str]:
    if text.isascii():
        return _ASCII_WORD.findall(text.lower())
    return [fold(word) for word in _WORD.findall(text)]


def is_stop_word(word: str, stop_words: Collection[str]) -> bool:
    """Tell whether a word is a stop word. A contraction is one if all its parts are."""
    folded = word.lower() if word.isascii() else fold(word)
    return folded in stop_words or ("'" in folded and all(part in stop_words for part in folded.split("'")))


class ByLanguage(frozenset[str]):
    """Holds the English stop words, and stands for those of each prompt's own language as well."""


def load_stop_words(source: str | Path) -> frozenset[str]:
    """Load `auto`, `english`, `nltk:LANGUAGE`, or a file of words. Lines that begin with # are comments."""
    if source == "auto":
        return ByLanguage(STOP_WORDS)
    if str(source).startswith("nltk:"):
        return _from_nltk(str(source).removeprefix("nltk:"))
    path = Path(__file__).with_name("stop_words.txt") if source == "english" else Path(source)
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot read the stop words {source} ({error}). Give auto, english, nltk:LANGUAGE, or a UTF-8 file."
        ) from error
    return frozenset(fold(word) for line in lines if not line.startswith("#") for word in line.split())


def _from_nltk(language: str) -> frozenset[str]:
    try:
        from nltk.corpus import stopwords

        return frozenset(map(fold, stopwords.words(language)))
    except (ImportError, LookupError, OSError, ValueError) as error:
        raise InputError(
            f"NLTK has no stop words for '{language}' here. Check the name, and run "
            "`python -m nltk.downloader stopwords`."
        ) from error


STOP_WORDS = load_stop_words("english")
