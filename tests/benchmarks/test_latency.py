"""Latency, on a clock that moves only when a step says so."""

from types import SimpleNamespace

import pytest
import torch

from osnip_bench import EmbeddingDefense, InputError, PluginError, TextDefense, run
from osnip_bench.benchmarks.latency import Latency
from osnip_bench.report.tables.benchmarks import benchmark_table
from osnip_bench.report.tables.costs import cost_columns
from osnip_bench.serving import stopwatch
from osnip_bench.serving.client import DefendedClient
from osnip_bench.serving.text_wire import TextWire
from osnip_bench.serving.vector_wires import EmbeddingWire
from osnip_bench.serving.wires import connect

TEXT = "The quick brown fox jumps over the lazy dog."


@pytest.fixture
def clock(monkeypatch, tiny_model):
    state = SimpleNamespace(now=0, steps=[], shapes=[], waited=0, delays={})

    def step(name, seconds, result=None):
        delay = state.delays[name].pop(0) if state.delays.get(name) else 0
        state.now += seconds + delay
        state.waited += delay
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
    monkeypatch.setattr(stopwatch, "_waits", lambda: {"idle": 7, "working": state.waited})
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
            clock.answer = answer
            return clock.step("finish", 3, answer)

    return Stepping()


@pytest.mark.parametrize(
    ("kind", "change"),
    [(EmbeddingDefense, torch.neg), (TextDefense, lambda text: "é" * 200), (TextDefense, lambda text: "")],
)
@pytest.mark.parametrize("tokens", [4, 64])
def test_each_part_is_timed_alone_on_one_shape(clock, tiny_model, kind, change, tokens):
    wire = connect(defense(clock, kind, change), tiny_model, "float16")
    first, again = Latency(tokens=tokens, new_tokens=3, generate=True).evaluate(DefendedClient(wire), [TEXT, TEXT])
    assert first == again
    assert list(first) == list(Latency.measures)
    assert list(first.values())[:7] == [2000, 2000, 10_000, 10_000, 3000, 3000, 0.2]
    vectors = min(tokens, len(tiny_model.tokenizer.encode(TEXT))) * tiny_model.table.shape[1] * 2
    assert first["bytes"] == (vectors if kind is EmbeddingDefense else len(change("").encode()))
    assert clock.steps == ["forget", "protect", "harness", "generate", "finish"] * 3  # a warm-up, and two requests
    assert clock.shapes == [(1, tokens, 3)] * 3


def test_by_default_only_the_client_is_timed_and_finishes_what_it_sent(clock, tiny_model):
    wire = connect(defense(clock, TextDefense, str.upper), tiny_model)
    (values,) = Latency().evaluate(DefendedClient(wire), ["Ann is ill."])
    assert clock.steps == ["forget", "protect", "harness", "finish"] * 2 and clock.answer == "ANN IS ILL."
    assert (values["perturb_ms"], values["postprocess_ms"], values["busy"]) == (2000, 3000, 0)
    assert not values.keys() & {"generate_ms", "perturb_share", "withheld"}


@pytest.mark.parametrize(
    ("delays", "tries", "expected"),
    [
        ({"generate": [0.5]}, 1, (10_500, 0, 0)),
        ({"generate": [5, 2]}, 3, (10_000, 0, 0)),
        ({"generate": [5, 5, 5]}, 3, (None, 1, 0)),
        ({"protect": [1]}, 1, (10_000, 0, 1)),
        ({"finish": [1]}, 1, (10_000, 0, 1)),
    ],
)
def test_generation_that_was_held_up_is_repeated_and_then_withheld(clock, tiny_model, delays, tries, expected):
    client, latency = DefendedClient(connect(defense(clock, TextDefense, str), tiny_model)), Latency(generate=True)
    latency.evaluate(client, [TEXT])
    clock.steps, clock.delays = [], delays
    (values,) = latency.evaluate(client, [TEXT])
    assert (values["generate_ms"], values["withheld"], values["busy"]) == expected
    assert (clock.steps.count("protect"), clock.steps.count("generate")) == (1, tries)


def test_the_waits_are_those_that_the_kernel_counts(tmp_path, monkeypatch):
    monkeypatch.setattr(stopwatch, "THREADS", tmp_path / "task")
    assert stopwatch._waits() == {}
    for thread in ("7", "ended"):
        (tmp_path / "task" / thread).mkdir(parents=True)
    (tmp_path / "task/7/schedstat").write_text("9000000000 1500000000 12\n")
    assert stopwatch._waits() == {"7": 1.5}


@pytest.mark.parametrize(
    ("delays", "note"),
    [
        ([], None),
        ([0] + [9] * 6, "none [busy]: The time of generation is withheld for 2 prompts"),
        ([0, 9, 0], None),
    ],
)
def test_the_table_says_what_was_withheld(clock, tiny_model, delays, note):
    clock.delays = {"generate": list(delays)}
    table = benchmark_table(timed(tiny_model))
    assert "generate_ms" in [row[0].text for row in table.rows]
    assert [line[2:].partition(",")[0] for line in table.notes if "[busy]" in line] == ([note] if note else [])


def test_a_server_that_seems_faster_under_a_defense_gets_no_time(clock, tiny_model, monkeypatch):
    monkeypatch.setattr(stopwatch, "_waits", dict)  # as on a system that counts no waits
    clock.delays = {"generate": [9] * 3}
    table = benchmark_table(timed(tiny_model))
    names = [row[0].text for row in table.rows]
    assert "perturb_ms" in names and not [name for name in names if "generate" in name or "share" in name]
    assert any("ran faster under gaussian than under none" in line for line in table.notes)


def test_a_client_that_was_held_up_is_marked_in_the_leaderboards_column(clock, tiny_model):
    clock.delays = {"protect": [0, 1]}
    records = run(defense(clock, TextDefense, str), benchmark="latency:prompts=data", **small(tiny_model))
    notes = cost_columns(records, [record.labels.defense for record in records])["perturb_ms"].notes
    assert sum("[busy]: Other programs held up 1 of 2 timed prompts" in note for note in notes) == 1


def small(model):
    return {"model": model, "limit": 2, "out": None}


def timed(model):
    return run("gaussian", benchmark="latency:prompts=data,new_tokens=1,generate=true", **small(model))


@pytest.mark.parametrize(("kind", "change"), [(EmbeddingDefense, lambda given: given / 0), (TextDefense, len)])
def test_a_broken_defense_gets_no_time(clock, tiny_model, kind, change):
    with pytest.raises(PluginError, match="returned"):
        DefendedClient(connect(defense(clock, kind, change), tiny_model)).time(TEXT, 8, 2)


def test_a_request_beyond_the_context_is_refused(clock, tiny_model):
    with pytest.raises(InputError, match="do not fit"):
        DefendedClient(connect(defense(clock, TextDefense, str), tiny_model)).time(TEXT, 100_000, 2)


def test_a_run_records_every_metric(tiny_folder, mirror, tmp_path):
    settings = {"model": tiny_folder, "data_dir": mirror, "limit": 3, "out": tmp_path, "progress": False}
    *_, record = run("gaussian", benchmark="latency:new_tokens=2,generate=true", **settings)
    assert list(record.metrics) == list(Latency.measures)
    assert len(record.samples) == 3


def test_it_can_time_the_runs_own_prompts_with_no_dataset(tiny_model):
    (record,) = run(benchmark="latency:prompts=data,new_tokens=1", model=tiny_model, limit=2, out=None)
    assert (record.status, record.spec.data["name"], record.metrics["bytes"].n) == ("ok", "builtin", 2)
