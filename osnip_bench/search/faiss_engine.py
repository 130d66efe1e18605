"""Shortlists by FAISS's flat search."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from .._internal.errors import InputError
from .torch_engine import TF32_ERROR, float32_shortlist_size

OPENBLAS_CORES = {"AVX512": "SkylakeX", "AVX2": "Haswell"}
GPU_MAX_K = 2048  # FAISS's limit
GPU_PROBE = """
import sys, torch, faiss, numpy
rows = numpy.eye(8, dtype="float32")
resources, config = faiss.StandardGpuResources(), faiss.GpuIndexFlatConfig()
config.device = int(sys.argv[1])
index = faiss.GpuIndexFlatIP(resources, 8, config)
index.add(rows)
_, ids = index.search(rows, 1)
sys.exit(ids[:, 0].tolist() != list(range(8)))
"""


class FaissEngine:
    """Searches on the GPU if `device` is one that FAISS can use, else on the CPU."""

    name = "faiss"
    dtype = torch.float32
    device = torch.device("cpu")  # FAISS sends the table to the GPU itself

    def __init__(self, device: torch.device) -> None:
        self.faiss = import_faiss()
        self.gpu = gpu_number(device) if device.type == "cuda" and faiss_reaches(device) else None
        if self.gpu is not None:
            self.name = "faiss-gpu"

    def load(self, table: Tensor) -> None:
        self.table = table.numpy()  # searched in place: an IndexFlat would hold a second copy
        if self.gpu is not None:  # sent once, as some attacks search at every position
            config = self.faiss.GpuIndexFlatConfig()
            config.device = self.gpu
            self.on_gpu = self.faiss.GpuIndexFlatIP(gpu_resources(), table.shape[1], config)
            self.on_gpu.add(self.table)

    def product_error(self) -> float:
        return 0.0 if self.gpu is None else TF32_ERROR

    def shortlist_size(self, k: int) -> int:
        return float32_shortlist_size(k)

    def top(self, queries: Tensor, size: int) -> tuple[Tensor, Tensor]:
        if self.gpu is not None and size <= GPU_MAX_K:
            scores, ids = self.on_gpu.search(queries.numpy(), size)
        else:
            with matrix_products(self.faiss):
                scores, ids = self.faiss.knn(queries.numpy(), self.table, size, metric=self.faiss.METRIC_INNER_PRODUCT)
        return torch.from_numpy(scores), torch.from_numpy(ids)


@contextmanager
def matrix_products(faiss: ModuleType) -> Iterator[None]:
    """Make FAISS multiply matrices for any number of queries.

    By default it reads the whole table once for each of up to 200 queries, which takes ten times as long.
    """
    threshold, faiss.cvar.distance_compute_blas_threshold = faiss.cvar.distance_compute_blas_threshold, 0
    try:
        yield
    finally:
        faiss.cvar.distance_compute_blas_threshold = threshold


def import_faiss() -> ModuleType:
    try:
        with openblas_core():
            import faiss
    except (ImportError, RuntimeError, OSError) as error:  # a GPU build first loads CUDA's libraries
        raise InputError(
            f"The search engine 'faiss' cannot be loaded ({error}). Install the extra osnip-bench[cpu] or "
            "osnip-bench[gpu], or choose the engine 'torch', which gives the same answers."
        ) from error
    return faiss


@contextmanager
def openblas_core() -> Iterator[None]:
    """Name this CPU's kernels while FAISS loads, unless the user has.

    FAISS's wheels carry OpenBLAS 0.3.15, which takes newer CPUs for a Pentium 4 and runs over three times slower.
    """
    core = OPENBLAS_CORES.get(torch.backends.cpu.get_cpu_capability())
    if core is None or "OPENBLAS_CORETYPE" in os.environ:
        yield
        return
    os.environ["OPENBLAS_CORETYPE"] = core
    try:
        yield
    finally:
        os.environ.pop("OPENBLAS_CORETYPE", None)


def faiss_reaches(device: torch.device) -> bool:
    """Whether FAISS loads and can search on `device`."""
    try:
        faiss = import_faiss()
    except InputError:
        return False
    if device.type == "cuda":
        return hasattr(faiss, "StandardGpuResources") and gpu_works(gpu_number(device))
    return device.type == "cpu"


@cache
def gpu_resources() -> Any:
    """Return the one set of resources that all indexes share, as each set reserves up to 1.5 GiB of a GPU."""
    return import_faiss().StandardGpuResources()


def gpu_number(device: torch.device) -> int:
    return torch.cuda.current_device() if device.index is None else device.index


@cache
def gpu_works(number: int) -> bool:
    """Try a search in another process: a build without kernels for this GPU aborts instead of raising."""
    try:
        probe = subprocess.run([sys.executable, "-P", "-c", GPU_PROBE, str(number)], capture_output=True, timeout=120)
    except subprocess.TimeoutExpired:
        return False
    return probe.returncode == 0
