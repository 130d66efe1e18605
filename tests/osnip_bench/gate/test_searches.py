"""A baseline of `auto` holds the search, and not the attack that once won it."""

import json
import shutil
from pathlib import Path

import pytest
from toys import PROMPTS

from osnip_bench import check, run, update_baseline
from osnip_bench.gate.baseline import read_baseline
from osnip_bench.gate.searches import is_search
from osnip_bench.scoring.worst import worst

DEFENSE = """
from osnip_bench import EmbeddingDefense

class Mine(EmbeddingDefense):
    def perturb(self, embeddings, key):
        embeddings = embeddings.clone()
        embeddings[: len(embeddings) // 2] = self.context.table[-1]
        return embeddings
"""
NEGATED = DEFENSE.replace("embeddings = embeddings.clone()", "return -embeddings")
BLANK = DEFENSE.replace("len(embeddings) // 2", "")
BASELINE, AUTO = Path("baseline.json"), "auto:prompts=2"
RELEASE = Path(__file__).parents[2] / "released" / "09757a3"


@pytest.fixture
def settings(tmp_path, tiny_folder, monkeypatch):
    """`knn` wins until the defense negates its vectors, which only `norm` reads."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("osnip_bench.runner.auto.installed", lambda role: ["knn", "norm"])
    Path("mine.py").write_text(DEFENSE)
    Path("prompts.txt").write_text("\n".join(PROMPTS))
    return {"model": tiny_folder, "data": "prompts.txt", "device": "cpu", "dtype": "float32", "progress": False}


def defended(path=BASELINE):
    return {record.labels.task: record for record in read_baseline(path).records if not record.is_control}


def searched(verdict):
    (cell,) = [cell for cell in verdict.cells if is_search(cell.expected)]
    return cell


def test_a_changed_defense_is_searched_again(settings):
    update_baseline(BASELINE, "mine.py", [AUTO, "knn"], **settings)
    records = run("mine.py", AUTO, out=None, **settings)
    assert sorted(defended()) == [AUTO, "knn"]
    for rate, metric in defended()[AUTO].metrics.items():
        expected = worst([record for record in records if not record.is_control], rate)
        assert metric.value == pytest.approx(expected.value, rel=1e-5)
    written = BASELINE.read_bytes()
    assert check(BASELINE) and not update_baseline(BASELINE).changed and BASELINE.read_bytes() == written

    Path("mine.py").write_text(NEGATED)
    verdict = check(BASELINE, only_worse=True)
    assert not verdict and searched(verdict).result == "worse" and "with norm" in str(verdict)
    update = update_baseline(BASELINE)
    assert defended()[AUTO].value("top1") > 0.9 and defended()["knn"].value("top1") < 0.1
    assert [name.split(" (")[0] for name in update.added] == ["norm on none"] and check(BASELINE)


def test_a_search_may_improve_only_while_its_attacks_work(settings, monkeypatch):
    update_baseline(BASELINE, "mine.py", AUTO, **settings)
    Path("mine.py").write_text(BLANK)
    assert not check(BASELINE) and check(BASELINE, only_worse=True)
    fields = json.loads(BASELINE.read_text())
    for record in fields["records"]:
        if record["labels"]["role"] == "control":
            record["spec"]["attack"]["name"] = "uninstalled"
    BASELINE.write_text(json.dumps(fields))
    assert not searched(check(BASELINE, only_worse=True)).passed


def test_an_attack_that_fails_fails_the_search(settings, monkeypatch):
    update_baseline(BASELINE, "mine.py", AUTO, **settings)
    monkeypatch.setattr("osnip_bench.attacks.norm.Norm.recover_batch", lambda *_: 1 / 0)
    assert searched(check(BASELINE)).result == "failed"


def test_a_folder_of_records_gives_the_same_search_as_a_run(settings):
    run("mine.py", [AUTO, "knn"], out="runs", limit=4, **settings)
    update_baseline(BASELINE, "mine.py", records="runs")
    assert sorted(defended()) == [AUTO, "knn"] and defended()[AUTO].spec.data["limit"] == 4 and check(BASELINE)
    Path("prompts.txt").write_text("\n".join(prompt + "!" for prompt in PROMPTS))
    assert searched(check(BASELINE)).result == "changed"
    update_baseline(BASELINE, records="runs")
    assert searched(check(BASELINE)).result == "changed"


def test_each_search_of_a_suite_and_each_seed_is_a_cell(settings):
    runs = [{"name": "few", "attacks": [AUTO, "knn"], "limit": 3}, {"name": "all", "attacks": [AUTO]}]
    Path("suite.yaml").write_text(json.dumps({"description": "Two sizes.", "runs": runs}))
    update_baseline(BASELINE, "mine.py", suite="suite.yaml", seed="1+2", **settings)
    searches = [record for record in read_baseline(BASELINE).records if is_search(record)]
    assert sorted((record.spec.seed, record.spec.data["count"]) for record in searches) == [
        (seed, count) for seed in (1, 2) for count in (3, len(PROMPTS))
    ]
    assert check(BASELINE)


def test_a_released_baseline_of_auto_searches_again(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RELEASE, tmp_path / "release"))
    path = Path("baseline-auto.json")
    fields = json.loads(path.read_text())
    (winner,) = [record for record in fields["records"] if "auto" in record["contents"]]
    search = defended(path)["auto"]
    assert search.value("leaked") == winner["metrics"]["leaked"]["value"]

    # The slow entrants are left out, and the defense becomes one that only another attack than the winner reads.
    fields["records"] = [winner]
    path.write_text(json.dumps(fields))
    monkeypatch.setattr("osnip_bench.runner.auto.installed", lambda role: ["knn", "norm"])
    monkeypatch.setattr("osnip_bench.defenses.gaussian.Gaussian.perturb", lambda self, embeddings, key: -embeddings)
    cell = searched(check(path, progress=False))
    assert cell.result == "worse" and cell.measured.details["strongest"]["top1"] == "norm"
    update_baseline(path, progress=False)
    assert json.loads(path.read_text())["format"] == 2 and defended(path)["auto"].value("top1") > 0.9


def test_a_released_search_loses_its_trials_and_keeps_its_options_and_named_attacks(tmp_path):
    fields = json.loads((RELEASE / "baseline-auto.json").read_text())
    records = [record for record in fields["records"] if record["labels"]["defense"] != "none"]
    (winner,) = [record for record in records if "auto" in record["contents"]]
    named = json.loads(json.dumps(next(record for record in records if record["labels"]["task"] == "knn")))
    named["spec"]["data"]["count"], named["id"] = 900, "named"
    winner["spec"]["data"] |= {"count": 250, "limit": 250}
    (path := tmp_path / "old.json").write_text(json.dumps(fields | {"records": [*records, named]}))
    assert sorted(defended(path)) == ["auto:prompts=6,least=250", "knn"]
    assert defended(path)["auto:prompts=6,least=250"].spec.data["limit"] == 250

    del winner["contents"]["auto"]["attacks"]["inverter"]
    path.write_text(json.dumps(fields | {"records": [winner]}))
    assert list(defended(path)) == ["auto:access=weights,prompts=6,least=250"]
