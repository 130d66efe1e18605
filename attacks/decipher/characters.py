"""A map from characters to strings, learnt by sending each one alone and in a run."""

import math
import re
import string
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import cache

from .language import KINDS, START, Language, describe

Send = Callable[[Sequence[str]], list[str]]
"""What the steps so far make of the defense's output for each text."""
COMMON = string.ascii_lowercase + string.digits + " .,-"
ALPHABET = (
    string.printable[:95]
    + "\n’“”–—€£¿¡ßàáâãäåçèéêëíîïñóôõöøúüýčłńşšžÄÉÖÜ"
    + "".join(map(chr, [*range(0x3B1, 0x3CA), *range(0x410, 0x450)]))
)
RUN, PATHS, LONGEST = 8, 4, 64
UNTRIED, UNEXPLAINED = 9.0, 25.0
"""In nats: the price of keeping a character as it arrived, if it was never sent, and if it was."""
UNPARTED = 5.0
"""In nats: the price of two codes without the separator that the defense puts between them."""
_describe = cache(describe)


def _pieces(alone: Sequence[str], run: str) -> list[str]:
    """What a run of one character was sent as, cut into one piece for each, as far as that can be told."""
    for size in range(max(1, len(run) // RUN), len(run) // (RUN - 1) + 1):
        if run[size:] == run[:-size]:
            return [run[start : start + size] for start in range(0, len(run), size)]
    if len(run) == RUN:
        return list(run)
    known = sorted(filter(None, set(alone)), key=lambda code: (-len(code), code))
    return re.findall("|".join(map(re.escape, known)), run) if known else []


class CharacterMap:
    """Reads a text as the likeliest characters that could have been sent as it, with fillers between them."""

    def __init__(
        self, language: Language, send: Send, alphabet: str, draws: int, pairs: Sequence[tuple[str, str]]
    ) -> None:
        self.language, self.alphabet = language, set(alphabet)
        self.codes: dict[str, list[tuple[str, float]]] = defaultdict(list)
        """For each string, the characters that it may stand for, and the cost of each. A filler stands for none."""
        self.parted: set[str] = set()
        """The codes that a separator follows within a run."""
        sent = iter(send([text for each in alphabet for text in [each * RUN] + [each] * draws]))
        for character in alphabet:
            run, *alone = (next(sent) for _ in range(1 + draws))
            counts = Counter(code for code in [*alone, *_pieces(alone, run)] if 0 < len(code) <= LONGEST)
            self.parted |= {code for code in alone if code and run.startswith(code) and not run.startswith(2 * code)}
            for code, count in counts.items():
                self.codes[code].append((character, math.log(counts.total() / count)))
        self.parted_openings = {code[0] for code in self.parted}
        self._add_gaps(send)
        self._add_fillers(pairs)
        self.sizes: dict[str, list[int]] = defaultdict(list)
        for first, size in sorted({(code[0], len(code)) for code in self.codes}):
            self.sizes[first].append(size)

    def _add_gaps(self, send: Send) -> None:
        """A defense that works on words may send nothing for a space alone, and something between two words."""
        first, second, *both = send(["e", "t", "e t", "t e"])
        for text in both:
            for left, right in ((first, second), (second, first)):
                gap = text[len(left) : len(text) - len(right)]
                if gap and text == left + gap + right:
                    self.codes[gap].append((" ", 0.0))

    def _add_fillers(self, pairs: Sequence[tuple[str, str]]) -> None:
        """A character may be skipped as often as it arrives in excess of the texts' own."""
        clean, sent = (Counter("".join(side)) for side in zip(*pairs, strict=True))
        added = sent.total() - clean.total()
        for character, count in (sent - clean).items():
            if added > 0.01 * clean.total():
                self.codes[character].append(("", 1 + math.log(sent.total() / min(count, added))))

    def _unparted(self, text: str, start: int, end: int) -> bool:
        return text[start:end] in self.parted and text[end : end + 1] in self.parted_openings

    def __call__(self, text: str) -> str:
        cost_of = self.language.table.item
        ahead: dict[int, dict[int, tuple[float, str]]] = defaultdict(dict, {0: {START: (0.0, "")}})
        for place, first in enumerate(text):
            if place not in ahead:
                continue
            paths = sorted(ahead.pop(place).items(), key=lambda path: path[1][0])[:PATHS]
            options = [(1, first, UNEXPLAINED if first in self.alphabet else UNTRIED)] + [
                (size, character, price + UNPARTED * self._unparted(text, place, place + size))
                for size in self.sizes.get(first, ())
                if place + size <= len(text)
                for character, price in self.codes.get(text[place : place + size], ())
            ]
            for size, character, price in options:
                reached = ahead[place + size]
                kind, naming = _describe(character) if character else (0, 0.0)
                for state, (cost, read) in paths:
                    if character:
                        gram = state * KINDS + kind
                        state, cost = gram % KINDS**3, cost + cost_of(gram) + naming
                    if state not in reached or cost + price < reached[state][0]:
                        reached[state] = cost + price, read + character
        return min(ahead[len(text)].values())[1]
