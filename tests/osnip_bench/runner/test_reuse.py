"""What gives a new result, and what must give the same one."""

import logging

import pytest
import tiny
from toys import PROMPTS, Broken, Words

from osnip_bench import Attack, load_records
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
