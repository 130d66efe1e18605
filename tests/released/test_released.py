"""What each release offered and wrote still works. A release is a folder here, which `write.py` made."""

import json
import pkgutil
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner
from released import commands, surface
from released.write import OSNIP, SETTINGS

from osnip_bench import check, load_records, render, run
from osnip_bench.cli import main
from osnip_bench.testing import check_attack, check_benchmark, check_defense

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/surface.json"))
TOKEN_RATES = ("top1", "top5", "top10")


def read(path):
    return json.loads(Path(path).read_text(encoding="utf-8"))


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request, tmp_path, monkeypatch):
    """Works in a copy of the release's folder."""
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "release"))


@pytest.fixture(scope="module")
def today():
    return surface.describe()


def test_the_first_release_is_found():
    assert "93bdbed" in [folder.name for folder in RELEASES]


def test_the_public_surface_only_grows(release, today):
    faults = surface.breaks(read("surface.json"), today)
    assert not faults, "\n".join(faults)


def test_entry_points_can_still_be_imported_from_where_they_were(release, today):
    targets = {path: facts["target"] for path, facts in read("surface.json").items() if "target" in facts}
    assert targets
    for path, target in targets.items():
        assert pkgutil.resolve_name(target) is pkgutil.resolve_name(today[path]["target"]), path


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
    assert [name for name in ("osnip", "Mask", "knn") if name not in text] == []
    result = CliRunner().invoke(main, ["report", "records", "--format", format, "--out", "report"])
    assert result.exit_code == 0, result.output
    assert "osnip" in Path("report").read_text(encoding="utf-8")


def test_the_checkpoint_gives_what_it_gave(release):
    def values(records):
        own = {record.labels.task: record for record in records if record.spec.defense.name == "osnip"}
        return [*map(own["knn"].value, TOKEN_RATES), own["fidelity:tokens=4"].value("kl")]

    records = run(OSNIP, "knn", "fidelity:tokens=4", out=None, limit=3, progress=False, **SETTINGS)
    assert values(records) == pytest.approx(values(load_records("records")), rel=1e-3)


@pytest.mark.parametrize(
    ("checker", "name"),
    [(check_defense, "Blur"), (check_defense, "Mask"), (check_attack, "Nearest"), (check_benchmark, "Capitals")],
)
def test_outside_plugins_keep_the_contract(release, checker, name):
    checker(f"outside.py:{name}")  # raises an AssertionError that names the broken promise


def test_check_reruns_the_baseline_and_its_outside_plugins(release):
    """The verdict itself may be that scoring has changed since. No scoring moves token rates or a benchmark's loss."""
    verdict = check("baseline.json", device="cpu", progress=False)
    assert len(verdict.cells) == len(read("baseline.json")["records"])
    for cell in verdict.cells:
        assert cell.measured is not None, str(verdict)
        assert cell.measured.status == "ok", str(verdict)
        names = TOKEN_RATES if cell.expected.spec.attack else ("acc", "loss")
        expected = [cell.expected.metrics[name].value for name in names]
        assert [cell.measured.value(name) for name in names] == pytest.approx(expected, rel=1e-3), str(verdict)


def function(*parameters):
    return {"f": {"parameters": [{"kind": "positional_or_keyword"} | parameter for parameter in parameters]}}


A, B = {"name": "a"}, {"name": "b", "default": 1}


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        (function(A), {}, "f is gone"),
        (function(A, B), function(A), "b is gone"),
        (function(B), function(B | {"name": "c"}, B), "b moved"),
        (function(B), function(B | {"default": 2}), "b lost its default"),
        (function(A), function(A | {"kind": "keyword_only"}), "a is now keyword_only"),
        (function(A), function(A, {"name": "c"}), "c has no default"),
        ({"o": {"default": 1}}, {"o": {"default": 2}}, "its default was 1"),
        ({"o": {"choices": ["a", "b"]}}, {"o": {"choices": ["a"]}}, "its choices lack ['b']"),
        ({"C": {"abstract": []}}, {"C": {"abstract": ["m"]}}, "must now define"),
        ({"C": {}}, {"C": {}, "C option o": {"required": True, "of": "C"}}, "is new, and has no default"),
    ],
)
def test_a_break_is_named(old, new, fault):
    (found,) = surface.breaks(old, new)
    assert fault in found


def test_additions_break_nothing():
    old = function(A) | {"o": {"choices": ["a"]}, "C": {"abstract": ["m"]}}
    new = function(A | {"default": 0}, B) | {"o": {"choices": ["a", "b"]}, "C": {"abstract": []}, "g": {}}
    assert surface.breaks(old, new) == []
