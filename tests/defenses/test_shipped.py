"""The shipped encryptors, on the real default model."""

from pathlib import Path

import pytest

import osnip_bench
from osnip_bench import file_digest
from osnip_bench._internal.tensor_files import load_tensors
from osnip_bench.defenses.osnip.defense import SHIPPED
from osnip_bench.training.checkpoint import Checkpoint, log_path

pytestmark = pytest.mark.real
LARGER = {"chat-360m": "360M", "chat-1.7b": "1.7B", "prose-1.7b": "1.7B"}


@pytest.fixture(scope="module")
def model():
    return osnip_bench.Model(device="cpu", dtype="float32")


@pytest.mark.parametrize("path", sorted(SHIPPED.glob("*.safetensors")), ids=lambda path: path.stem)
def test_each_fits_its_model_and_has_its_log_and_its_line_in_the_card(path, model):
    facts = load_tensors(path)[1]
    if path.stem in LARGER:  # too large to download for a test, so a record of that model speaks for it
        records = osnip_bench.load_records(Path(__file__).parents[2] / "results" / "larger")
        models = {r.spec.model["name"] for r in records if r.contents["defense"].get("checkpoint") == file_digest(path)}
        assert models == {facts["model"]["name"]} == {f"HuggingFaceTB/SmolLM2-{LARGER[path.stem]}-Instruct"}
    else:
        assert Checkpoint.load(path, model).facts == facts
    assert facts["missed_targets"] == []
    assert log_path(path).stat().st_size > 0
    assert f"`{path.stem}`" in (SHIPPED / "README.md").read_text(encoding="utf-8")


def test_the_default_defeats_knn_and_not_the_inverter(model):
    records = osnip_bench.run("osnip", ["knn", "inverter:tokens=8192"], model=model, limit=8, out=None)
    top10 = {(record.spec.defense.name, record.spec.attack.name): record.value("top10") for record in records}
    assert top10["none", "knn"] == 1
    assert top10["osnip", "knn"] < 0.066
    assert top10["osnip", "inverter"] > 0.95
    assert not [record.flags for record in records if record.flags]
