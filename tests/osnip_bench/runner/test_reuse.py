"""What gives a new result, and what must give the same one."""

import logging

import pytest
import tiny
from toys import PROMPTS, Broken, Words

from osnip_bench import Attack, Interrupted, load_records, preview
from osnip_bench._internal import progress
from osnip_bench.defenses.gaussian import Gaussian

NOISE = "gaussian:scale=3"
SOURCE = """
from pathlib import Path
from osnip_bench import EmbeddingDefense

class Mine(EmbeddingDefense):
    weights: Path

    def perturb(self, embeddings, key):
        return embeddings * {}
"""


def test_a_finished_cell_is_reused_and_says_so(run, caplog):
    caplog.set_level(logging.INFO, "osnip_bench")
    first = run(NOISE)
    run(NOISE, force=True, out=None)
    assert "Reused" not in caplog.text
    assert [record.to_dict() for record in run(NOISE)] == [record.to_dict() for record in first]
    assert "Reused 2 of 2" in caplog.text
    caplog.clear()
    run(NOISE, force=True)
    assert "Reused" not in caplog.text


def test_all_that_decides_a_result_changes_its_id(run, tmp_path):
    changes = [
        {},
        {"defense": "gaussian:scale=2"},
        {"attack": "knn:metric=cosine"},
        {"model": tiny.build(tmp_path / "model", seed=1)},
        {"prompts": [*PROMPTS[:4], "Give three tips for saving water"]},
        {"seed": 1},
        {"keys": 2},
        {"key_scope": "user"},
        {"wire_dtype": "bfloat16"},
        {"limit": 3},
    ]
    ids = [run(**{"defense": NOISE} | change)[1].id for change in changes]
    ids.append(run(NOISE, model=tiny.build(tmp_path / "model", seed=2))[1].id)
    assert len(set(ids)) == len(ids)
    assert run(Gaussian(scale=3, renorm=False), batch_size=2)[1].id == ids[0]


def test_an_edited_plugin_or_checkpoint_runs_again(run, tmp_path):
    def result(factor, weights):
        (tmp_path / "mine.py").write_text(SOURCE.format(factor))
        (tmp_path / "weights").write_text(weights)
        return run(f"{tmp_path}/mine.py:Mine:weights={tmp_path}/weights")[1]

    first, edited, retrained = result("+1", "a"), result("-1", "a"), result("+1", "b")
    assert len({first.id, edited.id, retrained.id}) == 3
    assert (first.value("top1"), edited.value("top1")) == (1, 0)


def test_a_failed_cell_is_not_reused(run, caplog):
    caplog.set_level(logging.INFO, "osnip_bench")
    run(Broken())
    assert run(Broken())[1].status == "failed"
    assert "Reused 1 of 2" in caplog.text


@pytest.mark.parametrize("defense", [NOISE, Words(how="shuffle")], ids=["vectors", "text"])
@pytest.mark.parametrize("attack", ["knn", "knn:center=true"])
def test_batch_size_and_order_change_nothing(run, defense, attack):
    def metrics(**settings):
        return run(defense, attack, keys=2, limit=4, out=None, **settings)[1].metrics

    expected = metrics(batch_size=32)
    assert 0 < expected["top1"].value < 1
    assert metrics(batch_size=1) == expected
    assert metrics(prompts=PROMPTS[::-1]) == expected
    assert metrics(seed=1) != expected


def test_an_interrupted_run_keeps_its_cells_and_batches(run, tmp_path):
    calls, stop_at = [], [9]

    class Stopping(Attack):
        def recover(self, view):
            calls.append(len(view))
            if len(calls) in stop_at:
                raise KeyboardInterrupt
            return (view.embeddings @ self.context.table.T).topk(10).indices

    with pytest.raises(KeyboardInterrupt):
        run(NOISE, Stopping(), batch_size=2)
    assert [record.labels.defense for record in load_records(tmp_path / "out")] == ["none"]
    calls.clear()
    stop_at.clear()
    resumed = run(NOISE, Stopping(), batch_size=2)[1]
    assert len(calls) == 3
    whole = run(NOISE, Stopping(), out=None)[1]
    assert (resumed.metrics, resumed.samples) == (whole.metrics, whole.samples)
    assert not list((tmp_path / "out" / ".partial").rglob("*.json"))


RULES = """
from pathlib import Path
from osnip_bench import TextDefense

class Mine(TextDefense):
    {}

    def rewrite(self, text, key):
        rule = Path("rule").read_text()
        with Path("calls").open("a") as calls:
            calls.write(".")
        if rule.split()[-1] == str(len(Path("calls").read_text())):
            raise KeyboardInterrupt if rule.startswith("stop") else SystemExit
        return text if rule == "pass" else "hidden"
"""


@pytest.fixture
def ruled(run, tmp_path, monkeypatch):
    """Runs a plug-in that reads a file of rules, and gives its records."""
    monkeypatch.chdir(tmp_path)

    def ruled(rule, attack="knn", declaration="", **settings):
        source, plugin = RULES.format(declaration), tmp_path / "mine.py"
        plugin.write_text(source)
        (tmp_path / "rule").write_text(rule)
        (tmp_path / "calls").write_text("")
        return run("mine.py", attack, batch_size=1, **settings)

    return ruled


def test_a_plugin_with_no_version_runs_afresh_after_its_rules_are_edited(ruled, tmp_path, tiny_model):
    assert ruled("hide")[1].value("leaked") == 0
    steps = preview("mine.py", "knn", model=tiny_model, data=tmp_path / "prompts.txt", out=tmp_path / "out")
    assert [step.state for step in steps] == ["done", "to run"]
    again = ruled("pass")
    assert again[1].value("leaked") == 1 and again.reused == {again[0].id}
    assert [record.value("leaked") for record in load_records(tmp_path / "out")] == [1, 1]
    assert not list((tmp_path / "out" / ".partial").glob("*.run"))


@pytest.mark.parametrize("declaration", ["result_version = 1", "outside_state = lambda self: 'rules 1'"])
def test_a_plugin_that_declares_a_version_is_reused(ruled, declaration):
    ruled("hide", declaration=declaration)
    assert len(ruled("hide", declaration=declaration).reused) == 2


def test_a_plugin_with_no_version_runs_each_cell_of_a_command_once(ruled, tmp_path):
    ruled("hide", ["knn", "decode"], out=None)
    once = (tmp_path / "calls").read_text()
    (tmp_path / "suite.yaml").write_text("runs:\n- attacks: [knn, decode]\n- attacks: knn\n")
    records = [record for record in ruled("hide", (), suite="suite.yaml") if not record.is_control]
    assert (tmp_path / "calls").read_text() == once
    assert records[0].contents["defense"] == records[1].contents["defense"]


def test_only_the_same_command_resumes_a_plugin_with_no_version_and_only_once(ruled, tmp_path, caplog):
    ruled("hide", seed=1, out=None)
    cell = len((tmp_path / "calls").read_text())
    ruled("pass", seed="1+2")
    with pytest.raises(Interrupted):
        ruled(f"stop {cell + 3}", seed="1+2")
    resumed = ruled("hide", seed="1+2")
    assert len((tmp_path / "calls").read_text()) == cell - 2 and "give --force" in caplog.text
    assert [record.value("leaked") for record in resumed] == [1, 0, 1, 0]
    with pytest.raises(Interrupted):
        ruled(f"stop {cell + 3}", seed="1+2")
    assert [record.value("leaked") for record in ruled("pass", seed="2+1")] == [1] * 4


def test_the_batches_of_a_failed_plugin_with_no_version_are_not_resumed(ruled):
    assert ruled("fail 3")[1].status == "failed"
    assert ruled("pass")[1].value("leaked") == 1


@pytest.mark.parametrize(("quiet", "shown", "lines"), [(0, True, 2), (0, False, 0), (10**6, True, 0)])
def test_a_long_run_logs_a_line_for_each_cell(run, caplog, capfd, monkeypatch, quiet, shown, lines):
    caplog.set_level(logging.INFO, "osnip_bench")
    monkeypatch.setattr(progress, "QUIET_SECONDS", quiet)
    run(NOISE, progress=shown)
    expected = [f"knn on {defense}: ok, {len(PROMPTS)} samples" for defense in ("none", NOISE)]
    assert [line.partition(" in ")[0] for line in caplog.messages] == expected[:lines]
    assert not capfd.readouterr().err


def test_the_lines_that_were_held_back_appear_once_a_run_proves_long(caplog, monkeypatch):
    caplog.set_level(logging.INFO, "osnip_bench")
    with progress.showing_progress():
        progress.log_progress("first")
        assert not caplog.messages
        monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
        progress.log_progress("second")
    assert caplog.messages == ["first", "second"]
