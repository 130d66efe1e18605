"""The language of a prompt, which its stop words tell, and the stop words that follow from it."""

from collections import Counter, defaultdict
from collections.abc import Collection
from functools import cache, lru_cache

from .words import STOP_WORDS, ByLanguage, fold, folded_words

ENGLISH = "en"
CLEARLY_ENGLISH = 0.15
"""With this share of English stop words of three letters or more, no other list is loaded."""
LEAST_WORDS, LEAST_SHARE = 3, 0.1
"""A text mostly in ASCII needs this many stop words that English lacks, and this share of stop words in all."""
_PREFERRED = ("es", "pt", "fr", "de", "it", "ru", "ar", "hi", "tr", "pl", "nl", "id")
"""Among languages that tie, these are the likelier."""
_LONGER = frozenset(word for word in STOP_WORDS if len(word) > 2)


@lru_cache(maxsize=256)
def language_of(text: str) -> str:
    """Give the ISO 639-1 code of the language whose stop words the text has most of. In doubt, that is English."""
    words = folded_words(text)
    if sum(map(_LONGER.__contains__, words)) >= CLEARLY_ENGLISH * len(words):
        return ENGLISH
    distinct, languages = set(words), _languages_by_word()
    votes = Counter(language for word in distinct - STOP_WORDS for language in languages.get(word, ()))
    best = max([*_PREFERRED, *sorted(votes)], key=votes.__getitem__)
    if votes[best] <= len(distinct & _LONGER):
        return ENGLISH
    if sum(not word.isascii() for word in words) >= 2 * LEAST_SHARE * len(words):
        return best
    is_enough = sum(map(_listed(best).__contains__, words)) >= LEAST_SHARE * len(words)
    return best if is_enough and votes[best] >= LEAST_WORDS else ENGLISH


def stop_words_for(text: str, stop_words: Collection[str]) -> Collection[str]:
    """Give the stop words that hold for one prompt. Only `auto` depends on the prompt."""
    if not isinstance(stop_words, ByLanguage) or (language := language_of(text)) == ENGLISH:
        return stop_words
    return _with_english(language)


@cache
def _with_english(language: str) -> frozenset[str]:
    return STOP_WORDS | _listed(language)


@cache
def _listed(language: str) -> frozenset[str]:
    """Some lists hold digits, which are content."""
    from stopwordsiso import stopwords

    return frozenset(fold(word) for word in stopwords(language) if not word.isnumeric())


@cache
def _languages_by_word() -> dict[str, list[str]]:
    """Single Latin letters are left out, as formulas and code are full of them."""
    from stopwordsiso import langs

    languages = defaultdict(list)
    for language in langs() - {ENGLISH}:
        for word in _listed(language):
            if len(word) > 1 or not word.isascii():
                languages[word].append(language)
    return dict(languages)
