"""What `new` writes, and the example redactor: installed by pip, tested by their own tests, and run."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from osnip_bench import Model, run
from osnip_bench.cli import main
from osnip_bench.registry import loading
from osnip_bench.registry.entry_points import installed
from osnip_bench.serving.client import DefendedClient
from osnip_bench.serving.wires import connect

REDACTOR = Path(__file__).parent.parent / "examples" / "redactor"
# The names are a standard module, a keyword, an imported class and one with a hyphen.
NEW = {"my-def": ["defense"], "json": ["defense", "--kind", "text"], "class": ["attack"], "value": ["benchmark"]}


def python(folder, *arguments, **variables):
    environment = os.environ | variables
    done = subprocess.run([sys.executable, *arguments], cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def parent(tmp_path_factory):
    """The working folder, which holds the packages' folders. They are installed into its `site`."""
    folder = tmp_path_factory.mktemp("parent")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for name, arguments in NEW.items():
            result = CliRunner().invoke(main, ["new", *arguments, name])
            assert result.exit_code == 0 and f"pip install -e ./{name}\n" in result.stdout
        python(folder, "-m", "ruff", "check", "--no-cache", "--select", "B,C4,E,F,I,PTH,RUF,SIM,UP,W")
        python(folder, "-m", "ruff", "format", "--no-cache", "--check")
        shutil.copytree(REDACTOR, folder / "redactor", ignore=shutil.ignore_patterns("build", "*.egg-info"))
        offline = "--no-index", "--no-build-isolation", "--disable-pip-version-check", "--target", "site"
        python(folder, "-m", "pip", "install", *offline, *(f"./{name}" for name in [*NEW, "redactor"]))
        patch.syspath_prepend(folder / "site")
        patch.syspath_prepend(folder)
        installed.cache_clear()
        yield folder
    installed.cache_clear()
    for name in [name for name in sys.modules if name.startswith("osnip_bench_") and "_file_" not in name]:
        del sys.modules[name]


def test_their_own_tests_pass_with_no_network(parent):
    variables = {"PYTHONPATH": str(parent / "site"), "HF_HUB_OFFLINE": "1", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    output = python(parent, "-m", "pytest", "-v", *NEW, "redactor", **variables)
    assert output.count("test_it_keeps_the_contract PASSED") == len(NEW) + 1


def test_the_new_plug_ins_run_by_name(parent, tiny_model):
    records = run(["my-def:share=1", "json"], "class", "value", model=tiny_model, limit=4, out=None)
    assert {record.status for record in records} == {"ok"}
    leaked = {record.labels.defense: record.value("leaked") for record in records if record.spec.attack}
    assert leaked["my-def:share=1"] < 0.1 < leaked["json"] < leaked["none"] == 1
    assert sum(record.value("acc") is not None for record in records) == 4  # with the control and the floor


def test_the_redactor_hides_secrets_and_not_the_topic(parent, tiny_model):
    data = parent / "prompts.jsonl"
    data.write_text(
        '{"text": "Remind Ann Lee that her cancer therapy costs 4821 euros", "secrets": ["Ann Lee", "4821"]}'
    )
    records = run("redactor", "knn", "fidelity:tokens=4", model=tiny_model, data=data, out=None)
    clear, attacked, _, fidelity = records
    assert (clear.value("secret"), attacked.value("secret")) == (1, 0)
    assert 0.5 < attacked.value("leaked") < 1
    assert fidelity.status == "ok" and fidelity.value("kl") > 0


def test_the_user_gets_the_originals_back(parent, tiny_model, monkeypatch):
    reply = "Dear [NAME_1], we will call [PHONE_1]."
    monkeypatch.setattr(Model, "generate", lambda self, *_: [self.tokenizer.encode(reply)] * 2)
    client = DefendedClient(connect(loading.build("defense", "redactor", {}), tiny_model))
    answers = client.generate(["I am Ann, on 202-555-0143.", "I am Bob, on 202-555-0199."], 32)
    assert [answer.raw for answer in answers] == [reply, reply]
    assert [a.text for a in answers] == ["Dear Ann, we will call 202-555-0143.", "Dear Bob, we will call 202-555-0199."]


@pytest.mark.parametrize("name", ["my-def", "my_def"])
def test_an_installed_name_is_not_given_out_again(parent, name):
    result = CliRunner().invoke(main, ["new", "attack", name, "--out", "other"])
    assert result.exit_code == 2 and "is taken" in result.stderr
