"""What the defaults do on a user's data, and what they leave as it was on public data."""

import json
import os
import sys
import time
import traceback
from pathlib import Path

import pytest
import toys
from click.testing import CliRunner
from filelock import FileLock

import osnip_bench as ob
from osnip_bench._internal.errors import Interrupted
from osnip_bench.cli import main
from osnip_bench.records.journal import Journal
from osnip_bench.records.schema import Sample
from osnip_bench.records.store import discard_abandoned
from osnip_bench.runner.attack_cell import AttackCell

SOURCE = """\
import json
from osnip_bench import InputError, TextDefense

def parse(text):
    return json.JSONDecoder().decode(text)

class Parsing(TextDefense):
    def rewrite(self, text, key):
        return parse(text)

class Quoting(TextDefense):
    def rewrite(self, text, key):
        raise KeyError(text)

class Unready(Quoting):
    def setup(self, context):
        raise OSError("the weights are missing")

class Misused(Quoting):
    def setup(self, context):
        raise InputError("give weights=")

class Table(Quoting):
    takes_new_text = False

    def setup(self, context):
        raise KeyError("a stored " + "prompt")
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, tiny_folder, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("osnip_bench.records.journal.SECONDS_BETWEEN_WRITES", 0)
    Path("model").symlink_to(tiny_folder)
    Path("mine.py").write_text(SOURCE)
    Path("own.txt").write_text("\n".join(f"{toys.MARK}: {prompt}" for prompt in toys.PROMPTS))
    earlier = os.umask(0o022)
    yield
    os.umask(earlier)


def cli(line):
    result = CliRunner().invoke(main, line.split())
    assert result.exception is None or isinstance(result.exception, SystemExit)
    return result.output


def run(flags, data="own.txt"):
    return cli(f"run --model model --attack knn --limit 2 --data {data} {flags}")


def modes(folder):
    return {path.stat().st_mode & 0o777 for path in Path(folder).glob("*.json")}


def test_an_exception_shows_its_authors_line_and_its_text_only_on_public_data_or_request():
    private = run("--defense mine.py:Parsing --defense mine.py:Quoting")
    assert f"JSONDecodeError at {Path('mine.py').resolve()}:5, in parse." in private
    assert "mine.py:13, in rewrite. --debug shows" in private and toys.MARK not in private
    assert toys.MARK in run("--defense mine.py:Quoting --debug")
    assert "It said: " in run("--defense mine.py:Quoting", "builtin")


def test_an_error_before_any_prompt_keeps_its_text():
    assert "It said: the weights are missing" in run("--defense mine.py:Unready")
    assert "Error: give weights=" in run("--defense mine.py:Misused")
    stored = run("--defense mine.py:Table", "builtin")
    assert "mine.py:27, in setup" in stored and "stored prompt" not in stored


def test_a_librarys_exception_keeps_its_text_only_on_public_data(monkeypatch):
    monkeypatch.setattr(AttackCell, "contents", lambda cell: int(toys.MARK))
    private = run("")
    assert "ValueError at " in private and toys.MARK not in private
    assert toys.MARK in run("", "builtin")


def test_no_traceback_of_protect_holds_the_text():
    with pytest.raises(ob.PluginError) as caught:
        ob.protect(toys.MARK, "mine.py:Quoting", model="model")
    assert toys.MARK not in "".join(traceback.format_exception(caught.value))
    assert caught.value.__cause__.original.args == (toys.MARK,)


def test_only_private_records_are_closed_and_only_a_new_folder_is_ignored():
    Path("existing").mkdir()
    run("--out existing")
    run("--out new --junit new/junit.xml --summary new/summary.md")
    run("--out public", "builtin")
    cli("report public --out public/page.html")
    assert (modes("existing"), modes("new"), modes("public")) == ({0o600}, {0o600}, {0o644})
    assert Path("public/page.html").stat().st_mode & 0o777 == 0o644
    assert list(Path().glob("*/.gitignore")) == [Path("new/.gitignore")]


@pytest.mark.parametrize("is_older", [False, True])
def test_a_report_shows_saved_prompts_only_on_request(is_older):
    run("--save-samples --out out")
    for path in Path("out").glob("*.json") if is_older else ():
        record = json.loads(path.read_text())
        del record["environment"]["private"]
        path.write_text(json.dumps(record))
    records = ob.load_records("out")
    for format in ("html", "csv"):
        assert toys.MARK not in ob.render(records, format, leaks=True)
        assert toys.MARK in ob.render(records, format, leaks=True, show_prompts=True)
    assert "add <code>--show-prompts" in cli("report out --format html")
    assert toys.MARK in cli("report out --format html --show-prompts")


def test_a_report_shows_public_prompts_unasked():
    run("--save-samples --out out", "builtin")
    assert "This page holds prompt text" in cli("report out --format html")


def test_a_figure_of_the_users_text_enters_a_page_only_on_request():
    run("--out out", "builtin")
    cli(f"analyze layers --model model --defense gaussian --keys 1 --new-tokens 1 --text {toys.MARK} --out out/figures")
    assert {path.stat().st_mode & 0o777 for path in Path("out/figures").glob("[!.]*")} == {0o600}
    assert "image/png" not in cli("report out --format html")
    assert "image/png" in cli("report out --format html --show-prompts")


def test_a_baseline_of_few_private_prompts_is_called_guessable():
    update = "--update --model model --attack knn --limit 1 --data"
    assert "confirm a guess" in cli(f"check own.json {update} own.txt")
    assert "confirm a guess" not in cli(f"check public.json {update} builtin")


def batches():
    return list(Path("out/.partial").glob("*/*.json"))


def interrupted_then_whole(defense, monkeypatch, between):
    evaluate = AttackCell.evaluate

    def stopping(cell, indices, key):
        if indices[0] == 2 and not cell.is_control:
            raise KeyboardInterrupt
        return evaluate(cell, indices, key)

    settings = {"model": "model", "data": "own.txt", "out": "out", "batch_size": 1, "save_samples": True}
    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        patch.setattr(AttackCell, "evaluate", stopping)
        ob.run(defense, "knn", **settings)
    between()
    assert [record.status for record in ob.run(defense, "knn", **settings)] == ["ok", "ok"]
    assert not batches()


def test_a_command_with_no_version_says_that_it_cannot_resume_and_leaves_no_batch(monkeypatch, caplog):
    def between():
        assert "The cells of the defense 'command" in caplog.text and "cannot resume" in caplog.text and not batches()
        caplog.clear()

    Path("echo.py").write_text("import sys\nfor line in sys.stdin:\n    print(line, end='')\n")
    interrupted_then_whole(f"command:run={sys.executable} echo.py", monkeypatch, between)
    assert "cannot resume" in caplog.text and "Resuming" not in caplog.text


def test_the_batches_of_a_plugin_that_was_edited_since_are_deleted(monkeypatch):
    def between():
        assert batches()
        Path("same.py").write_text(source + "# edited\n")

    source = SOURCE.replace("raise KeyError(text)", "return text")
    Path("same.py").write_text(source)
    interrupted_then_whole("same.py:Quoting", monkeypatch, between)


def test_only_batches_that_nobody_will_resume_are_deleted():
    partial, long_ago = Path("out/.partial"), time.time() - 8 * 24 * 3600
    text = {"prompt": "text"}
    cases = {"open": ("a", text), "ended": ("b", text), "busy": ("b", text), "versioned": (None, text)}
    cases |= {"old text": ("a", text), "old numbers": (None, None)}
    for name, (run_name, saved) in cases.items():
        Journal(partial / name, run_name).add([Sample(index=0, group=0, values={}, saved=saved)], 1)
    for page in partial.glob("old*/*.json"):
        os.utime(page, (long_ago, long_ago))
    (partial / "command.run").write_text("a")
    with FileLock(partial / "busy.lock"):
        discard_abandoned(Path("out"))
    assert {page.parent.name for page in batches()} == {"open", "busy", "versioned", "old numbers"}
