"""FAISS's GPU build, as a mock: what is asked of it, and what happens when it fails."""

import sys
from unittest.mock import Mock

import pytest
import torch

from osnip_bench import InputError
from osnip_bench.search import Index, engine, faiss_engine, index

ROWS = torch.eye(40)


@pytest.fixture
def faiss(monkeypatch):
    """An index on the CPU gets the engine that one on a GPU would."""

    def pick_engine(name, device, width):
        return engine.pick_engine(name, torch.device("cuda:0") if name == "faiss" else device, width)

    module = Mock()
    monkeypatch.setattr(faiss_engine, "import_faiss", lambda: module)
    monkeypatch.setattr(faiss_engine, "gpu_works", lambda number: True)
    monkeypatch.setattr(engine, "native_bfloat16", lambda device: False)
    monkeypatch.setattr(index, "pick_engine", pick_engine)
    faiss_engine.gpu_resources.cache_clear()
    yield module
    faiss_engine.gpu_resources.cache_clear()


def test_indexes_share_one_set_of_resources(faiss):
    assert [Index(ROWS, engine="faiss").engine for _ in range(3)] == ["faiss-gpu"] * 3
    assert faiss.StandardGpuResources.call_count == 1


def test_torch_takes_over_a_table_that_faiss_cannot_load(faiss, caplog):
    faiss.GpuIndexFlatIP.return_value.add.side_effect = RuntimeError("CUDA error")
    table = Index(ROWS, engine="faiss")
    assert table.engine == "torch" and "FAISS cannot put" in caplog.text
    assert table.search(ROWS, 1).flatten().tolist() == list(range(40))


def test_torch_takes_over_from_a_faiss_that_cannot_be_imported(tmp_path, monkeypatch):
    (tmp_path / "faiss.py").write_text("raise RuntimeError('no CUDA runtime')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "faiss", raising=False)
    monkeypatch.setattr(engine, "native_bfloat16", lambda device: False)
    monkeypatch.setattr(engine, "query_levels", lambda: None)
    assert Index(ROWS).engine == "torch"
    with pytest.raises(InputError, match="no CUDA runtime"):
        Index(ROWS, engine="faiss")
