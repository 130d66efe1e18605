import json

import pytest
import toys
from click.testing import CliRunner

import osnip_bench as ob
from osnip_bench import auditing
from osnip_bench.cli import main
from osnip_bench.registry import loading
from osnip_bench.registry.arguments import Auto
from osnip_bench.registry.source import code_identity
from osnip_bench.report.tables.verdict import verdicts
from osnip_bench.runner import auto
from osnip_bench.scoring.recovery import VERSION


@pytest.fixture
def knn_alone(monkeypatch):
    monkeypatch.setattr(auto, "installed", lambda role: ["knn"])


@pytest.fixture
def audit(tiny_folder, tmp_path, knn_alone):
    def audit(*arguments):
        return CliRunner().invoke(
            main, ["audit", *arguments, f"--model={tiny_folder}", f"--out={tmp_path}", "--limit=3"]
        )

    return audit


def test_the_verdict_fits_a_screen_and_opens_the_page(audit, tmp_path):
    result = audit("gaussian:scale=0.01")
    text = " ".join(result.stdout.split())
    assert result.exit_code == 0 and len(result.stdout.splitlines()) <= 24
    assert text.startswith("Verdict on gaussian:scale=0.01: most of the words get out")
    assert "knn recovers 100.0%" in text and "ms before a request" in text and "It does not clearly beat that" in text
    assert "none was measured on this model and data" in text and "lower bounds" in text
    page = (tmp_path / "audit.html").read_text()
    assert page.index("most of the words get out") < page.index("<svg") < page.index("Leaderboard (measured")


def test_a_limit_judges_the_defense_and_not_the_line_of_drop(audit):
    passed, failed = (
        audit("random-tokens", "gaussian:scale=900", "--max=secret=0", "--json"),
        audit("gaussian", "--max=secret=0"),
    )
    assert passed.exit_code == 0 and "Passed" in passed.stderr and json.loads(passed.stdout)
    assert failed.exit_code == 1 and "Failed: gaussian under knn" in failed.stdout


def test_a_part_that_failed_is_said_first_and_exits_3(audit, tmp_path):
    (tmp_path / "mine.py").write_text(
        "from osnip_bench import TextDefense\n\nclass Mine(TextDefense):\n    def rewrite(self, text, key):\n"
        "        return 'x'\n\n    def finish(self, answer, request):\n        raise KeyError\n"
    )
    result = audit(str(tmp_path / "mine.py"), "--max=secret=0")
    text = " ".join(result.stdout.split())
    assert result.exit_code == 3 and text.index("INCOMPLETE") < text.index("Failed: ") < text.index(
        "KeyError in finish"
    ) < text.index("Leaks:")


def test_reference_points_are_shown_only_where_they_are_comparable(tiny_model, knn_alone, monkeypatch):
    settings = {"model": tiny_model, "limit": 3, "out": None}
    measured = ob.audit("gaussian:scale=9", **settings)
    points = auditing.as_points([*measured.records, *measured.others])
    assert not any(point.samples for point in points)
    monkeypatch.setattr(auditing, "shipped_points", lambda: points)
    same = ob.audit("gaussian", **settings)
    assert same.others == points and "gaussian:scale=9" in str(same) and len(verdicts([*same.records, *points])) == 1
    for field, value in (("seed", 1), ("keys", 2)):
        other = [each.model_copy(update={"spec": each.spec.model_copy(update={field: value})}) for each in same.records]
        assert auditing.comparable(points, other) == []


def test_the_shipped_points_are_those_of_todays_plugins_and_scoring():
    points = auditing.shipped_points()
    assert {"osnip", "dyntext", "inferdpt", "cape", "drop"} <= {point.spec.defense.name for point in points}
    for point in points:
        assert point.contents["scoring"] == VERSION, "Run scripts/reference_points.py."
        for role in ("defense", "attack" if point.spec.attack else "benchmark"):
            spec = getattr(point.spec, role)
            assert point.contents[role]["source"] == code_identity(loading.build(role, spec.name, spec.options))
        if contest := point.contents.get("auto"):
            entrants = [each for each in auto.contestants(Auto()) if not isinstance(each, ob.IdentifyingAttack)]
            suited = [each for each in entrants if point.labels.kind in each.kinds and not each.fallback]
            assert contest["attacks"] == {loading.label(each): each.result_version for each in suited}


def test_vectors_that_the_model_reads_and_no_attack_does_are_flagged_readable(tiny_model):
    class Blind(toys.Answering):
        def recover(self, view):
            return [7] * len(view)

    records = ob.run(["gaussian:scale=0.01", "random-tokens"], Blind(), "kept", model=tiny_model, limit=3, out=None)
    for text in (str(records), ob.render(records, "table", tables=["leaderboard"])):
        assert "! gaussian:scale=0.01 [readable]" in text and "random-tokens [readable]" not in text


def test_a_weak_attack_alone_earns_no_verdict(tiny_model):
    (verdict,) = verdicts(ob.run("gaussian:scale=900", "knn", model=tiny_model, limit=3, out=None))
    assert verdict.title.endswith("not judged, as it has not faced --attack auto")


def test_a_defense_that_leaks_nearly_all_is_not_named_as_leaking_less():
    def better_than(name):
        points = auditing.shipped_points()
        own = [point.model_copy(update={"environment": {}}) for point in points if point.labels.defense == name]
        (verdict,) = verdicts([*own, *(point for point in points if point.labels.defense != name)])
        return next(note for note in verdict.notes if note.startswith("Against other")).rpartition(": ")[2]

    assert better_than("osnip") == "none."  # split leaks 99.4% against 99.8%, and keeps more
    assert "dyntext" in better_than("gaussian")
