"""Two real processes under `accelerate launch`, against one. Starting them is slow, so one launch plays every case."""

import json
import os
import socket
import subprocess
import sys

import pytest
from torch.testing import assert_close

from osnip_bench import train
from osnip_bench._internal.tensor_files import load_tensors
from osnip_bench.training import trainer

PAPER = "osnip:recipe=paper,hidden=32,tokens=8,batch=5,ramp=2,gate_low=0,gate_high=0.2,learning_rate=0.01"
FAST = "osnip:hidden=32,tokens=8,batch=5,learning_rate=0.01"
STEPS = 12
OWN = """
import os
from osnip_bench import EmbeddingDefense

class Own(EmbeddingDefense):
    def perturb(self, embeddings, key):
        return embeddings

    def fit(self, job):
        with job.out.open("a") as file:
            file.write(f"{os.environ['RANK']} of {job.team.size};")
        return {"done": 1}
"""
SCRIPT = """
import itertools, json, os, signal, sys, time, types
import torch
from click.testing import CliRunner
from osnip_bench.cli import main
from osnip_bench.training import trainer
from osnip_bench.defenses.osnip.objective import Objective

rank, (cases, usual) = int(os.environ["RANK"]), json.loads(sys.argv[1])
trainer.VALIDATION_TOKENS = 128
utility, results = Objective._utility, {}
for name, arguments in cases.items():
    sizes = []

    def watched(self, h, *rest):
        sizes.append(len(h))
        if rank == 1 and name == "memory" and len(h) > 1:
            raise torch.OutOfMemoryError
        if rank == 1 and name == "interrupted" and len(sizes) == 4:
            signal.raise_signal(signal.SIGINT)
        if rank == 1 and name == "fault" and len(sizes) == 2:
            raise ValueError("only here")
        if rank == 1 and name == "killed":
            os._exit(0)  # with 0, the launcher leaves the other process to find out by itself
        return utility(self, h, *rest)

    Objective._utility = watched
    clock = types.SimpleNamespace(monotonic=itertools.count(0, 5 + 20 * rank).__next__)
    trainer.time = clock if name == "minutes" else time
    result = CliRunner().invoke(main, ["train", "--out", f"{name}.safetensors", *usual, *arguments])
    results[name] = {"code": result.exit_code, "output": result.output, "sizes": sizes}
    with open(f"{rank}.json", "w") as file:
        json.dump(results, file)
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("launch")


@pytest.fixture(scope="module")
def alone(folder, tiny_folder, mirror):
    """Trains in this process, and returns the weights."""

    def alone(defense, name):
        path = folder / f"{name}.safetensors"
        train(defense, path, model=tiny_folder, data_dir=mirror, device="cpu", dtype="float32", steps=STEPS)
        return load_tensors(path)[0]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(trainer, "VALIDATION_TOKENS", 128)
        yield alone


@pytest.fixture(scope="module")
def expected(alone):
    return {PAPER: alone(PAPER, "one-paper"), FAST: alone(FAST, "one-fast")}


@pytest.fixture(scope="module")
def launched(folder, tiny_folder, mirror, alone):
    """For each of the two processes: by case, its exit code, its output and the sizes of its micro-batches."""
    step = trainer.Trainer._step

    def stopping(self):
        if self.state.step == 5:
            raise KeyboardInterrupt
        step(self)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(trainer.Trainer, "_step", stopping)
        alone(PAPER, "resumed")
    (folder / "own.py").write_text(OWN)
    (folder / "script.py").write_text(SCRIPT)
    (folder / "exists.safetensors").write_text("mine")
    defenses = {"paper": f"{PAPER},accumulation=2,checkpointing=true", "fast": FAST, "own": "own.py"}
    defenses["single"] = PAPER.replace("batch=5", "batch=1")
    defenses |= dict.fromkeys(["memory", "interrupted", "resumed", "fault", "exists"], PAPER)
    cases = {name: ["--defense", defense, "--steps", str(STEPS)] for name, defense in defenses.items()}
    cases |= {"minutes": ["--defense", FAST, "--minutes", "1"], "killed": cases["fault"]}
    usual = ["--model", str(tiny_folder), "--data-dir", str(mirror), "--device", "cpu", "--dtype", "float32"]
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    # Without --multi_gpu the launcher starts one process, whatever --num_processes says. It needs no GPU.
    command = [sys.executable, "-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes", "2"]
    command += ["--mixed_precision", "no", "--main_process_port", str(port), "script.py", json.dumps([cases, usual])]
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    environment = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": loopback, "HF_HOME": str(folder)}
    with subprocess.Popen(command, cwd=folder, env=environment, stderr=subprocess.PIPE, text=True) as launcher:
        try:
            errors = launcher.communicate(timeout=240)[1]
        finally:
            launcher.terminate()  # which, unlike a kill, it passes on
    assert launcher.returncode == 0, errors
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in (0, 1)]


def codes(launched, case):
    return [process[case]["code"] for process in launched]


@pytest.mark.parametrize(("case", "defense"), [("paper", PAPER), ("fast", FAST), ("memory", PAPER), ("resumed", PAPER)])
def test_two_processes_give_the_encryptor_of_one(launched, expected, folder, case, defense):
    assert codes(launched, case) == [0, 0], launched[0][case]["output"]
    weights, facts = load_tensors(folder / f"{case}.safetensors")
    assert facts["training"]["processes"] == 2
    assert_close(weights, expected[defense], rtol=2e-3, atol=1e-4)


def test_each_takes_its_own_rows_and_the_gate_sees_all(launched, expected, folder):
    assert [process["paper"]["sizes"] for process in launched] == [[1, 1] * STEPS, [2, 1] * STEPS]
    assert [process["memory"]["sizes"][:4] for process in launched] == [[2, 2, 2, 2], [3, 1, 1, 1]]
    assert len(launched[1]["resumed"]["sizes"]) == STEPS - 5
    one, two = (json.loads((folder / f"{n}.log.jsonl").read_text().splitlines()[0]) for n in ("one-paper", "paper"))
    assert 0.1 < one["gate"] < 0.9
    assert two | {"seconds": 0} == pytest.approx(one | {"seconds": 0}, rel=1e-3)


def test_a_batch_smaller_than_the_group_trains(launched):
    assert codes(launched, "single") == [0, 0]
    assert [len(process["single"]["sizes"]) for process in launched] == [0, STEPS]


def test_only_the_main_process_speaks(launched):
    assert "2 processes share each batch of 5" in launched[0]["paper"]["output"]
    assert "Wrote paper.safetensors" in launched[0]["paper"]["output"]
    assert {result["output"] for result in launched[1].values()} == {""}


def test_the_main_clock_ends_a_budget_in_minutes(launched):
    assert codes(launched, "minutes") == [0, 0]
    # Each look at the main clock adds 5 s: ten steps, two looks to time a validation, and a last step.
    assert [len(process["minutes"]["sizes"]) for process in launched] == [11, 11]


def test_an_interrupt_of_one_stops_both_and_one_process_resumes(launched, expected, alone, folder):
    assert codes(launched, "interrupted") == [130, 130]
    assert load_tensors(folder / "interrupted.safetensors.state")[1]["step"] == 4
    weights = alone(f"{PAPER},accumulation=2,checkpointing=true", "interrupted")
    assert_close(weights, expected[PAPER], rtol=2e-3, atol=1e-4)


def test_a_fault_in_one_process_ends_both(launched, folder):
    assert (codes(launched, "fault"), codes(launched, "exists")) == ([3, 3], [2, 2])
    assert "Process 1: ValueError: only here" in launched[0]["fault"]["output"]
    assert (folder / "exists.safetensors").read_text() == "mine"
    assert launched[0]["killed"]["code"] == 3
    assert "Another process of this training has gone" in launched[0]["killed"]["output"]


def test_a_fit_that_knows_of_one_process_runs_once(launched, folder):
    assert codes(launched, "own") == [0, 0]
    assert (folder / "own.safetensors").read_text() == "0 of 1;"
    assert "trains in one process" in launched[0]["own"]["output"]
