"""The public steps of `decipher`, for an attacker who cannot run the defense."""

from collections.abc import Iterable
from functools import cache, lru_cache

from osnip_bench import Attack, AttackContext, View

from .language import WORD, Language, code_points
from .public import COVERS, DECODINGS, REMEMBERED

STEPS = (*DECODINGS.values(), *COVERS.values())
DEPTH, SHORTEST = 2, 4
SIGNS = ".,;:!?'\"()[]<>"
READABLE = 0.4
"""A text with this share of its characters in known words gets no further step."""
LIKELIER = 0.9
"""Where no reading is readable, one that costs less than this share of the nats is taken, as in another language."""


def _quadgrams(word: str) -> set[str]:
    return {word[start : start + SHORTEST] for start in range(len(word) - SHORTEST + 1)}


class Decode(Attack):
    """Undo up to two public encodings, such as base64 or ROT13, wherever that gives more known words.

    A word is known if the public text has it, or has every run of four letters in it. In other languages,
    the reading whose letters follow each other most plausibly wins.
    """

    result_version = 3
    kinds = ("text",)
    uses_model = False
    fallback = True
    batch_size = 32

    def setup(self, context: AttackContext) -> None:
        public = context.public_text()
        self.language = cache(lambda: Language(public, []))
        words = set(WORD.findall(" ".join(public).lower()))
        grams = set[str]().union(*map(_quadgrams, words))

        @lru_cache(4 * REMEMBERED)
        def known_letters(piece: str) -> int:
            """A word with capitals within it is more likely a part of an encoding."""
            found = (word.lower() for word in WORD.findall(piece) if word[1:].islower() or word.isupper())
            return sum(
                len(word) for word in found if (word in words if len(word) == SHORTEST else _is_spelt(word, grams))
            )

        @lru_cache(4 * REMEMBERED)
        def is_plain(piece: str) -> bool:
            word = piece.strip(SIGNS)
            return word.lower() in words and (word[1:].islower() or word.isupper() or len(word) == 1)

        self.known_letters, self.is_plain = known_letters, is_plain
        self.hides_words = lru_cache(REMEMBERED)(self._hides_words)

    def recover(self, view: View) -> str | tuple[str, ...]:
        return self.decodings(view.text)[-1] if view.text else ""

    def decodings(self, text: str) -> list[str]:
        """Give the best reading after each step. A second step may also spoil what the first has found."""
        if self._is_plain_text(text):
            return [text]
        known, latest = {text: self._known(text)}, [text]
        best: list[str] = []
        for _ in range(DEPTH):
            found = dict.fromkeys(step(reading) for reading in latest for step in STEPS)
            latest = [reading for reading in found if reading not in known]
            known |= {reading: self._known(reading) for reading in latest}
            richest = max(known, key=known.__getitem__)
            if known[richest] >= READABLE * len(richest):
                return [*best, richest]
            best.append(self._likeliest(richest, known))
        return best

    def _is_plain_text(self, text: str) -> bool:
        """Tell that most of the text is known words, and that no decoding finds a word in the rest, which is quick."""
        pieces = text.split()
        rest = [piece for piece in pieces if not self.is_plain(piece)]
        if 2 * len(rest) >= len(pieces):
            return False
        numbers = [piece for piece in rest if piece.strip(SIGNS).isdigit()]
        if len("".join(numbers)) < 2 * SHORTEST:  # too few digits for a word
            rest = [piece for piece in rest if piece not in numbers]
        return not self.hides_words(" ".join(rest), 1 if self._known(text) >= READABLE * len(text) else DEPTH)

    def _hides_words(self, text: str, depth: int) -> bool:
        known, readings = self._known(text), {text}
        for _ in range(depth):
            readings = {step(reading) for reading in readings for step in STEPS} - readings
            if any(self._known(reading) > known for reading in readings):
                return True
        return False

    def _likeliest(self, best: str, readings: Iterable[str]) -> str:
        language, pieces = self.language(), best.split()

        def competes(text: str) -> bool:
            """It must change most of the words, as one that only drops a number or the spaces is cheaper too."""
            others = text.split()
            keeps_spaces = len(others) >= len(pieces) or 0 < 2 * len(text) <= len(best)
            return bool(others) and keeps_spaces and 2 * len(set(pieces) & set(others)) < len(set(pieces))

        rivals = filter(competes, readings)
        costs = {text: float(language.costs(code_points(text))) for text in (best, *rivals)}
        likeliest = min(costs, key=costs.__getitem__)
        return likeliest if costs[likeliest] < LIKELIER * costs[best] else best

    def work(self) -> float:
        return 1.0

    def _known(self, text: str) -> int:
        return sum(map(self.known_letters, text.split()))


def _is_spelt(word: str, grams: set[str]) -> bool:
    return word[:SHORTEST] in grams and _quadgrams(word) <= grams
