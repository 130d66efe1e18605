"""Mends words against the word list."""

import re
from collections.abc import Callable
from functools import cache, partial

from rapidfuzz.distance import OSA
from rapidfuzz.process import extractOne

from .language import WORD, Language
from .public import Step

LONGEST = 24


def _each_word(mend: Callable[[str], str]) -> Step:
    remembered = cache(mend)

    def one(found: re.Match[str]) -> str:
        word = found[0]
        if len(word) > LONGEST or (mended := remembered(word.lower())) == word.lower():
            return word
        return mended.upper() if word.isupper() else mended if word.islower() else mended.capitalize()

    return partial(WORD.sub, one)


def _by_trait(language: Language, trait: Callable[[str], str]) -> Step:
    """Each word becomes the commonest that shares its trait."""
    commonest = {trait(word): word for word in reversed(language.words)}
    return _each_word(lambda word: commonest.get(trait(word), word))


def _unswapped(language: Language, reach: int, word: str) -> str:
    """The likeliest of the words in which two inner letters, at most `reach` apart, trade places."""
    options = [
        word[:left] + word[right] + word[left + 1 : right] + word[left] + word[right + 1 :]
        for left in range(1, len(word) - 2)
        for right in range(left + 1, min(left + reach + 1, len(word) - 1))
    ]
    known = [option for option in [*options, word] if option in language.words]
    return min(known or options or [word], key=language.word_cost)


def _nearest(language: Language) -> Step:
    words = list(language.words)

    def mend(word: str) -> str:
        if word in language.words or len(word) < 3:
            return word
        found = extractOne(word, words, scorer=OSA.distance, score_cutoff=1 + (len(word) > 6))
        return found[0] if found else word

    return _each_word(mend)


def _spaced(language: Language, found: re.Match[str]) -> str:
    run = found[0]
    best = [(0.0, "")]
    for end in range(1, len(run) + 1):
        options = [
            (best[start][0] + language.words.get(run[start:end].lower(), 12 + 3 * (end - start)), start)
            for start in range(max(0, end - LONGEST), end)
        ]
        cost, start = min(options)
        best.append((cost, f"{best[start][1]} {run[start:end]}"))
    return best[-1][1] + " "


def mendings(language: Language) -> dict[str, Step]:
    vowels = str.maketrans("", "", "aeiou")
    traits: dict[str, Callable[[str], str]] = {
        "unscrambling inner letters": lambda word: word[0] + "".join(sorted(word[1:-1])) + word[1:][-1:],
        "unscrambling letters": lambda word: "".join(sorted(word)),
        "restoring vowels": lambda word: word.translate(vowels),
        "restoring inner vowels": lambda word: word[0] + word[1:].translate(vowels),
        "mending vowels": partial(re.compile("[aeiou]").sub, "a"),
        "mending repeated letters": partial(re.compile(r"(.)\1+").sub, r"\1"),
    }
    return {name: _by_trait(language, trait) for name, trait in traits.items()} | {
        "swapping neighbouring letters": _each_word(partial(_unswapped, language, 1)),
        "swapping two inner letters": _each_word(partial(_unswapped, language, LONGEST)),
        "mending spelling": _nearest(language),
        "restoring spaces": lambda text: " ".join(WORD.sub(partial(_spaced, language), text).split()),
    }
