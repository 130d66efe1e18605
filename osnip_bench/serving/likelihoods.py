"""Checks on the likelihood that a text defense states. A wrong one would mislead an attack, and look like privacy."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ..alignment import Rewrite
from ..keys import Key, seeded_generator
from ..model.tokenizer import Tokenizer

PROBED_TOKENS, OUTCOMES = 40, 4
SURPRISE = 18.0
"""In nats. By Chernoff's bound, a true probability gives so odd a count less than once in ten million times."""
RARE, IMPOSSIBLE_SHARE = 1e-4, 0.1
"""A likelihood may round chances below the first to 0, and so rule out a few of the outcomes that occur."""


def fault_in(stated: Any) -> str | None:
    """What is wrong with the form of one answer of `likelihoods`."""
    if not isinstance(stated, Mapping) or not all(issubclass(kind, str) for kind in set(map(type, stated))):
        return "likelihoods that are not a dict from words to probabilities"
    try:
        chances = np.fromiter(stated.values(), float, len(stated))
    except (TypeError, ValueError):
        return "a likelihood that is not a number"
    return None if ((chances >= 0) & (chances <= 1 + 1e-6)).all() else "a likelihood that is NaN, or outside 0 to 1"


def probe_words(tokenizer: Tokenizer) -> list[str]:
    """A stop word, a number, an unknown word, and words from all over the vocabulary, most of them common."""
    ids = np.geomspace(min(256, len(tokenizer) // 2), len(tokenizer) - 1, 4 * PROBED_TOKENS).astype(int).tolist()
    words = [word for token in ids if (word := tokenizer.decode([token]).strip()).isalpha() and len(word) > 2]
    return list(dict.fromkeys(["the", "17", "Zork", *words[:: 1 + len(words) // PROBED_TOKENS]]))


def surprise(count: int, draws: int, chance: float) -> float:
    """`draws` times the relative entropy from `chance` to the share that was seen."""
    chance = min(max(chance, RARE), 1 - RARE)
    return sum(seen * math.log(seen / draws / p) for seen, p in ((count, chance), (draws - count, 1 - chance)) if seen)


def disagreement(
    likelihoods: Callable[[str], Mapping[str, float] | None],
    rewrite: Callable[[Sequence[str], Sequence[Key]], list[Rewrite]],
    words: Sequence[str],
    draws: int,
) -> str | None:
    """Send each word alone, `draws` times. A sentence on the first count that the likelihood cannot explain."""
    generator, tried, impossible = seeded_generator("likelihoods"), 0, []
    for word in words:
        keys = [Key.draw(generator) for _ in range(draws)]
        sent = Counter(result.text.strip() for result in rewrite([word] * draws, keys))
        for received in dict.fromkeys([word, *(text for text, _ in sent.most_common(OUTCOMES))]):
            if len(received.split()) != 1:
                continue
            chance, count = (likelihoods(received) or {}).get(word, 0), sent[received]
            account = (
                f"'{word}' arrived as '{received}' in {count} of {draws} draws, and its stated chance is {chance:.3g}."
            )
            if surprise(count, draws, chance) > SURPRISE:
                return account
            tried += count > 0
            impossible += [account] if count and not chance else []
    return impossible[0] if len(impossible) > max(1, IMPOSSIBLE_SHARE * tried) else None
