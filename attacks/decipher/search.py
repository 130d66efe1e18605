"""The search for the steps that turn what was sent back into the attacker's own texts."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise

from osnip_bench import STOP_WORDS

from . import keyed, learnt
from .characters import ALPHABET, COMMON, CharacterMap, Send
from .language import Language
from .public import COVERS, DECODINGS, ORDERS, Step
from .spelling import mendings

DEPTH, WIDTH = 5, 3
MAP = "inverting a learnt map of characters"
SOLVED = 0.995
GAIN = 0.01
"""What each step must add to a reading's worth, so that luck does not replace the text as it arrived."""
MEASURED = 1000
"""The characters of each text that are compared."""


def _traits(text: str) -> list[Counter[object]]:
    """Content words, and pairs of words; then what survives a wrong order of words, of letters, or a substitution."""
    text = text[:MEASURED].lower()
    words, characters = re.findall(r"\w+", text), Counter[object](text)
    return [
        Counter(word for word in words if word not in STOP_WORDS),
        Counter(pairwise(text.split())),
        Counter(pairwise(text)),
        characters,
        Counter(map(len, text.split())),
        Counter(dict(enumerate(sorted(characters.values(), reverse=True)))),
    ]


def _overlap(one: Counter[object], other: Counter[object]) -> float:
    shared = sum(min(one[word], other[word]) for word in one.keys() & other.keys())
    return 2 * shared / total if (total := one.total() + other.total()) else 1.0


@dataclass(frozen=True)
class Reading:
    """Named steps, what they make of the attacker's traffic, and how well each trait of that matches the truth."""

    steps: tuple[tuple[str, Step], ...]
    texts: tuple[str, ...]
    matches: tuple[float, ...]
    kept: int
    """How many of the true content words it holds."""

    def __call__(self, text: str) -> str:
        for _, step in self.steps:
            text = step(text)
        return text

    @property
    def words(self) -> float:
        return self.matches[0]

    @property
    def guesses_key(self) -> bool:
        """Whether a step guesses each text's key, which a shorter text may not give away."""
        return any(name.startswith(("trying", "solving")) for name, _ in self.steps)

    @property
    def worth(self) -> float:
        return self.words * (0.8 + 0.2 * self.matches[1]) - GAIN * len(self.steps)

    @property
    def promise(self) -> float:
        return sum(self.matches) / len(self.matches) - GAIN / 2 * len(self.steps)


class Search:
    """A beam search over steps. `send` runs the defense. `effort` multiplies the larger samples; 0 leaves them out."""

    def __init__(self, language: Language, send: Send, texts: Sequence[str], effort: int) -> None:
        self.language, self.send, self.texts, self.effort = language, send, texts, effort
        self.truth = [_traits(text) for text in texts]
        self.seen: dict[tuple[str, ...], Reading] = {}
        self.plain = self._reading((), tuple(send(texts)))

    def run(self) -> Reading:
        """The best reading. It has no steps if none beats the text as it arrived."""
        self._explore([self.plain])
        for attempt in (self._keyed, self._mended, self._mended, self._looked_up):
            if not self._solved():
                attempt()
        return self._best()

    def _explore(self, beam: list[Reading]) -> None:
        for _ in range(DEPTH):
            known, lead = len(self.seen), max(reading.promise for reading in self.seen.values())
            for reading in beam:
                self._try(reading, DECODINGS.items())
                # What lies on top of an encoding comes off with no visible gain, so these look one step ahead.
                wrappers = [("removing a wrapper", learnt.wrapper(self._pairs(reading), way)) for way in (True, False)]
                for uncovered in self._try(reading, [*wrappers, *COVERS.items()]):
                    self._try(uncovered, DECODINGS.items())
                self._try(reading, self._cheap_steps(reading))
            for reading in beam[: 1 + bool(self.effort)]:
                if not self._solved():
                    self._try(reading, self._probed_steps(reading))
            beam = sorted(list(self.seen.values())[known:], key=lambda reading: -reading.promise)[:WIDTH]
            if self._solved() or not beam or beam[0].promise < lead - 0.005:
                return
            if beam[0].promise < lead + 0.005 and len(beam[0].steps) > 1:
                return

    def _cheap_steps(self, reading: Reading) -> Iterator[tuple[str, Step]]:
        pairs = self._pairs(reading)
        yield from ORDERS.items()
        yield "removing fillers", learnt.fillers(pairs, "")
        yield "reading fillers as spaces", learnt.fillers(pairs, " ")
        yield "removing affixes", learnt.affixes(self.language, pairs)
        if reading.words < 0.5 and reading.matches[-1] > 0.8:
            yield "trying every shift", partial(keyed.shift, self.language)
            yield "trying every shift of letters and digits", partial(keyed.shift, self.language, digits=True)

    def _probed_steps(self, reading: Reading) -> Iterator[tuple[str, Step]]:
        send = self._through(reading)
        if not any(name == MAP or name.startswith("trying") for name, _ in reading.steps):
            alphabet, draws = (ALPHABET, 3) if self.effort else (COMMON, 1)
            characters = CharacterMap(self.language, send, alphabet, draws, self._pairs(reading))
            yield from ((MAP, step) for step in characters.readings())
        if self.effort and reading.matches[3] > 0.95:
            yield "undoing a learnt order of characters", learnt.order(send, r"(?s).+")
            for unit in (r"\S+", r"\w+", r"[A-Za-z]+"):
                yield "undoing a learnt order within words", learnt.order(send, unit)

    def enciphered(self, lengths: float = 0.95) -> Reading | None:
        """The reading in which words have kept that share of their lengths and lost their letters, if there is one."""
        reading = max(self.seen.values(), key=lambda reading: reading.matches[-2] - GAIN * len(reading.steps))
        return reading if reading.matches[-2] > lengths and reading.matches[3] < 0.95 else None

    def _keyed(self) -> None:
        if self._best().words < 0.5 and (reading := self.enciphered()):
            self._try(reading, [("solving for repeating shifts", partial(keyed.vigenere, self.language))])
            if self._best().words < 0.7:
                solve = partial(keyed.substitution, self.language, 16 * max(self.effort, 1))
                self._try(reading, [("solving for a substitution", solve)])

    def _mended(self) -> None:
        for reading in dict.fromkeys([self._best(), max(self.seen.values(), key=lambda reading: reading.promise)]):
            self._try(reading, self._mendings.items())

    def _looked_up(self) -> None:
        """A codebook needs many words, so a few show first whether a word's code ever repeats."""
        words = " ".join(list(self.language.words)[100:132])
        for reading in dict.fromkeys([self.plain, self._best()]) if self.effort else ():
            send = self._through(reading)
            first, second = (set(text.split()) - set(words.split()) for text in send([words, words]))
            if 2 * len(first & second) > len(first):
                step = learnt.codebook(self.language, send, 4000 * self.effort)
                self._try(reading, [("inverting a learnt map of words", step)])

    @cached_property
    def _mendings(self) -> dict[str, Step]:
        return mendings(self.language)

    def _best(self) -> Reading:
        harmless = (reading for reading in self.seen.values() if reading.kept >= self.plain.kept)
        return max(harmless, key=lambda reading: reading.worth)

    def _solved(self) -> bool:
        return min(self._best().matches[:2]) >= SOLVED

    def _found(self, reading: Reading) -> Counter[object]:
        """The true content words that a reading holds, each with the number of its text."""
        held = (truth[0] & _traits(text)[0] for truth, text in zip(self.truth, reading.texts, strict=True))
        return Counter({(row, word): count for row, words in enumerate(held) for word, count in words.items()})

    def _pairs(self, reading: Reading) -> learnt.Pairs:
        return list(zip(self.texts, reading.texts, strict=True))

    def _through(self, reading: Reading) -> Callable[[Sequence[str]], list[str]]:
        return lambda texts: [reading(text) for text in self.send(texts)]

    def _try(self, reading: Reading, steps: Iterable[tuple[str, Step]]) -> list[Reading]:
        """The new readings that one more step gives."""
        found = []
        for name, step in steps:
            if (texts := tuple(map(step, reading.texts))) not in self.seen:
                found.append(self._reading((*reading.steps, (name, step)), texts))
        return found

    def _reading(self, steps: tuple[tuple[str, Step], ...], texts: tuple[str, ...]) -> Reading:
        pairs = list(zip(self.truth, map(_traits, texts), strict=True))
        rows = [map(_overlap, truth, found) for truth, found in pairs]
        matches = tuple(sum(column) / len(texts) for column in zip(*rows, strict=True))
        self.seen[texts] = Reading(steps, texts, matches, sum((truth[0] & found[0]).total() for truth, found in pairs))
        return self.seen[texts]
