"""Finds a secret in what was sent for another row, as when rows are swapped or a cache answers the wrong request."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from ..data.languages import language_of
from ..data.prompts import Prompt
from ..data.words import STOP_WORDS
from .legible import by_letter, is_unspaced, runs, visible
from .shared_parts import telling, without_title
from .undoing import versions
from .values import is_date

RARE = 0.005
"""A value is sought in other rows if one stand-in for each of its type's values would spell it less often than this."""
WORD, CHARACTER = 1e-3, 1e-2
"""The chance of drawing a given word from a list of names, and a given character of Chinese or Korean."""
FEWEST_DIGITS, LONGEST_WORD, START = 7, 15, 3


class Holder(NamedTuple):
    """Names a secret by its first place in the data, and gives the chance that one stand-in spells any like it."""

    row: int
    start: int
    end: int
    chance: float


def key_of(value: str) -> str:
    """Give the letters and digits by which a value is known in every row."""
    return "".join(_read(without_title(visible(value))))


class Elsewhere:
    """Indexes the secrets of all the prompts by their first characters, so that each text is read once."""

    def __init__(self, prompts: Sequence[Prompt], domains: Collection[str]) -> None:
        self._prompts, self._domains = prompts, domains

    def seek(self, prompt: Prompt, found: str) -> list[Holder]:
        """List the distinctive secrets that `found` holds whole, and that `prompt`, for which it was sent, does not."""
        own = [_read(version) for version in versions(prompt.text)]
        known = set[str]().union(*own)
        keys = {key for version in versions(found) for key in self._keys_in(_read(version), known)}
        held = " ".join(map("".join, own))
        holders = (self._holder(key) for key in sorted(keys) if key not in held)
        return [holder for holder in holders if holder]

    def _keys_in(self, words: list[str], known: set[str]) -> Iterator[str]:
        if not words or known.issuperset(words):
            return
        places, lengths = self._index
        text, edges = "".join(words), set(accumulate(map(len, words), initial=0))
        for start in edges:
            for length in lengths.get(text[start : start + START], ()):
                if start + length in edges and (key := text[start : start + length]) in places:
                    yield key

    def _holder(self, key: str) -> Holder | None:
        row, number = self._index[0][key]
        prompt, secret = self._prompts[row], self._prompts[row].secrets[number]
        value = without_title(visible(prompt.text[secret.start : secret.end]))
        if is_date(value, language_of(prompt.text)):  # a few rows suffice for two equal dates
            return None
        if key.isdigit() and len(key.rstrip("0")) < FEWEST_DIGITS:
            return None
        if len(runs(value)) == 1 and key.isalpha() and key.isascii() and len(key) <= LONGEST_WORD:
            return None
        count, having = self._words_by_type[secret.type]
        words = self._telling(value)
        chance = count * math.prod(max(_odds(word), (having[word] - 1) / count) for word in set(words))
        return Holder(row, secret.start, secret.end, chance) if chance < RARE else None

    def _telling(self, value: str) -> list[str]:
        return _read(telling(value, self._domains))

    @cached_property
    def _index(self) -> tuple[dict[str, tuple[int, int]], dict[str, set[int]]]:
        """The row and the number of the first secret with each key, and the lengths of the keys with each start."""
        places: dict[str, tuple[int, int]] = {}
        lengths = defaultdict(set)
        for row, prompt in sorted(enumerate(self._prompts), key=lambda pair: pair[1].text):
            for number, secret in enumerate(prompt.secrets):
                if len(key := key_of(prompt.text[secret.start : secret.end])) >= START:
                    places.setdefault(key, (row, number))
                    lengths[key[:START]].add(len(key))
        return places, lengths

    @cached_property
    def _words_by_type(self) -> dict[str, tuple[int, Counter[str]]]:
        """The number of each type's different values, and of those that have each word."""
        values = defaultdict(set)
        for prompt in self._prompts:
            for secret in prompt.secrets:
                value = without_title(visible(prompt.text[secret.start : secret.end]))
                values[secret.type].add(tuple(self._telling(value)))
        return {
            kind: (len(pool), Counter(word for value in pool for word in set(value))) for kind, pool in values.items()
        }


def _read(text: str) -> list[str]:
    return by_letter(" ".join(runs(text))).split()


def _odds(word: str) -> float:
    if word in STOP_WORDS and len(word) > 1:
        return 1.0
    if is_unspaced(word):
        return CHARACTER
    if word.isalpha() and len(word) <= LONGEST_WORD:
        return max(WORD, 26.0 ** -len(word))
    return 10.0 ** -min(len(word), 100)
