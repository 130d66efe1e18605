"""Fixtures for all tests. Those of session scope are shared: copy a folder before you change it."""

import functools
from pathlib import Path

import pytest
import tiny


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session", autouse=True)
def _isolated_session(tmp_path_factory):
    """Keeps fixtures of wide scope away from the user's cache and mirror too."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OSNIP_BENCH_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("OSNIP_BENCH_DATA", raising=False)
        patch.setenv("OSNIP_BENCH_ENCODER", str(Path(__file__).parent / "golden" / "bert"))  # a tiny random one
        yield


@pytest.fixture(autouse=True)
def _fresh_cache(tmp_path_factory, monkeypatch, request):
    if request.node.get_closest_marker("real"):
        monkeypatch.delenv("OSNIP_BENCH_ENCODER")
    monkeypatch.setenv("OSNIP_BENCH_CACHE", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(scope="session")
def tiny_folders(tmp_path_factory):
    """A function from an architecture to the folder of a tiny model."""
    return functools.cache(lambda architecture: tiny.build(tmp_path_factory.mktemp(architecture), architecture))


@pytest.fixture(scope="session")
def tiny_folder(tiny_folders):
    return tiny_folders("llama")


@pytest.fixture(scope="session")
def tiny_model(tiny_folder):
    from osnip_bench.model.served import Model

    return Model(tiny_folder, device="cpu", dtype="float32")


@pytest.fixture(scope="session")
def mirror(tmp_path_factory):
    return tiny.build_mirror(tmp_path_factory.mktemp("mirror"))
