"""One plug-in spoils neither the others, nor the exit code, nor what is stored."""

import importlib
import json
import os
import random
import subprocess
import sys

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from pydantic import SecretStr
from toys import MARK, PROMPTS, Answering, Length

import osnip_bench as ob
from osnip_bench.cli import main
from osnip_bench.cli import report as report_command
from osnip_bench.model.served import Model
from osnip_bench.testing import check_defense

WRITES = {
    "in_place": lambda context: context.table.mul_(2),
    "data": lambda context: context.table.data.neg_(),
    "numpy": lambda context: context.model.table.numpy().__setitem__((5, 3), 9),
    "rebound": lambda context: setattr(context.table, "data", context.table * 2),
    "replaced": lambda context: setattr(context.model, "table", context.table * 2),
    "weights": lambda context: next(context.model.network.hf.parameters()).data.mul_(2),
}
PLUGIN = '''
import os, subprocess, sys
from pydantic import Field, SecretStr
from osnip_bench import EmbeddingDefense

class Mine(EmbeddingDefense):
    """Changes nothing."""
    def perturb(self, embeddings, key):
        return embeddings
    {}
'''
TOKEN = "sk-hunter2"


class Plain(ob.EmbeddingDefense):
    def perturb(self, embeddings, key):
        return embeddings


def doing(base, method, action):
    def hook(self, *arguments):
        action(self.context)
        return getattr(base, method)(self, *arguments)

    return type("Doing", (base,), {method: hook, "__module__": __name__})()


@pytest.fixture
def flags(tmp_path, tiny_folder, monkeypatch):
    """Writes a defense with an extra line, and gives the flags that attack it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "prompts.txt").write_text("\n".join(PROMPTS))

    def flags(line="", options=""):
        (tmp_path / "mine.py").write_text(PLUGIN.format(line))
        data = ["--model", str(tiny_folder), "--data", "prompts.txt"]
        return ["--defense", f"./mine.py:Mine{options}", "--attack", "knn", *data]

    return flags


def cli(*arguments):
    return CliRunner().invoke(main, arguments)


@pytest.mark.parametrize(("method", "write"), [("setup", "numpy"), *(("perturb", write) for write in WRITES)])
def test_a_defense_that_writes_fails_alone(run, tiny_folder, method, write):
    model = Model(tiny_folder, "cpu", "float32")
    alone = run("gaussian", out=None)
    for _ in range(2):  # nor does it pass by resuming
        control, writer, other = run([doing(Plain, method, WRITES[write]), "gaussian"], model=model, prompts=PROMPTS)
        assert writer.status == "failed" and "wrote to" in writer.reason
        assert [control.samples, other.samples] == [record.samples for record in alone]
    fresh = Model(tiny_folder, "cpu", "float32")
    assert model.table.equal(fresh.table)
    assert next(model.network.hf.parameters()).equal(next(fresh.network.hf.parameters()))


def test_an_attack_that_writes_leaves_nothing_in_the_defense_or_the_cache(run, tiny_folder):
    class Remembering(Plain):
        def perturb(self, embeddings, key):
            if not hasattr(self, "mean"):
                self.mean = ob.cached_tensors("mean", 1, lambda: {"mean": self.context.table.mean(0)})["mean"]
            return embeddings + self.mean

    writer = doing(Answering, "setup", lambda context: context.table.add_(1))
    records = run(Remembering(), [writer, "knn"], model=Model(tiny_folder, "cpu", "float32"))
    assert [record.status for record in records] == ["failed", "ok"] * 2
    assert records[3].value("top1") == 1
    assert records[3].samples == run(Remembering(), out=None)[1].samples


@pytest.mark.parametrize("method", ["setup", "perturb"])
@pytest.mark.parametrize("draw", [random.random, np.random.rand, lambda: torch.rand(1)])
def test_global_randomness_is_flagged(run, method, draw):
    records = run([doing(Plain, method, lambda _: draw()), Plain(), "gaussian"], "knn", Length())
    flagged = [record.labels.defense for record in records if "global-randomness" in str(record.flags)]
    assert flagged == ["Doing"] * 2


@pytest.mark.parametrize("kind", [ob.NotApplicable, ob.PluginError])
def test_an_outside_errors_text_is_not_stored(run, kind, caplog):
    def quote(_):
        raise kind(MARK)

    tasks = doing(Answering, "setup", quote), [doing(Length, hook, quote) for hook in ("setup", "evaluate")]
    for records in run(doing(Plain, "perturb", quote)), run((), *tasks):
        assert kind.__name__ in records[-1].reason
        assert MARK not in "".join(record.to_json() for record in records)
    assert MARK not in caplog.text and "in quote. --debug" in caplog.text
    assert run(doing(Plain, "setup", quote), out=None)[1].reason == MARK  # before any prompt


def test_an_edited_helper_is_imported_anew(run, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "mine.py").write_text("from tunable import N" + PLUGIN.format("def variant(self): return str(N)"))
    records = []
    for number in (1, 2, 1):
        (tmp_path / "tunable.py").write_text(f"N = {number}")
        records.append(run(str(tmp_path / "mine.py"), out=None)[1])
    assert [record.labels.variant for record in records] == ["1", "2", "1"]
    assert records[0].id == records[2].id != records[1].id


def test_old_code_is_not_stored_under_the_new_codes_id(run, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "imported_helper.py").write_text("N = 1")
    (tmp_path / "imported.py").write_text("from imported_helper import N" + PLUGIN.format(""))
    old = importlib.import_module("imported").Mine()
    (tmp_path / "imported_helper.py").write_text("N = 2")
    assert run(old)[1].id != run(old)[1].id


@pytest.mark.parametrize("hook", ["model_post_init", "fingerprint", "setup", "variant", "flags", "options"])
def test_sys_exit_never_gives_0(flags, hook):
    assert cli("check", "base.json", "--update", *flags()).exit_code == 0
    assert cli("run", *flags(f"def {hook}(self, *_): sys.exit()"), "--max", "top1=0.99").exit_code in (1, 2, 3)
    assert cli("check", "base.json").exit_code in (1, 2, 3)


@pytest.mark.parametrize(
    ("line", "limit", "code"),
    [
        ("", ["--max", "top1=0.1"], 1),
        ("def perturb(self, x, key): return key.normal_like(x)", ["--max", "top1=0.99"], 3),
        ("def setup(self, _): 1 / 0", ["--json"], 3),
        ("", [], 0),
    ],
)
def test_a_closed_pipe_hides_no_exit_code(flags, monkeypatch, line, limit, code):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as pipe, monkeypatch.context() as patch, pytest.raises(SystemExit) as stop:
        patch.setattr(sys, "stdout", pipe)
        main(["run", *flags(line), *limit])
    assert stop.value.code == code


def test_json_stays_whole_when_a_child_or_c_prints(flags):
    line = "def setup(self, _): os.system('echo child'); import ctypes; ctypes.CDLL(None).puts(b'from C')"
    command = [sys.executable, "-m", "osnip_bench", "run", *flags(line), "--json"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert len(json.loads(done.stdout)) == 2
    assert "child" in done.stderr and "from C" in done.stderr


def test_a_credential_is_stored_and_shown_nowhere(flags, tmp_path, monkeypatch):
    line = "token: SecretStr = Field(default_factory=lambda: os.environ.get('MY_TOKEN', ''), max_length=12)"
    given = flags(line, f":token={TOKEN}")
    results = [cli("run", *given, *more) for more in (["--dry-run"], [], ["--json"])]
    monkeypatch.setenv("MY_TOKEN", TOKEN)
    results += [cli("report", "--out", "page.html"), cli("check", "base.json", "--update", *given)]
    assert [result.exit_code for result in results] == [0] * 5
    monkeypatch.delenv("MY_TOKEN")
    unset = cli("check", "base.json")
    assert unset.exit_code == 1 and "holds no credential" in " ".join(unset.output.split())
    monkeypatch.setenv("MY_TOKEN", TOKEN)
    assert cli("check", "base.json").exit_code == 0
    for rest in ("-too-long", ",rest", ",token=1"):
        results.append(cli("run", *flags(line, f":token={TOKEN}{rest}")))
    results.append(cli("run", *given, "--defense", "./mine.py:Mine:token=other"))
    assert [result.exit_code for result in results[5:]] == [2] * 4
    files = [f"{path} {path.read_text()}" for path in tmp_path.rglob("*") if path.is_file()]
    assert TOKEN not in "".join(files + [result.output for result in results])


def test_check_defense_accepts_a_credential(tiny_model):
    class Remote(Plain):
        """Changes nothing."""

        token: SecretStr
        """For the service."""

    check_defense(Remote(token=TOKEN), tiny_model)


def test_what_is_made_for_sharing_holds_nothing_of_single_samples(flags, tmp_path):
    assert cli("run", *flags(), "--defense", "gaussian").exit_code == 0
    hashes = set()
    for path in (tmp_path / "results/runs").glob("*.json"):
        record = json.loads(path.read_text())
        hashes |= {record["id"][:12], record["spec"]["data"]["content"][:12]}
        for sample in record["samples"]:
            sample["values"]["cosine"] = [0.987654 * 7777, 7777]
        path.write_text(json.dumps(record))
    (formats,) = [option.type.choices for option in report_command.command.params if "--format" in option.opts]
    results = [cli("report", "--format", name) for name in formats]
    results.append(cli("check", "base.json", "--update", "--records", "results/runs"))
    results.append(cli("check", "base.json", "--junit", "junit.xml", "--summary", "summary.md"))
    assert {result.exit_code for result in results} == {0}
    shared = "".join(result.output for result in results)
    shared += (tmp_path / "junit.xml").read_text() + (tmp_path / "summary.md").read_text()
    assert not [each for each in hashes if each in shared]
    shared += (tmp_path / "base.json").read_text()
    assert not [each for each in ("7777.0", "7680.98", "0.98765", "98.765") if each in shared]
