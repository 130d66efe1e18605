"""A GPU gives the CPU's numbers in float32, and runs everything in half precision. The models are tiny.

To try the tests themselves without a GPU, set OSNIP_BENCH_TEST_DEVICE=cpu. Set it to mps on a Mac.
"""

import os

import pandas as pd
import pytest
import torch
from click.testing import CliRunner
from everything import ATTACKS, BENCHMARKS, DEFENSES, Everything, close_to, numbers
from merging import Merge

from osnip_bench import Index, Key, Model, protect, run, train
from osnip_bench._internal.memory import Halving
from osnip_bench.cli import main
from osnip_bench.keys import seeded_generator
from osnip_bench.model import placement
from osnip_bench.plugins.base import Context, attach
from osnip_bench.registry import loading
from osnip_bench.search.faiss_engine import faiss_reaches
from osnip_bench.serving.wires import connect

DEVICE = os.environ.get("OSNIP_BENCH_TEST_DEVICE", "cuda")
pytestmark = [pytest.mark.gpu] if DEVICE == "cuda" else []


@pytest.fixture(scope="module")
def everything(tmp_path_factory):
    return Everything(tmp_path_factory.mktemp("everything"))


@pytest.fixture(scope="module")
def model(tiny_folder):
    return Model(tiny_folder, DEVICE, "float32")


@pytest.fixture(scope="module")
def half(tiny_folder):
    """The precision that `auto` takes on a recent GPU."""
    return Model(tiny_folder, DEVICE, "bfloat16")


def ready(name, everything, model, folder, dtype):
    """The argument for a defense, which is first trained on the device if it needs that."""
    if name not in ("osnip", "stained-glass"):
        return everything.spec(name)
    file = folder / "encryptor.safetensors"
    train(f"{name}:hidden=16", file, model=model.name, data_dir=everything.mirror, steps=2, dtype=dtype, device=DEVICE)
    return f"{name}:checkpoint={file}"


@pytest.mark.parametrize("name", DEFENSES)
def test_a_defense_sends_what_it_does_on_the_cpu(name, everything, model, tiny_model, tmp_path):
    spec = ready(name, everything, model, tmp_path, "float32")
    texts, sent = everything.texts["data"].read_text().splitlines(), []
    for served in (model, tiny_model):
        (defense,) = loading.create("defense", spec)
        attach(defense, Context(served, seeded_generator("defense")))
        sent.append([message.embeddings for message in connect(defense, served).send(texts, 0)])
    torch.testing.assert_close(*sent, rtol=1e-4, atol=1e-4)


def test_protect_returns_vectors_on_the_cpu(model):
    assert protect("The quick fox.", "d-chi:snap=true", Key.derive(0), model=model).device.type == "cpu"


@pytest.mark.parametrize("name", ATTACKS)
def test_an_attack_recovers_what_it_does_on_the_cpu(name, everything, model, tiny_model, tmp_path, monkeypatch):
    found = everything.run(model, [name])
    monkeypatch.setenv("OSNIP_BENCH_CACHE", str(tmp_path))  # or the CPU would read the GPU's tables
    assert numbers(found) == close_to(everything.run(tiny_model, [name]))


@pytest.mark.parametrize("name", BENCHMARKS)
def test_a_benchmark_scores_as_on_the_cpu(name, everything, model, tiny_model):
    found = everything.run(model, benchmark=[name])
    assert numbers(found) == close_to(everything.run(tiny_model, benchmark=[name]), 1e-3)


@pytest.mark.parametrize(
    "defense", ["split:layer=2,noise=0.1,laplace=0.05,keep=0.9", Merge(noise=0.1)], ids=["split", "resized"]
)
@pytest.mark.parametrize("role", ["attack", "benchmark"])
def test_the_other_wires_give_the_cpus_numbers(defense, role, everything, model, tiny_model, tmp_path, monkeypatch):
    tasks = {role: [everything.spec(name) for name in (ATTACKS if role == "attack" else BENCHMARKS)]}
    settings = {"out": None, "data_dir": everything.mirror, "limit": 2, "wire_dtype": "float32", **everything.texts}
    found = run(defense, model=model, **tasks, **settings)
    assert [record.reason for record in found if record.status == "failed"] == []
    monkeypatch.setenv("OSNIP_BENCH_CACHE", str(tmp_path))
    assert numbers(found) == close_to(run(defense, model=tiny_model, **tasks, **settings), 1e-3)


@pytest.mark.parametrize("name", DEFENSES)
def test_a_defense_is_attacked_and_answered_in_half_precision(name, everything, half, tmp_path):
    records = everything.run(half, ["knn"], ["kept", "lookup"], [ready(name, everything, half, tmp_path, "bfloat16")])
    assert {record.spec.model["dtype"] for record in records} == {"bfloat16"}


@pytest.mark.parametrize("name", ATTACKS)
def test_an_attack_is_as_strong_on_the_control_in_half_precision(name, everything, half, model):
    """One that half precision broke would make a defense look private."""
    found, expected = (
        [record.value("top1") for record in everything.run(served, [name]) if record.spec.defense.name == "none"]
        for served in (half, model)
    )
    assert found == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize("name", BENCHMARKS)
def test_a_benchmark_runs_in_half_precision(name, everything, half):
    assert numbers(everything.run(half, benchmark=[name]))


def test_auto_and_the_scorers_run_beside_a_model_on_the_device(model, tiny_model):
    found, expected = (
        run("gaussian:scale=0.1", "auto", model=served, scorer=["fact", "inferred"], limit=4, out=None)
        for served in (model, tiny_model)
    )
    assert {record.status for record in found} == {"ok"}
    assert numbers(found) == close_to(expected)


@pytest.mark.parametrize(
    "arguments",
    [
        ["layers", "--defense", "gaussian", "--dtype", "float32"],
        ["keys", "--defense", "gaussian"],
        ["nullspace", "--defense", "gaussian", "--limit", "2", "--directions", "10", "--dtype", "float32"],
    ],
    ids=lambda arguments: arguments[0],
)
def test_a_figure_has_the_cpus_numbers(arguments, tiny_folder, tmp_path):
    def drawn(device, folder):
        settings = ["--model", tiny_folder, "--device", device]
        result = CliRunner().invoke(main, ["analyze", *arguments, *settings, "--out", folder])
        assert result.exit_code == 0, result.output
        return pd.read_csv(folder / f"{arguments[0]}.csv")

    found, expected = drawn(DEVICE, tmp_path / "found"), drawn("cpu", tmp_path / "expected")
    assert len(found)
    pd.testing.assert_frame_equal(found, expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("metric", ["l2", "cosine"])
@pytest.mark.parametrize("k", [10, 2000])  # the second's shortlist is beyond what FAISS's GPU search gives
def test_faiss_finds_what_the_cpu_does(metric, k):
    if not faiss_reaches(torch.device(DEVICE)):
        pytest.skip("needs a FAISS that runs on this device")
    rows, queries = torch.randn(5020, 48, generator=torch.Generator().manual_seed(0)).split(5000)
    index = Index(rows, metric, "faiss", torch.device(DEVICE))
    assert index.engine == ("faiss-gpu" if DEVICE == "cuda" else "faiss")
    assert torch.equal(index.search(queries, k), Index(rows, metric, "torch").search(queries, k))


@pytest.mark.parametrize("other", [1, "cpu", "disk"])
def test_a_spread_model_gives_the_same_numbers(other, everything, tiny_folder, tiny_model, tmp_path, monkeypatch):
    if other != "disk" and (DEVICE != "cuda" or (other == 1 and torch.cuda.device_count() < 2)):
        pytest.skip("needs two GPUs" if other == 1 else "needs a CUDA device")
    first = ["model.embed_tokens", "model.rotary_emb", "model.layers.0"]
    device_map = dict.fromkeys(first, 0 if DEVICE == "cuda" else DEVICE)
    device_map |= dict.fromkeys(["model.layers.1", "model.layers.2", "model.norm", "lm_head"], other)
    tasks = ["beam", "echo", "layer-table", "vocab-match"], ["fidelity", "lm-eval", "wikitext"]
    found = everything.run(Model(tiny_folder, DEVICE, "float32", device_map), *tasks)
    monkeypatch.setenv("OSNIP_BENCH_CACHE", str(tmp_path))
    assert numbers(found) == close_to(everything.run(tiny_model, *tasks), 1e-3)


@pytest.mark.skipif(DEVICE != "cuda", reason="needs a CUDA device")
def test_a_model_with_no_room_on_the_first_gpu_is_spread(tiny_folder, tiny_model, monkeypatch):
    monkeypatch.setattr(placement, "LEAST_HEADROOM", 0)
    monkeypatch.setattr(placement, "free_bytes", lambda device: 220_000)
    monkeypatch.setattr(placement, "free_everywhere", lambda: {0: 220_000, "cpu": 10**9})
    model = Model(tiny_folder, "cuda", "float32")
    assert set(model.network.hf.hf_device_map.values()) == {0, "cpu"}
    assert model.answer(["Why is the sky blue?"], 4) == tiny_model.answer(["Why is the sky blue?"], 4)


@pytest.mark.skipif(DEVICE != "cuda", reason="needs a CUDA device")
def test_a_real_allocation_that_fails_is_halved():
    share = torch.cuda.mem_get_info()[0] * 2 // 3

    def work(part):
        return len(torch.empty(part.stop - part.start, share, dtype=torch.uint8, device="cuda"))

    assert Halving("The test").map(work, 4, 4) == [1, 1, 1, 1]
