import json
from collections import Counter
from pathlib import Path

import pytest
import toys
from click.testing import CliRunner

import osnip_bench
from osnip_bench.cli import main

SUITE = """
data: prompts.txt
device: cpu
dtype: float32
defenses: [gaussian]
runs:
  - name: first
    attacks: [knn]
    save_samples: true
  - name: second
    defenses: [gaussian:scale=4]
    attacks: [knn]
    benchmarks: [fidelity:tokens=2]
    limit: 3
"""
TRAINED = """
train:
  small:
    defense: osnip:hidden=16,tokens=8,batch=2
    steps: 2
defenses: [osnip:checkpoint=$small]
runs:
  - attacks: [knn]
    data: prompts.txt
"""


@pytest.fixture(autouse=True)
def _project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("prompts.txt").write_text("\n".join(toys.PROMPTS))
    Path("suite.yaml").write_text(SUITE)


def cells(records):
    return [(record.labels.defense, record.labels.task, record.spec.data["count"]) for record in records]


def test_a_suite_gives_the_records_of_its_runs_one_by_one(tiny_folder):
    whole = osnip_bench.run(suite="suite.yaml", model=tiny_folder, out=None)
    common = {"model": tiny_folder, "data": "prompts.txt", "dtype": "float32", "out": None}
    apart = osnip_bench.run("gaussian", "knn", **common)
    apart += osnip_bench.run("gaussian:scale=4", "knn", "fidelity:tokens=2", limit=3, **common)
    assert len(whole) == 6
    assert [(record.id, record.metrics) for record in whole] == [(record.id, record.metrics) for record in apart]


def test_the_users_plugins_are_added_and_the_users_flags_win(tiny_model):
    found = cells(osnip_bench.run("random-tokens", "norm", suite="suite.yaml", model=tiny_model, limit=2))
    assert {count for *_, count in found} == {2}
    assert {task for defense, task, _ in found if defense == "random-tokens"} == {"knn", "fidelity:tokens=2", "norm"}
    assert ("gaussian", "norm", 2) in found


def test_a_suite_does_not_save_the_users_own_prompts(tiny_model):
    assert osnip_bench.run(suite="suite.yaml", model=tiny_model, out=None)[0].samples[0].saved
    osnip_bench.run(suite="suite.yaml", model=tiny_model, data="prompts.txt")
    assert [toys.MARK in path.read_text() for path in Path("results/runs").glob("*.json")] == [False] * 6


def test_a_fault_in_the_last_run_stops_the_first(tiny_model):
    Path("suite.yaml").write_text(SUITE + "    data: gone.csv\n")
    with pytest.raises(osnip_bench.InputError, match=r"gone\.csv.*suite\.yaml, line 10, runs\[1\]"):
        osnip_bench.run(suite="suite.yaml", model=tiny_model)
    assert not Path("results").exists()


def test_a_dry_run_names_the_cells_and_which_are_done(tiny_folder):
    def states():
        result = CliRunner().invoke(
            main, ["run", "--suite=suite.yaml", f"--model={tiny_folder}", "--dry-run", "--json"]
        )
        return {step["id"]: step["state"] for step in json.loads(result.stdout)}

    before = states()
    assert list(before.values()) == ["to run"] * 6 and not Path("results").exists()
    records = osnip_bench.run(suite="suite.yaml", model=tiny_folder)
    next(Path("results/runs").glob(f"*{records[1].id}.json")).unlink()
    assert states() == {record.id: "to run" if record is records[1] else "done" for record in records}
    assert before.keys() == states().keys()


def test_a_dry_run_picks_no_winner_before_the_trials(tiny_model):
    arguments = {"attack": "auto:access=table,prompts=2", "model": tiny_model, "data": "prompts.txt"}
    assert osnip_bench.preview("gaussian", **arguments)[-1].state == "after trials"
    records = osnip_bench.run("gaussian", **arguments)
    assert {step.id: step.state for step in osnip_bench.preview("gaussian", **arguments)} == {
        record.id: "done" for record in records
    }


def test_a_long_dry_run_logs_no_trials(tiny_model, caplog, monkeypatch):
    caplog.set_level("INFO", "osnip_bench")
    monkeypatch.setattr("osnip_bench._internal.progress.QUIET_SECONDS", 0)
    assert osnip_bench.preview("gaussian", "auto:access=table,prompts=2", model=tiny_model, data="prompts.txt")
    assert not [line for line in caplog.messages if "trial" in line]


def test_a_suite_trains_its_encryptors_first_and_once(tiny_folder, mirror):
    Path("suite.yaml").write_text(TRAINED)
    arguments = {"suite": "suite.yaml", "model": tiny_folder, "data_dir": mirror, "dtype": "float32"}
    assert [step.state for step in osnip_bench.preview(**arguments)] == ["to train", "to run", "after training"]
    assert not Path("encryptors").exists()
    _, record = osnip_bench.run(**arguments)
    (file,) = Path("encryptors").rglob("*.safetensors")
    assert (record.status, record.spec.defense.options["checkpoint"]) == ("ok", file.as_posix())
    assert record.details["defense"]["training"]["steps"] == 2
    assert Counter(step.state for step in osnip_bench.preview(**arguments)) == {"done": 2}
