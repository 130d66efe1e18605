import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner
from toys import MARK, PROMPTS

import osnip_bench
from osnip_bench import Record, check, update_baseline
from osnip_bench.cli import main
from osnip_bench.gate.baseline import read_baseline, write_baseline
from osnip_bench.model import served

DEFENSE = """
from pathlib import Path
from osnip_bench import EmbeddingDefense

class Mine(EmbeddingDefense):
    share: float = 0.5
    weights: Path | None = None
    note: str = ""

    def setup(self, context):
        print("setting up mine")

    def perturb(self, embeddings, key):
        hidden = int(self.share * len(embeddings))
        embeddings = embeddings.clone()
        embeddings[:hidden] = self.context.table[-1]
        return embeddings
"""
ATTACK = """
import torch
from osnip_bench import Attack, NotApplicable, Recovery

class Near(Attack):
    def recover(self, view):
        guesses = torch.cdist(view.embeddings, self.context.table).argmin(1)
        return guesses
"""
TIMER = """
from osnip_bench import Benchmark

class Timer(Benchmark):
    def fingerprint(self):
        return {"hardware": self.context.hardware}

    def samples(self):
        return [1]

    def evaluate(self, client, batch):
        return [{"speed": 1.0} for _ in batch]
"""
MINE = "code/mine.py:Mine:weights=weights.bin"
RUN = {"model": "model", "data": "prompts.txt", "device": "cpu"}
BASELINE = Path("ci/baseline.json")
TOP1 = '"top1": {\n        "absolute": '


@pytest.fixture(scope="module")
def original(tmp_path_factory, tiny_folder):
    root = tmp_path_factory.mktemp("original")
    shutil.copytree(tiny_folder, root / "model")
    (root / "code").mkdir()
    files = {"code/mine.py": DEFENSE, "code/near.py": ATTACK, "code/timer.py": TIMER, "weights.bin": "1"}
    for name, text in (files | {"prompts.txt": "\n".join(PROMPTS), "public.txt": "Some other text"}).items():
        (root / name).write_text(text)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(root)
        flags = ["--model", root / "model", "--data=prompts.txt", "--public-data=public.txt", "--device=cpu"]
        result = invoke("--update", "--defense", MINE, "--attack=code/near.py", "--benchmark=fidelity:tokens=2", *flags)
    assert result.exit_code == 0, result.output
    return root


@pytest.fixture(autouse=True)
def project(original, tmp_path, monkeypatch):
    """Each test works in a checkout that has moved."""
    root = shutil.copytree(original, tmp_path / "moved")
    monkeypatch.chdir(root)
    return root


def invoke(*arguments, baseline=BASELINE):
    return CliRunner().invoke(main, ["check", str(baseline), *map(str, arguments)])


def edit(name, old, new):
    text = Path(name).read_text()
    assert old in text
    Path(name).write_text(text.replace(old, new))


def rewrite(change):
    baseline = read_baseline(BASELINE)
    change(baseline)
    write_baseline(BASELINE, baseline)


def make_older(baseline):
    for record in baseline.records:
        record.contents["scoring"] = 1


def results(verdict):
    """Of the attack and the benchmark on the control, and then on the defense."""
    return [cell.result for cell in verdict.cells]


def test_it_passes_from_any_directory_and_sets_up_each_part_once(project, monkeypatch):
    loads, load = [], served.load_pretrained
    monkeypatch.setattr(served, "load_pretrained", lambda *arguments: loads.append(1) or load(*arguments))
    monkeypatch.chdir(project.parent)
    result = invoke("--batch-size=1", baseline=project / BASELINE)
    assert result.exit_code == 0, result.output
    assert all(word in result.stdout for word in ("Expected", "Measured", "Tolerance", "in 4 cells"))
    assert result.stdout.count(" ok ") == 4 and "source" not in result.stdout
    assert result.stderr.count("setting up mine") == len(loads) == 1
    assert not Path("results").exists()


def test_the_file_holds_plain_records_and_nothing_of_the_machine(original):
    text = BASELINE.read_text()
    records = [Record.model_validate(fields) for fields in json.loads(text)["records"]]
    assert records[-1].labels.defense == "../code/mine.py:Mine:weights=../weights.bin"
    assert {(record.spec.model["name"], record.spec.model["dtype"]) for record in records} == {("../model", "float32")}
    assert not any(word in text for word in (str(original), MARK, "created", "seconds", "samples"))


@pytest.mark.parametrize(
    ("file", "old", "new", "expected", "way"),
    [
        ("mine", "int(self.share", "int(0.5 * self.share", ["ok", "ok", "worse", "worse"], "WORSE"),
        ("near", "return guesses", "return guesses.flip(0)", ["drift", "ok", "better", "ok"], "FELL"),
    ],
    ids=["weakened defense", "broken attack"],
)
def test_a_move_either_way_fails(file, old, new, expected, way):
    edit(f"code/{file}.py", old, new)
    result = invoke("--junit=gate.xml")
    assert result.exit_code == 1 and way in result.stdout and "Failed: 2 of 4 cells" in result.stdout
    suite = ElementTree.parse("gate.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("4", "2")
    assert ["ok" if case.find("failure") is None else case.find("failure").get("type") for case in suite] == expected


def test_a_weakened_default_is_measured_and_named():
    edit("code/mine.py", "share: float = 0.5", "share: float = 0.1")
    cell = check(BASELINE).cells[2]
    assert (cell.result, cell.readings[0].result) == ("changed", "worse")
    assert "default of share" in cell.changes[0]
    assert len(update_baseline(BASELINE).changed) == 2 and check(BASELINE)


def test_an_older_scoring_is_named_and_is_not_called_drift():
    rewrite(make_older)
    assert (verdict := check(BASELINE)).passed and "The scoring has changed" in str(verdict)
    baseline = read_baseline(BASELINE)
    moved = next(record for record in baseline.records if record.spec.attack and not record.is_control)
    moved.metrics["leaked"].value -= 0.3
    write_baseline(BASELINE, baseline)
    verdict = check(BASELINE)
    assert (
        set(results(verdict)) == {"ok", "rescored"}
        and "--update" in str(verdict)
        and "drift" not in str(verdict).lower()
    )
    update_baseline(BASELINE)
    assert (verdict := check(BASELINE)).passed and "scoring" not in str(verdict)


def test_new_source_and_a_new_option_are_only_mentioned():
    edit("code/mine.py", '    note: str = ""', '    note: str = ""\n    extra: int = 3')
    verdict = check(BASELINE)
    assert verdict.passed and "The result_version or source of the defense ../code/mine.py:Mine differs" in str(verdict)


@pytest.mark.parametrize(
    ("file", "old", "new", "named", "count"),
    [
        ("prompts.txt", "lazy dog", "lazy cat", "The data ../prompts.txt changed", 4),
        ("weights.bin", "1", "2", "The weights (../weights.bin) of the defense", 2),
        ("public.txt", "other", "more", "The public text ../public.txt changed", 2),
        ("model/config.json", "{", "{ ", "The revision of the model ../model changed", 4),
    ],
)
def test_a_changed_input_is_reported_as_such(file, old, new, named, count):
    edit(file, old, new)
    verdict = check(BASELINE)
    assert not verdict and results(verdict).count("changed") == count and named in str(verdict)


@pytest.mark.parametrize(
    ("new", "result"),
    [
        ("raise RuntimeError", "failed"),
        ("raise NotApplicable('No.')", "not_applicable"),
        ("return Recovery(guesses, exhausted=True)", "partial"),
        ("return self.context.tokenizer.decode(guesses.tolist())", "null"),
        ("return (", "missing"),
    ],
)
def test_a_cell_without_its_numbers_fails_and_the_others_run(new, result):
    edit("code/near.py", "return guesses", new)
    verdict = check(BASELINE)
    assert not verdict and results(verdict) == [result, "ok", result, "ok"]
    assert result.upper() in str(verdict)


@pytest.mark.parametrize(("name", "count"), [("code/mine.py", 2), ("weights.bin", 2), ("prompts.txt", 4), ("model", 4)])
def test_a_file_that_is_gone_is_named(name, count):
    Path(name).rename("elsewhere")
    result = invoke()
    assert result.exit_code == 1 and f"({count} missing)" in result.stdout and Path(name).name in result.stdout


def test_a_baseline_with_nothing_to_compare_cannot_pass():
    def empty(baseline):
        baseline.records = baseline.records[:1]
        baseline.records[0].metrics = {}

    rewrite(empty)
    assert results(check(BASELINE)) == ["null"]
    edit(BASELINE, '"status": "ok"', '"status": "not_applicable"')
    edit("code/near.py", "return guesses", "raise NotApplicable('No.')")
    verdict = check(BASELINE, junit="gate.xml")
    assert results(verdict) == ["ok"] and not verdict and "nothing to compare" in Path("gate.xml").read_text()


@pytest.mark.parametrize(
    ("damage", "hint"),
    [
        (lambda text: text[:300], "cut short"),
        (lambda text: "", "empty"),
        (lambda text: "version https://git-lfs.github.com/spec/v1\n", "LFS"),
        (lambda text: "[]", "no known format"),
        (lambda text: '{"format": 1, "records": []}', "no cells"),
        (lambda text: text.replace('"format": 2', '"format": 3'), "Upgrade"),
        (lambda text: text.replace('"schema": 1', '"schema": 2'), "Upgrade"),
        (lambda text: text.replace('"revision"', '"other"'), "spec.model has no revision"),
        (lambda text: text.replace('"seed": 42', '"seed": -1'), "seed"),
        (lambda text: text.replace('"flips": 3.0', '"flips": NaN'), "tolerances.float32"),
    ],
)
def test_a_damaged_baseline_is_bad_input(damage, hint):
    BASELINE.write_text(damaged := damage(BASELINE.read_text()))
    for result in invoke(), invoke("--update"):
        assert result.exit_code == 2 and str(BASELINE) in result.stderr and hint in result.stderr
    assert BASELINE.read_text() == damaged


@pytest.mark.parametrize(
    "flags",
    [
        "--attack=knn",
        "--suite=quick",
        f"--junit={BASELINE}",
        "--update --limit=3",
        "--update --defense=gaussian",
        "--update --records=code --attack=knn",
        "--update --records=code",
    ],
)
def test_a_flag_that_cannot_take_effect_is_refused(flags):
    assert invoke(*flags.split()).exit_code == 2


def test_an_update_keeps_edited_tolerances_and_numbers_within_them():
    written = BASELINE.read_bytes()
    assert invoke("--update").exit_code == 0 and BASELINE.read_bytes() == written

    def move(baseline):
        baseline.records[2].metrics["top1"].value += 0.125

    rewrite(move)
    assert results(check(BASELINE))[2] == "better"
    edit(BASELINE, TOP1 + "0.002", TOP1 + "0.2")
    edited = BASELINE.read_bytes()
    assert check(BASELINE)
    assert update_baseline(BASELINE).changed == [] and BASELINE.read_bytes() == edited
    edit(BASELINE, TOP1 + "0.2", TOP1 + "0.002")
    assert len(update_baseline(BASELINE).changed) == 1 and BASELINE.read_bytes() == written


def test_a_failed_update_leaves_the_old_file():
    written = BASELINE.read_bytes()
    edit("code/near.py", "return guesses", "raise RuntimeError")
    assert invoke("--update").exit_code == 3
    Path("code/near.py").unlink()
    assert invoke("--update").exit_code == 2
    assert BASELINE.read_bytes() == written


def test_an_update_from_records_takes_the_newest_of_the_chosen_defense():
    settings = RUN | {"dtype": "float32", "out": "runs", "save_samples": True, "keys": 2, "limit": 4, "seed": 7}
    for record in osnip_bench.run([MINE, "gaussian"], "knn", "code/timer.py", **settings):
        record.id, record.environment["created"], record.status = "z", "2000", "failed"
        Path(f"runs/z-{len(list(Path('runs').iterdir()))}.json").write_text(record.to_json())
    result = invoke("--update", "--records=runs", "--defense=./code/mine.py")
    assert "Left out 2 cells of timings" in result.stdout and "2 added, 0 changed, 4 removed" in result.stdout
    assert "gaussian" not in BASELINE.read_text() and MARK not in BASELINE.read_text()
    assert results(check(BASELINE)) == ["ok", "ok"]
    assert "no record of the defense 'd-chi'" in invoke("--update", "--records=runs", "--defense=d-chi").stderr


def test_an_update_from_a_suite_can_be_checked():
    Path("prompts.csv").write_text("a,b\n" + "\n".join(f"x,{prompt}" for prompt in PROMPTS))
    runs = [{"name": "few", "attacks": ["knn"], "benchmarks": ["fidelity:tokens=1"], "limit": 2}]
    runs += [{"name": "all", "attacks": ["knn"]}]
    Path("suite.yaml").write_text(json.dumps({"description": "Two sizes.", "defenses": ["gaussian"], "runs": runs}))
    done = update_baseline("new.json", MINE, suite="suite.yaml", **RUN | {"data": "prompts.csv", "column": "b"})
    written = Path("new.json").read_bytes()
    verdict = check("new.json")
    assert verdict.passed and done.cells == len(verdict.cells) == 9 and "n=2" in str(verdict)
    assert update_baseline("new.json").added == [] and Path("new.json").read_bytes() == written


def test_only_worse_passes_what_got_better_and_nothing_else():
    edit("code/mine.py", "int(self.share", "int(1.6 * self.share")
    assert results(check(BASELINE, only_worse=True)) == ["ok", "ok", "better", "worse"]  # it costs utility
    rewrite(lambda baseline: baseline.records.pop())
    assert "--only-worse" in (strict := invoke()).stdout and strict.exit_code == 1
    result = invoke("--only-worse", "--junit=gate.xml")
    assert result.exit_code == 0 and "(1 better)" in result.stdout and 'failures="0"' in Path("gate.xml").read_text()
    rewrite(lambda baseline: baseline.records.pop(0))
    assert "has none for it" in str(verdict := check(BASELINE, only_worse=True)) and not verdict


def test_only_worse_does_not_pass_a_broken_attack():
    edit("code/near.py", "return guesses", "return guesses.flip(0)")
    verdict = check(BASELINE, only_worse=True)
    assert [cell.passed for cell in verdict.cells] == [False, True, False, True]


def test_a_metric_of_unknown_direction_only_rises_or_falls():
    Path("code/speed.py").write_text(TIMER.replace('"hardware": self.context.hardware', ""))
    update_baseline("speed.json", MINE, benchmark="code/speed.py", **RUN)
    edit("code/speed.py", "1.0", "0.5")
    cell = check("speed.json", only_worse=True).cells[1]
    assert (cell.result, cell.readings[0].result, cell.passed) == ("drift", "fell", False)


@pytest.mark.parametrize("only_worse", [False, True])
def test_an_older_scoring_does_not_excuse_a_worse_defense(only_worse):
    def age(baseline):
        make_older(baseline)
        # As for a text defense, which has no rate of tokens to give it away.
        baseline.records[2].metrics = {"leaked": baseline.records[2].metrics["leaked"]}

    rewrite(age)
    edit("code/mine.py", "int(self.share", "int(0 * self.share")
    verdict = check(BASELINE, only_worse=only_worse)
    assert not verdict and results(verdict)[2] == "worse" and "more than a change of the scoring" in str(verdict)


def test_an_update_prints_each_rate_and_each_cell_that_comes_or_goes():
    before = read_baseline(BASELINE).records[2].value("top1")
    edit("code/mine.py", "int(self.share", "int(0 * self.share")
    flags = ["--model=model", "--data=prompts.txt", "--public-data=public.txt"]
    printed = invoke("--update", "--defense", MINE, "--attack=code/near.py", "--attack=knn", *flags).stdout
    assert f"  top1 {before:.2%} -> 100.00% (worse)" in printed
    assert "Added: knn on none\n  top1 100.00%, " in printed
    assert "Removed: fidelity:tokens=2 on none\n  agreement 100.00%" in printed


def test_several_seeds_are_cells_of_their_own():
    flags = ["--model=model", "--data=prompts.txt", "--seed=1+2"]
    result = invoke("--update", "--defense=gaussian", "--attack=knn", *flags, baseline="seeds.json")
    assert "4 added" in result.stdout, result.output
    assert (verdict := check("seeds.json")) and "seed 2" in str(verdict)


def test_an_exit_with_2_replaces_the_last_pass():
    reports = "--junit=gate.xml", "--summary=gate.md"
    assert invoke(*reports).exit_code == 0
    passed = {path: path.read_bytes() for path in (Path("gate.xml"), Path("gate.md"))}
    for mistake in ("--limit=3", "--no-such-flag", "--device=abacus", "--update", None):
        for path, content in passed.items():
            path.write_bytes(content)
        if mistake is None:
            BASELINE.write_text("{")
        result = invoke(*reports, *filter(None, [mistake]))
        assert result.exit_code == 2, mistake
        (case,) = ElementTree.parse("gate.xml").iter("testcase")
        assert case.find("error").get("message") in result.stderr
        assert "did not finish" in Path("gate.md").read_text().rpartition("Passed")[2]


def test_names_stay_text_and_the_summary_appends():
    note = "<b>|[red]\x01\uffff"
    update_baseline("odd.json", f"code/mine.py:Mine:note={note}", "knn", **RUN)
    Path("summary.md").write_text("Earlier step\n")
    result = invoke("--junit=gate.xml", "--summary=summary.md", baseline="odd.json")
    assert result.exit_code == 0 and "[red]" in result.stdout
    names = [case.get("name") for case in ElementTree.parse("gate.xml").iter("testcase")]
    assert names[1].endswith(r"<b>|[red]\x01\uffff")
    summary = Path("summary.md").read_text(encoding="utf-8")
    assert summary.startswith("Earlier step\n\n") and "Passed" in summary and "<b>|" not in summary
