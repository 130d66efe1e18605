import os
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest
import torch

from osnip_bench._internal.errors import InputError
from osnip_bench.search import Index, engine, exact, index, int8_engine, torch_engine
from osnip_bench.search.bounds import Bounds
from osnip_bench.search.faiss_engine import openblas_core

CPU = torch.device("cpu")
needs_faiss = pytest.mark.skipif(sys.platform != "linux" or not find_spec("faiss"), reason="needs FAISS on Linux")
needs_int8 = pytest.mark.skipif(not int8_engine.query_levels(), reason="needs AVX2 and oneDNN")
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
metrics = pytest.mark.parametrize("metric", ["l2", "cosine"])


def brute_force(rows, queries, k, metric="l2"):
    rows, queries = (x.detach().cpu().double().numpy() for x in (rows, queries))
    if metric == "cosine":
        rows, queries = (x / np.maximum(np.linalg.norm(x, axis=1, keepdims=True), 1e-300) for x in (rows, queries))
    distances = [((rows - q) ** 2).sum(1) if metric == "l2" else -(rows * q).sum(1) for q in queries]
    return torch.from_numpy(np.argsort(distances, axis=1, kind="stable")[:, :k])


def normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


ROWS, QUERIES = normal(4203, 24), normal(40, 24, seed=1)
CASES = {
    "random": (ROWS, QUERIES),
    "own rows": (ROWS, ROWS[::100]),
    "duplicates": (ROWS[:7].repeat(300, 1), QUERIES),
    "all equal": (ROWS[:1].expand(500, -1), QUERIES),
    "near ties": (ROWS[:20].repeat(100, 1) + 1e-5 * ROWS[:2000], QUERIES),
    "ties in bfloat16": (ROWS[:20].repeat(100, 1) + 3e-3 * ROWS[:2000], QUERIES),
    "zeros": (ROWS * (ROWS[:, :1] > 0), QUERIES * (QUERIES[:, :1] > 0)),
    "only zeros": (ROWS[:200] * 0, QUERIES),
    "off centre": (ROWS + 1000, QUERIES + 1000),
    "huge": (ROWS * 5e37, QUERIES * 5e37),
    "subnormal": (ROWS * 1e-41, QUERIES * 1e-41),
    "huge queries": (ROWS * 1e-30, QUERIES * 1e30),
    "tiny queries": (ROWS * 1e30, QUERIES * 1e-30),
    "one huge row": (torch.cat([ROWS[:1] * 1e30, ROWS[1:]]), QUERIES),
    "float64": (ROWS.double() * 1e-120, QUERIES.double() * 1e-120),
    "float64 extremes": (ROWS.double() * 1e-140, QUERIES.double() * 1e140),
    "half precision": (ROWS.bfloat16(), QUERIES.half()),
    "strided": (ROWS.T.contiguous().T, QUERIES.T.contiguous().T),
    "one column": (ROWS[:, :1], QUERIES[:, :1]),
    "one number": (ROWS[:, :1], QUERIES[:1, :1]),
}


def with_eight_bits(monkeypatch):
    """What a processor with VNNI computes, on any machine."""
    monkeypatch.setattr(engine, "query_levels", lambda: int8_engine.EIGHT_BITS)
    monkeypatch.setattr(torch.ops.onednn, "qlinear_prepack", lambda rows, _: rows, raising=False)
    monkeypatch.setattr(
        int8_engine, "product", lambda queries, _, rows, steps: (queries.double() @ rows.double().T).float() * steps
    )


@pytest.fixture(
    params=[
        *("float32", "bfloat16", "eight bits"),
        pytest.param("int8", marks=needs_int8),
        pytest.param("faiss", marks=needs_faiss),
    ]
)
def name(request, monkeypatch):
    monkeypatch.setattr(engine, "native_bfloat16", lambda device: request.param == "bfloat16")
    if request.param == "eight bits":
        with_eight_bits(monkeypatch)
    return {"faiss": "faiss", "int8": "int8", "eight bits": "int8"}.get(request.param, "torch")


@metrics
@pytest.mark.parametrize("case", CASES)
def test_answers_equal_a_float64_brute_force(name, case, metric):
    rows, queries = CASES[case]
    assert torch.equal(Index(rows, metric, name).search(queries, 10), brute_force(rows, queries, 10, metric))


@pytest.mark.parametrize("k", [1, 200, 301])
def test_any_k_and_chunk_size(name, k, monkeypatch):
    monkeypatch.setattr(index, "CHUNK", 500)
    monkeypatch.setattr(exact, "BLOCK", 500)
    monkeypatch.setattr(torch_engine, "SCORES", 1000)
    monkeypatch.setattr(int8_engine, "SCORES", 1000)
    assert torch.equal(Index(ROWS[:301], engine=name).search(QUERIES, k), brute_force(ROWS[:301], QUERIES, k))


def test_no_queries(name):
    ids = Index(ROWS, engine=name).search(QUERIES[:0], 3)
    assert (ids.shape, ids.dtype) == ((0, 3), torch.long)


@metrics
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("width", [1, 2, 24])
def test_no_row_is_nearer_than_its_bound(metric, dtype, width):
    rows, queries = ROWS[:300, :width] + 1, QUERIES[:, :width]
    bounds = Bounds(rows, metric, dtype)
    scores = bounds.encode_queries(queries, 0.0) @ bounds.encode_rows(rows, CPU).T
    floors = bounds.least_distance(queries.repeat_interleave(300, 0), scores.flatten()).view(-1, 300)
    assert (floors <= exact.distances(queries, rows, torch.arange(300).expand(40, -1), metric)).all()


@needs_int8
@pytest.mark.parametrize("width", [1, 24, 576])
def test_int8_never_underrates_a_row(width):
    """Each query is a row's rounding error, or has its own error along a row: there the bound is nearly tight."""
    rows, turn = normal(200, width) / 8, int8_engine.hadamard().float()
    levels, steps, *_ = int8_engine.rounded(rows, int8_engine.EIGHT_BITS)
    errors = rows - ((levels * steps).view(-1, 64) @ turn).view(200, -1)[:, :width]
    table = torch.cat([rows, normal(200, 3, seed=2)], dim=1)
    queries = torch.cat([torch.cat([100 * errors, rows, rows.sign(), 0 * rows]), torch.ones(800, 3)], dim=1)
    searcher = engine.pick_engine("int8", CPU, width)
    searcher.load(table)
    scores, ids = searcher.top(queries, 200)
    assert (scores >= (queries.double() @ table.double().T).gather(1, ids) - 1e-5).all()


def test_int8_is_refused_where_its_sums_could_be_wrong(monkeypatch):
    with pytest.raises(InputError, match="at most 65,536 numbers"):
        engine.pick_engine("int8", CPU, 70_000)
    monkeypatch.setattr(int8_engine, "product", lambda *_: torch.zeros(64, 64))
    assert int8_engine.query_levels.__wrapped__() is None


@metrics
def test_distinct_ordinary_queries_are_screened_once_and_settled(name, metric, monkeypatch):
    ranked = []
    monkeypatch.setattr(
        index, "nearest", lambda queries, *rest: ranked.append(queries) or exact.nearest(queries, *rest)
    )
    ids = Index(ROWS, metric, name).search(QUERIES.repeat(5, 1), 10)
    assert [len(queries) for queries in ranked] == [len(QUERIES)]
    assert torch.equal(ids, brute_force(ROWS, QUERIES, 10, metric).repeat(5, 1))


@pytest.mark.parametrize(
    "mode", [torch.enable_grad, torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")]
)
def test_grad_modes_and_autocast(name, mode):
    rows, queries = (x.clone().requires_grad_() for x in CASES["ties in bfloat16"])
    expected = brute_force(rows, queries, 5)
    with mode():
        built = Index(rows, engine=name)
        assert torch.equal(built.search(queries, 5), expected)
    assert torch.equal(built.search(queries, 5), expected)


@pytest.fixture
def reduced_precision():
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("medium")
    yield
    torch.set_float32_matmul_precision(before)


def test_reduced_matmul_precision(name, reduced_precision):
    rows, queries = CASES["ties in bfloat16"]
    assert torch.equal(Index(rows, engine=name).search(queries, 10), brute_force(rows, queries, 10))


@pytest.mark.gpu
@needs_cuda
@metrics
@pytest.mark.parametrize("case", CASES)
def test_cuda_with_tf32_allowed(name, case, metric, reduced_precision):
    rows, queries = (x.cuda() for x in CASES[case])
    assert torch.equal(Index(rows, metric, name).search(queries, 10), brute_force(rows, queries, 10, metric))


@pytest.mark.parametrize("value", [float("nan"), float("inf"), -float("inf")])
def test_numbers_must_be_finite(value):
    broken = ROWS.clone()
    broken[1234, 5] = value
    with pytest.raises(InputError, match=f"rows contain {value}"):
        Index(broken)
    with pytest.raises(InputError, match=f"queries contain {value}"):
        Index(ROWS, engine="torch").search(broken, 1)


@pytest.mark.parametrize(
    ("queries", "k", "message"),
    [
        (QUERIES[:, :5], 1, "width 5"),
        (QUERIES[0], 1, r"shape \[24\]"),
        (QUERIES.long(), 1, "floating-point"),
        (QUERIES.numpy(), 1, "torch tensor"),
        *((QUERIES, k, f"k is {k}") for k in (0, -1, len(ROWS) + 1, 2.5, True)),
    ],
)
def test_bad_searches(queries, k, message):
    with pytest.raises(InputError, match=message):
        Index(ROWS, engine="torch").search(queries, k)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [((ROWS[:0],), "at least one row"), ((ROWS, "cosin"), "mean 'cosine'"), ((ROWS, "l2", "fais"), "mean 'faiss'")],
)
def test_bad_indexes(arguments, message):
    with pytest.raises(InputError, match=message):
        Index(*arguments)


def test_without_faiss(monkeypatch):
    monkeypatch.setitem(sys.modules, "faiss", None)
    monkeypatch.setattr(engine, "native_bfloat16", lambda device: False)
    monkeypatch.setattr(engine, "query_levels", lambda: None)
    assert Index(ROWS).engine == "torch"
    with pytest.raises(InputError, match=r"\[cpu\].*\[gpu\]"):
        Index(ROWS, engine="faiss")


@needs_faiss
@pytest.mark.parametrize(
    ("platform", "device", "bfloat16", "levels", "expected"),
    [
        ("linux", "cpu", False, 64, "faiss"),
        ("linux", "cpu", False, 127, "int8"),
        ("linux", "cpu", True, 127, "torch"),
        ("linux", "mps", False, 127, "torch"),
        ("darwin", "cpu", False, None, "torch"),
        ("win32", "cpu", False, 64, "torch"),
    ],
)
def test_auto(platform, device, bfloat16, levels, expected, monkeypatch):
    monkeypatch.setattr(engine, "native_bfloat16", lambda device: bfloat16)
    monkeypatch.setattr(engine, "query_levels", lambda: levels)
    monkeypatch.setattr(sys, "platform", platform)
    assert engine.pick_engine("auto", torch.device(device), 576).name == expected


@needs_faiss
def test_faiss_multiplies_matrices_for_few_queries_and_keeps_its_setting(monkeypatch):
    import faiss

    before, seen, knn = faiss.cvar.distance_compute_blas_threshold, [], faiss.knn
    monkeypatch.setattr(
        faiss,
        "knn",
        lambda *args, **more: seen.append(faiss.cvar.distance_compute_blas_threshold) or knn(*args, **more),
    )
    Index(ROWS, engine="faiss").search(QUERIES[:5], 1)
    assert seen == [0] and faiss.cvar.distance_compute_blas_threshold == before > 0


def test_torch_engine_leaves_faiss_unloaded():
    script = (
        "import sys, torch; from osnip_bench.search import Index;"
        "Index(torch.eye(99), engine='torch').search(torch.eye(99), 1); print('faiss' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"


@pytest.mark.parametrize(
    ("capability", "chosen", "expected"), [("AVX512", None, "SkylakeX"), ("AVX512", "Zen", "Zen"), ("NEON", None, None)]
)
def test_openblas_kernels_are_named_only_while_faiss_loads(capability, chosen, expected, monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: capability)
    monkeypatch.delenv("OPENBLAS_CORETYPE", raising=False)
    if chosen:
        monkeypatch.setenv("OPENBLAS_CORETYPE", chosen)
    with openblas_core():
        assert os.environ.get("OPENBLAS_CORETYPE") == expected
    assert os.environ.get("OPENBLAS_CORETYPE") == chosen


@pytest.mark.parametrize("metric", ["l2", "cosine"])
def test_an_origin_gives_the_answers_of_the_shifted_rows_without_their_copy(metric):
    generator = torch.Generator().manual_seed(0)
    rows, queries = torch.randn(900, 16, generator=generator) + 5, torch.randn(40, 16, generator=generator)
    index = Index(rows, metric, origin=rows.mean(0))
    assert index.search(queries, 10).equal(Index(rows - rows.mean(0), metric).search(queries, 10))
    assert index._rows.data_ptr() == rows.data_ptr()
