"""Latency, on a clock that moves only when a step says so."""

from types import SimpleNamespace

import pytest
import torch

from osnip_bench import EmbeddingDefense, InputError, PluginError, TextDefense, run
from osnip_bench.benchmarks.latency import Latency
from osnip_bench.serving import stopwatch
from osnip_bench.serving.client import DefendedClient
from osnip_bench.serving.text_wire import TextWire
from osnip_bench.serving.vector_wires import EmbeddingWire
from osnip_bench.serving.wires import connect

TEXT = "The quick brown fox jumps over the lazy dog."


@pytest.fixture
def clock(monkeypatch, tiny_model):
    state = SimpleNamespace(now=0, steps=[], shapes=[])

    def step(name, seconds, result=None):
        state.now += seconds
        state.steps.append(name)
        return result

    def generate(prompts, new_tokens, stop, real=tiny_model.generate):
        generated = real(prompts, new_tokens, stop)
        state.shapes.append((len(prompts), len(prompts[0]) - len(tiny_model.tokenizer.prefix), len(generated[0])))
        return step("generate", 10, generated)

    def slow(function):
        return lambda *arguments: step("harness", 1000, function(*arguments))

    state.step = step
    monkeypatch.setattr(stopwatch, "perf_counter", lambda: state.now)
    for wire in (TextWire, EmbeddingWire):
        monkeypatch.setattr(wire, "message", slow(wire.message))
    monkeypatch.setattr(tiny_model, "generate", generate)
    return state


def defense(clock, kind, change):
    class Stepping(kind):
        def perturb(self, given, key):
            return clock.step("protect", 2, change(given))

        rewrite = perturb

        def forget(self):
            clock.step("forget", 100)

        def finish(self, answer, request):
            return clock.step("finish", 3, answer)

    return Stepping()


@pytest.mark.parametrize(
    ("kind", "change"),
    [(EmbeddingDefense, torch.neg), (TextDefense, lambda text: "é" * 200), (TextDefense, lambda text: "")],
)
@pytest.mark.parametrize("tokens", [4, 64])
def test_each_part_is_timed_alone_on_one_shape(clock, tiny_model, kind, change, tokens):
    wire = connect(defense(clock, kind, change), tiny_model, "float16")
    first, again = Latency(tokens=tokens, new_tokens=3).evaluate(DefendedClient(wire), [TEXT, TEXT])
    assert first == again
    assert list(first) == list(Latency.measures)
    assert list(first.values())[:7] == [2000, 2000, 10_000, 10_000, 3000, 3000, 0.2]
    vectors = min(tokens, len(tiny_model.tokenizer.encode(TEXT))) * tiny_model.table.shape[1] * 2
    assert first["bytes"] == (vectors if kind is EmbeddingDefense else len(change("").encode()))
    assert clock.steps == ["forget", "protect", "harness", "generate", "finish"] * 3  # a warm-up, and two requests
    assert clock.shapes == [(1, tokens, 3)] * 3


@pytest.mark.parametrize(("kind", "change"), [(EmbeddingDefense, lambda given: given / 0), (TextDefense, len)])
def test_a_broken_defense_gets_no_time(clock, tiny_model, kind, change):
    with pytest.raises(PluginError, match="returned"):
        DefendedClient(connect(defense(clock, kind, change), tiny_model)).time(TEXT, 8, 2)


def test_a_request_beyond_the_context_is_refused(clock, tiny_model):
    with pytest.raises(InputError, match="do not fit"):
        DefendedClient(connect(defense(clock, TextDefense, str), tiny_model)).time(TEXT, 100_000, 2)


def test_a_run_records_every_metric(tiny_folder, mirror, tmp_path):
    settings = {"model": tiny_folder, "data_dir": mirror, "limit": 3, "out": tmp_path, "progress": False}
    *_, record = run("gaussian", benchmark="latency:new_tokens=2", **settings)
    assert list(record.metrics) == list(Latency.measures)
    assert len(record.samples) == 3


def test_it_can_time_the_runs_own_prompts_with_no_dataset(tiny_model):
    (record,) = run(benchmark="latency:prompts=data,new_tokens=1", model=tiny_model, limit=2, out=None)
    assert (record.status, record.spec.data["name"], record.metrics["bytes"].n) == ("ok", "builtin", 2)
