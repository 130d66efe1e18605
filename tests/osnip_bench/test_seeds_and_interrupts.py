"""A command under several seeds, and what Ctrl-C leaves of one."""

import pytest

from osnip_bench import InputError, Interrupted, Results, load_records, preview, run
from osnip_bench._internal.settings import Settings
from osnip_bench.runner.cell import Cell


@pytest.fixture
def job(tiny_model, tmp_path):
    return {"defense": "gaussian", "attack": "knn", "model": tiny_model, "limit": 3, "out": tmp_path / "out"}


@pytest.mark.parametrize("seeds", ["1+2", [1, 2]])
def test_several_seeds_give_the_records_of_each_seed_alone(job, seeds):
    assert [step.part for step in preview(**job, seed=seeds)] == ["seed 1", "seed 1", "seed 2", "seed 2"]
    together = run(**job, seed=seeds)
    alone = [record for seed in (1, 2) for record in run(**job | {"out": None}, seed=seed)]
    assert [record.spec.seed for record in together] == [1, 1, 2, 2]
    assert [(record.id, record.samples) for record in together] == [(record.id, record.samples) for record in alone]


@pytest.mark.parametrize("seeds", ["1+2", "[1, 2]"])
def test_a_suite_takes_several_seeds_and_a_flag_overrides_them(tiny_model, tmp_path, seeds):
    suite = tmp_path / "suite.yaml"
    suite.write_text(f"seed: {seeds}\nlimit: 2\nruns:\n- attacks: knn\n- attacks: knn\n  seed: 7\n")
    assert [record.spec.seed for record in run(suite=suite, model=tiny_model, out=None)] == [1, 7, 2]
    assert [record.spec.seed for record in run(suite=suite, model=tiny_model, out=None, seed=5)] == [5]


@pytest.mark.parametrize("seeds", ["1+", "1,2", "a+b", "-1+2", "1.5", [], [1, "x"], None])
def test_a_bad_seed_is_refused(job, seeds):
    with pytest.raises(InputError, match="whole number from 0 up"):
        run(**job, seed=seeds)


def test_a_repeated_seed_is_refused_and_a_cell_has_one_seed(job):
    with pytest.raises(InputError, match="twice"):
        run(**job, seed="1+2+01")
    with pytest.raises(InputError, match="takes one seed"):
        Settings(seed="1+2")


@pytest.mark.parametrize("attack", ["knn", "auto:access=table,prompts=2"])
def test_an_interrupt_carries_every_cell_that_had_finished(job, monkeypatch, attack):
    finish, started = Cell.run, []

    def interrupted(cell, journal):
        started.append(cell.id)
        if len(started) == 4:
            raise KeyboardInterrupt
        return finish(cell, journal)

    monkeypatch.setattr(Cell, "run", interrupted)
    with pytest.raises(Interrupted) as caught:
        run(**job | {"attack": attack}, seed="1+2")
    assert isinstance(caught.value.records, Results)
    assert [record.id for record in caught.value.records] == started[:3]
    assert {record.id for record in load_records(job["out"])} == set(started[:3])
