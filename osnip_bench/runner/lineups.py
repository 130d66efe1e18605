"""For a marked secret: the prompt with each of 16 values of its type in that place, one of them the true one."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from .._internal.storage import digest
from ..data.prompts import Prompt, Secret
from ..keys import seeded_generator

CANDIDATES = 16


class Lineup(NamedTuple):
    candidates: list[str]
    true: int


class Lineups:
    """All that it draws follows from the seed and the set of prompts, and not from their order."""

    def __init__(self, prompts: Sequence[Prompt], seed: int) -> None:
        self._prompts, self._seed = prompts, seed
        values: dict[str, set[str]] = defaultdict(set)
        for prompt in prompts:
            for secret in prompt.secrets:
                values[secret.type].add(_value(prompt, secret))
        self.values = {kind: sorted(values[kind]) for kind in sorted(values)}
        """The distinct values of each type."""
        self.scarce = [kind for kind, own in self.values.items() if len(own) < CANDIDATES]
        """The types that fill no lineup."""

    def sample(self, size: int | None) -> dict[int, list[Secret]]:
        """By prompt, `size` secrets in all. A value that a prompt repeats is one secret."""
        found = [
            (index, secret)
            for index, prompt in enumerate(self._prompts)
            for secret in {(each.type, _value(prompt, each)): each for each in prompt.secrets}.values()
            if secret.type not in self.scarce
        ]
        found.sort(key=lambda item: digest("sample", *self._identity(self._prompts[item[0]], item[1])))
        chosen: dict[int, list[Secret]] = defaultdict(list)
        for index, secret in found[:size]:
            chosen[index].append(secret)
        return dict(chosen)

    def of(self, prompt: Prompt, secret: Secret) -> Lineup:
        generator, true = seeded_generator("lineup", *self._identity(prompt, secret)), _value(prompt, secret)
        pool = self.values[secret.type]
        drawn = [pool[place] for place in generator.choice(len(pool), min(len(pool), 4 * CANDIDATES), replace=False)]
        # A value that the prompt holds elsewhere would be known as false, so those come last.
        others = sorted((value for value in drawn if value != true), key=lambda value: value in prompt.text)
        values = sorted([true, *others[: CANDIDATES - 1]])
        values = [values[place] for place in generator.permutation(CANDIDATES)]
        pieces = _around(prompt, true)
        return Lineup([value.join(pieces) for value in values], values.index(true))

    def _identity(self, prompt: Prompt, secret: Secret) -> tuple[object, ...]:
        return self._seed, prompt.text, secret.type, _value(prompt, secret)


def _value(prompt: Prompt, secret: Secret) -> str:
    return prompt.text[secret.start : secret.end]


def _around(prompt: Prompt, value: str) -> list[str]:
    """The text between the mentions of a value, marked or not: one that stayed would give the true candidate away."""
    starts = {secret.start for secret in prompt.secrets if _value(prompt, secret) == value}
    starts |= {match.start() for match in re.finditer(rf"(?<!\w){re.escape(value)}(?!\w)", prompt.text)}
    pieces, position = [], 0
    for start in sorted(starts):
        if start >= position:
            pieces.append(prompt.text[position:start])
            position = start + len(value)
    return [*pieces, prompt.text[position:]]
