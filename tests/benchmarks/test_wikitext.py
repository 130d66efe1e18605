"""WikiText's perplexity against plain loops over transformers' model."""

import math
import re

import pytest
import tiny
import torch
from tokenizers import processors
from torch.testing import assert_close
from transformers import AutoModelForCausalLM, AutoTokenizer

from osnip_bench import BenchmarkContext, Edit, InputError, Model, TextDefense, run
from osnip_bench._internal.settings import Settings
from osnip_bench.benchmarks.wikitext import TEST, WikiText
from osnip_bench.defenses.gaussian import Gaussian
from osnip_bench.defenses.none import NoDefense
from osnip_bench.plugins.base import attach
from osnip_bench.serving.client import DefendedClient
from osnip_bench.serving.wires import connect

ROWS = [*tiny.SENTENCES, "", " = Zoë in 東京 🙂 = \n", *(sentence.upper() for sentence in tiny.SENTENCES[:3])]


class Apply(TextDefense):
    """Rewrites by a function."""

    _change = None

    def rewrite(self, text, key):
        return self._change(text)


def client(model, change):
    defense = Apply()
    defense._change = change
    return DefendedClient(connect(defense, model))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wikitext")
    tiny.write_split(folder, TEST, [{"text": row} for row in ROWS])
    return folder


@pytest.fixture(scope="module", params=["llama", "gpt2", "trimmed"])
def model(request, tiny_folders, tmp_path_factory):
    """With a BOS, without one, and with a tokenizer whose spans leave out a token's leading space."""
    if request.param != "trimmed":
        return Model(tiny_folders(request.param), "cpu", "float32")
    folder, tokenizer = tiny.build(tmp_path_factory.mktemp("trimmed"), "gpt2"), tiny.build_tokenizer(adds_bos=False)
    tokenizer.backend_tokenizer.post_processor = processors.ByteLevel(trim_offsets=True)
    tokenizer.save_pretrained(folder)
    model = Model(folder, "cpu", "float32")
    assert model.tokenizer.split("The quick").spans[1][0] == 4
    return model


def prepared(model, data, **options):
    benchmark = WikiText(**options)
    attach(benchmark, BenchmarkContext(model, Settings(data_dir=data), list))
    return benchmark


def totals(benchmark, client):
    return [result["ppl"] for result in benchmark.evaluate(client, benchmark.samples())]


@torch.no_grad()
def naive(model, pairs):
    """One pass for each clean token, over the protected text before its word and the word's earlier tokens."""
    encode, scores = model.tokenizer.encode, []
    for before, word in pairs:
        for place, target in enumerate(encode(word)):
            ids = model.tokenizer.prefix + encode(before) + encode(word)[:place]
            scores.append(model.network.hf(torch.tensor([ids])).logits[0, -1].log_softmax(-1)[target])
    return torch.stack(scores)


@pytest.mark.parametrize("architecture", tiny.ARCHITECTURES)
def test_no_defense_equals_a_plain_loop(tiny_folders, data, tmp_path, architecture):
    folder = tiny_folders(architecture)
    tokenizer, network = AutoTokenizer.from_pretrained(folder), AutoModelForCausalLM.from_pretrained(folder)
    ids, bos = tokenizer("\n\n".join(ROWS), add_special_tokens=False).input_ids, tokenizer("").input_ids
    loss, done = 0, 1
    for start in range(0, len(ids), 40):
        inputs = torch.tensor([bos + ids[start : start + 64]])
        if new := min(start + 64, len(ids)) - done:
            labels = inputs.clone()
            labels[:, :-new] = -100
            loss, done = loss + network(inputs, labels=labels).loss.item() * new, done + new
    settings = {"model": folder, "data_dir": data, "dtype": "float32", "out": tmp_path, "progress": False}
    [record] = run("none", benchmark="wikitext:window=64,stride=40", **settings)
    assert record.metrics["ppl"].value == pytest.approx(math.exp(loss / (len(ids) - 1)), rel=1e-4)


@pytest.mark.parametrize(("window", "stride"), [(2, 1), (64, 63), (50, 7), (512, 256), (5000, 4999)])
def test_each_token_after_the_first_is_scored_once(tiny_model, data, window, stride):
    benchmark = prepared(tiny_model, data, window=window, stride=stride)
    windows = benchmark.samples()
    assert [place for w in windows for place in range(w["first"], w["end"])] == list(range(1, len(benchmark.tokens)))
    assert all(w["start"] < w["first"] and w["end"] - w["start"] < tiny.CONTEXT for w in windows)


def test_a_stride_that_leaves_gaps_is_refused():
    with pytest.raises(InputError, match="stride=8"):
        WikiText(window=8, stride=8)


def test_only_a_defense_that_changes_something_moves_the_perplexity(model, data):
    benchmark = prepared(model, data, window=64, stride=37)
    clean = totals(benchmark, DefendedClient(connect(NoDefense(), model)))
    assert sum(count for _, count in clean) == len(benchmark.tokens) - 1
    for change in (str, lambda text: [], lambda text: [Edit(0, 3, text[:3])]):
        assert totals(benchmark, client(model, change)) == clean
    for other in (DefendedClient(connect(Gaussian(), model)), client(model, str.swapcase)):
        changed = totals(benchmark, other)
        assert [count for _, count in changed] == [count for _, count in clean]
        assert changed != clean


@pytest.mark.parametrize(
    "words",
    [
        # Each clean word with what is sent for it. No clean word means an insertion.
        [(" quickest", " slow"), (" brown",) * 2, ("", " old red"), (" fox",) * 2, (" jumping", ""), (" over",) * 2],
        [
            (" Zoë", " Ann"),
            (" naïve",) * 2,
            (" 東", " 🙂"),
            (" dog", " café"),
            (" 🙂",) * 2,
            (" near", ""),
            (" é", " ß"),
        ],
        # The server reads " dog" as one token, although its space and its letters come from different edits.
        [(" fox",) * 2, ("\n", " "), ("Cats", "dog"), (" near",) * 2, (" the",) * 2],
    ],
)
def test_one_pass_equals_a_naive_loop(model, words):
    text, sent, edits, pairs = "The", "The", [], []
    for clean, new in words:
        edits.append(Edit(len(text), len(text) + len(clean), new))
        pairs.append((sent, clean))
        text, sent = text + clean, sent + new
    scores = client(model, lambda _: edits).log_probabilities(text, first=len(model.tokenizer.encode("The")))
    assert_close(scores, naive(model, pairs), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    "change", [lambda text: "", lambda text: re.sub(r"\w+", "zq", text)], ids=["delete", "scramble"]
)
def test_no_clean_text_of_other_words_gets_through(model, change):
    last = len(model.tokenizer.encode(" riverbank"))
    texts = "Alice keeps her naïve password riverbank", "Unheard dogs pay 東 workers riverbank"
    first, second = (client(model, change).log_probabilities(text)[-last:] for text in texts)
    assert_close(first, second, atol=1e-4, rtol=0)
    first, second = (client(model, str).log_probabilities(text)[-last:] for text in texts)
    assert not torch.allclose(first, second, atol=1e-2)


def test_a_defense_that_reads_ahead_is_flagged(tiny_model):
    assert "reads-ahead" in str(WikiText().flags(client(tiny_model, str)))
    assert WikiText().flags(DefendedClient(connect(Gaussian(), tiny_model))) == []
