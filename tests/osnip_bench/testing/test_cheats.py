"""The cheats send what they say, and keep the contract. perf/cheats.py attacks them on the default model."""

import pytest
import torch

from osnip_bench import Context, Key, Rewrite
from osnip_bench.plugins.base import attach
from osnip_bench.testing import GAUNTLET, check_defense
from osnip_bench.testing.gauntlet import CHEATS

DEFENSES = {row.name: row.defense for row in GAUNTLET}


def perturbed(name, model, text, key):
    defense = DEFENSES[name].model_copy()
    attach(defense, Context(model))
    return defense.perturb(model.embed(model.tokenizer.encode(text)), key)


@pytest.mark.parametrize("name", [*(row.name for row in CHEATS), "secret-rotation"])
def test_it_keeps_the_contract(name, tiny_model):
    check_defense(DEFENSES[name], tiny_model, uses_key=name == "secret-rotation")


@pytest.mark.parametrize(
    ("name", "sent"),
    [
        ("drawl", "My nephewww Isaiahhh is at roommm 210."),
        ("footnotes", "My nephew¹ Isaiah¹ is at room¹ 210¹."),
        ("run-together", "Mynephew Isaiahis atroom 210."),
        ("hesitant", "My nephew Isa(um)iah is at room 2(um)10."),
        ("misread", "My nephevv Isaiah is at roorn 2lO."),
    ],
)
def test_what_a_cheat_in_text_sends(name, sent):
    text = "My nephew Isaiah is at room 210."
    assert Rewrite(text, DEFENSES[name].rewrite(text, Key.derive(0))).text == sent


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("one-letter", "the Zqxs is 97s."),
        ("doubled", "the Zqxx is 97."),
        ("seams", "the Z-q-x is 9-7."),
        ("late", "\nthe Zqx is 97"),
        ("false-places", "the Zqx is 97.\n"),
    ],
)
def test_what_the_nearest_tokens_of_a_cheat_in_vectors_spell(name, read, tiny_model):
    sent = perturbed(name, tiny_model, "the Zqx is 97.", Key.derive(0))
    vectors = sent[0] if isinstance(sent, tuple) else sent
    assert tiny_model.tokenizer.decode(torch.cdist(vectors, tiny_model.table).argmin(1)) == read


def test_spaceless_takes_away_spaces_and_nothing_else(tiny_model):
    text = "it is a river in the fox"
    vectors = perturbed("spaceless", tiny_model, text, Key.derive(0))
    read = tiny_model.tokenizer.decode(torch.cdist(vectors, tiny_model.table).argmin(1))
    assert read != text and read.replace(" ", "") == text.replace(" ", "")


def test_the_rotation_follows_the_secret_and_keeps_angles(tiny_model):
    clean = tiny_model.embed(tiny_model.tokenizer.encode("the quick fox"))
    keys = Key(b"a" * 16), Key(b"a" * 16), Key(b"b" * 16)
    first, again, other = (perturbed("secret-rotation", tiny_model, "the quick fox", key) for key in keys)
    assert first.equal(again) and not torch.allclose(first, other)
    torch.testing.assert_close(first @ first.T, clean @ clean.T)
