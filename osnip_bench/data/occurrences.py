"""Find a value in a prompt, whatever its letter case, white space, apostrophes and form of accents."""

import re
import unicodedata
from collections import defaultdict

_GRAM = 4


def holds(prompt: str, value: str) -> bool:
    return _pattern(value).search(prompt) is not None


class Occurrences:
    """Finds values in one prompt. With `is_indexed`, a value is tried only where its rarest few characters stand."""

    def __init__(self, prompt: str, is_indexed: bool) -> None:
        self._prompt, key = prompt, _key(prompt) if is_indexed else ""
        self._offsets = [offset for offset, letter in enumerate(prompt) if not letter.isspace()] if key else []
        self._places: dict[str, list[int]] = defaultdict(list)
        for place in range(len(key)):
            self._places[key[place : place + _GRAM]].append(place)

    def of(self, value: str) -> list[tuple[int, int]]:
        """Return the spans of `value`, from left to right and without overlap."""
        pattern, keys = _pattern(value), list(map(_key, _forms(value))) if self._places else [""]
        if min(map(len, keys)) < _GRAM:
            return [match.span() for match in pattern.finditer(self._prompt)]
        starts: set[int] = set()
        for key in keys:
            grams = ((shift, self._places[key[shift : shift + _GRAM]]) for shift in range(len(key) - _GRAM + 1))
            shift, places = min(grams, key=lambda gram: len(gram[1]))
            starts.update(self._offsets[place - shift] for place in places if place >= shift)
        spans: list[tuple[int, int]] = []
        for start in sorted(starts):
            if (not spans or start >= spans[-1][1]) and (match := pattern.match(self._prompt, start)):
                spans.append(match.span())
        return spans


def _key(text: str) -> str:
    """Give one character for each that is not white space. Those that `_pattern` takes for equal get the same."""
    return "".join(letter.lower()[0].upper()[0] for letter in "".join(text.split())).replace("’", "'")


def _forms(value: str) -> list[str]:
    return list(dict.fromkeys([value, unicodedata.normalize("NFD", value), unicodedata.normalize("NFC", value)]))


def _pattern(value: str) -> re.Pattern[str]:
    # An editor may change a line break, a space or an apostrophe in the prompt and not in its marks.
    spellings = (r"\s+".join(map(re.escape, form.split())) or "(?!)" for form in _forms(value))
    return re.compile(re.sub("['’]", "['’]", "|".join(spellings)), re.IGNORECASE)
