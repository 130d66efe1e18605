"""The pool on a mock of Ray, for machines and faults that a local cluster cannot show."""

from unittest.mock import Mock

import pytest

exceptions = pytest.importorskip("ray.exceptions")

from osnip_bench.cluster import pool  # noqa: E402
from osnip_bench.cluster.options import RayOptions  # noqa: E402


@pytest.fixture
def ray(monkeypatch):
    module = Mock()
    module.nodes.return_value = [{"Alive": True, "Resources": {"CPU": 16, "GPU": 1}}]
    monkeypatch.setattr(pool, "ray", module)
    return module


def test_a_lost_reply_counts_as_a_death_so_that_its_work_is_taken_up(ray):
    workers = pool.WorkerPool(RayOptions(), "auto")
    (first,) = workers.workers
    ray.get.side_effect = exceptions.ObjectLostError("00", None, "")
    with pytest.raises(pool.WorkerDied):
        workers.ask(first, "evaluate")
    (second,) = workers.workers
    assert second is not first


def test_workers_that_do_not_fit_are_counted_in_a_warning(ray, caplog):
    pool.WorkerPool(RayOptions(workers=4, gpus=0.25), "auto")
    assert "room for" not in caplog.text
    pool.WorkerPool(RayOptions(workers=4), "auto")
    assert "room for 1 of the 4 workers" in caplog.text
