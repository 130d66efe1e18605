"""Deleting words at random, and the rarest first."""

from types import SimpleNamespace

import numpy as np
import pytest

import osnip_bench as ob
from osnip_bench.defenses.drop import Drop
from osnip_bench.plugins.base import attach
from osnip_bench.testing import check_defense

KNOWN = [" the", " to", " send", " money", "猫", " Ann"]
TEXT = "Send the money to Ann, Zorblat 4417."


def kept(share, seed, text=TEXT):
    """The words that are left, under a tokenizer that has learned `KNOWN` in that order."""
    tokenizer = SimpleNamespace(encode=lambda word: [KNOWN.index(word)] if word in KNOWN else [0, 0])
    defense = Drop(share=share, by="rarity")
    attach(defense, ob.Context(SimpleNamespace(tokenizer=SimpleNamespace(continuing=tokenizer))))
    for edit in reversed(defense.rewrite(text, ob.Key.derive(seed))):
        text = text[: edit.start] + text[edit.end :]
    return text.strip()


@pytest.mark.parametrize(
    ("deleted", "left"),
    [(0, TEXT), (2, "Send the money to Ann,"), (3, "Send the money to"), (4, "Send the to"), (6, "the"), (7, "")],
)
def test_numbers_and_unknown_words_go_first_and_then_those_learned_last(deleted, left):
    assert {kept(deleted / 7, seed) for seed in range(10)} == {left}


def test_a_word_is_as_rare_as_its_rarest_part_and_an_unspaced_character_is_a_word():
    assert kept(0.5, 0, "the@zorblat.to money 猫狗") == "money 猫"
    assert kept(0.5, 0, "") == ""


def test_the_key_breaks_ties():
    assert {kept(1 / 7, seed).split()[-1] for seed in range(20)} == {"Zorblat", "4417."}


def test_the_share_holds_on_average_in_short_prompts_too():
    assert np.mean([len(kept(0.15, seed, "the to send").split()) for seed in range(400)]) == pytest.approx(
        2.55, abs=0.08
    )


def test_at_random_each_word_takes_one_draw():
    draws = ob.Key.derive(1).generator().random(50)
    edits = Drop().rewrite("a " * 50, ob.Key.derive(1))
    assert [edit.start // 2 for edit in edits] == np.flatnonzero(draws < 0.3).tolist()


def test_by_rarity_it_keeps_a_defenses_promises():
    check_defense(Drop(by="rarity"))
