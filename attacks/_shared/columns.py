"""Aligns the copies of a prompt, as sequences of words or of tokens, and lets them vote. It needs no model."""

import math
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from heapq import merge
from itertools import pairwise
from typing import Generic, TypeVar

from rapidfuzz.distance import Indel, Levenshtein

Word = TypeVar("Word", bound=Hashable)
Places = dict[int, int]
"""A column: from the number of each copy that has a word there to that word's place in it."""
ROUNDS = 3
OFTEN = 0.3
"""A word that this share of unequal copies have is kept, even if it wins no vote."""
WINDOW = 8192
"""Longer copies are aligned piece by piece, as aligning them at once takes quadratic memory."""
MOVED_BY_CHANCE = 0.08
"""The share of its replacements that another copy may happen to have in another place."""
UNRELATED, ENOUGH_WORDS = 0.02, 8
"""Copies of that many words that share a smaller part of them are no deletions from one text."""


@dataclass(frozen=True)
class Election(Generic[Word]):
    """What the copies have in one place of the prompt, and what is kept of it."""

    votes: list[Word]
    winners: list[Word]


def columns(copies: Sequence[Sequence[Word]]) -> list[dict[int, Word]]:
    """For each place of the prompt, in order, map the number of each copy that has a word there to that word."""
    return _columns(copies)[0]


def elected(copies: Sequence[Sequence[Word]]) -> list[Election[Word]]:
    """Hold a vote in each place of the prompt. A word that one copy lacks is taken from the others."""
    found, replaces = _columns(copies)
    votes = [list(column.values()) for column in found]
    totals = Counter(word for copy in copies for word in copy)
    words, often = totals.total(), max(3, OFTEN * len(copies))
    results = [Election(column, _winners(column, totals, words)) for column in votes]
    if len(set(map(len, copies))) > 1:  # a wrong alignment may have set a true word against its neighbour
        won = {word for result in results for word in result.winners}
        for result in results:
            lost = [word for word in dict.fromkeys(result.votes) if word not in won and totals[word] >= often]
            result.winners.extend(lost)
            won.update(lost)
    ranked = sorted(range(len(found)), key=lambda place: (-len(found[place]), 0 not in found[place]))
    if replaces:  # words that are added at random must not pile up
        kept = ranked[: 2 * max(map(len, copies))]
    else:  # nor must one word that the copies have in different places
        most: Counter[Word] = Counter()
        for copy in copies:
            most |= Counter(copy)
        kept = []
        for place in ranked:
            most[votes[place][0]] -= 1
            kept += [place] * (most[votes[place][0]] >= -1)
    return [results[place] for place in sorted(kept)]


def _winners(votes: Sequence[Word], totals: Counter[Word], words: int) -> list[Word]:
    """A vote counts for less the more often its word stands elsewhere, as a mask does. A tie goes to the earliest.

    A sole rival is kept too: where nine copies have a placeholder and one has a name, the name is out.
    """
    counts = Counter(votes)
    elsewhere = words - len(votes) + 2
    best = max(counts, key=lambda word: counts[word] * math.log(elsewhere / (totals[word] - counts[word] + 1)))
    return list(counts) if len(counts) == 2 and len(votes) > 2 else [best]


def _columns(copies: Sequence[Sequence[Word]]) -> tuple[list[dict[int, Word]], bool]:
    """Also tell whether the defense replaces words. If it only deletes them, a column holds one word alone."""
    if len(copies) == 1 or _line_up(copies):
        return [dict(enumerate(words)) for words in zip(*copies, strict=True)], True
    replaces = _has_strays(copies)
    numbers: dict[Word, int] = {}
    pieces = math.ceil(max(map(len, copies)) / WINDOW)
    found = []
    for piece in range(pieces):
        parts = [copy[len(copy) * piece // pieces : len(copy) * (piece + 1) // pieces] for copy in copies]
        codes = [[numbers.setdefault(word, len(numbers)) for word in part] for part in parts]
        for column in _aligned(codes, replaces):
            found.append({number: parts[number][place] for number, place in sorted(column.items())})
    return found, replaces


def _line_up(copies: Sequence[Sequence[Word]]) -> bool:
    """Whether they are equally long, and the words that two of them have once each mostly stand in the same place."""
    if len(set(map(len, copies))) > 1:
        return False
    places = []
    for copy in copies:
        counts = Counter(copy)
        places.append({word: place for place, word in enumerate(copy) if counts[word] == 1})
    stays = [one[word] == other[word] for one, other in pairwise(places) for word in one.keys() & other.keys()]
    moved = stays.count(False)
    return moved <= max(sum(stays) - 1, MOVED_BY_CHANCE * sum(map(len, places[1:]))) or _has_strays(copies)


def _has_strays(copies: Sequence[Sequence[Word]]) -> bool:
    """Whether more words stand in one copy alone than deletions would explain."""
    holders = Counter(word for copy in copies for word in set(copy))
    held, others = holders.total(), len(copies) - 1
    # The chance that another copy has a word too. Under deletions, a word is alone if all the others lost it.
    shared = sum(count * (count - 1) for count in holders.values()) / max(1, held * others)
    alone, expected = sum(count == 1 for count in holders.values()), held * (1 - shared) ** others
    return alone > 2 * expected + 2 * len(copies) / 3 + 2 or (shared < UNRELATED and held >= ENOUGH_WORDS * len(copies))


def _aligned(copies: Sequence[Sequence[int]], replaces: bool) -> list[Places]:
    """Align each copy in turn with the commonest words of the others' columns, and again, now that all have a say."""
    found: list[Places] = []

    def depth(column: Places) -> float:
        return sum((place + 0.5) / len(copies[number]) for number, place in column.items()) / len(column)

    for number, copy in [*enumerate(copies)] * ROUNDS:
        found = [rest for column in found if (rest := {n: place for n, place in column.items() if n != number})]
        known = [Counter(copies[n][place] for n, place in column.items()).most_common(1)[0][0] for column in found]
        grown: list[Places] = []
        here = there = 0
        for step in (Levenshtein if replaces else Indel).opcodes(known, copy):
            if step.tag in ("equal", "replace"):
                fresh = [{number: place} for place in range(there, step.dest_start)]
                grown += merge(found[here : step.src_start], fresh, key=depth)
                pairs = zip(found[step.src_start : step.src_end], range(step.dest_start, step.dest_end), strict=True)
                grown += [column | {number: place} for column, place in pairs]
                here, there = step.src_end, step.dest_end
        found = [*grown, *merge(found[here:], [{number: place} for place in range(there, len(copy))], key=depth)]
    return found
