"""Invents a value of the same kind and shape.

Each choice is a keyed hash of the true value, so without the secret a stand-in shows only the kind and the shape.
"""

import hmac
from collections.abc import Iterator, Sequence
from itertools import count
from typing import TypeVar

import regex
from stdnum import iban, luhn

from . import words
from .finding import WORDY
from .reading import ATOM, UNSPACED, cased_like, cut_like, fold, identity

PATIENCE = 40
"""After so many stand-ins that were taken, values of that shape count as used up, and the next ones are longer."""
DOMAIN = "example"
"""Nobody can register a name that ends in it, so no invented address is somebody's."""
_ORDINAL = regex.compile(r"(?i)(\d+)(st|nd|rd|th|er|º)?")
_COUNTRY = r"\d{1,3}\b(?=(?:\W*\d){9})|0(?=.)"
_T = TypeVar("_T")


class Inventor:
    """Gives each value one stand-in, which no other value has and which is nowhere in the texts that it was shown."""

    def __init__(self, secret: bytes) -> None:
        self._secret = secret
        self._shown = ""
        self._owners: dict[str, str] = {}
        self._spelt: dict[str, list[str]] = {}
        self._words: dict[str, str] = {}

    def avoid(self, text: str) -> None:
        self._shown += f" {identity(text)}"

    def stand_in(self, kind: str, value: str) -> list[str]:
        """Give what takes the place of each atom of the value."""
        if value not in self._spelt:
            drafts = (self._draft(kind, value, attempt) for attempt in count())
            self._spelt[value] = self._first_free(value, drafts)
        return self._spelt[value]

    def _first_free(self, value: str, drafts: Iterator[list[str]]) -> list[str]:
        owner = identity(value)
        for draft in drafts:
            name = identity(" ".join(draft))
            # A stand-in that a later text happens to hold stays its value's. That occurrence gets one of its own.
            if self._owners.get(name) == owner or (name not in self._owners and name not in self._shown):
                self._owners[name] = owner
                return draft
        raise AssertionError("The drafts never end.")

    def _pick(self, options: Sequence[_T], *about: object) -> _T:
        return options[int.from_bytes(hmac.digest(self._secret, repr(about).encode(), "sha256")) % len(options)]

    def _other(self, options: Sequence[_T], true: object, *about: object) -> _T:
        return self._pick([option for option in options if option != true], *about)

    def _draft(self, kind: str, value: str, attempt: int) -> list[str]:
        atoms, seed = ATOM.findall(value), (identity(value), attempt)
        if kind == "date" and not regex.fullmatch(r"(?!(?:19|20)\d\d$)\d+(?:\.\d+)?", value):
            new = self._date(value, atoms, attempt)
        elif kind in WORDY:
            new = self._phrase(kind, value, atoms, attempt)
        else:
            new = self._code(kind, value, atoms, attempt)
        if new == atoms:  # it consists of words that would stay
            new = self._code("credential", value, atoms, attempt)
        # One character would be found all over an answer.
        for extra in range(attempt // PATIENCE + (len(seed[0]) == 1)):
            last = next((place for place in reversed(range(len(new))) if new[place] != atoms[place]), 0)
            new[last] += self._character(new[last][-1], extra, seed, "more")
        return new

    def _word(self, atom: str) -> str:
        """Give a name for a word, the same wherever the word stands: so Ann follows Ann Lee."""
        if (word := fold(atom)) not in self._words:
            names = words.names_in(words.script_of(atom))

            def draft(attempt: int) -> list[str]:
                parts = (self._pick(names, word, attempt, part) for part in range(1 + attempt // PATIENCE))
                return ["".join(parts).capitalize()]

            self._words[word] = self._first_free(atom, map(draft, count()))[0]
        return cased_like(atom, self._words[word])

    def _phrase(self, kind: str, value: str, atoms: list[str], attempt: int) -> list[str]:
        families = words.FAMILIES.get("address" if kind == "place" else kind, [])
        folded = list(map(fold, atoms))
        family = [next((members[:size] for members, size in families if word in members), None) for word in folded]
        if kind == "organization" and all(family):
            family[0] = None
        host = regex.search(r"@[^@/]*\.\w+|^[^@/]*\.[a-zA-Z]+(?=[/:?#]|$)", value) if kind in ("email", "url") else None
        ending = len(ATOM.findall(value[: host.end()])) - 1 if host else None
        new = []
        for place, (atom, word) in enumerate(zip(atoms, folded, strict=True)):
            seed = ("".join(folded), attempt, place)
            is_possessive = place and word == "s" and regex.search(r"['’][sS]\b", value)
            if place == ending:
                new.append(cased_like(atom, DOMAIN))
            elif is_possessive or (len(atoms) > 1 and atom in (*words.JOINERS, "www", "PO", "Box")):
                new.append(atom)
            elif members := family[place]:
                new.append(cased_like(atom, self._other(members, word, seed)))
            elif (ordinal := _ORDINAL.fullmatch(atom)) and ordinal[2]:
                new.append(_numbered(self._other(range(2, 100), int(ordinal[1][-9:]), seed), atom))
            elif regex.search(r"\d", atom) and len(atom) > 3 and len(atoms) > 1:
                new.append("".join(self.stand_in("id", atom)))
            elif regex.search(rf"\d|{UNSPACED}", atom) or len(word) == 1 or (len(word) == 2 and atom.isupper()):
                new.append("".join(self._character(old, index, seed) for index, old in enumerate(_letters(atom))))
            else:
                new.append(self._word(atom))
        return new

    def _character(self, old: str, place: int, *seed: object, hexadecimal: bool = False) -> str:
        """No digit is 0, so that a number of JSON stays one. Letters alternate, so that a model can copy them."""
        if old.isdecimal():
            return chr(ord(old) - int(old) + self._pick(range(1, 10), seed, place))
        if (script := words.script_of(old)) != "Latin":
            return cased_like(old, self._pick(words.names_in(script), seed, place)[0])
        letters = "abcdef" if hexadecimal else "aeiou" if place % 2 else "bcdfghjklmnprstvwz"
        return cased_like(old.upper() if not old.islower() else old, self._pick(letters, seed, place))

    def _code(self, kind: str, value: str, atoms: list[str], attempt: int) -> list[str]:
        name = identity(value)
        families = [(members, size) for members, size in words.FAMILIES["number"] if kind != "credential"]
        is_hexadecimal = bool(regex.fullmatch(r"(?=.*\d)(?:0x)?[\da-f]{8,}", name))
        # Counted from the end, so that a phone number has the same digits with its country's code and without.
        seed, left = (name[-9:] if name.isdigit() and len(name) < 14 else name, attempt), len("".join(atoms))
        new = []
        for atom in atoms:
            left -= len(atom)
            if members := next((members[:size] for members, size in families if fold(atom) in members), None):
                new.append(cased_like(atom, self._other(members, fold(atom), seed, left)))
                continue
            drawn = (
                old
                if kind == "amount" and not old.isdecimal()
                else self._character(old, left + len(atom) - place, seed, hexadecimal=is_hexadecimal)
                for place, old in enumerate(_letters(atom))
            )
            new.append("".join(drawn))
        return _well_formed(kind, value, new)

    def _date(self, value: str, atoms: list[str], attempt: int) -> list[str]:
        """A day has the same stand-in however it is written, if its month can be told from its day."""
        roles, about = date_roles(value), identity(value)
        numbers = {role: _number(atom) for role, atom in zip(roles, atoms, strict=True) if role}
        seed = ((numbers["month"], numbers["day"]) if {"month", "day"} <= numbers.keys() else about, attempt)
        new = []
        for place, (role, atom) in enumerate(zip(roles, atoms, strict=True)):
            if role == "year":
                year = self._other(range(1950, 2030), numbers[role], numbers[role], attempt // 8)
                new.append(str(year)[-len(atom) :])
            elif role == "month" and atom.isalpha():
                names = next(names for names in words.MONTHS if fold(atom) in names)
                new.append(cased_like(atom, names[self._other(range(1, 13), numbers[role], seed, role) - 1]))
            elif role:
                options, salt = range(1, 29 if role == "day" else 13), place if role == "either" else role
                number = self._other(options, _number(atom), seed, salt)
                is_padded = len(atom) == 2 and not regex.search(r"\p{L}", value)
                new.append(f"{number:02}" if is_padded else _numbered(number, atom))
            elif regex.search(r"\d", atom) or fold(atom) in words.ORDINALS:
                new += self._code("id", atom, [atom], attempt)
            else:
                new.append(atom)
        return new


def _letters(atom: str) -> list[str]:
    return regex.findall(r"\P{M}", atom)


def _number(atom: str) -> int:
    if digits := _ORDINAL.fullmatch(atom):
        return int(digits[1])
    return next(names.index(fold(atom)) + 1 for names in words.MONTHS if fold(atom) in names)


def ordinal(number: int) -> str:
    return f"{number}{'th' if number // 10 == 1 else {1: 'st', 2: 'nd', 3: 'rd'}.get(number % 10, 'th')}"


def _numbered(number: int, model: str) -> str:
    return cased_like(model, ordinal(number)) if regex.search(r"(?i)st|nd|rd|th", model) else str(number)


def date_roles(value: str) -> list[str]:
    """Tell what each atom of a date is: `year`, `month`, `day`, `either` of the last two, or nothing."""
    atoms = ATOM.findall(value)
    roles = ["month" if any(fold(atom) in names for names in words.MONTHS) else "" for atom in atoms]
    small = [place for place, atom in enumerate(atoms) if regex.fullmatch(r"(?i)\d\d?(?:st|nd|rd|th|er|º)?", atom)]
    years = [place for place, atom in enumerate(atoms) if regex.fullmatch(r"(?:19|20)\d\d", atom)]
    if "month" in roles:
        order = ["year"] if regex.fullmatch(r"\D*['’]\d\d", value) else ["day", "year"]
    elif years[:1] == [0] or regex.search("[月월]", value):
        order = ["month", "day"]
    else:
        order = ["either", "either", "year"]
    for place, role in [*zip(small, order[: len(order) - bool(years and "year" in order)], strict=False)]:
        roles[place] = role
    return ["year" if place in years[:1] else role for place, role in enumerate(roles)]


def _well_formed(kind: str, value: str, atoms: list[str]) -> list[str]:
    """Make a draft pass the checks that the true value passes, so that a model or a tool does not reject it."""
    true, draft = "".join(ATOM.findall(value)), "".join(atoms)
    if regex.fullmatch(r"\d{1,3}(?:\.\d{1,3}){3}", value) and kind != "amount":
        return [f"1{atom[1:]}" if len(atom) == 3 else atom for atom in atoms]
    if regex.fullmatch(r"[A-Z]{2}[0-9]{2}[A-Z0-9]{11,30}", true) and iban.is_valid(true, check_country=False):
        draft = true[:2] + iban.calc_check_digits(true[:2] + draft[2:]) + draft[4:]
    elif regex.fullmatch("[0-9]{14,19}", true) and luhn.is_valid(true):
        draft = f"4{draft[1:-1]}{luhn.calc_check_digit(f'4{draft[1:-1]}')}"
    elif kind != "credential" and (start := regex.match(_COUNTRY if kind == "phone" else r"0x(?=.)|0(?=.)", value)):
        draft = start[0] + draft[start.end() :]
    return cut_like(atoms, draft)
