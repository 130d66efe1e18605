"""Ciphers whose key differs for each prompt. The key is the one that gives the likeliest text."""

from itertools import combinations

import numpy as np

from osnip_bench._unstable import seeded_generator

from .language import KINDS, Language, code_points, kinds
from .public import Step

SAMPLE = 300
"""The characters that a key is judged on."""
PERIODS = range(2, 9)
KEY_LETTER = 5.0
"""In nats: what one more letter of a key must gain."""
_PAIRS = np.array(list(combinations(range(26), 2)))
_SWAPS = np.tile(np.arange(KINDS), (len(_PAIRS), 1))
np.put_along_axis(_SWAPS, _PAIRS, _PAIRS[:, ::-1], 1)


def as_text(points: np.ndarray) -> str:
    return points.clip(0, 0x10FFFF).astype("<u4").tobytes().decode("utf-32-le", "replace")


def _turned(points: np.ndarray, by: np.ndarray, first: int, size: int) -> np.ndarray:
    return np.where((points >= first) & (points < first + size), (points - first + by) % size + first, points)


def caesar(points: np.ndarray, by: np.ndarray) -> np.ndarray:
    return _turned(_turned(points, by, ord("a"), 26), by, ord("A"), 26)


def shift(language: Language, text: str, digits: bool = False) -> str:
    """One shift of the letters, of printable ASCII or of the code points, or one XOR. `digits` move as letters do."""
    points, keys = code_points(text), np.arange(256)[:, None]
    commonest = np.bincount(points).argsort()[-4:, None] if len(points) else keys[:1]
    ciphers = [
        (lambda some, by: _turned(caesar(some, by), (by - 26) * (by > 0) * digits, ord("0"), 10), keys[:26]),
        (lambda some, by: _turned(some, by, 32, 95), keys[:95]),
        (lambda some, by: _turned(some, by, 33, 94), keys[:94]),
        (lambda some, by: some - by, np.concatenate([commonest - ord(sign) for sign in " eta"])),
        (lambda some, by: some ^ by, keys),
    ]
    costs = [language.costs(cipher(points[:SAMPLE], tried)) for cipher, tried in ciphers]
    best = int(np.argmin([cost.min() for cost in costs]))
    cipher, tried = ciphers[best]
    return as_text(cipher(points, tried[costs[best].argmin()]))


def vigenere(language: Language, text: str) -> str:
    """Shifts that repeat, counted in letters or in characters."""
    points = code_points(text)
    some, found = points[:SAMPLE], []
    for places in (np.cumsum(kinds(points) < 26), np.arange(len(points))):
        for period in PERIODS:
            columns, key = places[:SAMPLE] % period, np.zeros(period, dtype=np.int64)
            alone = language.letters[kinds(caesar(some, np.arange(26)[:, None]))]
            key[:] = [alone[:, columns == column].sum(1).argmin() for column in range(period)]
            for column in [*range(period)] * 2:
                keys = np.tile(key, (26, 1))
                keys[:, column] = np.arange(26)
                costs = language.costs(caesar(some, keys[:, columns]))
                key = keys[costs.argmin()]
            found.append((costs.min() + KEY_LETTER * period, as_text(caesar(points, key[places % period]))))
    return min(found)[1]


def substitution(language: Language, restarts: int, text: str) -> str:
    """Any permutation of the letters, which is solved on the text's beginning."""
    return substitution_of(language, restarts, text[:SAMPLE])(text)


def substitution_of(language: Language, restarts: int, sample: str) -> Step:
    """Solve for a permutation by climbing from the order of frequency, and then from changes of the best key."""
    generator = seeded_generator("substitution")
    some, best, lowest = kinds(code_points(sample)), np.arange(KINDS), np.inf
    best[np.argsort(-np.bincount(some, minlength=KINDS)[:26], kind="stable")] = language.letters[:26].argsort()
    key = best
    for _ in range(restarts):
        cost = np.inf
        while (costs := language.kind_costs(_SWAPS[:, key[some]])).min() < cost:
            key, cost = _SWAPS[costs.argmin()][key], costs.min()
        if cost < lowest:
            best, lowest = key, cost
        key = best
        for swap in generator.choice(_SWAPS, 12):
            key = swap[key]

    def undo(text: str) -> str:
        given = kinds(points := code_points(text))
        return as_text(points + best[given] - given)

    return undo
