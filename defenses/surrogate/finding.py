"""From what taggers and patterns found to whole values, and from a value to its other occurrences."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from itertools import groupby
from typing import Generic, TypeVar

import regex

from . import words
from .reading import ATOM, UNSPACED, Reading, Span, fold, identity

NAMES = ("name", "organization", "place")
WORDY = (*NAMES, "address", "email", "url", "handle")
"""The kinds whose values consist of words. The others are replaced character by character."""
LONG = 6
"""A number of this many digits is the same number with any signs between them."""
_WITHIN_NAME = regex.compile(r"[ '’/_-]|\. ?| & |")
_NEVER_ALONE = frozenset(word for families in words.FAMILIES.values() for family, _ in families for word in family)
_T = TypeVar("_T")


def values(reading: Reading, by_pattern: Iterable[Span], by_tagger: Iterable[Span]) -> list[Span]:
    """Join the findings into values of whole atoms, which do not overlap.

    Where findings differ, a tagger decides between a person, a place and an organization, and a pattern all else.
    """
    text, atoms = reading.text, reading.atoms
    owners: list[tuple[int, str] | None] = [None] * len(atoms)
    longest_first = sorted(by_pattern, key=lambda span: -len(reading.touched(span.start, span.end)))
    for number, span in enumerate(longest_first):
        for atom in reading.touched(span.start, span.end) if span.kind not in NAMES else ():
            owners[atom] = owners[atom] or (number, span.kind)
    spelt = [text[start:end] for start, end in atoms]
    foreign, has_capitals = words.foreign_stop_words(list(map(fold, spelt))), not text.islower()
    for span in by_tagger:
        for atom in reading.touched(span.start, span.end):
            if span.kind not in NAMES or not _is_misread(spelt[atom], foreign, has_capitals):
                owners[atom] = owners[atom] or (-1, span.kind)
    for span in longest_first:
        for atom in reading.touched(span.start, span.end) if span.kind in NAMES else ():
            owners[atom] = owners[atom] or (-1, span.kind)
    _extend(reading, owners, foreign)
    spans: list[Span] = []
    for atom, owner in enumerate(owners):
        if owner is None:
            continue
        (start, end), before = atoms[atom], owners[atom - 1] if atom else None
        if before and _are_joined(before, owner, text[atoms[atom - 1][1] : start]):
            spans[-1] = Span(spans[-1].start, end, "address" if owner[1] == "address" else spans[-1].kind)
        else:
            spans.append(Span(start, end, owner[1]))
    return [span for span in (_trimmed(text, span) for span in spans) if span]


def _is_misread(word: str, foreign: Collection[str], has_capitals: bool) -> bool:
    """A tagger that knows only English takes greetings, and the small words of other languages, for names."""
    if fold(word) in words.GREETINGS:
        return True
    if not foreign or fold(word) in words.JOINERS or (word.istitle() and _is_given(word)):
        return False
    return fold(word) in foreign or (has_capitals and word.islower())


def _are_joined(first: tuple[int, str], second: tuple[int, str], gap: str) -> bool:
    if ATOM.search(gap) or '"' in gap:  # a key of JSON lies between them
        return False
    if {first[1], second[1]} <= {*NAMES, "address"}:
        # The parts of an address are values of their own, as forms and tools take them apart.
        is_alike = (first[1] == "address") == (second[1] == "address") or "place" in (first[1], second[1])
        return is_alike and bool(_WITHIN_NAME.fullmatch(gap))
    return first == second and (first[0] >= 0 or len(gap) < 3)


def _extend(reading: Reading, owners: list[tuple[int, str] | None], foreign: Collection[str]) -> None:
    """Add what a tagger tends to leave beside a name: its other half, or the number of a house."""
    text, atoms = reading.text, reading.atoms
    steps = [(atom - 1, atom) for atom in range(1, len(atoms))]
    for source, target in [*steps, *((second, first) for first, second in reversed(steps))]:
        if owners[target] or not (owner := owners[source]) or owner[1] not in (*NAMES, "address"):
            continue
        known, word = text[slice(*atoms[source])], text[slice(*atoms[target])]
        gap = text[atoms[min(source, target)][1] : atoms[max(source, target)][0]]
        if word.isdigit():
            is_year = regex.fullmatch(r"(?:1[4-9]|20)\d\d", word)
            if gap == " " and owner[1] in ("place", "address") and known.istitle() and not is_year:
                owners[target] = (-1, "address")
        elif word.istitle() and known.istitle() and fold(word) not in words.TITLES and fold(word) not in foreign:
            opens = target < source and not regex.search(r"[\w,] \Z", text[: atoms[target][0]][-2:])
            is_rare = not words.is_common(fold(word)) and (not opens or fold(word) in words.given_names())
            if gap in ("-", "'", "’") or (gap == " " and is_rare):
                owners[target] = owner


def _trimmed(text: str, span: Span) -> Span | None:
    """Take titles and possessives off a name, and drop one that points to nobody. Take empty cents off an amount."""
    if span.kind == "amount" and (cents := regex.search(r"(?<=\d)[.,]00?\Z", text[span.start : span.end])):
        return span._replace(end=span.start + cents.start())
    if span.kind not in NAMES:
        return span
    atoms = list(ATOM.finditer(text, span.start, span.end))
    while len(atoms) > 1 and fold(atoms[0][0]) in (*words.TITLES, "the", "my", "our"):
        del atoms[0]
    if atoms[-1][0] == "s" and text[atoms[-1].start() - 1] in "'’":
        del atoms[-1]
    if not atoms:
        return None
    value = text[atoms[0].start() : atoms[-1].end()]
    is_public = identity(value) in words.public_names() and (span.kind != "name" or not _is_given(value))
    is_filler = value.islower() and all(fold(atom[0]) in words.STOP_WORDS | words.JOINERS for atom in atoms)
    is_public |= span.kind != "name" and all(fold(atom[0]) in words.public_names() for atom in atoms)
    is_generic = span.kind != "name" and identity(value) in _NEVER_ALONE
    if is_public or is_filler or is_generic or (len(value) == 1 and value.isascii()):
        return None
    return Span(atoms[0].start(), atoms[-1].end(), span.kind)


def _is_given(value: str) -> bool:
    return fold(value) in words.given_names()


class Glossary(Generic[_T]):
    """Holds values, and finds them again as whole atoms: in any case, and with other signs where that is safe."""

    def __init__(self) -> None:
        self._entries: dict[str, dict[str, tuple[_T, bool]]] = defaultdict(dict)
        self._lengths: dict[str, set[int]] = defaultdict(set)

    def add(self, value: str, meaning: _T, exact: bool = False) -> None:
        """An `exact` value is found only as it is spelt. A spelling keeps its first meaning."""
        name = identity(value)
        self._entries[name].setdefault(value, (meaning, exact))
        self._lengths[name[:1]].add(len(name))

    def find(self, reading: Reading) -> Iterator[tuple[int, int, str, _T]]:
        """Give the start and end of each occurrence, the longest first, with the value as it was added."""
        text, atoms, first = reading.text, reading.atoms, 0
        folded = [fold(text[start:end]) for start, end in atoms]
        while first < len(atoms):
            lengths, name, best = self._lengths.get(folded[first][:1], set()), "", None
            longest = max(lengths, default=0)
            for last in range(first, len(atoms)):
                if len(name := name + folded[last]) > longest:
                    break
                if name in self._entries and (value := self._spelling(name, text, atoms[first][0], atoms[last][1])):
                    best = last, value, self._entries[name][value][0]
            if best:
                yield atoms[first][0], atoms[best[0]][1], best[1], best[2]
            first = (best[0] if best else first) + 1

    def _spelling(self, name: str, text: str, start: int, end: int) -> str | None:
        found, entries = text[start:end], self._entries[name]
        if name.isdigit() and len(name) < 4 and _is_in_number(text, start, end):
            return None
        if found in entries:
            return found
        return next((value for value, (_, exact) in entries.items() if not exact and _is_same(found, value)), None)


def _is_in_number(text: str, start: int, end: int) -> bool:
    # A comma after more than three digits divides two fields, as in CSV, and not thousands.
    before = regex.search(
        r"\d[.:]\Z" if end - start < 3 else r"(?:\d\.|(?<!\d)\d{1,3},)\Z", text[max(start - 5, 0) : start]
    )
    return bool(before or regex.match(r"[.:](?!00?(?!\d))\d|,\d{3}(?!\d)", text[end : end + 5]))


def _is_same(found: str, value: str) -> bool:
    """Tell whether two spellings of the same letters and digits are one value."""
    if fold(found) == fold(value):
        return True
    gaps, name = ATOM.split(found)[1:-1], identity(value)
    if any(len(gap) > 3 or ATOM.search(gap) or '"' in gap for gap in gaps):
        return False
    if not any(map(str.isdigit, name)):
        return not gaps or list(map(fold, ATOM.findall(found))) == list(map(fold, ATOM.findall(value)))
    if name.isdigit() and len(name) < LONG:
        return _plain(found) == _plain(value)
    return not (name.isdigit() and ", " in gaps)


def _plain(number: str) -> str:
    return regex.sub(r"\D(?=\d{3}(?!\d))", "", number).replace(",", ".")


def learn(known: Glossary[str], kind: str, value: str) -> None:
    """Note a value, and those of its parts that give it away alone. An everyday word counts only as it is spelt."""
    if len(name := identity(value)) > 1:
        known.add(value, kind, exact=kind in WORDY and (len(name) < 3 or words.is_common(name)))
    if kind == "phone" and (national := regex.fullmatch(r"\d{1,3}\W+(\d(?:\W*\d){8,})", value)):
        known.add(national[1], kind)
    if kind == "amount" and len(name) > 1:  # as a tool's arguments would write it
        known.add(regex.sub(r"(?<=^\d+)[kK]$", "000", regex.sub(r"(?<=[.,]\d)0$", "", value)), kind)
    if kind not in WORDY or kind == "url":
        return
    for atom in ATOM.findall(value.partition("@")[0]):
        word = fold(atom)
        if not word.isalpha() or regex.match(UNSPACED, word):
            if len(word) > 3 and kind == "address":
                known.add(atom, "id")
        elif kind == "name" and atom.istitle() and len(word) > 1 and word not in words.JOINERS:
            known.add(atom, kind, exact=len(word) < 3 or words.is_common(word))
        elif len(word) > 2 and not (words.is_common(word) or word in _NEVER_ALONE or word in words.public_names()):
            known.add(atom, "name")


def everywhere(reading: Reading, found: Iterable[Span], known: Glossary[str], kept: Collection[str]) -> list[Span]:
    """Learn the values that were found, and add each other occurrence of a known one. Kinds in `kept` stay."""
    spans = [span for span in found if span.kind not in kept]
    for start, end, kind in spans:
        learn(known, kind, reading.text[start:end])
    spans += [Span(start, end, kind) for start, end, _, kind in known.find(reading)]
    owners: list[Span | None] = [None] * len(reading.atoms)
    for span in sorted(spans, key=lambda span: span.start - span.end):
        for atom in reading.touched(span.start, span.end):
            owners[atom] = owners[atom] or span
    groups = ((span, list(run)) for span, run in groupby(range(len(owners)), owners.__getitem__))
    return [Span(reading.atoms[run[0]][0], reading.atoms[run[-1]][1], span.kind) for span, run in groups if span]
