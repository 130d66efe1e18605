import pytest
import torch
from toys import PROMPTS, Broken, Words

from osnip_bench import InputError, Key, PluginError, Protector, protect


def test_no_defense_sends_the_embeddings_at_the_wires_precision(tiny_model):
    sent = protect(PROMPTS[0], "none", model=tiny_model, wire_dtype="bfloat16")
    assert torch.equal(sent, tiny_model.embed(tiny_model.tokenizer.encode(PROMPTS[0])).bfloat16())


def test_each_new_key_draws_fresh_noise(tiny_model):
    protector = Protector("gaussian", tiny_model)
    assert not torch.equal(protector("fox", Key.random()), protector("fox", Key.random()))
    assert torch.equal(protector("fox", Key.derive(1)), protector("fox", Key.derive(1)))
    assert len(protector("")) == 0


def test_a_text_defense_gives_text(tiny_model):
    assert protect("a fox", Words(how="upper"), model=tiny_model) == "A FOX"


def test_a_broken_defense_sends_nothing(tiny_model):
    with pytest.raises(PluginError, match="NaN"):
        protect(PROMPTS[2], Broken(), model=tiny_model)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((["fox"], "none"), "one text"),
        (("\ud83d", "none"), "surrogate"),
        (("fox", "none", "hunter2"), "Give a Key"),
        (("fox", "gaussian:scale=1+2"), "sweeps 2"),
    ],
)
def test_bad_input_is_refused(tiny_model, arguments, message):
    with pytest.raises(InputError, match=message):
        protect(*arguments, model=tiny_model)
