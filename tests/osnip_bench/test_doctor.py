"""`doctor`, and what the other commands do about the broken plug-ins that it names."""

import importlib
import json
import shutil
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib import metadata

import hub_stand_in
import pytest
import torch
from click.testing import CliRunner
from huggingface_hub import constants

from osnip_bench import InputError, doctor
from osnip_bench._internal.settings import DEFAULT_MODEL
from osnip_bench._internal.storage import write_text
from osnip_bench.benchmarks.cnn_dailymail import CnnDailyMail
from osnip_bench.cli import main
from osnip_bench.defenses._shared.lexicon import DEFAULT_SOURCE
from osnip_bench.defenses.cape import Cape
from osnip_bench.defenses.dp_mlm import DpMlm
from osnip_bench.defenses.dp_prompt import DpPrompt
from osnip_bench.defenses.surrogate import Surrogate
from osnip_bench.model.encoder import DEFAULT_ENCODER
from osnip_bench.registry.arguments import Auto
from osnip_bench.registry.entry_points import installed
from osnip_bench.runner.auto import contestants

TOKEN = "made-up-for-this-test"


def cli(*arguments):
    return CliRunner().invoke(main, [str(argument) for argument in arguments])


def findings(*arguments, status="problem"):
    """The findings of one status, by subject. The exit code and the remedies are checked on the way."""
    result = cli("doctor", "--json", *arguments)
    report = json.loads(result.stdout)
    found = [finding for section in report["sections"].values() for finding in section]
    assert all(finding["remedy"] for finding in found)
    sound = all(finding["status"] != "problem" for finding in found)
    assert (result.exit_code, report["ok"]) == (0 if sound else 2, sound)
    return {row["subject"]: f"{row['detail']} {row['remedy']}" for row in found if row["status"] == status}


@pytest.fixture(autouse=True)
def snapshot(tmp_path, tiny_folder, monkeypatch):
    """Offline, with a cache that holds the default model alone."""
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    folder = tmp_path / "hub" / f"models--{DEFAULT_MODEL.replace('/', '--')}"
    write_text(folder / "refs" / "main", hub_stand_in.COMMIT)
    return shutil.copytree(tiny_folder, folder / "snapshots" / hub_stand_in.COMMIT)


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Lays out a package as pip does."""

    def install(package, source, role=None, name=None):
        write_text(tmp_path / "site" / f"{package}.py", source)
        info = tmp_path / "site" / f"{package}-1.0.dist-info"
        write_text(info / "METADATA", f"Metadata-Version: 2.1\nName: {package}\nVersion: 1.0\n")
        if role:
            write_text(info / "entry_points.txt", f"[osnip_bench.{role}s]\n{name} = {package}:Thing\n")
        monkeypatch.syspath_prepend(tmp_path / "site")
        importlib.invalidate_caches()
        installed.cache_clear()

    yield install
    installed.cache_clear()


def test_a_sound_installation_exits_with_0_despite_warnings(mirror):
    result = cli("doctor", "--data-dir", mirror)
    assert result.exit_code == 0, result.output
    assert all(f"{title}: ok" in result.stdout for title in ("Versions", "Data", "Plug-ins"))
    assert "(default)" not in result.stdout
    assert "HF_HUB_OFFLINE is set" in result.stdout and "No problems" in result.stdout


def test_it_knows_the_models_that_the_built_ins_load():
    local_models = {defense().local_model for defense in (Cape, DpMlm, DpPrompt)} | {Surrogate().tagger}
    assert set(doctor.BUILT_IN_MODELS) == {*local_models, CnnDailyMail().scorer, DEFAULT_SOURCE, DEFAULT_ENCODER}


def test_bad_folders_and_half_a_model_are_problems(tmp_path, tiny_folder, snapshot, monkeypatch):
    (tmp_path / "file").touch()
    (snapshot / "model.safetensors").unlink()
    monkeypatch.setenv("OSNIP_BENCH_CACHE", str(tmp_path / "file" / "cache"))
    monkeypatch.setenv("OSNIP_BENCH_DATA", str(tmp_path / "absent"))
    found = findings()
    assert "not writable" in found.pop("tables and datasets") and "not a folder" in found.pop("mirror")
    assert "lacks its file model.safetensors" in found.pop(f"{DEFAULT_MODEL} (default)") and not found
    wordless = shutil.copytree(tiny_folder, tmp_path / "wordless", ignore=shutil.ignore_patterns("tokenizer*"))
    found = findings("--model", snapshot, "--model", wordless, "--model", "./absent", "--model", "a b")
    assert "model.safetensors" in found[f"{snapshot} (--model)"] and "tokenizer" in found[f"{wordless} (--model)"]
    assert all("neither a folder nor a Hub id" in found[f"{name} (--model)"] for name in ("./absent", "a b"))


def test_missing_old_and_broken_dependencies_are_named(install, monkeypatch):
    install("shattered", "raise OSError('libgone.so')")
    lines = ["numpy<1", "not-there>=2", "shattered", "click", "unwanted; extra == 'dev'"]
    monkeypatch.setattr(metadata, "requires", lambda name: lines)
    found = findings()
    del sys.modules["shattered"]
    assert list(found) == ["numpy", "not-there", "shattered"]
    assert 'pip install "numpy<1"' in found["numpy"] and "libgone.so" in found["shattered"]


def test_a_faiss_that_does_not_load_is_a_warning(monkeypatch):
    monkeypatch.setattr("osnip_bench._internal.hardware.pick_device", lambda: torch.device("cpu"))
    monkeypatch.setattr("osnip_bench._internal.hardware.native_bfloat16", lambda device: False)
    monkeypatch.setattr("osnip_bench.search.engine.faiss_reaches", lambda device: False)
    monkeypatch.setattr("osnip_bench.search.engine.query_levels", lambda: None)
    monkeypatch.setattr(doctor, "find_spec", lambda name: True)
    monkeypatch.setattr(sys, "platform", "linux")
    (finding,) = [finding for finding in doctor.hardware() if finding.subject == "search engine"]
    assert finding.status == "warning" and "faiss-cpu" in finding.remedy


@pytest.mark.parametrize(
    ("versions", "subjects"), [({}, []), ({"ray": "1.0"}, ["ray"]), ({"faiss-cpu": "2", "faiss-gpu": "2"}, ["faiss"])]
)
def test_an_extra_may_be_absent_but_neither_old_nor_there_twice(monkeypatch, versions, subjects):
    lines = ["ray>=2; extra == 'ray'", "faiss-cpu; extra == 'cpu'", "faiss-gpu; extra == 'gpu'"]
    monkeypatch.setattr(metadata, "requires", lambda name: lines)
    monkeypatch.setattr(doctor, "_version", versions.get)
    assert [finding.subject for finding in doctor.packages()] == subjects


def test_a_broken_plug_in_is_an_error_only_when_used(install, tiny_folder, tmp_path):
    install("cracked", "print('noise'); import not_there", "attack", "faulty")
    install("garbled", "def (", "defense", "unparsed")
    found = findings()
    assert list(found) == ["unparsed", "faulty"]
    assert "not_there" in found["faulty"] and "pip uninstall cracked" in found["faulty"]
    listed = cli("list")
    assert listed.exit_code == 0 and "faulty" in listed.stdout and "unparsed" in listed.stdout
    run = "run", "--model", tiny_folder, "--limit", 2, "--out", tmp_path / "runs", "--attack"
    assert cli(*run, "knn").exit_code == 0
    auto = cli(*run, "auto:access=table")
    assert auto.exit_code == 0 and "Warning: auto LEAVES OUT the attack 'faulty'" in auto.stderr
    for used in (cli(*run, "faulty"), cli("list", "faulty")):
        assert used.exit_code == 2 and "not_there" in used.stderr


def test_auto_never_goes_on_without_a_built_in_attack(monkeypatch):
    monkeypatch.setitem(sys.modules, "osnip_bench.attacks.norm", None)
    with pytest.raises(InputError, match=r"'norm'.*failed to import"):
        contestants(Auto())


def test_two_of_one_name_are_an_error_that_names_both(install):
    install("rival", "", "attack", "knn")
    results = [cli("run", "--attack", attack) for attack in ("knn", "auto")]
    assert [result.exit_code for result in results] == [2, 2]
    for message in (findings()["knn"], cli("list").stdout, *(result.stderr for result in results)):
        assert "from rival" in message and "from osnip-bench" in message


class ModelHub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        owner = self.path.split("/")[1]
        if owner == "silent":
            return
        self.send_response({"gated": 401, "absent": 404}.get(owner, 200))
        self.send_header("X-Error-Code", {"gated": "GatedRepo", "absent": "RepoNotFound"}.get(owner, ""))
        for name, value in {"X-Repo-Commit": hub_stand_in.COMMIT, "ETag": '"1"', "Content-Length": "2"}.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *arguments):
        pass


def test_it_asks_the_hub_even_with_torch_broken_and_prints_no_token(tmp_path):
    write_text(tmp_path / "site" / "torch.py", "import os; raise OSError('no libtorch, ' + os.environ['HF_TOKEN'])")
    arguments = [part for owner in ("open", "gated", "absent", "silent") for part in ("--model", f"{owner}/m")]
    code = (
        f"sys.path.insert(0, {str(tmp_path / 'site')!r})\n"
        "import importlib.metadata; importlib.metadata.requires = lambda name: ['torch']\n"
        f"from osnip_bench.cli import main; main(['doctor', *{arguments}])"
    )
    with ThreadingHTTPServer(("127.0.0.1", 0), ModelHub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        endpoint = f"http://me:password@127.0.0.1:{server.server_port}"
        done = hub_stand_in.python(code, endpoint, tmp_path / "home", tmp_path / "cache", HF_TOKEN=TOKEN)
        server.shutdown()
    assert done.returncode == 2, done.stderr
    assert "fails to import (OSError: no libtorch, ***)" in done.stdout
    assert "open/m" not in done.stdout
    for owner, state in {"gated": "gated", "absent": "not found", "silent": "offline"}.items():
        assert f"{owner}/m (--model): not cached, {state}" in done.stdout
    assert [secret for secret in (TOKEN, "password") if secret in done.stdout + done.stderr] == []


def test_a_pinned_model_is_looked_for_at_its_revision():
    cached, other = f"{DEFAULT_MODEL}@{hub_stand_in.COMMIT}", f"{DEFAULT_MODEL}@refs/pr/1"
    found = {finding.subject.split()[0]: finding for finding in doctor.models([cached, other, "gpt2@"])}
    assert cached not in found
    assert found[other].status == "problem" and "--revision refs/pr/1" in found[other].remedy
    assert found["gpt2@"].status == "problem"
