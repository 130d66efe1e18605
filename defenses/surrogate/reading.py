"""A text as its reader sees it: with JSON's escapes read, and cut into atoms, which are runs of letters and digits.

Only atoms are ever replaced. Every sign stays where it is, so JSON, CSV and code keep their structure.
"""

import json
import unicodedata
from bisect import bisect_left, bisect_right
from itertools import accumulate
from typing import NamedTuple

import regex

from osnip_bench import Edit

UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー]"
"""In these scripts a name touches the words around it, so each character is an atom."""
ATOM = regex.compile(
    rf"(?V1)[{UNSPACED}&&\p{{L}}]\p{{M}}*|\d\d(?=T\d\d:)"
    rf"|[[\p{{L}}\p{{N}}]--{UNSPACED}][[\p{{L}}\p{{M}}\p{{N}}]--{UNSPACED}]*"
)
_JSON = regex.compile(r'"\s*:\s*[-"\\\d\[{tfn]|\A\s*\[?\s*"')
_ESCAPE = regex.compile(r'\\u[dD][89abAB]\p{AHex}{2}\\u[dD][c-fC-F]\p{AHex}{2}|\\u\p{AHex}{4}|\\["\\/bfnrt]')
_STRUCTURE = regex.compile(
    r'(?<=(?:\{|(?:["\d\]}]|true|false|null)\s*,)\s*)"[^"\n]*"(?=\s*:\s*(?:[-"\d\[{]|true|false|null))'
    r'|(?<=(?:"\s*:|[,\[])\s*)(?:true|false|null|-?\d(?:\.\d+)?[eE][-+]?\d{1,3})(?=\s*[,\]}])'
)
_DEEPEST = 3


class Span(NamedTuple):
    """The characters `[start:end]` hold a value of that kind."""

    start: int
    end: int
    kind: str


def fold(text: str) -> str:
    return text.lower() if text.isascii() else unicodedata.normalize("NFKC", text).casefold()


def identity(value: str) -> str:
    """Give what is left of a value without its case and its signs."""
    return "".join(map(fold, ATOM.findall(value)))


def with_atoms(value: str, atoms: list[str]) -> str:
    """Put other atoms between the signs of `value`."""
    rest = iter(atoms)
    return ATOM.sub(lambda _: next(rest), value)


def cut_like(atoms: list[str], characters: str) -> list[str]:
    """Cut `characters` into pieces as long as the atoms."""
    return [characters[end - len(atom) : end] for atom, end in zip(atoms, accumulate(map(len, atoms)), strict=True)]


def cased_like(model: str, word: str) -> str:
    return word.upper() if model.isupper() else word.lower() if model.islower() else word[:1].upper() + word[1:]


class Reading:
    """Holds the `text` that a raw text stands for, and its `atoms`, without those of JSON's keys and literals."""

    def __init__(self, raw: str) -> None:
        self.raw = self.text = raw
        self._offsets = list(range(len(raw) + 1))
        fixed: set[int] = set()
        if _JSON.search(raw):
            for _ in range(_DEEPEST):
                # Keys are looked for at each depth, as a quote that was escaped may hide them afterwards.
                fixed |= self._structure()
                holds_json = '\\":' in self.text
                self._unescape()
                if not holds_json:
                    break
        self.atoms = [atom.span() for atom in ATOM.finditer(self.text) if self._offsets[atom.start()] not in fixed]
        self._starts, self._ends = [start for start, _ in self.atoms], [end for _, end in self.atoms]

    def touched(self, start: int, end: int) -> range:
        """Give the numbers of the atoms that overlap `[start:end]`."""
        return range(bisect_right(self._ends, start), bisect_left(self._starts, end))

    def raw_span(self, start: int, end: int) -> tuple[int, int]:
        return self._offsets[start], self._offsets[end]

    def raw_atoms(self, start: int, end: int) -> list[tuple[int, int]]:
        return [self.raw_span(*atom.span()) for atom in ATOM.finditer(self.text, start, end)]

    def edits(self, start: int, end: int, atoms: list[str]) -> list[Edit]:
        """Edit the raw text so that the atoms of `[start:end]` are these."""
        return [Edit(*span, atom) for span, atom in zip(self.raw_atoms(start, end), atoms, strict=True)]

    def _structure(self) -> set[int]:
        if not (opening := regex.search(r"[\[{]", self.text)):
            return set()
        matches = (found for found in _STRUCTURE.finditer(self.text) if found.start() > opening.start())
        return {self._offsets[place] for found in matches for place in range(*found.span())}

    def _unescape(self) -> None:
        pieces: list[str] = []
        offsets: list[int] = []
        position = 0
        for found in _ESCAPE.finditer(self.text):
            character = json.loads(f'"{found[0]}"')
            pieces += [
                self.text[position : found.start()],
                "\ufffd" if "\ud800" <= character <= "\udfff" else character,
            ]
            offsets += self._offsets[position : found.start() + 1]
            position = found.end()
        self.text, self._offsets = "".join([*pieces, self.text[position:]]), offsets + self._offsets[position:]
