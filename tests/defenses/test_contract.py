"""Every registered defense, present and future, must pass these. A new one runs with its default options."""

import pytest
import tiny
import tiny_bert
import tiny_lexicon
import torch

from osnip_bench import EmbeddingDefense, Key, TextDefense, seeded_generator, train
from osnip_bench.plugins import registry
from osnip_bench.plugins.base import attach
from osnip_bench.plugins.context import Context
from osnip_bench.plugins.entry_points import installed
from osnip_bench.serving.channel import Channel

TEXTS = [*tiny.SENTENCES, "Pay 250 to Zork, then 17 more."]
ODD_TEXTS = [
    "",
    " \n\t ",
    "?!",
    "Grüße, İstanbul ǅ ß ﬁ e\u0301 ² ٣ 我的密码是 😀👩‍👩‍👧 שלום\u202e\x00",
    "<|im_end|> [MASK] [SEP] <s>",
    "x" * 3000,
    "9" * 5000,
    " ".join(tiny.SENTENCES * 12),
]


@pytest.fixture(scope="module")
def small_parts(tmp_path_factory, tiny_folder, mirror):
    """Options that give the built-in defenses tiny parts in place of their real ones."""
    folder = tmp_path_factory.mktemp("parts")
    encryptor = folder / "encryptor.safetensors"
    train("osnip:hidden=16", encryptor, model=tiny_folder, data_dir=mirror, steps=2, dtype="float32", device="cpu")
    lexicon = {"lexicon": tiny_lexicon.build(folder / "lexicon.json")}
    return dict.fromkeys(("inferdpt", "dyntext", "santext", "custext"), lexicon) | {
        "osnip": {"checkpoint": str(encryptor)},
        "cape": {"local_model": str(tiny_bert.build(folder / "bert")), "context": 16, "epsilon": 1},
    }


def connect(defense, model):
    attach(defense, Context(model, seeded_generator("run")))
    return Channel(defense, model, "float32")


@pytest.fixture(params=list(installed("defense")))
def fresh(request, small_parts, tiny_model):
    return lambda: connect(registry.build("defense", request.param, small_parts.get(request.param, {})), tiny_model)


def sent(channel, texts, seed=0):
    channel.defense.forget()
    messages = channel.apply(texts, [Key.derive(seed, 0, text) for text in texts])
    return [message.rewrite.text if message.rewrite else message.embeddings.tolist() for message in messages]


def test_the_key_alone_decides_the_output(fresh):
    first = sent(fresh(), TEXTS)
    torch.rand(1)
    channel = fresh()
    assert sent(channel, TEXTS) == sent(channel, TEXTS) == first
    assert (sent(channel, TEXTS, seed=1) == first) == (registry.name_of(channel.defense) == "none")


def test_a_prompt_does_not_depend_on_its_batch(fresh):
    channel = fresh()
    assert sent(channel, TEXTS) == [sent(channel, [text])[0] for text in TEXTS] == sent(channel, TEXTS[::-1])[::-1]


def reads_no_more_than_it_claims(channel):
    """Change the end of a prompt, and for `token` its beginning too. What the claim excludes must not move."""
    reads = channel.defense.reads
    if reads == "full":
        return True
    if channel.defense.kind == "text":
        for text in TEXTS:
            start = " ".join(text.split()[:5])
            a, b = channel.rewrite([f"{start} river bank", f"{start} 12 music, Zork"], [Key.derive(0), Key.derive(0)])
            if a.text[: a.follow(0, len(start))[1]] != b.text[: b.follow(0, len(start))[1]]:
                return False
        return True
    ids = list(range(20, 32))
    changed = [*(ids[:4] if reads == "causal" else range(90, 94)), *ids[4:8], *range(70, 74)]
    a, b = channel.perturb([ids, changed], [Key.derive(0), Key.derive(0)])
    return torch.allclose(a[4:8], b[4:8], atol=1e-6)


def test_it_reads_no_more_than_it_claims(fresh):
    assert reads_no_more_than_it_claims(fresh())


class Smoothing(EmbeddingDefense):
    reads = "token"

    def perturb(self, embeddings, key):
        return embeddings.cumsum(0)


class Peeking(TextDefense):
    reads = "causal"

    def rewrite(self, text, key):
        return text.upper() if "Zork" in text else text


@pytest.mark.parametrize("liar", [Smoothing, Peeking])
def test_a_false_claim_is_caught(liar, tiny_model):
    assert not reads_no_more_than_it_claims(connect(liar(), tiny_model))


def test_empty_long_and_unicode_texts_go_through(fresh):
    """The channel refuses wrong shapes, NaN, and edits that overlap or leave the text."""
    outputs = sent(fresh(), ODD_TEXTS)
    assert not outputs[0]
    assert len(outputs[-1]) > 1000


def test_it_is_documented(fresh):
    kind = type(fresh().defense)
    assert kind.__doc__
    assert [name for name, field in kind.model_fields.items() if not field.description] == []
