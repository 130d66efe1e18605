"""Out of memory, injected: the batch halves, and the numbers are those of an untroubled run."""

import gc
import weakref
from typing import ClassVar

import pytest
import torch
from everything import Everything, close_to, numbers

from osnip_bench import EmbeddingDefense, Index, Model, PluginError, TextDefense, run
from osnip_bench._internal.memory import Halving, is_out_of_memory
from osnip_bench.attacks.knn import Knn
from osnip_bench.registry.calls import call_batch
from osnip_bench.search import index
from osnip_bench.search.torch_engine import TorchEngine


def need(amount, most):
    if amount > most:
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")


def warnings(caplog):
    return [message for message in caplog.messages if "Halving" in message]


class Noise(EmbeddingDefense):
    """It spoils its inputs and draws its noise before it fails."""

    most: int = 99

    def perturb(self, embeddings, key):
        return embeddings.add_(0.3 * key.normal_like(embeddings))

    def perturb_batch(self, prompts, keys):
        sent = super().perturb_batch(prompts, keys)
        need(len(prompts), self.most)
        return sent


class Shuffle(TextDefense):
    most: int = 99

    def rewrite(self, text, key):
        return " ".join(key.generator().permutation(text.split()))

    def rewrite_batch(self, texts, keys):
        sent = super().rewrite_batch(texts, keys)
        need(len(texts), self.most)
        return sent


class Oracle(Knn):
    access: ClassVar = "key"
    most: int = 99

    def recover_batch(self, views):
        for view in views:
            view.embeddings.add_(0.2 * view.key.normal_like(view.embeddings))
        need(len(views), self.most)
        return super().recover_batch(views)


@pytest.fixture(scope="module")
def everything(tmp_path_factory):
    return Everything(tmp_path_factory.mktemp("everything"))


def test_each_allocators_error_is_known_and_no_other():
    with pytest.raises(RuntimeError) as real:
        torch.empty(2**60, dtype=torch.uint8)
    texts = "MPS backend out of memory (MPS allocated: 9 GB)", "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling"
    assert all(map(is_out_of_memory, [real.value, MemoryError(), torch.OutOfMemoryError(), *map(RuntimeError, texts)]))
    assert not any(map(is_out_of_memory, [RuntimeError("shapes differ"), ValueError("out of memory"), PluginError()]))


def test_the_size_is_remembered_and_the_failed_attempt_is_freed(caplog):
    sizes, held = [], []

    def work(rows):
        assert all(tensor() is None for tensor in held)
        scratch = torch.zeros(1)
        held.append(weakref.ref(scratch))
        sizes.append(len(rows))
        need(len(rows), 2)
        return rows

    for _ in range(2):
        assert call_batch("The attack", range(8), work, range(8)) == list(range(8))
    assert sizes == [8, 4, *[2] * 8]
    assert len(warnings(caplog)) == 1


def test_a_cells_index_is_freed_before_the_next_is_built(tiny_model, monkeypatch):
    built, alive, load = [], [], Index._load

    def watched(self, *given):
        alive.extend(earlier() is not None for earlier in built)
        built.append(weakref.ref(self))
        load(self, *given)

    monkeypatch.setattr(Index, "_load", watched)
    gc.disable()
    try:
        run("gaussian", "knn", model=tiny_model, limit=3, out=None)
    finally:
        gc.enable()
    assert alive == [False]


def test_a_size_that_did_not_help_is_forgotten():
    halving = Halving("The test")
    with pytest.raises(torch.OutOfMemoryError):
        halving.map(lambda _: need(1, 0), 4, 4)
    assert halving.map(lambda part: part, 4, 4) == [slice(0, 4)]


@pytest.mark.parametrize("defense", [Noise, Shuffle])
def test_halved_defenses_and_attacks_give_the_same_samples(defense, tiny_model, caplog):
    calm, troubled = (
        run(defense(most=most), Oracle(most=most - 1), model=tiny_model, limit=7, out=None, save_samples=True)[1]
        for most in (99, 3)
    )
    assert troubled.status == "ok"
    assert troubled.samples == calm.samples
    assert len([message for message in warnings(caplog) if "The defense" in message]) == 1


def test_one_sample_that_does_not_fit_fails_its_cell_with_advice(tiny_model):
    records = run(Noise(most=0), "knn", "fidelity:tokens=2", model=tiny_model, limit=3, out=None)
    failed = [record.reason for record in records if record.status == "failed"]
    assert len(failed) == 2
    assert all("ran out of memory on prompt 1" in reason and "--dtype bfloat16" in reason for reason in failed)


@pytest.mark.parametrize(
    ("attack", "benchmark", "most"), [(["layer-table", "vocab-match"], [], 150), ([], ["lm-eval"], 70)]
)
def test_a_small_device_gives_the_same_numbers(attack, benchmark, most, everything, tiny_model, monkeypatch, caplog):
    model = Model(tiny_model.name, "cpu", "float32")
    model.network.blocks[0].register_forward_pre_hook(lambda _, given: need(given[0].shape[:2].numel(), most))
    found = everything.run(model, attack, benchmark, ["gaussian"])
    assert warnings(caplog)
    monkeypatch.setenv("OSNIP_BENCH_CACHE", str(everything.folder / "cache"))
    assert numbers(found) == close_to(everything.run(tiny_model, attack, benchmark, ["gaussian"]))


def test_a_search_halves_its_queries_and_leaves_a_full_device(monkeypatch, caplog):
    rows, queries = torch.randn(540, 8, generator=torch.Generator().manual_seed(0)).split(500)
    expected, top, pick = Index(rows, engine="torch").search(queries, 3), TorchEngine.top, index.pick_engine
    monkeypatch.setattr(TorchEngine, "top", lambda self, given, size: need(len(given), 6) or top(self, given, size))
    monkeypatch.setattr(index, "pick_device", lambda device: device)
    monkeypatch.setattr(index, "pick_engine", lambda name, at, d: need(at.type == "cuda", 0) or pick(name, at, d))
    assert torch.equal(Index(rows, engine="torch", device=torch.device("cuda")).search(queries, 3), expected)
    assert len(warnings(caplog)) == 1
    assert "does not fit on cuda" in caplog.text
