"""CusText's groups, and its exact distribution."""

import numpy as np
import pytest
import tiny_lexicon
from lexicon_checks import counts, exact_distances, fit, ready, sent

from osnip_bench.defenses.custext import CusText, closeness, partition


@pytest.fixture
def lexicon(tmp_path):
    return tiny_lexicon.build(tmp_path / "lexicon.json")


def test_groups_take_the_nearest_free_words():
    places = np.array([0, 10, 1, 2, 11])
    assert partition(np.abs(places - places[:, None]), 2).tolist() == [0, 1, 0, 2, 1]


def test_closeness():
    assert closeness(np.array([0, 1, 4])).tolist() == [1, 0.75, 0]


def test_the_sampler_follows_its_distribution(lexicon):
    defense = ready(CusText(lexicon=lexicon))
    assert np.bincount(defense.groups).tolist() == [20] * 10
    word = defense.vocabulary.ids["fox"]
    d, group = exact_distances(defense)[word], defense.groups == defense.groups[word]
    right, wrong = (np.exp(epsilon / 2 * (1 - d / d[group].max())) * group for epsilon in (1, 2))
    observed = counts(defense, "fox")
    assert fit(observed, right) > 0.001 > fit(observed, wrong)


def test_a_word_alone_in_the_last_group_stays(lexicon):
    defense = ready(CusText(lexicon=lexicon, k=199))
    word = defense.vocabulary.words[defense.groups.argmax()]
    assert sent(defense, word) == word
