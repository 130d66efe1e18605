"""All that one user sent, read as one ciphertext."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property
from itertools import islice

from . import keyed
from .language import WORD, Language
from .public import Step
from .search import Reading

MOST_TEXTS, COMPARED_TEXTS, CHARACTERS, RESTARTS = 512, 24, 2500, 4
SHORTEST = 4
"""Shorter words come about by chance."""


class Pool:
    """The traffic under one long-lived key. It is read only if a step asks for it."""

    def __init__(self, language: Language, traffic: Callable[[], Iterable[str]]) -> None:
        self.language, self._traffic = language, traffic

    @cached_property
    def texts(self) -> list[str]:
        return list(islice(self._traffic(), MOST_TEXTS))

    def solved(self, enciphered: Reading) -> Reading:
        """Add the one substitution of letters that makes the likeliest text of all the prompts together."""
        joined = " ".join(enciphered(text)[: keyed.SAMPLE] for text in self.texts)
        step = keyed.substitution_of(self.language, RESTARTS, joined[:CHARACTERS])
        return replace(enciphered, steps=(*enciphered.steps, ("solving for one substitution in all the traffic", step)))

    def spells_more(self, one: Step, other: Step) -> bool:
        """Tell whether `one` puts more of the traffic's letters into words of the language than `other` does."""
        return self._spelt(one) > self._spelt(other)

    def _spelt(self, step: Step) -> int:
        words = WORD.findall(" ".join(map(step, self.texts[:COMPARED_TEXTS])).lower())
        return sum(len(word) for word in words if len(word) >= SHORTEST and word in self.language.words)
