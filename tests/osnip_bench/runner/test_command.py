"""The command that a record stores, and that the page shows."""

import html
import re
import shlex

import pytest
from click.testing import CliRunner

import osnip_bench as ob
from osnip_bench.cli import main
from osnip_bench.registry.loading import find

PLUGIN = """
from pydantic import SecretStr
from osnip_bench import TextDefense

class Mine(TextDefense):
    words: list[str] | str | None = "a"
    token: SecretStr = SecretStr("")

    def rewrite(self, text, key):
        return text
"""


@pytest.fixture
def run(tiny_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(PLUGIN)
    return lambda *plugins, **settings: ob.run(*plugins, model=tiny_folder, progress=False, **settings)


def shown(records, **options):
    page = ob.render(records, "html", **options)
    return [shlex.split(html.unescape(re.sub("<.*?>", "", line))) for line in re.findall("<pre>(.*?)</pre>", page)]


def test_the_pages_commands_give_the_same_records(run, tmp_path):
    prompts = tmp_path / "it's $HOME; <b>.csv"
    prompts.write_text("id,words\n1,the cat sat\n2,a dog ran home\n1,birds sing\n")
    settings = {"data": prompts, "column": "words", "by": "id", "keys": 2, "seed": 7, "key_scope": "user"}
    records = run("gaussian:scale=0.5+4,label=A b", "knn", "fidelity:tokens=2", wire_dtype="float16", **settings)
    commands = shown(records, by="id")
    records += run("gaussian", "knn:metric=cosine,center=true", limit=2, save_samples=True)
    commands += shown(records[-2:])
    assert len(commands) == 2 and "--by=id" in commands[0]
    for _, *arguments in commands:
        result = CliRunner().invoke(main, [*arguments, "--out", "again"])
        assert result.exit_code == 0, result.output

    def facts(records):
        return {(record.id, record.labels.short, bool(record.samples[0].saved), *record.command) for record in records}

    assert facts(ob.load_records("again")) == facts(records)


def test_a_command_holds_no_credential_and_nothing_of_this_machine(run):
    _, record = run("mine.py:token=hunter2,words=x,,y", "knn", limit=1, out="elsewhere", allow_cleartext=True)
    assert record.command[:3] == ["run", "--defense=mine.py:Mine:words=x,,y", "--attack=knn"]
    assert not re.search("hunter2|elsewhere|cleartext|data-dir", " ".join(record.command))


def test_a_reused_record_keeps_its_command_unless_the_run_changes_it(run):
    first = run("drop", "knn", limit=1)[1]
    assert run(["drop", "gaussian"], "knn", limit=1)[1].command == first.command
    named = run("drop:label=Short name", "knn", limit=1)
    assert named[1].id == first.id and "--defense=drop:label=Short name" in named[1].command
    assert "Short name" in str(named) and "Short name" in ob.render(ob.load_records("results/runs"), "table")


@pytest.mark.parametrize("words", [["x"], None, "", " x", "1+2"])
def test_an_option_that_no_argument_can_give_makes_no_command(run, words):
    records = run(find("defense", "mine.py")(words=words), "knn", limit=1, out=None)
    assert not any("command" in record.to_dict() for record in records)


def test_the_page_names_a_class_that_only_python_can_give(run):
    class Unnamed(ob.TextDefense):
        def rewrite(self, text, key):
            return text

    page = ob.render(run(Unnamed(), "knn", limit=1, out=None), "html")
    assert "<pre>" not in page and "<bdi>Unnamed</bdi>" in page.partition("No command gives")[2]
