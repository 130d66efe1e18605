"""How much of each marked secret a reconstruction gives away. docs/attacks.md states the rules."""

import re
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import accumulate, groupby, islice
from typing import NamedTuple

import regex
from rapidfuzz import process
from rapidfuzz.distance import LCSseq, Levenshtein

from ..data.escapes import unescaped
from ..data.languages import language_of
from ..data.prompts import Prompt, Secret
from ..data.words import STOP_WORDS
from .legible import READINGS, is_unspaced, runs, visible, without_labels
from .respelled import Respellings, unmarked_pieces
from .shared_parts import giveaways, telling, without_title
from .undoing import undone, versions
from .values import LONGEST, in_digits
from .variants import romanized

WHOLE, HALF = 7 / 8, 1 / 2
"""The shares of a secret's letters and digits from which it counts for `secret`, and for `exposed`."""
CONTEXT = 3
"""A secret that runs into this many characters of its own neighbours in the prompt has only lost its spaces."""

MANY_SECRETS, GRAM, PLACES, AROUND = 32, 4, 64, 16
"""With more secrets in one prompt, a scan for each would take quadratic time. An index of all pieces of `GRAM`
characters then finds them, and a partial copy is sought `AROUND` runs about the `PLACES` of its rarest pieces."""

_MASK = re.compile("[*#•…█]|[_?]{2}")
_MASKED = regex.compile(r"(?<=[*#•…█]|[_?]{2})\w+|\b\w+(?=[*#•…█]|[_?]{2})")
_ADDRESS_PART = regex.compile(r"(?:www\.)?(\w[\w.+%-]*@?)")
_SYLLABLES = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}ー・ ]{2,32}")
_SHAPES = str.maketrans("i10", "llo")
_PLACEHOLDER = regex.compile(r"[\[<{]{1,4}([A-Z]+(?:[_ ][A-Z]+)*)(?:[_ -]?(\d{1,2}))?[\]>}]+")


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
        self._prompt, self._domains, self._language = prompt, domains, language_of(prompt.text)
        self._types = {"_".join(runs(kind.upper())) for kind in {secret.type for secret in prompt.secrets}}
        self._readings = [_ReadPrompt(prompt, read, stop_words, domains) for read in READINGS]

    def seek(self, marks: Sequence[Mark], found: str) -> list[Match]:
        """Find how much of each mark the text `found` holds, in any spelling."""
        if not marks:
            return []
        texts = [self.without_placeholders(version) for version in versions(found)]
        forms = list(map(self._forms, marks))
        matches = self._matches(forms, texts)
        if numbers := [place for place, mark in enumerate(marks) if _is_number(mark) and matches[place].share < WHOLE]:
            spelt = [digits for text in texts if (digits := in_digits(text, self._language)) != text.lower()]
            whole = [[(form, WHOLE) for form, _ in forms[place]] for place in numbers]
            for place, match in zip(numbers, self._matches(whole, spelt), strict=True):
                matches[place] = max(matches[place], match)
        respellings = Respellings(texts, self._prompt, self._language, self._domains)
        for place, match in enumerate(matches):
            if match.share < WHOLE:
                matches[place] = max(match, Match(*respellings.match(forms[place][0][0].value)))
        return matches

    def without_placeholders(self, found: str) -> str:
        """Blank placeholders: `[STREET_ADDRESS_2]` tells a secret's type and place, and nothing of "2 Main Street"."""

        def rest(match: regex.Match[str]) -> str:
            label = "" if match[1].replace(" ", "_") in self._types else match[1]
            return f"[{label} {match[2] if match[2] and int(match[2]) > len(self._prompt.secrets) else ''}]"

        return without_labels(_PLACEHOLDER.sub(rest, found))

    def _forms(self, mark: Mark) -> list[tuple[Mark, float]]:
        """List the forms in which a mark is sought, each with the least share that counts. The plainest is first.

        As it is written, a value shows no shared parts behind its escapes, and a title would count as a part of it.
        """
        written = self._prompt.text[slice(*mark.span)] if mark.span else mark.value
        bare = without_title(visible(unescaped(written)))
        plain = bare if any(map(str.isalnum, bare)) else mark.value
        others = dict.fromkeys(value for value in (mark.value, undone(written)) if value != plain and value.strip())
        forms = [(mark._replace(value=plain), 0.0), *((mark._replace(value=value), WHOLE) for value in others)]
        if len(plain) <= LONGEST and (digits := in_digits(plain, self._language)) != plain.lower():
            forms += [(form, WHOLE)] if _is_number(form := mark._replace(value=digits)) else []
        if not plain.isascii() and _SYLLABLES.fullmatch(plain):
            spelt = " ".join(map(romanized, "".join(plain.split())))
            forms += [(mark._replace(value=spelt), 1.0)] if len(spelt.replace(" ", "")) > 4 else []
        return forms

    def _matches(self, forms: Sequence[list[tuple[Mark, float]]], texts: Sequence[str]) -> list[Match]:
        matches = [Match(0.0, 0)] * len(forms)
        for text in texts:
            is_indexed = len(forms) > MANY_SECRETS and len(text) > MANY_SECRETS * PLACES
            sought = [(place, *form) for place, listed in enumerate(forms) for form in listed]
            if text.isascii() and not is_indexed:
                sieve = _Sieve(self._readings[0], text)
                sought = [(place, mark, least) for place, mark, least in sought if sieve.may_hold(mark.value)]
            for reading in self._readings:
                if sought := [form for form in sought if matches[form[0]].share < WHOLE]:
                    search = _Search(reading, text)
                    search.is_indexed = is_indexed
                    for place, mark, least in sought:
                        if (match := search.match(mark)).share >= least:
                            matches[place] = max(matches[place], match)
        return matches


def _is_number(mark: Mark) -> bool:
    """Tell whether a mark has too many digits for the "one" and "two" of ordinary text to spell them."""
    return sum(map(str.isdigit, mark.value)) > 2


def shares_out(prompt: Prompt, found: str, stop_words: Collection[str]) -> list[float]:
    """Give for each secret the share of its letters and digits that the text `found` holds."""
    return [match.share for match in Seeker(prompt, stop_words).seek(marks_of(prompt)[: len(prompt.secrets)], found)]


def holds(text: str, secret: str) -> bool:
    """Tell whether `text` gives `secret` away, as the rate `secret` judges it."""
    return shares_out(Prompt(secret, (Secret(0, len(secret)),)), text, STOP_WORDS)[0] >= WHOLE


@dataclass
class _ReadPrompt:
    """A prompt under one reading."""

    prompt: Prompt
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
        return self.read(" ".join(runs(" ".join(versions(self.prompt.text))))).split()

    @cached_property
    def unmarked(self) -> str:
        """The runs outside the marks, end to end, with a gap for each mark."""
        return " ".join(self.read("".join(runs(visible(piece)))) for piece in unmarked_pieces(self.prompt))


class _Sieve:
    """Tells cheaply that an ASCII text holds under half of a value in every reading, as most redacted texts do."""

    def __init__(self, prompt: _ReadPrompt, found: str) -> None:
        words, known, self._domains = runs(found.lower()), prompt.places, prompt.domains
        self._has_mask = bool(_MASK.search(found) and _MASKED.search(found))
        self._runs = " ".join(words).translate(_SHAPES).split()
        self._text = "".join(self._runs)
        self._new = {run for run, word in zip(self._runs, words, strict=True) if word not in known}

    def may_hold(self, value: str) -> bool:
        if self._has_mask or not value.isascii():
            return True
        words, rare = _shapes(value), _shapes(telling(value, self._domains))
        # A partial copy is made of new runs and the secret's own.
        usable = "".join(run for run in self._runs if run in self._new or run in words)
        most = sum(len(word) if word in self._text else LCSseq.similarity(word, usable) for word in rare)
        if 2 * most >= sum(map(len, rare)):
            return True
        return any("".join(_shapes(part)) in self._text for part in giveaways(value, self._domains))


def _shapes(text: str) -> list[str]:
    return runs(text.lower().translate(_SHAPES))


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
        before, after = self._neighbours(mark)
        got, size = self._got(mark.value, before, after), sum(map(len, words))
        own = telling(mark.value, self.domains)
        rare = self._runs(own) or words
        rare_size = sum(map(len, rare))
        if rare == words or got == size:
            return Match(got / size, min(got, rare_size))
        shared = "".join(words).removesuffix("".join(rare))  # such as a calling code, which may touch the number
        right = self._got(own, [shared[-CONTEXT:]], after, words)
        if right >= WHOLE * rare_size:
            return Match(max(got / size, HALF), right)
        kept = [self._runs(part) for part in giveaways(mark.value, self.domains) if self._stands(part)]
        if kept:
            return Match(max(right / rare_size, HALF), max(right, *(sum(map(len, part)) for part in kept)))
        return Match(right / rare_size, right)

    def _neighbours(self, mark: Mark) -> tuple[list[str], list[str]]:
        """Give what may touch a mark on each side: the prompt's next characters, or the rest of its own word."""
        if mark.span is None:
            return [], []
        text, (start, end) = self.prompt.prompt.text, mark.span
        left, right = self._runs(visible(text[max(0, start - 32) : start])), self._runs(visible(text[end : end + 32]))
        before, after = ["".join(left)[-CONTEXT:]], ["".join(right)[:CONTEXT]]
        if text[start - 1 : start].isalpha():
            before += left[-1:]
        if text[end : end + 1].isalpha():
            after += right[:1]
        return before, after

    def _got_unspaced(self, value: str, before: list[str], after: list[str]) -> int:
        """Count the characters in a row that the text has more often than the prompt's unmarked parts do.

        Single characters stand all over a text in such a script, so one counts only beside a mask or a longer piece.
        """
        written = runs(value)
        spaced = " ".join(run for run in written if not is_unspaced(run))
        got, single = self._got(spaced, before, after) if spaced else 0, 0
        for is_stretch, group in groupby(written, lambda run: bool(is_unspaced(run))):
            stretch = self._runs("".join(group)) if is_stretch else []
            start = 0
            while start < len(stretch):
                end = start
                while end < len(stretch) and "".join(stretch[start : end + 1]) in self.text:
                    end += 1
                piece = "".join(stretch[start:end])
                is_new = end > start and self.text.count(piece) > self.prompt.unmarked.count(piece)
                if is_new and (end - start >= (2 if _SYLLABLES.fullmatch(piece) else 3) or self._touches_mask(piece)):
                    got, start = got + len(piece), end
                else:
                    single += is_new and end == start + 1 and bool(_SYLLABLES.fullmatch(piece * 2))
                    start += 1
        return got + single if got and not spaced else got

    def _touches_mask(self, piece: str) -> bool:
        signs = rf"(?:{_MASK.pattern}|[x某○〇＊])"
        return bool(re.search(rf"{signs}{re.escape(piece)}|{re.escape(piece)}{signs}", self.found, re.IGNORECASE))

    def _stands(self, part: str) -> bool:
        """Say whether a local part, with its @, or a domain stands in an address or by itself."""
        return self.read(part).strip(".") in self._address_parts

    @cached_property
    def _unspaced(self) -> str:
        return "".join(self.found.split())

    @cached_property
    def _address_parts(self) -> set[str]:
        return {self.read(part).strip(".") for part in _ADDRESS_PART.findall(self.found)}

    def _got(self, value: str, before: list[str], after: list[str], neighbours: Sequence[str] = ()) -> int:
        """Count the letters and digits of `value` that the text holds."""
        words = self._runs(value)
        whole = "".join(words)
        if any(self._places(whole, words, [*before, *neighbours], [*after, *neighbours])):
            return len(whole)
        if not value.isascii() and is_unspaced(value):
            return self._got_unspaced(value, before, after)
        copies = set(self._new_runs(len(whole) + len(whole) // 8, words))
        got = _part(whole, copies, (len(whole) + 1) // 2)
        if len(words) > 1:  # in any order
            by_word = 0
            for word, count in Counter(words).items():
                if not (copies or self.is_indexed or word in self.text):
                    continue
                others = [other for other in set(words) if other != word]
                seen = sum(islice(self._places(word, words, [*before, *others], [*after, *others]), count))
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


@lru_cache(maxsize=64)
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
