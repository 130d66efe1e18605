"""What each release wrote still opens. A release is a folder here, which `write.py` made.

`tests/test_docs.py` runs the programs and commands that a release's docs showed.
"""

import json
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner
from released import commands
from released.write import COMMAND, FIRST, OSNIP, SETTINGS

from osnip_bench import check, load_records, render, run, update_baseline
from osnip_bench.cli import main
from osnip_bench.testing import check_attack, check_benchmark, check_defense

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/exit-codes.json"))
BASELINES = [path for folder in RELEASES for path in sorted(folder.glob("baseline*.json"))]
TOKEN_RATES = ("top1", "top5", "top10")


def read(path):
    return json.loads(Path(path).read_text(encoding="utf-8"))


@pytest.fixture
def enter(tmp_path, monkeypatch):
    """A function that moves into a copy of a release's folder."""
    for name, value in COMMAND.items():
        monkeypatch.setenv(name, value)
    return lambda folder: monkeypatch.chdir(shutil.copytree(folder, tmp_path / "release"))


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request, enter):
    enter(request.param)


def test_every_release_is_found():
    assert {folder.name for folder in RELEASES} >= {"93bdbed", "09757a3"}


def test_exit_codes_stay(release):
    assert read("exit-codes.json").items() <= commands.exit_codes().items()


def lost(stored, now, path=""):
    """The places in `stored` that `now` lacks, or holds otherwise. `now` may have more keys."""
    if isinstance(stored, dict) and isinstance(now, dict):
        return [place for key in stored for place in lost(stored[key], now.get(key, ...), f"{path}/{key}")]
    if isinstance(stored, list) and isinstance(now, list) and len(stored) == len(now):
        return [place for index, item in enumerate(stored) for place in lost(item, now[index], f"{path}/{index}")]
    return [] if stored == now else [path]


def test_records_open_whole(release):
    stored = {fields["id"]: fields for fields in map(read, Path("records").glob("*.json"))}
    assert {fields["status"] for fields in stored.values()} >= {"ok", "failed", "not_applicable"}
    assert lost(stored, {record.id: json.loads(record.to_json()) for record in load_records("records")}) == []


@pytest.mark.parametrize("format", ["table", "markdown", "csv", "latex", "html"])
def test_records_render(release, format):
    text = render(load_records("records"), format)
    names = {read(path)["spec"]["defense"]["name"] for path in Path("records").glob("*.json")}
    assert [name for name in {*names, "knn"} - {"random-tokens"} if name.rpartition(":")[2] not in text] == []
    result = CliRunner().invoke(main, ["report", "records", "--format", format, "--out", "report"])
    assert result.exit_code == 0, result.output
    assert "osnip" in Path("report").read_text(encoding="utf-8")


def test_the_checkpoint_gives_what_it_gave(release):
    def values(records):
        cells = {record.labels.task: record for record in records if record.spec.defense.name == "osnip"}
        return [*map(cells["knn"].value, TOKEN_RATES), cells["fidelity:tokens=4"].value("kl")]

    records = run(OSNIP, "knn", "fidelity:tokens=4", out=None, limit=3, progress=False, **SETTINGS)
    assert values(records) == pytest.approx(values(load_records("records")), rel=1e-3)


@pytest.mark.parametrize(
    ("checker", "name"),
    [(check_defense, "Blur"), (check_defense, "Mask"), (check_attack, "Nearest"), (check_benchmark, "Capitals")],
)
def test_outside_plugins_keep_the_contract(enter, checker, name):
    enter(FIRST)
    checker(f"outside.py:{name}")  # raises an AssertionError that names the broken promise


@pytest.mark.parametrize("baseline", BASELINES, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_an_old_baseline_runs_again(enter, baseline):
    """Scoring has changed since each release. No scoring moves token rates or a benchmark's numbers."""
    enter(baseline.parent)
    verdict = check(baseline.name, device="cpu", progress=False)
    assert len(verdict.cells) == len(read(baseline.name)["records"])
    assert f"check {baseline.name} --update" in " ".join(str(verdict).split())
    assert any("top1" in cell.expected.metrics for cell in verdict.cells)
    for cell in verdict.cells:
        assert cell.result in ("ok", "rescored"), str(verdict)
        assert cell.rescored or not cell.expected.spec.attack
        names = [name for name in (*TOKEN_RATES, "acc", "loss", "kl") if name in cell.expected.metrics]
        expected = [cell.expected.value(name) for name in names]
        assert [cell.measured.value(name) for name in names] == pytest.approx(expected, rel=1e-3), str(verdict)


def test_a_rate_that_the_old_scoring_gave_says_rescored_until_it_is_refreshed(release):
    baseline = read("baseline.json")
    control = next(record for record in baseline["records"] if record["spec"].get("attack"))
    control["metrics"]["leaked"]["value"] = 0.5  # today's scoring finds every word
    Path("baseline.json").write_text(json.dumps(baseline))

    def checked(*flags):
        return CliRunner().invoke(main, ["check", "baseline.json", "--device", "cpu", *flags])

    before = checked()
    assert (before.exit_code, "rescored" in before.output, "drift" in before.output) == (1, True, False), before.output
    for result in (checked("--update"), checked()):
        assert result.exit_code == 0, result.output


def test_a_baseline_that_names_no_patterns_stays_without_them(enter):
    enter(FIRST)
    baseline = read("baseline.json")
    baseline["records"] = [record for record in baseline["records"] if record["spec"].get("attack")][:1]
    Path("baseline.json").write_text(json.dumps(baseline))
    with Path("prompts.txt").open("a") as prompts:
        prompts.write("Please write to ann@example.org about the house.\n")
    (cell,) = check("baseline.json", device="cpu", progress=False).cells
    assert (cell.measured.spec.data["count"], cell.measured.value("secret")) == (7, None)
    update = update_baseline("baseline.json", device="cpu", progress=False)
    assert (update.added, update.removed) == ([], [])
    (record,) = read("baseline.json")["records"]
    assert record["spec"]["data"]["secrets"] == "none" and "secret" not in record["metrics"]
