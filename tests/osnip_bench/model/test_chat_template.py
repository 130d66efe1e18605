"""Whole requests through the local model's chat template, and seeded sampling."""

import pytest
import tiny
import torch

from osnip_bench import InputError, Model
from osnip_bench.model.batches import Draw
from osnip_bench.model.chat_template import ChatTemplate
from osnip_bench.serving.server import Server

CALL = {"id": "c1", "type": "function", "function": {"name": "refund", "arguments": '{"card": "4111"}'}}
CHAT = {
    "tools": [{"type": "function", "function": {"name": "refund", "description": "Pays back"}}],
    "messages": [
        {"role": "developer", "content": "Be brief."},
        {"role": "user", "content": [{"type": "text", "text": "I am Ann."}, {"type": "image_url", "image_url": {}}]},
        {"role": "assistant", "content": None, "tool_calls": [CALL]},
        {"role": "tool", "tool_call_id": "c1", "content": "paid 12"},
        {"role": "user", "content": "Thanks."},
    ],
}
NATIVE = (
    "{{ tools|tojson }}{% for m in messages %}[{{ m.role }}]{{ m.content }}"
    "{% for call in m.tool_calls or [] %}CALL {{ call.function.arguments|tojson }}{% endfor %}{% endfor %}"
)
STRICT = (
    "{% for m in messages %}{% if (m.role == 'user') != (loop.index0 % 2 == 0) %}{{ raise_exception('no') }}{% endif %}"
    "[{{ m.role }}]{{ m.content }}{% endfor %}"
)
SKIPS_SYSTEM = "{% for m in messages if m.role != 'system' %}[{{ m.role }}]{{ m.content }}{% endfor %}"


def template_of(folder, template):
    tokenizer = Model(folder, "cpu", "float32").tokenizer
    if template != "own":
        tokenizer.hf.chat_template = template
    return ChatTemplate(tokenizer)


@pytest.mark.parametrize("template", ["own", NATIVE, STRICT, SKIPS_SYSTEM, None])
def test_no_text_of_a_request_is_dropped(tiny_folder, template):
    renderer = template_of(tiny_folder, template)
    text = renderer.text(CHAT)
    assert [text.count(part) for part in ("Pays back", "Be brief.", "I am Ann.", "4111", "paid 12", "Thanks.")] == [
        1
    ] * 6
    assert ("CALL" in text, "<tool_call>" in text) == (template == NATIVE, template != NATIVE)
    assert "Be brief." in renderer.text({"messages": CHAT["messages"][:2]})


def test_arguments_that_are_no_json_go_as_text(tiny_folder):
    broken = {"role": "assistant", "tool_calls": [CALL | {"function": {"name": "refund", "arguments": "{card 4111"}}]}
    assert "{card 4111" in template_of(tiny_folder, NATIVE).text({"messages": [CHAT["messages"][1], broken]})


def test_a_template_that_shows_only_the_last_turn_is_refused(tiny_folder):
    with pytest.raises(InputError, match="cannot show a whole conversation"):
        template_of(tiny_folder, "{{ messages[-1].content }}").text({"messages": CHAT["messages"][:2]})


def test_a_special_token_that_a_text_spells_stays_text(tiny_model):
    chat = {"messages": [{"role": "system", "content": "Hi"}, {"role": "user", "content": f"a {tiny.END} b"}]}
    ids, tokenizer = ChatTemplate(tiny_model.tokenizer).encode(chat), tiny_model.tokenizer
    assert ids.count(tokenizer.hf.eos_token_id) == 2 and f"a {tiny.END} b" in tokenizer.decode(ids)


def test_a_long_conversation_keeps_its_instructions_and_its_end(tiny_model, monkeypatch):
    def repeat(model, prompts, new_tokens):
        return [(prompt[:, None] == model.table).all(-1).int().argmax(1).tolist() for prompt in prompts]

    monkeypatch.setattr(Model, "generate", repeat)
    turns = [("system", "Be brief."), ("user", "word " * 200 + "MIDDLE " + "word " * 400), ("user", "Thanks.")]
    (reply,) = Server(tiny_model).reply([{"messages": [{"role": role, "content": text} for role, text in turns]}], 4)
    assert [part in reply.message["content"] for part in ("Be brief.", "MIDDLE", "Thanks.")] == [True, False, True]
    assert reply.truncated


def test_samples_follow_the_models_distribution_and_their_own_seeds(tiny_model):
    prompt, other = (tiny_model.embed(tiny_model.tokenizer.encode(text)) for text in tiny.SENTENCES[:2])
    draws = [Draw(0.3, seed) for seed in range(600)]
    firsts = torch.tensor([ids[0] for ids in tiny_model.sample([prompt] * 600, 1, draws) if ids])
    chance, token = (tiny_model.predict(prompt, 1)[0] / 0.3).softmax(-1).max(0)
    assert 0.1 < chance < 0.9 and float((firsts == token).sum() / 600) == pytest.approx(float(chance), abs=0.06)
    prompts = [prompt, other, prompt]
    alone = [tiny_model.sample([one], 6, [draw])[0] for one, draw in zip(prompts, draws, strict=False)]
    assert tiny_model.sample(prompts, 6, draws[:3]) == alone and alone[0] != alone[2]
