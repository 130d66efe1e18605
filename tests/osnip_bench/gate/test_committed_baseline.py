from pathlib import Path

from everything import USERS_OWN

from osnip_bench.gate.baseline import read_baseline
from osnip_bench.registry.entry_points import installed


def test_it_covers_every_built_in_defense_and_can_fail_both_ways():
    records = read_baseline(Path(__file__).parents[3] / "results" / "baseline.json").records
    built_in = {name for name, points in installed("defense").items() if points[0].module.startswith("osnip_bench.")}
    for task in ("knn", "vocab-match:layer=1", "fidelity"):
        cells = [record for record in records if record.labels.task == task]
        assert {record.spec.defense.name for record in cells} == built_in - USERS_OWN
        assert any(0.2 < record.value("top1" if record.spec.attack else "agreement") < 0.8 for record in cells)
    assert {(record.status, record.spec.model["dtype"]) for record in records} == {("ok", "float32")}
