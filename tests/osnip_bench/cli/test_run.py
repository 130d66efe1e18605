import json
import os
import subprocess
import sys

import pytest
import toys
from click.testing import CliRunner

from osnip_bench.cli import main


@pytest.fixture
def common(tiny_folder, tmp_path):
    (tmp_path / "prompts.txt").write_text("\n".join(toys.PROMPTS))
    flags = {"model": tiny_folder, "data": tmp_path / "prompts.txt", "out": tmp_path / "out", "attack": "knn"}
    return ["run", "--device=cpu", *(f"--{name}={value}" for name, value in flags.items())]


def invoke(*arguments):
    return CliRunner().invoke(main, arguments)


def test_the_table_goes_to_stdout_and_reuse_is_told_on_stderr(common):
    first, second = (invoke(*common, "--defense=gaussian:scale=1+4") for _ in range(2))
    assert first.exit_code == second.exit_code == 0
    assert all(word in first.stdout for word in ("Top-10", "Secret", "control", "gaussian:scale=4", "floor"))
    assert first.stdout == second.stdout
    assert "Reused" not in first.stderr and "Reused 3 of 3" in second.stderr


def test_a_failed_cell_exits_with_3_after_the_others(common):
    result = invoke(*common, f"--defense={toys.__file__}:Broken", "--defense=gaussian", "--json")
    assert result.exit_code == 3
    assert [record["status"] for record in json.loads(result.stdout)] == ["ok", "failed", "ok"]
    assert "Broken' returned NaN or infinite values, on prompt 3" in result.stderr
    assert "Traceback" not in result.output


def test_json_is_all_that_stdout_holds(common):
    result = invoke(*common, f"--defense={toys.__file__}:Chatty", "--json", "--keys=2")
    assert [record["spec"]["keys"] for record in json.loads(result.stdout)] == [1, 2]
    assert "perturbing" in result.stderr


def test_names_stay_text(common, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "t.py").write_text("from toys import Broken\nclass B(Broken):\n    note: str\n")
    result = invoke(*common, "--defense=t.py:B:note=[/b]\x1b[2J")
    assert result.exit_code == 3
    for stream in (result.stdout, result.stderr):
        assert "note=[/b]\\x1b[2J" in stream and "\x1b" not in stream


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--defense=gausian", "Did you mean 'gaussian'?"),
        ("--attack=kn", "Did you mean 'knn'?"),
        ("--data=alpacca", "Did you mean 'alpaca'?"),
        ("--defense=gaussian:scael=2", "Did you mean 'scale'?"),
        ("--defense=gaussian:scale=-1", "scale=-1 is refused"),
        ("--attack=knn:k=0", "k=0 is refused"),
        ("--limit=0", "limit=0 is refused"),
        ("--keys=many", "keys=many is refused"),
    ],
)
def test_bad_usage_is_refused_before_a_model_loads(common, monkeypatch, flag, message):
    monkeypatch.setattr("osnip_bench.model.served.Model.__init__", lambda *_: pytest.fail("a model was loaded"))
    result = invoke(*common, flag)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


def test_another_hash_seed_gives_the_same_records(common):
    arguments = [*common, "--defense=gaussian:scale=3", "--data=builtin", "--limit=12", "--json", "--force"]
    here = invoke(*arguments).stdout
    seed = "2" if os.environ.get("PYTHONHASHSEED") == "1" else "1"
    there = subprocess.check_output(
        [sys.executable, "-m", "osnip_bench", *arguments], env=os.environ | {"PYTHONHASHSEED": seed}
    )
    first, second = ([(r["id"], r["metrics"], r["samples"]) for r in json.loads(text)] for text in (here, there))
    assert len(first) == 2 and first == second
