import json

import pytest
import toys
from click.testing import CliRunner

import osnip_bench as ob
from osnip_bench import auditing
from osnip_bench.assessment import reference
from osnip_bench.cli import main
from osnip_bench.registry import loading
from osnip_bench.registry.arguments import Auto
from osnip_bench.registry.source import code_identity
from osnip_bench.report.tables.summary import summary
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
    lines, text = result.stdout.splitlines(), " ".join(result.stdout.split())
    assert result.exit_code == 0 and len(lines) <= 24 and max(map(len, lines)) <= 100
    assert text.startswith("gaussian:scale=0.01 does not hide the prompt: the server can read 100% of the words")
    assert "Time added" in text and "Simply deleting words" in text and str(tmp_path) not in text
    assert 1 <= text.count("Next: ") <= 3 and "audit.html" in result.stderr
    page = (tmp_path / "audit.html").read_text()
    assert page.index("does not hide the prompt") < page.index("<svg") < page.index("Leaderboard for")


def test_a_limit_judges_the_defense_and_not_the_line_of_drop(audit, monkeypatch):
    monkeypatch.setattr(auto, "installed", lambda role: ["knn", "dictionary"])
    mixed = audit("random-tokens", "gaussian:scale=0.01", "--max=secret=0", "--json")
    assert "Failed: gaussian:scale=0.01" in mixed.stderr and "Failed: random-tokens" not in mixed.stderr
    passed, failed = audit("gaussian:scale=0.01", "--min=kept=0.01", "--json"), audit("gaussian", "--max=secret=0")
    assert passed.exit_code == 0 and "Passed" in passed.stderr and json.loads(passed.stdout)
    assert failed.exit_code == 1 and "Failed: gaussian: secret is" in failed.stdout
    assert "drop" not in failed.stdout.partition("Failed")[2]


def test_a_part_that_failed_is_said_first_and_exits_3(audit, tmp_path):
    (tmp_path / "mine.py").write_text(
        "from osnip_bench import TextDefense\n\nclass Mine(TextDefense):\n    def rewrite(self, text, key):\n"
        "        return text\n\n    def finish(self, answer, request):\n        raise KeyError\n"
    )
    result = audit(str(tmp_path / "mine.py"), "--max=secret=0")
    text = " ".join(result.stdout.split())
    assert result.exit_code == 3 and text.startswith("INCOMPLETE") and "KeyError in finish" in text


def test_the_aim_can_be_overridden_without_running_again(audit):
    assert "lets out 100% of the secrets" in audit("gaussian:scale=0.01", "--aim=secrets").stdout
    again = audit("gaussian:scale=0.01")
    assert "does not hide the prompt" in again.stdout and "Reused" in again.stderr


def test_reference_points_are_shown_only_where_they_are_comparable(tiny_model, knn_alone, monkeypatch):
    settings = {"model": tiny_model, "limit": 3, "out": None}
    measured = ob.audit("gaussian:scale=9", **settings)
    points = reference.as_points([*measured.records, *measured.others])
    assert not any(point.samples for point in points)
    monkeypatch.setattr(reference, "shipped_points", lambda: points)
    same = ob.audit("gaussian", **settings)
    assert same.others == points and [found.defense for found in same.assessments] == ["gaussian:scale=1"]
    assert same.assessments[0].against_deleting
    for field, value in (("seed", 1), ("keys", 2), ("key_scope", "user")):
        other = [each.model_copy(update={"spec": each.spec.model_copy(update={field: value})}) for each in same.records]
        assert reference.comparable_points(other) == []
    older = [point.model_copy(update={"contents": point.contents | {"scoring": VERSION - 1}}) for point in points]
    monkeypatch.setattr(reference, "shipped_points", lambda: older)
    assert reference.comparable_points(same.records) == []


@pytest.mark.parametrize(("stopped", "fits"), [("broken", True), ("budget", False)])
def test_a_search_that_stopped_at_a_broken_defense_meets_the_points_of_a_full_sample(monkeypatch, stopped, fits):
    point = next(point for point in reference.shipped_points() if "auto" in point.contents)
    monkeypatch.setattr(reference, "shipped_points", lambda: [point])
    record = point.model_copy(deep=True)
    record.labels.defense, record.spec.data["count"] = "mine", 32
    record.contents["auto"] |= {"of": point.spec.data["count"], "stopped": stopped}
    assert reference.comparable_points([record]) == [point] * fits


def test_the_shipped_points_are_those_of_todays_scoring_and_plugins():
    points = reference.shipped_points()
    assert {"osnip", "dyntext", "inferdpt", "cape", "surrogate"} <= {point.spec.defense.name for point in points}
    assert {point.contents["scoring"] for point in points} == {VERSION}, "Run scripts/reference_points.py."
    lines = [
        found
        for found in ob.assess(points)
        if found.role == "deleting" and found.share("kept") and found.share("agree")
    ]
    assert sorted(found.conditions.data for found in lines) == ["builtin"] * 7 + ["builtin-chats"] * 7
    for point in points:
        for role in ("defense", "attack" if point.spec.attack else "benchmark"):
            spec = getattr(point.spec, role)
            plugin = loading.build(role, spec.name, spec.options)
            assert point.contents[role]["source"] == code_identity(plugin), "Run scripts/reference_points.py."
        if contest := point.contents.get("auto"):
            entrants = [each for each in auto.contestants(Auto()).attacks if not isinstance(each, ob.IdentifyingAttack)]
            suited = [each for each in entrants if point.labels.kind in each.kinds and not each.fallback]
            suited = [each for each in suited if each.needs != "copies"]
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
    assert "is not shown to be private" in verdict.title and "--attack auto" in " ".join(verdict.notes)


def test_a_quiet_run_has_three_notes_and_names_the_attack_that_is_known_to_work(tiny_model):
    records = ob.run("random-tokens", "knn", model=tiny_model, limit=3, out=None)
    as_osnip = records[-1]
    as_osnip.spec.defense.name = as_osnip.labels.defense = "osnip"
    as_osnip.labels.role = "defense"
    as_osnip.flags += [ob.Flag(name, "Advice.") for name in ("overlap", "missed-target", "shortlist")]
    (table,) = summary(records)
    assert len(table.notes) == 3 and "inverter is known to break it" in table.notes[0] and "--verbose" in table.notes[2]
    verbose, types = summary(records, verbose=True)
    assert len(verbose.notes) > 4 and types.name == "secrets"


def test_a_defense_that_leaks_nearly_all_is_not_named_as_leaking_less():
    found = {assessment.defense: assessment for assessment in ob.assess(reference.shipped_points())}
    assert found["osnip"].outdone_by == []  # split leaks 99.4% against 99.8%, and keeps more
    assert "dyntext" in found["gaussian"].outdone_by


def test_after_ctrl_c_it_prints_what_had_finished(tiny_folder, tmp_path):
    (tmp_path / "stop.py").write_text(
        "from osnip_bench import TextDefense\n\nclass Stop(TextDefense):\n    def rewrite(self, text, key):\n"
        "        raise KeyboardInterrupt\n"
    )
    flags = "--defense=gaussian", f"--defense={tmp_path / 'stop.py'}", "--attack=knn", "--limit=2"
    result = CliRunner().invoke(main, ["run", *flags, f"--model={tiny_folder}", f"--out={tmp_path}"])
    assert result.exit_code == 130 and "What had finished" in result.stdout and "gaussian" in result.stdout


def test_deleting_is_measured_only_as_far_as_the_defense_may_lie():
    assert len(auditing.drops()) == 7
    assert auditing.drops(0.72) == [
        "drop:share=0.15,by=random",
        "drop:share=0.3,by=random",
        "drop:share=0.15,by=rarity",
    ]


@pytest.mark.parametrize(("reaches", "count"), [(True, 2), (False, 7)])
def test_a_line_of_deleting_that_ends_too_high_is_measured_to_its_end(
    tiny_model, knn_alone, monkeypatch, reaches, count
):
    monkeypatch.setattr(
        auditing, "drops", lambda lowest=None, drops=auditing.drops, **ways: drops(lowest is not None, **ways)
    )
    monkeypatch.setattr(auditing, "_reaches", lambda *_: reaches)
    found = ob.audit("gaussian:scale=0.001", model=tiny_model, limit=3, out=None)
    assert len({record.labels.defense for record in found.others if record.labels.role == "deleting"}) == count
    assert found.assessments[0].against_deleting
