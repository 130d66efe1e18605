from pathlib import Path

from osnip_bench import run
from osnip_bench.gate.baseline import settings_of
from osnip_bench.gate.paths import portable


def test_a_reader_moves_with_the_baseline(tiny_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    record = run("none", "knn", model=tiny_model, limit=1, out=None, progress=False)[0]
    record.spec.data["reader"] = "tools/read.py:prompts"
    stored = portable(record, Path("gate"))
    assert stored.spec.data["reader"] == "../tools/read.py:prompts"
    assert settings_of(stored, Path("moved/gate"))["reader"] == f"{tmp_path}/moved/tools/read.py:prompts"
