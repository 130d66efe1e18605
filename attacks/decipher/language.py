"""What plain text looks like: a word list, and a model of four characters in a row."""

import math
import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

LETTERS = "abcdefghijklmnopqrstuvwxyz"
WORD = re.compile(r"[^\W\d_]+")
SPACE, DIGIT, SIGN, OTHER, KINDS = 26, 27, 28, 29, 30
"""The kinds of character that follow the 26 letters."""
START = (SIGN * KINDS + SIGN) * KINDS + SPACE


def describe(character: str) -> tuple[int, float]:
    """Its kind, and what it costs in nats to name it among that kind."""
    if not character.isascii():
        return OTHER, 4.0 if character.isprintable() else 12.0
    if character.isalpha():
        return LETTERS.index(character.lower()), 1.5 * character.isupper()
    if character.isdigit():
        return DIGIT, math.log(10)
    if character in " \n\t":
        return SPACE, 3.0 * (character != " ")
    return (SIGN, 1.5 if character in ".,-'" else 4.0) if character.isprintable() else (OTHER, 12.0)


_KINDS, _PRICES = map(np.array, zip(*(describe(chr(point)) for point in range(256)), strict=True))


def code_points(text: str) -> np.ndarray:
    return np.frombuffer(text.encode("utf-32-le", "replace"), np.uint32).astype(np.int64)


def kinds(points: np.ndarray) -> np.ndarray:
    return _KINDS[points.clip(0, 255)]


def _quadgrams(rows: np.ndarray) -> np.ndarray:
    opening = np.broadcast_to([SIGN, SIGN, SPACE], (*rows.shape[:-1], 3))
    rows = np.concatenate([opening, rows], -1)
    return ((rows[..., :-3] * KINDS + rows[..., 1:-2]) * KINDS + rows[..., 2:-1]) * KINDS + rows[..., 3:]


class Language:
    """From texts, and from a vocabulary's words in the order of their ids, which is roughly that of frequency."""

    def __init__(self, texts: Sequence[str], vocabulary: Sequence[str]) -> None:
        text = " ".join(texts)
        counts: dict[str, float] = dict(Counter(WORD.findall(text.lower())))
        for rank, word in enumerate(vocabulary):
            counts[word.lower()] = counts.get(word.lower(), 0) + 2000 / (2000 + rank)
        total = sum(counts.values())
        self.words = {word: math.log(total / counts[word]) for word in sorted(counts, key=lambda word: -counts[word])}
        """Each word's cost in nats, commonest first."""
        grams = _quadgrams(kinds(code_points(" ".join([text, *vocabulary]))))
        self.letters = -np.log((np.bincount(grams % KINDS, minlength=KINDS) + 1) / (len(grams) + KINDS))
        """The cost of each kind alone."""
        chance = np.full((1, KINDS), 1 / KINDS)
        for order in range(1, 5):  # Witten-Bell, from single characters up
            seen = np.bincount(grams % KINDS**order, minlength=KINDS**order).reshape(-1, KINDS)
            spare = 2 * (seen > 0).sum(1, keepdims=True) + 1
            chance = (seen + spare * np.tile(chance, (len(seen) // len(chance), 1))) / (seen.sum(1)[:, None] + spare)
        self.table = -np.log(chance).ravel().astype(np.float32)
        """The cost of the last of four kinds after the other three, which index it as digits."""

    def kind_costs(self, rows: np.ndarray) -> np.ndarray:
        """In nats `[texts]`, for kinds `[texts, characters]`."""
        return self.table[_quadgrams(rows)].sum(-1)

    def costs(self, rows: np.ndarray) -> np.ndarray:
        """In nats `[texts]`, for code points `[texts, characters]`."""
        return self.kind_costs(kinds(rows)) + _PRICES[rows.clip(0, 255)].sum(-1)

    def word_cost(self, word: str) -> float:
        """A word in lower case that is not in the list pays for its spelling."""
        return self.words.get(word) or 6 + float(self.costs(code_points(word + " ")))
