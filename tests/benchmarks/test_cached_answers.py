"""The clean model's answers are kept on disk for public prompts, and for no others."""

import json

import pytest
from click.testing import CliRunner

from osnip_bench import Benchmark, Model, run
from osnip_bench._internal.storage import cache_folder
from osnip_bench.cli import main
from osnip_bench.data.prompt_sets import load_prompts
from osnip_bench.model.batches import Batch

BENCHMARKS = ["kept:tokens=4", "lookup:new_tokens=3"]


def stored():
    return set(cache_folder().glob("answers-*.safetensors"))


def values(model, benchmarks=BENCHMARKS, defense="gaussian:scale=0.3", **settings):
    records = run(defense, benchmark=benchmarks, model=model, out=None, **{"limit": 5} | settings)
    assert {record.status for record in records} == {"ok"}
    return [[sample.values for sample in record.samples] for record in records]


def test_a_warm_cache_gives_the_same_numbers_and_only_the_defense_generates(tiny_model, monkeypatch):
    batches, generate = [], Batch.generate
    monkeypatch.setattr(Batch, "generate", lambda *arguments: batches.append(1) or generate(*arguments))
    cold = values(tiny_model)
    assert (len(batches), len(stored())) == (3, 2)
    assert values(tiny_model) == cold
    assert (len(batches), len(stored())) == (4, 2)
    assert "answers: 2 items" in CliRunner().invoke(main, ["cache"]).output
    CliRunner().invoke(main, ["cache", "--clear", "all"])
    assert not stored()


def test_whatever_decides_an_answer_decides_its_entry(tiny_model, tiny_folder, tiny_folders):
    values(tiny_model, defense=())
    for count, (model, benchmarks, settings) in enumerate(
        [
            (Model(tiny_folder, "cpu", "bfloat16"), BENCHMARKS, {}),
            (Model(tiny_folders("gemma"), "cpu", "float32"), BENCHMARKS, {}),
            (tiny_model, ["kept:tokens=3", "lookup:new_tokens=2"], {}),
            (tiny_model, BENCHMARKS, {"seed": 1}),
        ],
        2,
    ):
        values(model, benchmarks, (), **settings)
        assert len(stored()) == 2 * count


def test_nothing_is_kept_of_a_users_file(tiny_model, tmp_path):
    rows = [
        {"text": prompt.text, "secrets": [{"text": prompt.text[:5], "type": "name"}]}
        for prompt in load_prompts(limit=3).prompts
    ]
    (tmp_path / "builtin.jsonl").write_text("\n".join(map(json.dumps, rows)))
    values(tiny_model, data=tmp_path / "builtin.jsonl")
    assert not stored()


def test_nothing_is_kept_of_an_outside_benchmark(tiny_model):
    class Asks(Benchmark):
        def samples(self):
            return ["My own text."]

        def evaluate(self, client, batch):
            return [{"length": len(answer.text)} for answer in client.generate(batch, 2)]

    values(tiny_model, [Asks()])
    assert not stored()


@pytest.mark.parametrize("size", [1, 3])
def test_the_size_of_a_batch_changes_only_rounding(tiny_model, size):
    def flat(records):
        return [part for samples in records for sample in samples for pair in sample.values() for part in pair]

    assert flat(values(tiny_model, batch_size=size)) == pytest.approx(flat(values(tiny_model)), abs=1e-4)
