"""The way back: from each stand-in, and from the forms that a model may give it, to the true value."""

from collections.abc import Iterator

import regex

from osnip_bench import Edit

from . import words
from .finding import WORDY, Glossary
from .reading import ATOM, Reading, cased_like, cut_like, fold, identity, with_atoms
from .stand_ins import DOMAIN, date_roles, ordinal

_LONGEST_PART = 4


class Restorer:
    """Holds what each stand-in stands for. It needs no key."""

    def __init__(self) -> None:
        self.glossary: Glossary[tuple[str, str]] = Glossary()
        """Gives a stand-in's kind and its true value."""

    def note(self, pairs: list[tuple[str, str, str]]) -> None:
        """Note each (kind, true value, stand-in) of a text. A whole value goes before a part that is spelt alike."""
        for kind, value, stand_in in pairs:
            self.glossary.add(stand_in, (kind, value), exact=len(stand_in) < 3)
        for kind, value, stand_in in pairs:
            for part, sent in _other_forms(kind, value, stand_in):
                self.glossary.add(sent, (kind, part))

    def restore(self, answer: str) -> str:
        """Replace in one pass, so that a true value is never taken for a stand-in."""
        reading, pieces, position = Reading(answer), [], 0
        for start, end, stand_in, (kind, value) in self.glossary.find(reading):
            true = _as_written(reading.text[start:end], stand_in, kind, value)
            fits = len(atoms := ATOM.findall(true)) == len(reading.raw_atoms(start, end))
            for edit in reading.edits(start, end, atoms) if fits else [Edit(*reading.raw_span(start, end), true)]:
                pieces += [answer[position : edit.start], edit.text]
                position = edit.end
        return "".join([*pieces, answer[position:]])


def _as_written(found: str, stand_in: str, kind: str, value: str) -> str:
    """Write the true value as the answer wrote its stand-in. A code keeps its own case, which may matter."""
    written, sent, true = (ATOM.findall(text) for text in (found, stand_in, value))
    if list(map(fold, written)) == list(map(fold, sent)):
        if len(true) != len(sent) or kind not in WORDY:
            return value
        rows = zip(written, sent, true, strict=True)
        return with_atoms(found, [atom if new == old else _recased(new, atom) for new, old, atom in rows])
    if len("".join(written)) == len("".join(true)):
        return with_atoms(found, cut_like(written, "".join(true)))
    return "".join(true) if len(written) == 1 else value


def _recased(model: str, word: str) -> str:
    return cased_like(model, word.lower() if word.isupper() else word)


def _other_forms(kind: str, value: str, stand_in: str) -> Iterator[tuple[str, str]]:
    """Give (true, sent) for each part that an answer may use alone, and for a date's other spellings."""
    true, sent = list(ATOM.finditer(value)), list(ATOM.finditer(stand_in))
    if len(true) != len(sent):
        return

    def part(first: int, last: int) -> tuple[str, str]:
        return value[true[first].start() : true[last].end()], stand_in[sent[first].start() : sent[last].end()]

    if kind == "date":
        yield from zip(_spellings(value), _spellings(stand_in), strict=False)
    elif kind in WORDY:
        telling = [_is_telling(old[0], new[0]) for old, new in zip(true, sent, strict=True)]
        for first in range(len(true)):
            for last in range(first, min(first + _LONGEST_PART, len(true))):
                if any(telling[first : last + 1]):
                    yield part(first, last)
    elif kind != "amount" and len(identity(value)) > 9 and identity(value).isdigit():
        if len(true) > 1 and len(identity(part(1, -1)[1])) > 6:  # a phone number without its first code
            yield part(1, -1)
        if len(identity(value)) > 13:  # "the card ending in"
            yield identity(value)[-4:], identity(stand_in)[-4:]


def _is_telling(true: str, sent: str) -> bool:
    """Tell whether an atom was invented, and is too rare for an answer to hold it by chance."""
    is_listed = any(fold(sent) in members for families in words.FAMILIES.values() for members, _ in families)
    return len(sent) > 3 and sent != true and fold(sent) != DOMAIN and not is_listed


def _spellings(date: str) -> list[str]:
    """Spell a date in the usual English ways, if its day and its month can be told apart."""
    fields = dict(zip(date_roles(date), ATOM.findall(date), strict=True))
    if not {"day", "month"} <= fields.keys():
        return []
    word, day = fold(fields["month"]), int(regex.sub(r"\D", "", fields["day"]))
    month = next((names.index(word) + 1 for names in words.MONTHS if word in names), 0) or int(word)
    if not 1 <= month <= 12:
        return []
    forms = [
        form
        for name in (words.MONTHS[0][month - 1].title(), words.MONTHS[1][month - 1].title())
        for number in (day, ordinal(day))
        for form in (f"{name} {number}", f"{number} {name}", f"{number} of {name}")
    ]
    if len(year := fields.get("year", "")) == 4:
        forms += [*(f"{form}, {year}" for form in forms), f"{year}-{month:02}-{day:02}"]
    return forms
