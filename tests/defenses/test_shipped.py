"""The shipped encryptors, on the real default model."""

import pytest

import osnip_bench
from osnip_bench.defenses.osnip.defense import SHIPPED
from osnip_bench.training.checkpoint import Checkpoint, log_path

pytestmark = pytest.mark.real


@pytest.fixture(scope="module")
def model():
    return osnip_bench.Model(device="cpu", dtype="float32")


@pytest.mark.parametrize("path", sorted(SHIPPED.glob("*.safetensors")), ids=lambda path: path.stem)
def test_each_fits_the_model_and_has_its_log_and_its_line_in_the_card(path, model):
    checkpoint = Checkpoint.load(path, model)
    assert checkpoint.facts["missed_targets"] == []
    assert log_path(path).stat().st_size > 0
    assert f"`{path.stem}`" in (SHIPPED / "README.md").read_text(encoding="utf-8")


def test_the_default_defeats_knn_and_not_the_inverter(model):
    records = osnip_bench.run("osnip", ["knn", "inverter:tokens=8192"], model=model, limit=8, out=None)
    top10 = {(record.spec.defense.name, record.spec.attack.name): record.value("top10") for record in records}
    assert top10["none", "knn"] == 1
    assert top10["osnip", "knn"] < 0.066
    assert top10["osnip", "inverter"] > 0.95
    assert not [record.flags for record in records if record.flags]
