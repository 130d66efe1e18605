"""Fidelity against a plain loop over transformers' model."""

import pytest
import tiny
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from osnip_bench import BenchmarkContext, Model, TextDefense, run
from osnip_bench._internal.settings import Settings
from osnip_bench.benchmarks.fidelity import Fidelity
from osnip_bench.defenses.gaussian import Gaussian
from osnip_bench.defenses.none import NoDefense
from osnip_bench.plugins.base import attach
from osnip_bench.serving.client import DefendedClient
from osnip_bench.serving.wires import connect

PROMPTS = list(tiny.SENTENCES[:4])
LONG = " ".join(tiny.SENTENCES * 3)


class Replace(TextDefense):
    """Sends the same text whatever the prompt."""

    by: str = ""

    def rewrite(self, text, key):
        return self.by


def prepared(model, **options):
    benchmark = Fidelity(**options)
    attach(benchmark, BenchmarkContext(model, Settings(), list))

    def evaluate(defense, prompts):
        """Without the floor, which has a test of its own."""
        results = benchmark.evaluate(DefendedClient(connect(defense, model)), prompts)
        return [{name: value for name, value in each.items() if "/" not in name} for each in results]

    return evaluate


@pytest.mark.parametrize("architecture", tiny.ARCHITECTURES)
@pytest.mark.parametrize("sent", ["The lazy dog", ""])
@torch.no_grad()
def test_it_equals_a_plain_loop(tiny_folders, architecture, sent):
    folder = tiny_folders(architecture)
    tokenizer, network = AutoTokenizer.from_pretrained(folder), AutoModelForCausalLM.from_pretrained(folder)
    starts = tokenizer(PROMPTS[0]).input_ids, tokenizer(sent).input_ids or [tokenizer.eos_token_id]
    continuation, kl, agreed = [], 0, 0
    for _ in range(5):
        p, q = (network(torch.tensor([s + continuation])).logits[0, -1, : len(tokenizer)].softmax(-1) for s in starts)
        kl, agreed = kl + float((p * (p / q).log()).sum()), agreed + int(p.argmax() == q.argmax())
        continuation.append(int(p.argmax()))
    [result] = prepared(Model(folder, "cpu", "float32"), tokens=5)(Replace(by=sent), PROMPTS[:1])
    assert result == pytest.approx({"agreement": agreed / 5, "kl": kl / 5, "truncated": 0}, abs=1e-4)


def test_no_defense_is_perfect_and_a_destroying_one_is_not(tiny_folder):
    settings = {"model": tiny_folder, "dtype": "float32", "limit": 4, "out": None, "progress": False}
    clean, *ruined = run(["none", "random-tokens", Replace()], benchmark="fidelity", **settings)
    assert (clean.metrics["kl"].value, clean.metrics["agreement"].value, len(clean.samples)) == (0, 1, 4)
    assert [record.metrics["agreement"].value < 0.5 for record in ruined] == [True, True]
    assert all(record.metrics["kl"].value > 0.3 for record in ruined)


def test_over_long_texts_keep_their_beginning_and_are_counted(tiny_folders):
    evaluate = prepared(Model(tiny_folders("gpt2"), "cpu", "float32"))  # it fails past its last position
    assert evaluate(NoDefense(), [LONG]) == [{"agreement": 1, "kl": 0, "truncated": 1}]
    first, same, other = evaluate(Replace(by="dog"), [LONG, LONG + " More.", "More. " + LONG])
    assert first == same != other
    assert evaluate(Replace(by=LONG), PROMPTS[:1])[0]["truncated"] == 1


def test_the_batch_does_not_matter(tiny_model):
    alone = [prepared(tiny_model)(Gaussian(), [prompt])[0] for prompt in PROMPTS]
    assert prepared(tiny_model)(Gaussian(), PROMPTS) == alone


def test_the_clean_continuation_is_computed_once(tiny_model, monkeypatch):
    calls, generate = [], tiny_model.generate
    monkeypatch.setattr(tiny_model, "generate", lambda *given, **more: calls.append(1) or generate(*given, **more))
    evaluate = prepared(tiny_model)
    for defense in (NoDefense(), Gaussian(), Replace()):
        evaluate(defense, PROMPTS)
    assert len(calls) == len(PROMPTS)


def test_the_floor_is_the_same_for_every_defense_and_adds_no_record(tiny_model):
    records = run("gaussian", benchmark="fidelity:tokens=4", model=tiny_model, limit=8, out=None)
    clean, noisy = (record.metrics["agreement"].by["floor"].value for record in records)
    assert clean == noisy < 0.9
