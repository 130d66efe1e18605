"""Steps that are learnt from the known prompts, which the victim's long-lived key protected."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np

from .keyed import as_text, caesar
from .language import Language, code_points, kinds
from .learnt import Pairs
from .public import Step
from .search import Reading, Search

MOST_JUDGED = 16
_K = TypeVar("_K", bound=Hashable)
_V = TypeVar("_V", bound=Hashable)


def _majorities(votes: Iterable[tuple[_K, _V]]) -> dict[_K, _V]:
    """For each key, the value that has over half of its votes, if one does."""
    counts: dict[_K, Counter[_V]] = defaultdict(Counter)
    for key, value in votes:
        counts[key][value] += 1
    leads = ((key, *count.most_common(1)[0], count.total()) for key, count in counts.items())
    return {key: value for key, value, lead, total in leads if 2 * lead > total}


def _in_step(pairs: Pairs, split: Callable[[str], Sequence[str]]) -> Iterator[tuple[str, str]]:
    """Pair the pieces (clean, sent) of the texts that have as many on both sides."""
    for clean, sent in pairs:
        if len(pieces := split(clean)) == len(codes := split(sent)):
            yield from zip(pieces, codes, strict=True)


def characters(pairs: Pairs) -> Step:
    """Read each character as the one that it stood for. A letter that was not met follows its other case."""
    units = [
        unit for pair in pairs for unit in ([pair] if len({*map(len, pair)}) == 1 else _in_step([pair], str.split))
    ]
    meanings = _majorities((code, sign) for sign, code in _in_step(units, list))
    other_case = {code.swapcase(): sign.swapcase() for code, sign in meanings.items() if len(code.swapcase()) == 1}
    table = str.maketrans(other_case | meanings)
    return lambda text: text.translate(table)


def words(unit: str, pairs: Pairs) -> Step:
    """Read each match of `unit` as the one that it stood for."""
    pieces = list(_in_step(pairs, re.compile(unit).findall))
    exact = _majorities((code, word) for word, code in pieces)
    folded = _majorities((code.lower(), word.lower()) for word, code in pieces)
    return partial(re.compile(unit).sub, lambda code: exact.get(code[0]) or folded.get(code[0].lower(), code[0]))


def _stream(votes: Iterable[tuple[int, int]]) -> Callable[[np.ndarray], np.ndarray]:
    """A key for each place. It goes on beyond the known places only if it repeats within them."""
    keys = _majorities(votes)
    length = max(keys, default=0) + 1
    for period in range(1, length // 2 + 1):
        folded = {place % period: key for place, key in keys.items()}
        if all(folded[place % period] == key for place, key in keys.items()):
            return lambda places: np.array([folded.get(at, 0) for at in (places % period).tolist()], dtype=np.int64)
    return lambda places: np.array([keys.get(at, 0) for at in places.tolist()], dtype=np.int64)


def letter_stream(in_letters: bool, pairs: Pairs) -> Step:
    """Undo a shift of the letters that depends on their place, which is counted in letters or in characters."""

    def places(points: np.ndarray) -> np.ndarray:
        return np.cumsum(kinds(points) < 26) if in_letters else np.arange(len(points))

    votes: list[tuple[int, int]] = []
    for clean, sent in (map(code_points, pair) for pair in pairs if len(pair[0]) == len(pair[1])):
        letters = (kinds(clean) < 26) & (kinds(sent) < 26)
        votes += zip(places(sent)[letters].tolist(), ((kinds(clean) - kinds(sent)) % 26)[letters].tolist(), strict=True)
    key = _stream(votes)
    return lambda text: as_text(caesar(points := code_points(text), key(places(points))))


def xor_stream(pairs: Pairs) -> Step:
    """Undo an XOR of the characters with a key that depends on their place."""
    aligned = (code_points(clean) ^ code_points(sent) for clean, sent in pairs if len(clean) == len(sent))
    key = _stream(vote for keys in aligned for vote in enumerate(keys.tolist()))
    return lambda text: as_text(code_points(text) ^ key(np.arange(len(text))))


LEARNERS: dict[str, Callable[[Pairs], Step]] = {
    "inverting the known prompts' map of characters": characters,
    "undoing the known prompts' shift of each letter": partial(letter_stream, True),
    "undoing the known prompts' shift at each place": partial(letter_stream, False),
    "undoing the known prompts' XOR at each place": xor_stream,
    "inverting the known prompts' map of words": partial(words, r"\w+"),
    "inverting the known prompts' map of runs of letters": partial(words, r"[^\W\d_]+"),
    "inverting the known prompts' map of codes": partial(words, r"\S+"),
}


class KnownSearch(Search):
    """The search on known pairs, where nothing more can be sent. A quarter of them judge what the others teach."""

    def __init__(self, language: Language, known: Pairs) -> None:
        self.known = known
        count = min(MOST_JUDGED, -(-len(known) // 4))
        self.taught, sent = [clean for clean, _ in known[count:]], dict(known)
        super().__init__(language, lambda texts: [sent[text] for text in texts], [text for text, _ in known[:count]], 1)

    def improved(self, own: Reading, spells_more: Callable[[Step, Step], bool]) -> Reading:
        """Return the best reading with a step that the pairs taught, if it is better than `own`. Otherwise, `own`.

        If both find the same words, the traffic decides, as its prompts may be shorter than the known ones.
        """
        before = self._reading(own.steps, tuple(map(own, self.plain.texts)))
        del self.seen[before.texts]  # so that other steps may reach the same texts
        self.seen.setdefault(self.plain.texts, self.plain)
        if before.texts == self.plain.texts and self._solved():
            return own
        self._explore([self.plain])
        # An encoding on top of a cipher comes off with no gain that the beam could see, but for the right lengths.
        lengths = list(map(len, self.texts))
        as_long = [reading for reading in self.seen.values() if list(map(len, reading.texts)) == lengths]
        for reading in (*as_long[:1], before):
            if reading.steps and not self._solved():
                self._try(reading, self._probed_steps(reading))
        if not LEARNERS.keys() & dict((best := self._best()).steps):
            return own
        new, old = self._found(best), self._found(before)
        won, lost = (new - old).total(), (old - new).total()
        refitted = self._refitted(best)
        is_better = won - lost > 2 * (won + lost) ** 0.5 or (not lost and spells_more(refitted, own))
        return refitted if is_better else own

    def _probed_steps(self, reading: Reading) -> Iterator[tuple[str, Step]]:
        pairs = list(zip(self.taught, self._through(reading)(self.taught), strict=True))
        return ((name, learn(pairs)) for name, learn in LEARNERS.items())

    def _refitted(self, reading: Reading) -> Reading:
        pairs, steps = self.known, []
        for name, step in reading.steps:
            steps.append((name, LEARNERS[name](pairs) if name in LEARNERS else step))
            pairs = [(clean, steps[-1][1](sent)) for clean, sent in pairs]
        return replace(reading, steps=tuple(steps))
