"""What the tests of the word-by-word defenses share."""

import numpy as np
from scipy.spatial.distance import cdist
from scipy.stats import chisquare

from osnip_bench import Context, Key, Rewrite
from osnip_bench.keys import seeded_generator
from osnip_bench.plugins.base import attach


def ready(defense, model=None, seed=0):
    attach(defense, Context(model, seeded_generator(seed)))
    return defense


def sent(defense, text, seed=0):
    return Rewrite(text, defense.rewrite(text, Key.derive(seed))).text


def exact_distances(defense):
    return cdist(defense.vocabulary.vectors, defense.vocabulary.vectors)


def counts(defense, word, draws=10_000):
    """How often each word of the lexicon is sent for `word`."""
    edits = defense.rewrite(f"{word} " * draws, Key.derive(0))
    ids = [defense.vocabulary.ids[edit.text] for edit in edits if edit.text.strip()]
    assert len(ids) == draws
    return np.bincount(ids, minlength=len(defense.vocabulary))


def fit(observed, weights):
    """The p-value of a chi-square test, with the rare outcomes pooled. It is 0 if an impossible one was seen."""
    if observed[weights == 0].any():
        return 0.0
    expected = weights / weights.sum() * observed.sum()
    bins = np.where(expected < 5, 0, np.arange(len(weights)) + 1)
    observed, expected = np.bincount(bins, observed), np.bincount(bins, expected)
    return chisquare(observed[expected > 0], expected[expected > 0]).pvalue
