"""`hf:` names and the flags for reading, from the data to the tables, the page's commands and the gate."""

import json

import openpyxl
import pytest
import tiny
from click.testing import CliRunner
from hub_stand_in import python, serving

import osnip_bench
from osnip_bench import InputError, load_prompts
from osnip_bench.cli import main
from osnip_bench.data import limits
from osnip_bench.data.hub import Split
from osnip_bench.data.public_text import load_public_text
from osnip_bench.data.training_text import load_training_text
from osnip_bench.gate.judging import over_limits
from osnip_bench.report.results import load_records
from osnip_bench.report.tables.leaderboard import leaderboards
from osnip_bench.report.tables.summary import summary

TEXTS = [f"{sentence} Write to a{number}@example.org" for number, sentence in enumerate(tiny.SENTENCES[:12])]
ROWS = [{"id": 1, "messages": [{"role": "user", "content": text}]} for text in TEXTS]


@pytest.fixture
def logs(tmp_path):
    Split("acme/logs", "chat", "test").write(tmp_path / "mirror", ROWS)
    Split("acme/other", None, "train").write(tmp_path / "mirror", [{"text": "Some other text"}])
    return tmp_path / "mirror"


def test_a_mirror_serves_every_use_and_nothing_in_its_place(logs, monkeypatch):
    monkeypatch.setattr(Split, "_download", lambda split: pytest.fail("went to the Hub"))
    name = "hf:acme/logs:chat:test"
    assert [prompt.text for prompt in load_prompts(name, data_dir=logs).prompts] == TEXTS
    assert sorted(load_public_text(name, logs)) == sorted(TEXTS)
    assert load_training_text(name, logs).description["name"] == name
    with pytest.raises(InputError, match=f"The mirror has no acme/logs/train: .*It has {name}"):
        load_prompts("hf:acme/logs", data_dir=logs)
    monkeypatch.setattr(limits, "ROWS", 5)
    with pytest.raises(InputError, match="limit of 5 rows"):
        load_prompts(name, data_dir=logs)


@pytest.mark.parametrize("name", ["hf:", "hf:json", "hf:../a", "hf:a/b:..", "hf:a/b:c:d:e"])
def test_a_malformed_name_is_refused(logs, name):
    with pytest.raises(InputError, match="hf:OWNER/NAME"):
        load_prompts(name, data_dir=logs)


def test_the_hub_serves_a_dataset_and_a_folder_of_its_name_does_not(tmp_path):
    (tmp_path / "acme/local").mkdir(parents=True)
    code = f"""
import json
from osnip_bench import InputError, load_prompts
os.chdir({str(tmp_path)!r})
print(json.dumps([prompt.text for prompt in load_prompts("hf:acme/logs:chat:test").prompts]))
try:
    load_prompts("hf:acme/local")
except InputError as error:
    print(error)
"""
    with serving("acme/logs", "chat", {"train": ROWS[:1], "test": ROWS}) as (address, _):
        done = python(code, address, tmp_path / "home", tmp_path / "cache", USE_TORCH="0")
    assert done.returncode == 0, done.stderr
    served, refused = done.stdout.splitlines()
    assert json.loads(served) == TEXTS
    assert "would be read in place of the Hub's" in refused


def test_patterns_change_only_the_marks_and_the_description(logs):
    plain, marked = (load_prompts("hf:acme/logs:chat:test", data_dir=logs, limit=3, secrets=s) for s in ("none", None))
    assert [prompt.text for prompt in plain.prompts] == [prompt.text for prompt in marked.prompts]
    assert [len(prompt.secrets) for prompt in plain.prompts + marked.prompts] == [0, 0, 0, 1, 1, 1]
    assert set(plain.description) == {"name", "limit", "count", "content", "secrets", "roles", "conversations"}
    assert plain.description["secrets"] == "none"
    assert marked.description["secrets"] == "auto" and marked.description["content"] != plain.description["content"]


@pytest.mark.parametrize("source", ["hub", "sheet", "delimiter"])
def test_tables_commands_and_the_gate_carry_the_flags(tiny_folder, logs, tmp_path, monkeypatch, source):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OSNIP_BENCH_DATA", str(logs))
    book = openpyxl.Workbook()
    for sheet, texts in ((book.active, ["unused"]), (book.create_sheet("May"), TEXTS)):
        for text in ["text", *texts]:
            sheet.append([text])
    book.save("log.xlsx")
    (tmp_path / "log.csv").write_text("".join(f"id^{text}\n" for text in ["text", *TEXTS]))
    flags = {
        "hub": {"data": "hf:acme/logs:chat:test"},
        "sheet": {"data": "log.xlsx", "sheet": "May"},
        "delimiter": {"data": "log.csv", "delimiter": "^"},
    }[source] | {"secrets": "auto", "public_data": "hf:acme/other", "limit": 2, "model": tiny_folder, "progress": False}
    records = osnip_bench.run("gaussian", ["knn", "norm"], "fidelity:tokens=2", out="first", **flags)

    showing = [table for table in [*summary(records), *leaderboards(records)] if "Secret" in table.columns]
    assert len(showing) == 3
    assert all(any("marked by pattern" in note for note in table.notes) for table in showing[1:])  # once for a run

    result = CliRunner().invoke(main, [*records[0].command, "--out", "again"])
    assert result.exit_code == 0, result.output
    assert {record.id for record in load_records(tmp_path / "again")} == {record.id for record in records}

    for arguments in (["--update", "--records", "first"], ["--update"], []):
        result = CliRunner().invoke(main, ["check", "gate/baseline.json", *arguments])
        assert result.exit_code == 0, result.output
    assert "marked by pattern" in " ".join(result.output.split())


@pytest.mark.parametrize("secrets", [None, "none"])
def test_data_with_no_marks_points_to_the_flag_only_if_it_is_off(tiny_folder, logs, secrets):
    flags = {"data": "hf:acme/other", "data_dir": logs, "secrets": secrets, "out": None, "progress": False}
    records = osnip_bench.run("none", "auto", limit=2, model=tiny_folder, **flags)
    assert ("--secrets auto marks" in over_limits(records, {"secret": 0.5})[0]) == (secrets == "none")
    assert ("--secrets auto marks" in str(records)) == (secrets == "none")


def test_built_in_data_has_patterns_only_on_request():
    plain, off, on = (load_prompts(limit=40, secrets=secrets) for secrets in (None, "none", "auto"))
    assert plain == off and "secrets" not in plain.description
    assert on.description["secrets"] == "auto"
