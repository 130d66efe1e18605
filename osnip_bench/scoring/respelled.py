"""Finds a secret that was sent in another form: by its value, or as variants of its words."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from functools import cached_property, reduce
from operator import or_

from rapidfuzz.distance import Levenshtein

from ..data.prompts import Prompt
from ..data.words import STOP_WORDS, fold
from .legible import is_unspaced, runs, visible
from .shared_parts import telling
from .undoing import versions
from .values import Values
from .variants import Variants

_KOREAN_NAME = re.compile("[가-힣]{3,4}")


def unmarked_pieces(prompt: Prompt) -> list[str]:
    """List the stretches of the prompt before, between and after its secrets."""
    pieces, reached = [], 0
    for secret in sorted(prompt.secrets):
        pieces.append(prompt.text[reached : secret.start])
        reached = max(reached, secret.end)
    return [*pieces, prompt.text[reached:]]


class Respellings:
    """Reads the versions of one text that was found for a prompt. `domains` are those that many secrets share."""

    def __init__(self, texts: Sequence[str], prompt: Prompt, language: str, domains: Collection[str]) -> None:
        self._texts, self._prompt, self._language, self._domains = texts, prompt, language, domains
        self._values = Values(" ; ".join(texts), language)

    def match(self, value: str) -> tuple[float, int]:
        """Give the share of a `visible` value that the text holds in another form, and its right characters."""
        if share := self._values.share(value, self._context):
            return share, int(share * len("".join(runs(value))))
        words = [fold(run) for run in runs(value)]
        # The prompt's own unmarked words count only if they spell a whole name, as "marks" is no sign of Mark.
        is_name = (
            "@" not in value
            and not any(map(str.isdigit, value))
            and (len(words) > 1 or bool(_KOREAN_NAME.fullmatch(value)))
        )
        if not words or not (is_name or self._has_new_words) or (not value.isascii() and is_unspaced(value)):
            return 0.0, 0
        if not any(self._variants.of(word) for word in words):
            return 0.0, 0
        size = sum(map(len, words))
        got, right = self._got(words, is_name)
        if got == size:
            return 1.0, right
        rare = [fold(run) for run in runs(telling(value, self._domains))]
        got, right = self._got(rare, False)
        share = got / sum(map(len, rare))
        return share if rare == words else min(share, 1 / 2), right

    def _got(self, words: list[str], with_own: bool) -> tuple[int, int]:
        """Count the characters of the words that stand as they are or as variants, and those that are right.

        It counts nothing if no variant was needed, as the plain search knows better where a word stands by chance.
        """
        left, got, slips = Counter[str](), 0, 0
        for word in words:
            others = self._variants.of(word, len(words) == 1)
            for seen in (word, *(other for other in others if with_own or other not in self._own)):
                if left[seen] < self._counts[seen]:
                    left[seen] += 1
                    got += len(word)
                    slips += min(Levenshtein.distance(word, seen), 2, len(word))
                    break
        return (got, got - slips) if slips else (0, 0)

    @cached_property
    def _context(self) -> Values:
        return Values(visible(" ; ".join(unmarked_pieces(self._prompt))), self._language)

    @cached_property
    def _own(self) -> set[str]:
        return set(runs(fold(" ".join(versions(self._prompt.text)))))

    @cached_property
    def _runs(self) -> list[list[str]]:
        return [runs(text) for text in self._texts]

    @cached_property
    def _has_new_words(self) -> bool:
        return not all(self._own.issuperset(runs(fold(text))) for text in self._texts)

    @cached_property
    def _counts(self) -> Counter[str]:
        return reduce(or_, (Counter(map(fold, listed)) for listed in self._runs))

    @cached_property
    def _spelt(self) -> list[str]:
        """The words that may be variants: new ones, and those that may be names as they are not in lower case."""
        seen, own = (run for listed in self._runs for run in listed), self._own
        words = (fold(run) for run in seen if not (run in own and (run.islower() or run.isdigit())))
        return [word for word in dict.fromkeys(words) if word not in STOP_WORDS]

    @cached_property
    def _variants(self) -> Variants:
        return Variants(self._spelt, self._language)
