"""The line that a defense must beat."""

import math
from typing import Literal

import regex

from osnip_bench import Context, Edit, Key, Share, TextDefense, Tokenizer

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}"
_WORD = regex.compile(rf"[{_UNSPACED}]\s*|[^\s{_UNSPACED}]+\s*")
_LETTERS = regex.compile(r"[\p{L}\p{M}]+")


class Drop(TextDefense):
    """A control that deletes words, at random or the rarest first."""

    result_version = 1
    reads = "causal"

    share: Share = 0.3
    """The share of a prompt's words that are deleted on average, each with its punctuation."""
    by: Literal["random", "rarity"] = "random"
    """random, or rarity: numbers and words that the tokenizer lacks go first, and then those that it learned last."""

    def setup(self, context: Context) -> None:
        if self.by == "rarity":
            self.reads = "full"  # type: ignore[misc, assignment]  # a later word may be rarer

    def rewrite(self, text: str, key: Key) -> list[Edit]:
        generator, words = key.generator(), list(_WORD.finditer(text))
        if self.by == "random":
            return [Edit(word.start(), word.end(), "") for word in words if generator.random() < self.share]
        tokenizer = self.context.tokenizer.continuing
        count = math.floor(self.share * len(words) + generator.random())  # rounded at random, so that the mean is right
        words.sort(key=lambda word: (-rarity(word[0].strip(), tokenizer), generator.random()))
        return [Edit(start, end, "") for start, end in sorted(word.span() for word in words[:count])]


def rarity(word: str, tokenizer: Tokenizer) -> float:
    """Rank a word by the id of its token, as a tokenizer learns the frequent words of its public text first.

    A number, or a word with no token of its own, is infinitely rare. `a-b` is as rare as its rarest part.
    """
    if any(character.isnumeric() for character in word):
        return math.inf
    return max(_rank(part, tokenizer) for part in _LETTERS.findall(word) or [word])


def _rank(part: str, tokenizer: Tokenizer) -> float:
    """A capital at the start of a sentence does not make a word rare."""
    space = "" if regex.match(f"[{_UNSPACED}]", part) else " "
    spellings = (tokenizer.encode(space + spelling) for spelling in {part, part.lower()})
    return min((ids[0] for ids in spellings if len(ids) == 1), default=math.inf)
