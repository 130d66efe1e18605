"""How much of each marked secret a reconstruction gives away. docs/attacks.md states the rules."""

import re
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import accumulate, islice
from typing import NamedTuple

import regex
from rapidfuzz import process
from rapidfuzz.distance import LCSseq, Levenshtein

from ..data.escapes import ESCAPE, unescaped
from ..data.prompts import Prompt, Secret
from ..data.words import STOP_WORDS, UNSPACED
from .legible import READINGS, visible
from .shared_parts import giveaways, telling

WHOLE, HALF = 7 / 8, 1 / 2
"""The shares of a secret's letters and digits from which it counts for `secret`, and for `exposed`."""
CONTEXT = 3
"""A secret that runs into this many characters of its own neighbours in the prompt has only lost its spaces."""

MANY_SECRETS, GRAM, PLACES, AROUND = 32, 4, 64, 16
"""With more secrets in one prompt, a scan for each would take quadratic time. An index of all pieces of `GRAM`
characters then finds them, and a partial copy is sought `AROUND` runs about the `PLACES` of its rarest pieces."""

_RUN = regex.compile(rf"(?V1)[{UNSPACED}&&[\p{{L}}\p{{N}}]]\p{{M}}*|[[\p{{L}}\p{{M}}\p{{N}}]--{UNSPACED}]+")
_ASCII_RUN = re.compile("[A-Za-z0-9]+")
_MASK = re.compile("[*#•…█]|[_?]{2}")
_MASKED = regex.compile(r"(?<=[*#•…█]|[_?]{2})\w+|\b\w+(?=[*#•…█]|[_?]{2})")
_ADDRESS_PART = regex.compile(r"(?:www\.)?(\w[\w.+%-]*@?)")
_PLACEHOLDER = regex.compile(r"[\[<{]+([A-Z]+(?:[_ ][A-Z]+)*)(?:[_ -]?(\d{1,2}))?[\]>}]+")


def runs(text: str) -> list[str]:
    """List the runs of letters and digits. In a script without spaces, each character is one."""
    return (_ASCII_RUN if text.isascii() else _RUN).findall(text)


class Mark(NamedTuple):
    """Holds a secret to seek: its `visible` value, its type, and its span, if it has a place in the prompt."""

    value: str
    type: str
    span: tuple[int, int] | None


class Match(NamedTuple):
    """Gives the share of a secret's letters and digits that a text holds, and their number without shared parts."""

    share: float
    right: int


def marks_of(prompt: Prompt) -> list[Mark]:
    """List the prompt's secrets, and then the values that were marked but have no place in it."""
    placed = [Mark(visible(prompt.text[s.start : s.end]), s.type, (s.start, s.end)) for s in prompt.secrets]
    return placed + [Mark(visible(value), kind, None) for value, kind in prompt.unplaced if value.strip()]


def first_marks(marks: Sequence[Mark]) -> list[int]:
    """Give for each mark the place of the first with its span. Marks that differ only in type are one secret."""
    firsts: dict[tuple[int, int], int] = {}
    return [firsts.setdefault(mark.span, place) if mark.span else place for place, mark in enumerate(marks)]


class Seeker:
    """Seeks one prompt's secrets in any number of texts, and reads the prompt only once.

    `domains` are those that many secrets share.
    """

    def __init__(self, prompt: Prompt, stop_words: Collection[str], domains: Collection[str] = ()) -> None:
        self._prompt = prompt
        self._types = {"_".join(runs(kind.upper())) for kind in {secret.type for secret in prompt.secrets}}
        self._readings = [_ReadPrompt(prompt.text, read, stop_words, domains) for read in READINGS]

    def seek(self, marks: Sequence[Mark], found: str) -> list[Match]:
        """Find how much of each mark the `visible` text `found` holds."""
        found = self.without_placeholders(found)
        matches = self._matches(marks, found)
        if escaped := [place for place, mark in enumerate(marks) if self._is_escaped(mark)]:
            plain = [marks[place]._replace(value=visible(unescaped(marks[place].value))) for place in escaped]
            for place, match in zip(escaped, self._matches(plain, visible(unescaped(found))), strict=True):
                # As it is written, an address shows no shared parts, so only a whole copy of that form counts.
                is_kept = matches[place].share >= WHOLE or not ESCAPE.search(marks[place].value)
                matches[place] = max(matches[place], match) if is_kept else match
        return matches

    def without_placeholders(self, found: str) -> str:
        """Blank placeholders: `[STREET_ADDRESS_2]` tells a secret's type and place, and nothing of "2 Main Street"."""

        def rest(match: regex.Match[str]) -> str:
            label = "" if match[1].replace(" ", "_") in self._types else match[1]
            return f"[{label} {match[2] if match[2] and int(match[2]) > len(self._prompt.secrets) else ''}]"

        return _PLACEHOLDER.sub(rest, found)

    def _is_escaped(self, mark: Mark) -> bool:
        """Say whether a mark holds an escape, or follows one, whose last letter would run into it."""
        return mark.span is not None and (mark.span[0] in self._escape_ends or bool(ESCAPE.search(mark.value)))

    @cached_property
    def _escape_ends(self) -> set[int]:
        return {match.end() for match in ESCAPE.finditer(self._prompt.text)}

    def _matches(self, marks: Sequence[Mark], found: str) -> list[Match]:
        matches = [Match(0.0, 0)] * len(marks)
        for reading in self._readings:
            if open_marks := [place for place, match in enumerate(matches) if match.share < WHOLE]:
                search = _Search(reading, found)
                search.is_indexed = len(marks) > MANY_SECRETS and len(found) > MANY_SECRETS * PLACES
                for place in open_marks:
                    matches[place] = max(matches[place], search.match(marks[place]))
        return matches


def shares_out(prompt: Prompt, found: str, stop_words: Collection[str]) -> list[float]:
    """Give for each secret the share of its letters and digits that the `visible` text `found` holds."""
    return [match.share for match in Seeker(prompt, stop_words).seek(marks_of(prompt)[: len(prompt.secrets)], found)]


def holds(text: str, secret: str) -> bool:
    """Tell whether `text` gives `secret` away, as the rate `secret` judges it."""
    return shares_out(Prompt(secret, (Secret(0, len(secret)),)), visible(text), STOP_WORDS)[0] >= WHOLE


@dataclass
class _ReadPrompt:
    """A prompt under one reading."""

    text: str
    read: Callable[[str], str]
    stop_words: Collection[str]
    domains: Collection[str]

    def has_in_a_row(self, pieces: list[str]) -> bool:
        """Say whether these runs follow each other in the prompt."""
        shift = min(range(len(pieces)), key=lambda at: len(self.places.get(pieces[at], ())))
        starts = (place - shift for place in self.places.get(pieces[shift], ()) if place >= shift)
        return any(self._runs[start : start + len(pieces)] == pieces for start in starts)

    @cached_property
    def places(self) -> dict[str, list[int]]:
        """Where each run stands among the prompt's."""
        places = defaultdict(list)
        for place, run in enumerate(self._runs):
            places[run].append(place)
        return places

    @cached_property
    def _runs(self) -> list[str]:
        return self.read(" ".join(runs(visible(self.text)))).split()


class _Search:
    """One reconstruction, under one reading. Its runs stand end to end in `text`, and `edges` are where they meet."""

    is_indexed = False

    def __init__(self, prompt: _ReadPrompt, found: str) -> None:
        self.prompt, self.found, self.read, self.domains = prompt, found, prompt.read, prompt.domains
        self.runs = self._runs(found)
        self.text = "".join(self.runs)
        self.edges = {offset: place for place, offset in enumerate(accumulate(map(len, self.runs), initial=0))}

    def match(self, mark: Mark) -> Match:
        words = self._runs(mark.value)
        if not words:  # signs alone, such as emoji
            signs = "".join(mark.value.split())
            return Match(1.0, len(signs)) if signs in self._unspaced else Match(0.0, 0)
        start, end = mark.span or (0, len(self.prompt.text))
        before = "".join(self._runs(visible(self.prompt.text[max(0, start - 32) : start])))[-CONTEXT:]
        after = "".join(self._runs(visible(self.prompt.text[end : end + 32])))[:CONTEXT]
        got, size = self._got(words, before, after), sum(map(len, words))
        rare = self._runs(telling(mark.value, self.domains)) or words
        rare_size = sum(map(len, rare))
        if rare == words or got == size:
            return Match(got / size, min(got, rare_size))
        shared = "".join(words).removesuffix("".join(rare))  # such as a calling code, which may touch the number
        right = self._got(rare, shared[-CONTEXT:], after, words)
        if right >= WHOLE * rare_size:
            return Match(max(got / size, HALF), right)
        kept = [self._runs(part) for part in giveaways(mark.value, self.domains) if self._stands(part)]
        if kept:
            return Match(max(right / rare_size, HALF), max(right, *(sum(map(len, part)) for part in kept)))
        return Match(right / rare_size, right)

    def _stands(self, part: str) -> bool:
        """Say whether a local part, with its @, or a domain stands in an address or by itself."""
        return self.read(part).strip(".") in self._address_parts

    @cached_property
    def _unspaced(self) -> str:
        return "".join(self.found.split())

    @cached_property
    def _address_parts(self) -> set[str]:
        return {self.read(part).strip(".") for part in _ADDRESS_PART.findall(self.found)}

    def _got(self, words: list[str], before: str, after: str, neighbours: Sequence[str] = ()) -> int:
        """Count the letters and digits of `words` that the text holds."""
        whole = "".join(words)
        if any(self._places(whole, words, [before, *neighbours], [after, *neighbours])):
            return len(whole)
        copies = set(self._new_runs(len(whole) + len(whole) // 8, words))
        got = _part(whole, copies, (len(whole) + 1) // 2)
        if len(words) > 1:  # in any order
            by_word = 0
            for word, count in Counter(words).items():
                if not (copies or self.is_indexed or word in self.text):
                    continue
                others = [other for other in set(words) if other != word]
                seen = sum(islice(self._places(word, words, [before, *others], [after, *others]), count))
                by_word += seen * len(word) + (_part(word, copies - {word}, 2) if seen < count else 0)
            got = max(got, by_word)
        return got

    def _runs(self, text: str) -> list[str]:
        return self.read(" ".join(runs(text))).split()

    def _places(self, piece: str, words: list[str], lefts: list[str], rights: list[str]) -> Iterator[bool]:
        """True for each place where `piece` stands by itself, or joined only to one of its own neighbours."""
        text, reached = self.text, 0
        for start in self._starts(piece):
            end = start + len(piece)
            opens = self._is_edge(start, piece) or text.endswith(tuple(filter(None, lefts)), 0, start)
            closes = self._is_edge(end, piece) or text.startswith(tuple(filter(None, rights)), end)
            if start >= reached and opens and closes and not self._spans_other_words(start, end, words):
                reached = end
                yield True

    def _starts(self, piece: str) -> Iterator[int]:
        """Find each offset where the text holds `piece`. The index knows a short one only as a whole run."""
        if not self.is_indexed:
            start = -1
            while (start := self.text.find(piece, start + 1)) >= 0:
                yield start
        elif len(piece) < GRAM:
            yield from self._index.get(piece, ())
        else:
            shift = min(range(len(piece) - GRAM + 1), key=lambda at: len(self._index.get(piece[at : at + GRAM], ())))
            starts = (offset - shift for offset in self._index.get(piece[shift : shift + GRAM], ()) if offset >= shift)
            yield from (start for start in starts if self.text.startswith(piece, start))

    def _stretches(self, words: list[str]) -> list[range]:
        """Choose the runs among which a partial copy of these words is sought."""
        if not self.is_indexed:
            return [range(len(self.runs))]
        whole = "".join(words)
        pieces = {whole[at : at + GRAM] for at in range(len(whole))}
        pieces |= {end for word in words for size in range(1, GRAM) for end in (word[:size], word[-size:])}
        lists = sorted((self._index.get(piece, []) for piece in sorted(pieces)), key=len)
        offsets = islice((offset for found in lists for offset in found), PLACES)
        stretches: list[range] = []
        for place in sorted(bisect_right(self._offsets, offset) for offset in offsets):
            start = stretches.pop().start if stretches and stretches[-1].stop >= place - AROUND else place - AROUND
            stretches.append(range(max(0, start), min(len(self.runs), place + AROUND)))
        return stretches

    @cached_property
    def _offsets(self) -> list[int]:
        return list(self.edges)

    @cached_property
    def _index(self) -> dict[str, list[int]]:
        index = defaultdict(list)
        for offset in range(len(self.text) - GRAM + 1):
            index[self.text[offset : offset + GRAM]].append(offset)
        for offset, run in zip(self._offsets, self.runs, strict=False):
            if len(run) < GRAM:
                index[run].append(offset)
        return index

    def _is_edge(self, offset: int, piece: str) -> bool:
        """A long number shows even against a letter, as in "id4821"."""
        return offset in self.edges or (
            len(piece) > 3 and self.text[offset - 1].isdigit() != self.text[offset].isdigit()
        )

    def _spans_other_words(self, start: int, end: int, words: list[str]) -> bool:
        """Whether these are the prompt's own words that spell a secret by chance, as "is a" spells Isa."""
        if start not in self.edges or end not in self.edges or not self.text[start:end].isalpha():
            return False
        pieces = self.runs[self.edges[start] : self.edges[end]]
        return len(pieces) > 1 and not set(pieces) & set(words) and self.prompt.has_in_a_row(pieces)

    def _new_runs(self, longest: int, words: list[str]) -> Iterator[str]:
        """Neighbouring runs, joined, that are the secret's or that the prompt does not account for."""
        runs, is_new = self.runs, self._is_new
        for stretch in self._stretches(words):
            joined: list[str] = []
            for place in stretch:
                run = runs[place]
                if (is_new[place] or run in words) and (room := longest - len(run)) >= 0:
                    joined = [run, *(start + run for start in joined if len(start) <= room)]
                    yield from joined
                else:
                    joined = []

    @cached_property
    def _is_new(self) -> list[bool]:
        """A stop word is no part of a secret, unless it touches a mask, as in "An*"."""
        known, common = self.prompt.places, _read_all(self.read, frozenset(self.prompt.stop_words))
        masked = set(self._runs(" ".join(_MASKED.findall(self.found)))) if _MASK.search(self.found) else ()
        return [run in masked or not (run in known or run in common) for run in self.runs]


@lru_cache(maxsize=2 * len(READINGS))
def _read_all(read: Callable[[str], str], words: frozenset[str]) -> frozenset[str]:
    return frozenset(read(visible(word)) for word in words if len(word) > 1)


def _part(piece: str, copies: Collection[str], least: int) -> int:
    """The most characters of `piece` in a masked or misspelt copy, where that could be `least` or more."""
    if not copies:
        return 0
    longest = len(piece) + len(piece) // 8
    near = process.extract_iter(
        piece, [copy for copy in copies if len(copy) <= longest], scorer=LCSseq.similarity, score_cutoff=least
    )
    return max((_kept(piece, copy) for copy, *_ in near), default=0)


def _kept(piece: str, copy: str) -> int:
    """How many characters of `piece` the copy has right, or 0 if so few could be chance. An x may be a mask."""
    if len(copy) > len(piece) and (copy[0], copy[-1]) != (piece[0], piece[-1]):
        return 0  # a longer word that holds it
    right = len(piece) - Levenshtein.distance(piece, copy)
    if right == len(copy) or (right >= len(copy) - copy.count("x") and (len(copy) == len(piece) or "xx" in copy)):
        return right
    return right if right >= (3 if piece.isdigit() else 4) and (right >= 8 or 4 * right >= 3 * len(piece)) else 0
