import functools

import pytest
import tiny
import torch
from transformers import AutoModelForCausalLM

from osnip_bench._internal.errors import InputError
from osnip_bench.model.network import Network
from osnip_bench.model.served import Model

IDS = torch.tensor([[0, 343, 597, 40, 41, 42], [0, 300, 301, 302, 303, 42]])


@pytest.fixture(scope="module", params=tiny.ARCHITECTURES)
def model(request, tiny_folders):
    return Model(tiny_folders(request.param), "cpu", "float32")


def test_embeddings_from_the_table_give_the_models_own_logits(model):
    logits = model.network.logits(model.network.final_states(model.embed(IDS)))
    torch.testing.assert_close(logits, model.network.hf(IDS).logits)
    assert (logits[0, -1] - logits[1, -1]).abs().max() > 1


def test_states_are_the_blocks_outputs_and_no_later_block_runs(model):
    network = model.network
    expected = network.hf(IDS, output_hidden_states=True).hidden_states
    with network.blocks[2].register_forward_pre_hook(lambda *_: pytest.fail("block 3 ran")):
        second, first = network.states_at(model.embed(IDS), [2, 1])
    torch.testing.assert_close([first, second], expected[1:3])
    torch.testing.assert_close(network.hf(IDS, output_hidden_states=True).hidden_states, expected)


def test_a_cache_continues_a_pass(model):
    network, embeddings = model.network, model.embed(IDS)
    for run in (network.final_states, functools.partial(network.states, layer=2)):
        cache = network.new_cache()
        parts = [run(part, cache=cache) for part in embeddings.split(4, dim=1)]
        torch.testing.assert_close(torch.cat(parts, dim=1), run(embeddings), rtol=0, atol=1e-4)


def test_left_padding_changes_nothing(model):
    mask = torch.tensor([[0, 0, 1, 1, 1, 1], [1] * 6])
    positions = (mask.cumsum(1) - 1).clamp(min=0)
    padded = model.network.final_states(model.embed(IDS), attention_mask=mask, position_ids=positions)
    torch.testing.assert_close(padded[:1, 2:], model.network.final_states(model.embed(IDS[:1, 2:])), rtol=0, atol=1e-4)


def test_gradients_reach_the_embeddings_and_no_weight(tiny_model):
    embeddings = tiny_model.embed(IDS).requires_grad_()
    tiny_model.network.states(embeddings, 3).square().sum().backward()
    assert embeddings.grad.abs().sum(-1).all()
    assert all(weight.grad is None for weight in tiny_model.network.hf.parameters())


@pytest.mark.parametrize("layer", [0, 4, -1])
def test_a_layer_out_of_range_is_refused(tiny_model, layer):
    with pytest.raises(InputError, match="layers are 1 to 3"):
        tiny_model.network.states(tiny_model.embed(IDS), layer)


def test_capped_logits_stay_capped(tmp_path):
    model = Model(tiny.build(tmp_path, "gemma2", final_logit_softcapping=1.0), "cpu", "float32")
    logits = model.network.logits(model.network.final_states(model.embed(IDS)))
    torch.testing.assert_close(logits, model.network.hf(IDS).logits)
    assert logits.abs().max() <= 1


@pytest.mark.parametrize("architecture", tiny.ARCHITECTURES)
def test_dtype_governs_the_weights_alone(tiny_folders, architecture):
    model = Model(tiny_folders(architecture), "cpu", "bfloat16")
    states = model.network.final_states(model.embed(IDS))
    assert states.dtype == torch.bfloat16
    assert model.network.logits(states).dtype == model.table.dtype == torch.float32


@pytest.mark.parametrize(("fault", "message"), [("ignores", "differ"), ("rescales", "differ"), ("rejects", "rejects")])
def test_a_model_that_does_not_read_embeddings_is_refused(tiny_folder, fault, message):
    hf = AutoModelForCausalLM.from_pretrained(tiny_folder)
    honest = hf.forward

    def forward(input_ids=None, inputs_embeds=None, **rest):
        if input_ids is not None:
            return honest(input_ids, **rest)
        if fault == "rejects":
            raise ValueError("input_ids are required")
        if fault == "rescales":
            return honest(inputs_embeds=inputs_embeds * 2, **rest)
        return honest(torch.zeros(inputs_embeds.shape[:2], dtype=torch.long), **rest)

    hf.forward = forward
    with pytest.raises(InputError, match=f"cannot be served from embeddings.*{message}"):
        Network(hf, "faulty")
