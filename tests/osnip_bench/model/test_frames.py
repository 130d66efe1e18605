"""Chat templates and tokenizers unlike the usual ones."""

import shutil

import pytest
import tiny
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast

from osnip_bench import Model, TextDefense
from osnip_bench.defenses.none import NoDefense
from osnip_bench.model.generation import Frame
from osnip_bench.serving.client import DefendedClient
from osnip_bench.serving.wires import connect

USER = "{{ messages[0]['content'] }}"


class Same(TextDefense):
    def rewrite(self, text, key):
        return text


def around(tiny_model, monkeypatch, template):
    tokenizer = tiny_model.tokenizer
    monkeypatch.setattr(tokenizer.hf, "chat_template", template)
    frame = Frame.around(tokenizer)
    return tokenizer.decode(frame.head), tokenizer.decode(frame.tail)


@pytest.mark.parametrize(
    ("written", "tail"),
    [
        ("A:<think>{{ '\\n' }}", "A:<think>\n\n</think>\n\n"),
        ("A:[THINK]", "A:[THINK][/THINK]"),
        ("A:<think></think>", "A:<think></think>"),
        ("{# <|channel|>final<|message|> #}<|start|>assistant", "<|start|>assistant<|channel|>final<|message|>"),
    ],
)
def test_reasoning_that_the_template_opens_is_closed(tiny_model, monkeypatch, written, tail):
    assert around(tiny_model, monkeypatch, USER + written) == ("", tail)


def test_the_date_is_fixed(tiny_model, monkeypatch):
    template = """{% if strftime_now is defined %}{% set day = strftime_now("%Y-%m-%d, %b %H") %}{% endif %}"""
    assert around(tiny_model, monkeypatch, template + "{{ 'On ' + day }}" + USER) == ("On 2024-07-26, Jul 00", "")


@pytest.fixture(scope="module", params=["first", "always", "normalizer"])
def spaced(request, tiny_folder, tmp_path_factory):
    """A model whose tokenizer puts a space before a text, in each of the ways that SentencePiece is converted."""
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.Metaspace()
    alphabet = [*map(chr, range(33, 127)), "\n"]
    trainer = trainers.BpeTrainer(
        vocab_size=400, special_tokens=["<s>", "</s>"], initial_alphabet=alphabet, show_progress=False
    )
    backend.train_from_iterator(tiny.SENTENCES, trainer)
    if request.param == "normalizer":
        backend.pre_tokenizer = None
        backend.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    else:
        backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=request.param, split=False)
    folder = shutil.copytree(tiny_folder, tmp_path_factory.mktemp("spaced") / "model")
    PreTrainedTokenizerFast(tokenizer_object=backend, bos_token="<s>", eos_token="</s>").save_pretrained(folder)
    return Model(folder, "cpu", "float32")


@pytest.mark.parametrize(
    "template", [f"<s>[INST] {USER} [/INST]", f"<|user|>\n{USER}</s>\n<|assistant|>", f"<s>{USER}</s>", None]
)
@pytest.mark.parametrize(("before", "after"), [("", ""), ("Sum up: ", "\nThanks."), ("Text:\n", " Who?")])
def test_a_sentencepiece_prompt_is_that_of_the_chat_template(spaced, monkeypatch, template, before, after):
    hf, text, seen = spaced.tokenizer.hf, "My name is Alice.", []
    monkeypatch.setattr(hf, "chat_template", template)
    monkeypatch.setattr(spaced, "generate", lambda prompts, _: seen.extend(prompts) or [[]])
    if template:
        turn = [{"role": "user", "content": before + text + after}]
        expected = hf.apply_chat_template(turn, add_generation_prompt=True, return_dict=True)["input_ids"]
    else:
        expected = hf(before + text + after)["input_ids"]
    for defense in (NoDefense(), Same()):
        DefendedClient(connect(defense, spaced)).generate([text], 1, before, after)
    if not before:
        spaced.answer([text], 1)
    assert len(seen) >= 2 and all(prompt.equal(spaced.embed(expected)) for prompt in seen)
