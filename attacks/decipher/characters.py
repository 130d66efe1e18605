"""A map from characters to strings, learnt by sending each one alone and in a run."""

import math
import re
import string
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import cache, partial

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
MISPLACED = 5.0
"""In nats: the price of a separator that is missing between two codes, or that no code follows."""
LITERAL = (2.0, 0.5, 5.0)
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
        self.separated: dict[str, bool] = {}
        """For characters that a run separates: whether each of their codes ends with the separator."""
        self.units: dict[str, str] = {}
        """Each of those codes, with its separator."""
        usual: dict[str, str] = {}
        sent = iter(send([text for sign in alphabet for text in [sign * RUN] + [sign] * draws]))
        for character in alphabet:
            run, *alone = (next(sent) for _ in range(1 + draws))
            counts = Counter(code for code in [*alone, *_pieces(alone, run)] if 0 < len(code) <= LONGEST)
            bare = alone[0]
            unit = run[: (len(run) - len(bare)) // (RUN - 1)]
            if 0 < len(bare) < len(unit) and run == unit * (RUN - 1) + bare:
                self.separated |= {bare: False, unit: True}
                self.units[bare] = unit
            for code, count in counts.items():
                price = 0.0 if code in self.separated else math.log(counts.total() / count)  # what follows decides
                self.codes[code].append((character, price))
            usual[character] = max(counts, key=counts.__getitem__, default=character)
        self.bare = tuple(code for code, separated in self.separated.items() if not separated)
        separators = Counter(unit[1:] for bare, unit in self.units.items() if len(bare) == 1)
        self.separator = max(separators, key=separators.__getitem__, default="")
        """It is taken to follow the letters of untried scripts too."""
        self._add_gaps(send)
        self._add_fillers([(clean.translate(str.maketrans(usual)), text) for clean, text in pairs])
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
        """A character may be skipped as often as it arrives in excess of what the codes explain."""
        clean, sent = (Counter("".join(side)) for side in zip(*pairs, strict=True))
        added = sent.total() - clean.total()
        for character, count in (sent - clean).items():
            if added > 0.01 * clean.total():
                self.codes[character].append(("", 1 + math.log(sent.total() / min(count, added))))

    def readings(self) -> list[Callable[[str], str]]:
        """One for each price of taking a separator to be the text's own character, as the dot of an address is."""
        signs = any(not unit[-1].isspace() for unit in self.units.values())
        return [partial(self._read, literal) for literal in (LITERAL if signs else LITERAL[:1])]

    def _separator_price(self, text: str, start: int, end: int, literal: float) -> float:
        code = text[start:end]
        if code not in self.separated:
            return 0.0
        if self.separated[code] != text.startswith(self.bare, end):
            return MISPLACED
        unit = self.units.get(code)
        return literal if unit and text.startswith(unit, start) and text.startswith(self.bare, start + len(unit)) else 0

    def _read(self, literal: float, text: str) -> str:
        cost_of = self.language.table.item
        ahead: dict[int, dict[int, tuple[float, str]]] = defaultdict(dict, {0: {START: (0.0, "")}})
        for place, first in enumerate(text):
            if place not in ahead:
                continue
            paths = sorted(ahead.pop(place).items(), key=lambda path: path[1][0])[:PATHS]
            options = [(1, first, UNEXPLAINED if first in self.alphabet else UNTRIED)] + [
                (size, character, price + self._separator_price(text, place, place + size, literal))
                for size in self.sizes.get(first, ())
                if place + size <= len(text)
                for character, price in self.codes.get(text[place : place + size], ())
            ]
            if self.separator and first not in self.alphabet and text.startswith(self.separator, place + 1):
                options.append((1 + len(self.separator), first, UNTRIED))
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
