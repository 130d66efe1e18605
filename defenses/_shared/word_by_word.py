"""The bases and the random draws of the defenses that replace each word, on its own, by a word of a lexicon."""

from abc import abstractmethod
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import regex

from osnip_bench import STOP_WORDS, Context, Edit, Key, TextDefense

from .lexicon import lexicon_fingerprint, load_lexicon


def exponential_mechanism(utilities: np.ndarray, epsilon: float) -> np.ndarray:
    """Probabilities [candidates] in proportion to exp(ε · utility / 2) (McSherry and Talwar 2007)."""
    weights = np.exp(epsilon / 2 * (utilities.astype(np.float64) - utilities.max()))
    return weights / weights.sum()


def draw(probabilities: np.ndarray, generator: np.random.Generator) -> int:
    """A place in `probabilities` [candidates]. It skips the checks that take most of `generator.choice`'s time."""
    cumulative = probabilities.cumsum()
    return int(cumulative.searchsorted(generator.random() * cumulative[-1], side="right"))


def random_number(generator: np.random.Generator) -> str:
    """What InferDPT and DynText send for a number."""
    return str(generator.integers(1, 1000, endpoint=True))


def number_likelihoods(received: str) -> dict[str, float]:
    """Those of `random_number`. Any number may be the cause, and these are the ones up to 1,000."""
    return dict.fromkeys(NUMBERS, 1 / 1000) if received in NUMBERS[1:] else {}


NUMBERS = [str(number) for number in range(1001)]
# A number, a run of letters, an English ending such as 's, or any other sign: the cuts that GPT tokenizers make first.
TOKEN = regex.compile(r"\p{N}+|[\p{L}\p{M}]+|(?<=\p{L})['’](?:s|t|re|ve|m|ll|d)\b|\S")


def is_stop_word(word: str) -> bool:
    return word.lower().replace("’", "'").removeprefix("'") in STOP_WORDS


class LexiconDefense(TextDefense):
    """A subclass draws word by word in the text's order, so what follows a word changes nothing about it."""

    reads = "causal"

    lexicon: Path | None = None
    """A JSON file from word to vector. By default, GPT-2's first 11,000 whole words with their embeddings."""

    def fingerprint(self) -> dict[str, str]:
        return {"lexicon": lexicon_fingerprint(self.lexicon)}

    def setup(self, context: Context) -> None:
        self.vocabulary = load_lexicon(self.lexicon)

    def details(self) -> dict[str, Any]:
        return {"lexicon_words": len(self.vocabulary)}

    @abstractmethod
    def sample(self, word: int, generator: np.random.Generator) -> int:
        """Return the mechanism: from a word's row in the lexicon to that of its replacement."""

    def chances(self, received: int) -> np.ndarray | None:
        """For each row of the lexicon [words], the probability that `sample` turns it into the row `received`."""
        return None

    def is_sampled(self, word: str) -> bool:
        """Tell whether the word goes to `sample`."""
        return word in self.vocabulary.ids

    def other_likelihoods(self, received: str) -> dict[str, float]:
        """Those of the words that do not go to `sample`."""
        return {} if self.is_sampled(received) else {received: 1.0}

    def likelihoods(self, received: str) -> dict[str, float] | None:
        if type(self).chances is LexiconDefense.chances:
            return None
        found, row = {}, self.vocabulary.ids.get(received)
        if row is not None and (chances := self.chances(row)) is not None:
            rows = np.flatnonzero(chances * self._sampled_rows)
            found = dict(
                zip(map(self.vocabulary.words.__getitem__, rows.tolist()), chances[rows].tolist(), strict=True)
            )
        return found | self.other_likelihoods(received)

    @cached_property
    def _sampled_rows(self) -> np.ndarray:
        return np.array([self.is_sampled(word) for word in self.vocabulary.words])

    def substitute(self, word: str, generator: np.random.Generator) -> str:
        """Return the replacement of a word that is in the lexicon."""
        return self.vocabulary.words[self.sample(self.vocabulary.ids[word], generator)]


class TokenDefense(LexiconDefense):
    """Cuts the text into words, numbers and signs, and keeps or deletes those that the lexicon lacks."""

    oov: Literal["drop", "keep"] = "keep"
    """What becomes of unknown words and punctuation. With drop, the rest is joined by spaces."""
    keep_stopwords: bool = False
    """Send stop words as they are."""

    def replace(self, token: str, generator: np.random.Generator) -> str:
        """What is sent for one token; nothing, if it is deleted."""
        if self.is_sampled(token):
            return self.substitute(token, generator)
        return token if self.oov == "keep" or self._is_spared(token) else ""

    def is_sampled(self, word: str) -> bool:
        return word in self.vocabulary.ids and any(map(str.isalnum, word)) and not self._is_spared(word)

    def other_likelihoods(self, received: str) -> dict[str, float]:
        return super().other_likelihoods(received) if self.oov == "keep" or self._is_spared(received) else {}

    def _is_spared(self, token: str) -> bool:
        return self.keep_stopwords and is_stop_word(token)

    def rewrite(self, text: str, key: Key) -> list[Edit]:
        generator = key.generator()
        tokens = TOKEN.finditer(text)
        edits = [Edit(token.start(), token.end(), self.replace(token[0], generator)) for token in tokens]
        return edits if self.oov == "keep" else joined_by_spaces(edits, len(text))


def joined_by_spaces(tokens: list[Edit], length: int) -> list[Edit]:
    """The tokens' edits, and those of the gaps around them that leave one space between the tokens that remain."""
    edits, position, space = [], 0, ""
    for token in tokens:
        edits += [Edit(position, token.start, space if token.text else ""), token]
        position, space = token.end, " " if token.text else space
    return [*edits, Edit(position, length, "")]
