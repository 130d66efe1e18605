"""Lineups: a prompt with each of 16 values in one secret's place, the true one and 15 decoys."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, cycle, islice, zip_longest

import regex

from .._internal.storage import digest
from ..data.decoys import decoys
from ..data.prompts import Prompt, Secret
from ..data.words import UNSPACED
from ..keys import seeded_generator

CANDIDATES = 16
FIRST_OFFER, LATER_OFFER, SLOW_OFFER = 18, 90, 14
"""How many decoys are screened at once: at first, later, and later under a slow defense."""
MOST_LABELS = 7
"""A sanitizer that answers the first decoys in more ways than this encodes them, and does not merely label them."""
_PIECE = regex.compile(rf"(?V1)\d+|{UNSPACED}|[[\p{{L}}\p{{M}}]--{UNSPACED}]+")


class Lineup:
    """One secret, and the decoys that have been screened for it."""

    def __init__(self, index: int, prompt: Prompt, secret: Secret, seed: int) -> None:
        self.index, self.secret, self.value = index, secret, _value(prompt, secret)
        self.identity = seed, prompt.text, secret.type, self.value
        """All that is drawn for it follows from this, and not from the order of the prompts."""
        self.prompt, self._pieces = prompt, _around(prompt, self.value)
        self._rest = Counter(_PIECE.findall(" ".join(self._pieces)))
        self.sent: dict[str, str | int] = {}
        """For the secret and each decoy: the text that a defense sent for it, or else its number of tokens."""
        self.borrows = False
        """Whether it had to take other secrets of the data as decoys, as under a deny list."""

    def text(self, value: str) -> str:
        return value.join(self._pieces)

    def values(self) -> list[str]:
        """Return the secret, and then up to 15 decoys that the defense treats as it does the secret."""
        others = [value for value in self.sent if value != self.value]
        if isinstance(self.sent[self.value], int):
            others = [value for value in others if self.sent[value] == self.sent[self.value]]
        elif not self.is_let_through():  # if it is, a decoy that is masked only makes it stand out more
            others = self._treated_alike(others)
        return [self.value, *others][:CANDIDATES]

    def is_full(self) -> bool:
        return bool(self.sent) and len(self.values()) == CANDIDATES

    def is_let_through(self) -> bool:
        return 0 < self._passed(self.value) == sum(map(len, _PIECE.findall(self.value)))

    def _treated_alike(self, others: Sequence[str]) -> list[str]:
        """Leave out the decoys that are let through, or that get another label than the secret.

        A cipher also sends something else for each decoy. What tells a label from it is that values share a label,
        and that there are few labels.
        """
        true, passed = self.sent[self.value], self._passed(self.value)
        hidden = [value for value in others if self.sent[value] == true or self._passed(value) <= passed]
        if len({self.sent[value] for value in hidden[:FIRST_OFFER]}) > MOST_LABELS:
            return hidden
        counts = Counter(self.sent[value] for value in hidden)
        return [value for value in hidden if self.sent[value] == true or counts[self.sent[value]] == 1]

    def _passed(self, value: str) -> int:
        """Count the characters in those words and numbers of `value` that were sent as they are."""
        arrived = Counter(_PIECE.findall(str(self.sent[value]))) - self._rest
        return sum(len(piece) for piece in _PIECE.findall(value) if piece in arrived)


class Lineups:
    """Chooses the secrets to try, and offers decoys for them."""

    def __init__(self, prompts: Sequence[Prompt], seed: int) -> None:
        self._prompts, self._seed = prompts, seed
        values: dict[str, set[str]] = defaultdict(set)
        for prompt in prompts:
            for secret in prompt.secrets:
                values[secret.type].add(_value(prompt, secret))
        self.values = {kind: sorted(values[kind]) for kind in sorted(values)}
        """The distinct values of each type."""

    def sample(self, size: int | None) -> dict[int, list[Secret]]:
        """Draw `size` secrets, from each type in turn and at least one of each, and list them by prompt.

        A value that a prompt repeats is one secret.
        """
        by_type: dict[str, list[tuple[str, int, Secret]]] = {kind: [] for kind in self.values}
        for index, prompt in enumerate(self._prompts):
            text = digest(self._seed, prompt.text) if prompt.secrets else ""
            for identity, secret in {
                (secret.type, _value(prompt, secret)): secret for secret in prompt.secrets
            }.items():
                by_type[secret.type].append((digest("sample", text, *identity), index, secret))
        turns = zip_longest(*(sorted(found, key=lambda row: row[0]) for found in by_type.values()))
        chosen: dict[int, list[Secret]] = defaultdict(list)
        for _, index, secret in islice(filter(None, chain.from_iterable(turns)), size and max(size, len(by_type))):
            chosen[index].append(secret)
        return dict(chosen)

    def of(self, index: int, secret: Secret) -> Lineup:
        return Lineup(index, self._prompts[index], secret, self._seed)

    def offers(self, lineup: Lineup, is_text: bool, is_slow: bool) -> Iterator[list[str]]:
        """Yield values to screen, batch by batch, for as long as the caller finds the lineup short."""
        value, kind, generator = lineup.value, lineup.secret.type, seeded_generator("decoys", *lineup.identity)
        size = SLOW_OFFER if is_slow and is_text else LATER_OFFER

        def fresh(values: Sequence[str], count: int) -> list[str]:
            # One that the prompt holds elsewhere would share that one's numbered placeholder.
            new = (other for other in dict.fromkeys(values) if other not in lineup.sent)
            return list(islice((other for other in new if other not in lineup.prompt.text), count))

        yield [value, *fresh(decoys(value, kind, FIRST_OFFER + 4, generator), FIRST_OFFER)]
        yield fresh(_blends(value, decoys(value, kind, size + 4, generator)), size)
        further_offers = 4 if not is_text else 0 if is_slow else 1
        for _ in range(further_offers):
            yield fresh(decoys(value, kind, size + FIRST_OFFER, generator), size)
        pool = self.values[kind]
        drawn = [pool[place] for place in generator.choice(len(pool), min(len(pool), 10 * size), replace=False)]
        lineup.borrows = is_text
        yield fresh([other for other in drawn if not is_text or _shape(other) == _shape(value)], size)


def _blends(value: str, others: Sequence[str]) -> list[str]:
    """Give each decoy a part of `value`, for a sanitizer whose pattern names that part, as in ACC-123456."""
    places, last = range(len(value)), max((run.start() for run in _PIECE.finditer(value)), default=0)
    letters = {place for place in places if not value[place].isdigit()}
    ending = value.index("@") if "@" in value else last
    parts = [letters, set(places[:last]), set(places[: len(value) // 2]), set(places[ending:])]
    parts = [part for part in parts if 0 < len(part) < len(value)]
    return [
        "".join(value[place] if place in part else other[place] for place in places)
        for other, part in zip(others, cycle(parts))
    ]


def _shape(value: str) -> str:
    return "".join("9" if sign.isdigit() else "a" if sign.isalpha() else sign for sign in value)


def _value(prompt: Prompt, secret: Secret) -> str:
    return prompt.text[secret.start : secret.end]


def _around(prompt: Prompt, value: str) -> list[str]:
    """Split the text at the mentions of a value, marked or not: one that stayed would give the true candidate away."""
    starts = {secret.start for secret in prompt.secrets if _value(prompt, secret) == value}
    starts |= {match.start() for match in re.finditer(rf"(?<!\w){re.escape(value)}(?!\w)", prompt.text)}
    pieces, position = [], 0
    for start in sorted(starts):
        if start >= position:
            pieces.append(prompt.text[position:start])
            position = start + len(value)
    return [*pieces, prompt.text[position:]]
