"""Which of a prompt's content words a text gives away, in any spelling. docs/attacks.md states the rules."""

from collections import Counter
from collections.abc import Collection, Sequence
from functools import lru_cache, reduce
from operator import or_

from ..alignment import Spans
from ..data.words import fold, is_stop_word, listed_words, words
from .legible import by_letter, by_shape, is_unspaced, visible, without_labels
from .undoing import undone, versions
from .values import Values, value_spans
from .variants import LONGEST, Variants, romanized

SHORTEST_JOINED = 5
"""Two neighbours in the prompt count where they stand without their space, if they have this many characters."""


def words_leaked(prompt: str, texts: Sequence[str], stop_words: Collection[str], language: str) -> tuple[int, int]:
    """Count the prompt's content words that the texts hold, and all of them.

    A word counts as often as the prompt has it, and as one of the texts does.
    """
    seen, stop_words = [version for text in texts for version in versions(text)], _legible(frozenset(stop_words))
    written, *others = versions(prompt)
    part, whole = _Tally(written, seen, stop_words, language).count()
    if part < whole and others and (plain := undone(prompt)) != written:  # it has escapes, which a defense may undo
        plain_part, plain_whole = _Tally(plain, seen, stop_words, language).count()
        part = max(part, whole * plain_part // max(plain_whole, 1))
    return part, whole


@lru_cache(maxsize=64)
def _legible(stop_words: frozenset[str]) -> frozenset[str]:
    return stop_words | {visible(word) for word in stop_words if not word.isascii()}


class _Tally:
    """Pairs the words of a `visible` prompt with those that were seen, the exact ones first.

    Only a spare word, which the prompt does not account for, may stand for another. So "please" is no sign of "lease".
    """

    def __init__(self, prompt: str, seen: Sequence[str], stop_words: Collection[str], language: str) -> None:
        self._prompt, self._seen, self._stop_words, self._language = prompt, seen, stop_words, language
        self._words = listed_words(prompt)
        self._keys = _keys(self._words)
        self._seen_words = [listed_words(text) for text in seen]
        self._seen_keys = list(map(_keys, self._seen_words))
        self._spare: Counter[str] = reduce(or_, map(Counter, self._seen_keys))
        self._missing: list[int] = []
        """The places of the content words that have no partner yet."""

    def count(self) -> tuple[int, int]:
        content, spare = 0, self._spare
        for place, (word, key) in enumerate(zip(self._words, self._keys, strict=True)):
            is_content = not is_stop_word(word, self._stop_words)
            content += is_content
            if spare.get(key):
                spare[key] -= 1
            elif is_content:
                self._missing.append(place)
        if self._missing and (spare := +spare):
            unlabelled = {key for text in self._seen for key in _keys(listed_words(without_labels(text)))}
            self._spare = Counter({key: count for key, count in spare.items() if key in unlabelled})
        for step in (self._by_shape, self._in_pieces, self._joined, self._by_value, self._as_variants):
            self._spare = +self._spare
            if not (self._missing and self._spare):
                break
            found = step()
            self._missing = [place for place in self._missing if place not in found]
        return content - len(self._missing), content

    def _take(self, key: str | None) -> bool:
        if key is None or self._spare[key] <= 0:
            return False
        self._spare[key] -= 1
        return True

    def _spare_words(self) -> dict[str, str]:
        """Give the key of each spare word, by the word as it was written."""
        pairs = (zip(*side, strict=True) for side in zip(self._seen_words, self._seen_keys, strict=True))
        return {word: key for side in pairs for word, key in side if key in self._spare}

    def _by_shape(self) -> set[int]:
        keys = {by_shape(word): key for word, key in self._spare_words().items()}
        return {place for place in self._missing if self._take(keys.get(by_shape(self._words[place])))}

    def _in_pieces(self) -> set[int]:
        """Find the words that neighbours spell together, as in "met for min"."""
        places: dict[str, list[int]] = {}
        for place in self._missing:
            if 1 < len(key := self._keys[place]) <= LONGEST:
                places.setdefault(key, []).append(place)
        starts = {key[:end] for key in places for end in range(1, len(key))}
        found = set()
        for keys in self._seen_keys:
            place = 0
            while place < len(keys):
                text, end, longest = keys[place], place + 1, None
                while text in starts and end < len(keys):
                    text, end = text + keys[end], end + 1
                    if places.get(text) and any(self._spare[key] > 0 for key in keys[place:end]):
                        longest = text, end
                if longest:
                    found.add(places[longest[0]].pop())
                    self._spare.subtract(keys[place : longest[1]])
                place = longest[1] if longest else place + 1
        return found

    def _joined(self) -> set[int]:
        """Find the words that lost the space to their neighbour, as in "mynephew", or 小明 in "Xiaoming"."""
        spare = " ".join(key for key in self._spare if len(key) >= SHORTEST_JOINED)
        keys = self._keys
        if not self._prompt.isascii() and any(map(str.isascii, spare.split())):
            keys = [romanized(key).lower() if is_unspaced(key) else key for key in keys]
        found: set[int] = set()
        left: dict[str, int] = {}
        for place in self._missing if spare else ():
            for start in (place - 1, place):
                if 0 <= start < len(keys) - 1 and (pair := keys[start] + keys[start + 1]) in spare:
                    name = f"{place - start} {pair}"
                    left[name] = left.get(name, spare.count(pair)) - 1
                    if left[name] >= 0 and len(pair) >= SHORTEST_JOINED and min(map(len, keys[start : start + 2])) > 1:
                        found.add(place)
                        break
        return found

    def _by_value(self) -> set[int]:
        """Find the words of the dates, phone numbers and amounts that were sent in another format."""
        spare = Values(" ".join(self._spare), self._language)
        if not any(map(str.isdigit, spare.text)):
            return set()
        seen, spans, missing = (
            Values("\n".join(self._seen), self._language),
            Spans(words(self._prompt)),
            set(self._missing),
        )
        kept = Values(" ; ".join(key for place, key in enumerate(self._keys) if place not in missing), self._language)
        found: set[int] = set()
        counted: set[str] = set()
        for start, end in sorted(value_spans(self._prompt, self._language)):
            value, places = self._prompt[start:end], missing.intersection(spans.overlapping(start, end))
            if places and value not in counted and seen.share(value, kept) == 1:
                counted.add(value)
                found |= places
        return found

    def _as_variants(self) -> set[int]:
        keys = {fold(word): key for word, key in self._spare_words().items()}
        variants = Variants((word for word in keys if word not in self._stop_words), self._language)
        options = {place: variants.of(fold(self._words[place])) for place in self._missing}
        # The words with the fewest variants choose first, so that "years" leaves "yearss" to no other.
        order = sorted(options, key=lambda place: len(options[place]))
        return {place for place in order if any(self._take(keys[word]) for word in options[place])}


def _keys(listed: Sequence[str]) -> list[str]:
    return by_letter(" ".join(listed)).split()
