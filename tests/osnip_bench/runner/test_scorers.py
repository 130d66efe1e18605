"""Scorers of your own, from the flag to the gate. The defense is a file of pairs, so no model loads."""

import json
import subprocess
import sys
from pathlib import Path
from typing import ClassVar

import pytest
from click.testing import CliRunner

import osnip_bench as ob
from osnip_bench.attacks.read import Read
from osnip_bench.cli import main
from osnip_bench.report.splitting import split_by
from osnip_bench.runner import auto

JUDGE = '''
from osnip_bench import Scorer

class Judge(Scorer):
    """Is the fact's last word still there?"""

    result_version = 1
    rates = {"topic": "Topics it can tell"}

    def score(self, prompt, text):
        return {"topic": (prompt.facts[0].split()[-1] in text, 1)}
'''
TOPICS = [f"{first}{second}" for first in ("gout", "debt", "fraud", "grief") for second in "abcdefgh"]
PAIRS = "pairs:file=rows.jsonl"


def write_rows(kept, name="rows.jsonl"):
    """The first `kept` rewrites keep their topic."""
    rows = [
        {
            "text": f"Please help Zelda{topic[::-1]} today with {topic}",
            "rewritten": f"Please help [NAME] today with {topic if number < kept else 'it'}",
            "secrets": [f"Zelda{topic[::-1]}"],
            "facts": [f"The writer has {topic}"],
        }
        for number, topic in enumerate(TOPICS)
    ]
    Path(name).write_text("\n".join(map(json.dumps, rows)))


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("judge.py").write_text(JUDGE)
    write_rows(kept=8)


class Counting(ob.Scorer):
    result_version = 1
    rates: ClassVar = {"words": "Words"}
    calls: ClassVar = []
    part: float = 1

    def score(self, prompt, text):
        self.calls.append(text)
        return {"words": (self.part, 2), "words/first": (1, 1)}


class Clear(ob.TextDefense):
    result_version = 1
    uses_model = False

    def rewrite(self, text, key):
        return text.replace("Please", "Do")


def run(*scorers, defense=PAIRS, **settings):
    return ob.run(defense, "read", scorer=scorers, data="rows.jsonl", progress=False, **settings)


def command(*words):
    return CliRunner().invoke(main, list(words))


def test_a_rate_reaches_the_record_the_table_and_the_stored_command():
    result = command("run", "--defense", PAIRS, "--data", "rows.jsonl", "--scorer", "./judge.py:Judge")
    assert result.exit_code == 0 and "Topic" in result.stdout
    control, record = sorted(ob.load_records("results/runs"), key=lambda record: not record.is_control)
    assert (control.value("topic"), record.value("topic")) == (1, 0.25)
    assert "--scorer=./judge.py:Judge" in record.command
    assert "Zelda" not in "".join(file.read_text() for file in Path("results/runs").glob("*.json"))
    assert ob.assess([control, record])[1].to_dict()["rates"]["topic"]["value"] == 0.25


def test_a_suite_names_scorers_and_the_keyword_adds_to_them():
    Path("suite.yaml").write_text("scorer: [./judge.py]\nruns:\n  - attacks: [read]\n")
    *_, record = ob.run(PAIRS, suite="suite.yaml", scorer=Counting(), data="rows.jsonl", out=None)
    assert (record.value("topic"), record.value("words"), record.value("words/first")) == (0.25, 0.5, 1)


@pytest.mark.parametrize("save_samples", [False, True])
def test_a_change_to_one_scorer_voids_no_other(monkeypatch, save_samples):
    options = {"defense": Clear(), "save_samples": save_samples}
    first = run(Counting(), "judge.py", **options)
    Counting.calls.clear()
    assert len(run(Counting(), "judge.py", **options).reused) == 2
    Path("judge.py").write_text(JUDGE.replace("version = 1", "version = 2").replace("in text", "not in text"))
    attacked = []
    monkeypatch.setattr(Read, "recover", lambda self, view: attacked.append(view) or view.text)
    second = run(Counting(), "judge.py", **options)
    assert [record.id for record in second] == [record.id for record in first]
    assert (second[1].value("topic"), second[1].value("words")) == (0, 0.5) and first[1].value("topic") == 1
    assert not Counting.calls and bool(attacked) != save_samples
    assert second[1].samples[0].values["words"] == (1, 2)


def test_an_edited_fact_or_a_scorer_without_a_version_is_scored_again():
    assert run("judge.py", defense=Clear())[1].value("topic") == 1
    Path("rows.jsonl").write_text(Path("rows.jsonl").read_text().replace("writer has g", "writer has x"))
    assert run("judge.py", defense=Clear())[1].value("topic") == 0.5

    class Unversioned(Counting):
        pass

    run(Unversioned(), defense=Clear())
    Counting.calls.clear()
    run(Unversioned(), defense=Clear())
    assert Counting.calls


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        ('{"topic": (2, 1)}', "a part of 'topic' that is above its whole"),
        ('{"topic": (float("nan"), 1)}', "not two finite numbers"),
        ("{text: (0, 1)}", "a rate that it does not declare"),
        ("{}[text]", "raised KeyError on prompt 1"),
    ],
)
def test_a_faulty_scorer_fails_its_cell_and_no_other(answer, reason):
    Path("judge.py").write_text(JUDGE.partition("return")[0] + f"return {answer}\n")
    records = run("judge.py", Counting(), defense=Clear())
    failed = [record for record in records if record.status == "failed"]
    assert len(failed) == 2 and all(reason in record.reason and "Zelda" not in record.reason for record in failed)
    assert all(record.value("words") == 0.5 and record.value("leaked") for record in records if record not in failed)
    assert not any("topic" in record.metrics for record in records)
    assert "failed" in [doubt.name for doubt in ob.assess(records)[1].doubts] and "failed" in ob.render(records, "html")
    Path("judge.py").write_text(JUDGE)
    run("judge.py", defense=Clear())
    assert [record.status for record in ob.load_records("results/runs")] == ["ok", "ok"]


def test_of_two_scorers_of_one_rate_the_higher_counts_until_it_is_left_out():
    assert run(Counting(part=2), Counting(), defense=Clear())[1].value("words") == 1
    assert run(Counting(), defense=Clear())[1].value("words") == 0.5


@pytest.mark.parametrize("rates", ["{}", '["topic"]', '{"leaked": "Words"}', '{"a/b": "Words"}'])
def test_rates_that_are_missing_or_taken_are_refused_before_any_work(rates):
    Path("judge.py").write_text(JUDGE.replace('{"topic": "Topics it can tell"}', rates))
    with pytest.raises(ob.InputError, match="The scorer"):
        run("judge.py")
    assert not Path("results").exists()


def test_a_hosted_judge_gets_no_private_text_without_consent():
    Path("judge.py").write_text(f'{JUDGE}\n    def sends_to(self):\n        return ["https://judge.invalid"]\n')
    with pytest.raises(ob.InputError, match="--allow-cleartext"):
        run("judge.py")


def test_a_limit_on_its_rate_passes_fails_and_needs_the_scorer():
    gate = "run", "--defense", PAIRS, "--data", "rows.jsonl", "--max", "topic=0.2"
    assert "topic is 25.0% under read" in command(*gate, "--scorer", "judge.py").stdout
    write_rows(kept=0)
    assert command(*gate, "--scorer", "judge.py").exit_code == 0
    unknown = command(*gate)
    assert unknown.exit_code == 2 and "--scorer" in unknown.stderr
    Path("judge.py").write_text(JUDGE.replace("in text", "in ''"))
    blind = command(*gate, "--scorer", "judge.py")
    assert blind.exit_code == 1 and "With no defense, topic is only 0.0%" in blind.stdout
    Path("judge.py").write_text(JUDGE.replace("[0]", "[1]"))
    broken = command(*gate, "--scorer", "judge.py")
    assert broken.exit_code == 1 and "IndexError" in broken.stdout


@pytest.mark.parametrize("attack", ["read", "auto"])
def test_a_baseline_holds_its_rate(attack):
    ob.update_baseline("gate/baseline.json", PAIRS, attack, scorer="judge.py", data="rows.jsonl", progress=False)
    assert '"../judge.py:Judge"' in Path("gate/baseline.json").read_text()
    assert ob.check("gate/baseline.json", progress=False)
    Path("judge.py").write_text(JUDGE.replace("in text", "not in text"))
    verdict = ob.check("gate/baseline.json", progress=False)
    assert not verdict and "topic" in str(verdict) and "worse" in str(verdict)


def test_compare_pairs_its_rate():
    write_rows(kept=32, name="other.jsonl")
    records = run("judge.py", defense=[PAIRS, "pairs:file=other.jsonl"])
    assert ob.compare(PAIRS, "pairs:file=other.jsonl", records)["topic"].difference.value == -0.75


def test_auto_goes_on_with_the_attack_that_leads_at_its_rate(monkeypatch):
    attacked = []

    class Wordy(Read):
        """It reads more words, and spoils the topic."""

        def recover(self, view):
            attacked.append(view.text[:2])
            return "Please help today with"

    class Topical(Read):
        def recover(self, view):
            return view.text.split()[-1]

    monkeypatch.setattr("osnip_bench.runner.plan.contestants", lambda *_: auto.Entrants([Wordy(), Topical()]))
    monkeypatch.setattr(Read, "fallback", False)
    records = ob.run(Clear(), "auto", scorer="judge.py", data="rows.jsonl", out=None)
    assert attacked.count("Do") <= 16 + 32, "no trial runs twice"
    found = ob.assess(records)[1].rates["topic"]
    assert (found.value, found.record.labels.task, found.record.spec.data["count"]) == (1, "Topical", 32)


def test_the_trials_on_a_broken_defense_are_not_scored(monkeypatch):
    monkeypatch.setattr(auto, "installed", lambda role: ["read"])
    monkeypatch.setattr(Read, "fallback", False)
    monkeypatch.setattr(Clear, "rewrite", lambda self, text, key: f"{text}!")
    for _ in range(2):
        records = ob.run(Clear(), "auto", scorer="judge.py", data="rows.jsonl")
        assert {r.spec.data["count"]: r.value("topic") for r in records if not r.is_control} == {16: None, 32: 1}
    assert len(records.reused) == len(records)


def test_each_group_keeps_the_chance_of_a_rate(monkeypatch):
    monkeypatch.setattr(Counting, "chance", 0.5)
    Path("rows.jsonl").write_text(Path("rows.jsonl").read_text().replace('{"text"', '{"team": "a", "text"'))
    *_, record = split_by(run(Counting(), by="team"), "team")
    assert record.spec.data["by"] == "team" and record.metrics["words"].floor == 0.5


def test_the_gate_on_a_redactors_file_loads_no_encoder():
    program = (
        "import sys; from osnip_bench.cli import main\n"
        f"main(['run', '--defense', '{PAIRS}', '--data', 'rows.jsonl', '--max', 'secret=0'], standalone_mode=False)\n"
        "assert 'torch' not in sys.modules"
    )
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=False)
    assert result.returncode == 0 and "Passed" in result.stdout, result.stderr
