"""What one prompt shows of chance: how easily each match could be luck, and what took the other secrets' places.

Only a whole run can tell luck from a leak, so this leaves notes in the prompt's sample. `confirming.py` reads them.
"""

import math
import unicodedata
import zlib
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

from rapidfuzz.distance import LCSseq, Postfix, Prefix

from .._internal.storage import digest
from ..alignment import Rewrite, Spans
from ..data.decoys import decoys
from ..data.prompts import Prompt
from ..keys import seeded_generator
from ..model.tokenizer import Tokenizer
from .elsewhere import Elsewhere, Holder
from .legible import by_letter, runs, visible
from .recovery import Ratio, Reconstruction, Truth
from .respelled import unmarked_pieces
from .secrets import HALF, WHOLE, Mark, Match, marks_of
from .shared_parts import telling

CONFIRMED = ("secret_confirmed", "exposed_confirmed", "exposed_maskable")
"""The rates that limits read."""
NOTE = "note"
"""The values of a sample under this name serve the end of the run, and never reach a record."""
POOLED, DRAWN = 256, 24
"""The most values of one type that serve as decoys for each other, and the decoys drawn for a partial match."""
LONG, LONGEST_WORD = 2e-9, 15
"""A secret is long if random characters would spell it less often than this, as with nine digits.

One plain word may be a single token, so it is long only with more characters than this.
"""
RANDOM_WORD, VARIANTS = 1e-4, 10
"""How often a random token, or a word that a language model invents, matches a given word; and how many times more
often it matches one of its variants."""
_ELSEWHERE = f"{NOTE}/elsewhere/"


@dataclass(frozen=True)
class Note:
    """Says how easily one secret's match could be chance. Every field is a number, as a sample holds nothing else."""

    share: float = 0
    """How much of it got out, if that is at least half."""
    maskable: float = 0
    """1 if a perfect mask of the marked spans would have hidden it."""
    by_stand_in: float = 0
    """The chance that a random value of its shape matches as well."""
    by_noise: float = 0
    """The chance that as many random words match as well."""
    replacement: float = 0
    """A short hash of what stands in its place, if that has wrong characters. It tells a mask from a draw."""
    same_shape: float = 0
    """1 if that replacement has the secret's shape."""
    decoys_whole: float = 0
    decoys_half: float = 0
    """The share of the decoys that the replacement would give away whole, and at least half."""
    dismissed: float = 0
    """How much of it the plain rates counted, if that is only its format or a filled mask."""


def read_notes(values: dict[str, Ratio]) -> dict[int, Note]:
    """Read a sample's notes, by the secret's number in its prompt."""
    fields: dict[int, dict[str, float]] = defaultdict(dict)
    for name, (number, _) in values.items():
        kind, *rest = name.split("/")
        if kind == NOTE and len(rest) == 2:
            fields[int(rest[0])][rest[1]] = number
    return {place: Note(**numbers) for place, numbers in fields.items()}


def read_holders(values: dict[str, Ratio]) -> list[Holder]:
    """Read which secrets of other rows a sample's text held."""
    notes = ((name.split("/")[2:], chance) for name, (chance, _) in values.items() if name.startswith(_ELSEWHERE))
    return [Holder(int(row), int(start), int(end), chance) for (row, start, end), chance in notes]


class Pool:
    """Holds the secrets of all the data. Each is sought in the other rows, and they are decoys for each other."""

    def __init__(self, prompts: Sequence[Prompt], domains: Collection[str]) -> None:
        self.elsewhere = Elsewhere(prompts, domains)
        values: dict[str, set[tuple[str, ...]]] = defaultdict(set)
        for prompt in prompts:
            for mark in marks_of(prompt):
                values[mark.type].add(tuple(_words(mark.value, domains)))
        self._sizes = {kind: min(len(pool), POOLED) for kind, pool in values.items()}
        self._with_word: dict[tuple[str, str], list[tuple[str, ...]]] = defaultdict(list)
        for kind, pool in values.items():
            for value in sorted(pool, key=digest)[:POOLED]:
                for word in set(value):
                    self._with_word[kind, word].append(value)

    def matched(self, kind: str, words: Sequence[str]) -> tuple[float, float]:
        """Find the share of the decoys that `words` hold whole, and the share that they hold at least half of."""
        got: Counter[tuple[str, ...]] = Counter()
        for word, count in Counter(words).items():
            for value in self._with_word.get((kind, word), ()):
                got[value] += len(word) * min(count, value.count(word))
        shares = [right / sum(map(len, value)) for value, right in got.items()]
        size = self._sizes.get(kind, 1)
        return sum(share >= WHOLE for share in shares) / size, sum(share >= HALF for share in shares) / size


def chance_notes(
    truth: Truth, found: Reconstruction, matches: Sequence[Match], pool: Pool, tokenizer: Tokenizer | None
) -> dict[str, Ratio]:
    """Describe each secret of one prompt, as values for its sample."""
    reading = _Reading(truth, found, tokenizer)
    values: dict[str, Ratio] = {}
    out = [place for place, match in enumerate(matches) if match.share >= HALF]
    under_mask = dict(zip(out, reading.under_mask([truth.marks[place] for place in out]), strict=True))
    for place, (mark, match) in enumerate(zip(truth.marks, matches, strict=True)):
        if place in under_mask:
            note = reading.note(mark, match, under_mask[place].share < HALF)
        else:
            note = reading.replacement(mark, pool)
        values |= {f"{NOTE}/{place}/{name}": (float(number), 1.0) for name, number in vars(note).items() if number}
    for holder in pool.elsewhere.seek(truth.prompt, found.text):
        values[f"{_ELSEWHERE}{holder.row}/{holder.start}/{holder.end}"] = holder.chance, 1.0
    return values


class _Reading:
    def __init__(self, truth: Truth, found: Reconstruction, tokenizer: Tokenizer | None) -> None:
        self.truth, self.found, self.tokenizer = truth, found, tokenizer

    def under_mask(self, marks: Sequence[Mark]) -> list[Match]:
        """Seek the marks in the prompt with every marked span masked."""
        if not marks:
            return []
        masked = " [] ".join(unmarked_pieces(self.truth.prompt))
        return self.truth.seeker.seek(marks, masked)

    def note(self, mark: Mark, match: Match, maskable: bool) -> Note:
        """Describe a secret of which at least half got out."""
        words = _words(mark.value, self.truth.domains)
        value, is_whole = "".join(words), match.share >= WHOLE
        odds = list(map(_odds, value))
        is_word = len(runs(mark.value)) == 1 and value.isalpha()
        is_long = len(mark.value) > LONGEST_WORD or (not is_word and math.prod(odds) < LONG)
        if not value or (is_long and match.share == 1):
            return Note(match.share, maskable)
        in_place = self._in_place_of(mark)
        copy, right = "".join(_words(in_place, self.truth.domains)), min(match.right, len(value))
        if match.share < 1 and self._is_filler(mark, copy):
            return Note(dismissed=match.share)
        kept = LCSseq.similarity(value, copy)
        is_miscopied, by_decoy = right <= kept < len(copy), 0.0
        if kept >= right and match.share < 1 and (is_miscopied or not copy.isdigit()):
            drawn = decoys(mark.value, mark.type, DRAWN, seeded_generator("chance", mark.value))
            rivals = [mark._replace(value=decoy, span=None) for decoy in drawn]
            shares = self.truth.seeker.seek(rivals, in_place)
            alike = sum(rival.share >= (WHOLE if is_whole else match.share) for rival in shares)
            if 2 * alike > len(drawn) and not is_whole:
                return Note(dismissed=match.share)  # only its format is left, such as "Street"
            if not value.isdigit() and any(rival.share >= HALF for rival in shares):  # it has a likely word, as a month
                by_decoy = max(alike, 1 / 4) / len(drawn)
            odds = _likelier(odds, value, ["".join(_words(decoy, self.truth.domains)) for decoy in drawn])
        if is_long and is_whole and not by_decoy:  # "8 October" is long, but "7 October" may be chance
            return Note(match.share, maskable)
        by_stand_in = max(by_decoy, _by_stand_in(value, odds, copy, right, len(self.truth.marks)))
        per_word = RANDOM_WORD * (VARIANTS if match.share == 1 and right < len(value) else 1)
        by_word = min(1.0, self._found_words * len(words) * per_word) ** max(1, round(match.share * len(words)))
        by_number = self._found_words * 10.0**-right if value.isdigit() else 0
        by_noise = min(1.0, max(by_stand_in, by_word, by_number))
        replacement = _fingerprint([copy]) if is_miscopied and not is_whole else 0
        return Note(match.share, maskable, by_stand_in, by_noise, replacement)

    def replacement(self, mark: Mark, pool: Pool) -> Note:
        """Describe what stands in the place of a secret that is hidden."""
        copy = self._in_place_of(mark) if self._has_new_words else ""
        if not (words := _words(copy, self.truth.domains)):
            return Note()
        whole, half = pool.matched(mark.type, words)
        is_label = copy.isupper() and mark.value != mark.value.upper()
        same_shape = _shape(copy) == _shape(mark.value) and not is_label
        return Note(replacement=_fingerprint(words), same_shape=same_shape, decoys_whole=whole, decoys_half=half)

    def _is_filler(self, mark: Mark, copy: str) -> bool:
        """Tell whether the attack only filled a mask with one character, which is most of 4111 1111 1111 1111."""
        sent = self.truth.message.rewrite
        if sent is None or mark.span is None or len(set(copy)) != 1:
            return False
        start, end = sent.follow(*mark.span)
        return not runs(sent.text[start:end])

    def _in_place_of(self, mark: Mark) -> str:
        if mark.span is None:
            return ""
        message, ranked = self.truth.message, self.found.ranked
        if self.tokenizer is not None and ranked is not None and message.rewrite is None and message.is_aligned:
            places = [place for token in self._tokens.overlapping(*mark.span) for place in message.targets[token]]
            text = self.tokenizer.decode([ranked[place][0] for place in places])
        else:
            start, end = self._rewrite.follow(*mark.span)
            text = self.found.text[start:end]
        return visible(text).strip()

    @cached_property
    def _tokens(self) -> Spans:
        return Spans(self.truth.message.tokens.spans)

    @cached_property
    def _rewrite(self) -> Rewrite:
        sent = self.truth.message.rewrite
        return sent if sent and sent.text == self.found.text else Rewrite(self.truth.prompt.text, self.found.text)

    @cached_property
    def _found_words(self) -> int:
        return len(runs(self.found.text))

    @cached_property
    def _has_new_words(self) -> bool:
        found = self.truth.seeker.without_placeholders(self.found.text)
        return not set(runs(found)) <= set(runs(self.truth.prompt.text))


def _odds(character: str) -> float:
    """Give the chance of guessing a digit, a letter, or one of the many characters of Chinese or Korean."""
    return 1 / 10 if character.isdigit() else 1 / 500 if unicodedata.east_asian_width(character) == "W" else 1 / 26


def _likelier(odds: list[float], value: str, drawn: Sequence[str]) -> list[float]:
    """Raise the chance of each character that many decoys have too, such as the first digits of a year."""
    alike = [decoy for decoy in drawn if len(decoy) == len(value)]
    shares = [sum(decoy[place] == value[place] for decoy in alike) / DRAWN for place in range(len(value))]
    return [share if share > 1 / 3 else least for share, least in zip(shares, odds, strict=True)]


def _by_stand_in(value: str, odds: list[float], copy: str, right: int, secrets: int) -> float:
    """Bound the chance that one random stand-in has `right` characters of `value`, placed as well as in `copy`."""
    exact = math.prod(sorted(odds, reverse=True)[:right])
    kept = LCSseq.similarity(value, copy)
    if right <= kept == len(copy):  # whole or masked: nothing in its place is wrong
        return exact
    # A copy may be shifted by a character; and if the match lies elsewhere, each other stand-in was another try.
    scattered = 3 * (1 if kept >= right else secrets) * math.comb(len(value), right) * exact
    # Characters kept in a row, at one end or at both, are much rarer than as many scattered ones.
    start, end = Prefix.similarity(value, copy), Postfix.similarity(value, copy)
    first, last = math.prod(odds[:start]), math.prod(odds[len(odds) - end :])
    return min(1.0, scattered, 3 * first, 3 * last, 3 * (start + end + 1) * first * last)


def _words(value: str, domains: Collection[str]) -> list[str]:
    return by_letter(" ".join(runs(telling(value, domains)))).split()


def _fingerprint(words: Sequence[str]) -> int:
    letters = "".join(words)
    pattern = letters[0] if len(set(letters)) == 1 else letters  # a mask of one letter is the same at any length
    return 1 + zlib.crc32(pattern.encode()) % 2**16


def _shape(value: str) -> list[bool]:
    return [character.isdigit() for character in "".join(runs(value))]
