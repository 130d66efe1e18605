"""`train` with a user's own defense, and its refusals."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from osnip_bench import InputError, PluginError, train
from osnip_bench._internal.interrupts import deferred_interrupts
from osnip_bench.plugins.training_job import Budget
from osnip_bench.suites.suite import load_suite

SOURCE = """
import json
from osnip_bench import EmbeddingDefense, Options, train

class Rate(Options):
    rate: float = 1

class Plain(EmbeddingDefense):
    factor: float = 1

    def perturb(self, embeddings, key):
        return embeddings

    def fit(self, job):
        facts = [self.factor, job.options.options(), job.budget.steps, job.budget.minutes, job.seed]
        job.out.write_text(json.dumps(facts))
        return {"train": len(job.text.train), "validation": len(job.text.validation)}

class Separate(Plain):
    training_options = Rate

class Idle(Plain):
    def fit(self, job):
        return {}

class Twice(Plain):
    def fit(self, job):
        train("own.py:Plain", job.out, model=job.model.name, data="texts.txt", force=True)

class Hardware(Plain):
    def fit(self, job):
        job.out.touch()
        return {"dtype": str(job.model.dtype), "accumulation": job.team.accumulation}

class Mute(Plain):
    def fit(self, job):
        super().fit(job)
"""


@pytest.fixture
def fit(tmp_path, tiny_folder, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own.py").write_text(SOURCE)
    (tmp_path / "texts.txt").write_text("".join(f"Text number {number}.\n" for number in range(30)))
    return lambda name, **settings: train(
        f"own.py:{name}", "new/out.json", model=tiny_folder, data="texts.txt", progress=False, **settings
    )


@pytest.mark.parametrize(
    ("name", "settings", "facts"),
    [
        ("Plain:factor=3", {"steps": 5, "seed": 7}, [3, {}, 5, None, 7]),
        ("Separate:rate=2", {}, [1, {"rate": 2}, None, 60, 42]),
    ],
)
def test_an_own_defense_gets_its_options_text_and_budget(fit, tmp_path, name, settings, facts):
    assert fit(name, **settings) == {"train": 27, "validation": 3}
    assert json.loads((tmp_path / "new/out.json").read_text()) == facts


def test_an_own_defense_overwrites_only_when_forced(fit, tmp_path):
    fit("Plain:factor=2")
    with pytest.raises(InputError, match="--force"):
        fit("Plain:factor=3")
    assert json.loads((tmp_path / "new/out.json").read_text())[0] == 2
    fit("Plain:factor=3", force=True)
    assert json.loads((tmp_path / "new/out.json").read_text())[0] == 3


@pytest.mark.parametrize(("name", "message"), [("Idle", "did not write"), ("Mute", "returned None")])
def test_a_fit_that_breaks_its_contract_fails(fit, name, message):
    with pytest.raises(PluginError, match=message):
        fit(name)


@pytest.mark.parametrize(
    ("defense", "settings", "message"),
    [
        ("gaussian", {}, "nothing to train"),
        ("osnip:epsilom=0.2", {}, "epsilon"),
        ("osnip:epsilon=2", {}, "epsilon"),
        ("osnip:gate_low=0.9", {}, "gate_high"),
        ("osnip", {"steps": 1, "minutes": 1}, "not both"),
        ("osnip", {"minutes": float("inf")}, "minutes"),
        ("osnip", {"out": "."}, "is a folder"),
    ],
)
def test_bad_input_is_refused_before_the_model_loads(tmp_path, defense, settings, message):
    with pytest.raises(InputError, match=message):
        train(defense, **{"out": tmp_path / "out", "model": tmp_path / "absent"} | settings)


def test_a_second_training_of_one_file_is_refused_until_the_first_ends(fit, tmp_path):
    with pytest.raises(InputError, match="Another training is writing"):
        fit("Twice")
    fit("Plain")
    assert [path.name for path in (tmp_path / "new").iterdir()] == ["out.json"]


def test_the_launchers_precision_and_accumulation_reach_the_job(fit, monkeypatch):
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", "fp16")
    monkeypatch.setenv("ACCELERATE_GRADIENT_ACCUMULATION_STEPS", "4")
    with pytest.raises(InputError, match="contradicts"):
        fit("Hardware", dtype="bfloat16")
    assert fit("Hardware") == {"dtype": "torch.float16", "accumulation": 4}
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", "fp8")
    with pytest.raises(InputError, match="bf16 or fp16"):
        fit("Hardware")


def test_the_flags_for_reading_a_file_are_passed_on(fit, tmp_path, tiny_folder):
    (tmp_path / "texts.csv").write_text("id#text\n" + "".join(f"{n}#Text number {n}.\n" for n in range(20)))
    figures = train("own.py:Plain", "out.json", model=tiny_folder, data="texts.csv", column="text", delimiter="#")
    assert figures == {"train": 18, "validation": 2}


def test_the_manual_gives_the_paper_suites_settings_and_file():
    manual, suite = (Path(__file__).parents[3] / "docs/training.md").read_text(), load_suite("paper")
    general = suite.trainings["osnip"]
    assert len(general.by_model) == 4
    for model, own in general.by_model.items():
        options = own.defense.removeprefix(f"{general.defense},")
        assert f"| {model} | `{options}` |" in manual
        for name, training in suite.trainings_for(model).items():
            assert training.defense == f"{suite.trainings[name].defense},{options}"
    model = "Qwen/Qwen3-32B"
    assert f"--defense {general.by_model[model].defense} " in manual
    assert f"--model {model} --steps 4000 --out {general.by_model[model].file(model).as_posix()}" in manual


def test_the_share_of_a_budget():
    assert [Budget(steps=8).spent(steps, 1e6) for steps in (0, 2, 9)] == [0, 0.25, 1]
    assert [Budget(minutes=2).spent(999, seconds) for seconds in (0, 30, 500)] == [0, 0.25, 1]


def test_an_interrupt_waits_for_the_end_of_the_block():
    done = []
    with pytest.raises(KeyboardInterrupt), deferred_interrupts():
        signal.raise_signal(signal.SIGINT)
        done.append(True)
    assert done


def test_the_block_runs_outside_the_main_thread():
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(deferred_interrupts()(lambda: 7)).result() == 7


def test_training_text_can_come_through_a_reader(tmp_path):
    from osnip_bench.data.training_text import load_training_text

    (tmp_path / "rows.jsonl").write_text("".join(f'{{"a": "row {row}", "b": "ends"}}\n' for row in range(10)))
    (tmp_path / "mine.py").write_text("def texts(row):\n    yield row['a'] + ' ' + row['b']\n")
    text = load_training_text(tmp_path / "rows.jsonl", None, reader=f"{tmp_path / 'mine.py'}:texts")
    assert sorted(text.train + text.validation) == [f"row {row} ends" for row in range(10)]
