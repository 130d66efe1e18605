"""Models that are spread, served in bfloat16, or sharded."""

import logging
import os
import shutil
import sys

import pytest
import tiny
import torch
from everything import ATTACKS, Everything, close_to, numbers
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

from osnip_bench import InputError, Model, run
from osnip_bench._internal.storage import digest, file_digest
from osnip_bench.model import placement, table
from osnip_bench.paper.figures.layers import activations

# lm-eval's tasks all score through one method of the client, so one of them stands for the rest.
BENCHMARKS = ["cnn_dailymail", "fidelity", "latency", "lm-eval", "wikitext"]
OFFLOADED = {"model.layers.0": "cpu", "model.rotary_emb": "cpu"} | dict.fromkeys(
    ["model.embed_tokens", "model.layers.1", "model.layers.2", "model.norm", "lm_head"], "disk"
)


@pytest.fixture(scope="module")
def everything(tmp_path_factory):
    return Everything(tmp_path_factory.mktemp("everything"))


def test_an_offloaded_model_gives_the_same_numbers(everything, tiny_folder, tiny_model, tmp_path, monkeypatch, caplog):
    model = Model(tiny_folder, "cpu", "float32", OFFLOADED)
    with caplog.at_level(logging.WARNING):
        assert model.network.hf.lm_head.weight.is_meta
    assert "spread over cpu, disk" in caplog.text
    tasks = ["beam", "echo", "layer-table", "vocab-match"], BENCHMARKS
    found = everything.run(model, *tasks)
    assert all(weight.is_meta for weight in model.network.blocks[2].parameters())
    monkeypatch.setenv("OSNIP_BENCH_CACHE", str(tmp_path))  # so that the tables of states are built again
    assert numbers(found) == close_to(everything.run(tiny_model, *tasks), 1e-5)
    embeddings = model.embed([5, 6, 7])
    torch.testing.assert_close(activations(model.network, embeddings), activations(tiny_model.network, embeddings))


@pytest.mark.parametrize("device_map", [OFFLOADED, {"": "cpu"}])
def test_a_tied_head_with_capped_logits_can_be_placed(tmp_path, device_map):
    folder = tiny.build(tmp_path, "gemma2", final_logit_softcapping=1.0)
    models = Model(folder, "cpu", "float32", device_map), Model(folder, "cpu", "float32")
    logits = [model.network.logits(model.network.final_states(model.embed([[5, 6, 7]]))) for model in models]
    torch.testing.assert_close(*logits)


def test_everything_runs_on_a_model_served_in_bfloat16(everything, tiny_folder):
    records = everything.run(Model(tiny_folder, "cpu", "bfloat16"), ATTACKS, BENCHMARKS)
    clean = {record.spec.attack.name: record for record in records[::-1] if record.spec.attack and is_control(record)}
    assert {record.spec.model["dtype"] for record in records} == {"bfloat16"}
    assert all(clean[name].value("top1") > 0.9 for name in ("beam", "knn", "layer-table", "vocab-match"))


def is_control(record):
    return record.spec.defense.name == "none"


def planned(model, monkeypatch, free, device="cuda"):
    """The tiny llama's weights take 265 kB."""
    monkeypatch.setattr(placement, "LEAST_HEADROOM", 0)
    monkeypatch.setattr(placement, "free_bytes", lambda device: free[0])
    monkeypatch.setattr(placement, "free_everywhere", lambda: free)
    return placement.plan(model.config, model.name, torch.float32, torch.device(device))


def test_a_model_is_spread_only_if_it_lacks_headroom_and_is_not_pinned(tiny_model, monkeypatch):
    assert planned(tiny_model, monkeypatch, {0: 400_000, 1: 400_000, "cpu": 10**9}) is None
    tight = {0: 280_000, 1: 400_000, "cpu": 10**9}
    assert planned(tiny_model, monkeypatch, tight, "cuda:0") is None
    assert set(planned(tiny_model, monkeypatch, tight).values()) == {0, 1}
    offloaded = planned(tiny_model, monkeypatch, {0: 220_000, "cpu": 10**9})
    assert "spread over cuda:0, cpu. Offloaded" in placement.announcement("tiny", offloaded)


@pytest.mark.parametrize("free", [{0: 220_000, "cpu": 1000}, {0: 1000, "cpu": 10**9}])
def test_a_model_that_fits_nowhere_is_refused(tiny_model, monkeypatch, free):
    with pytest.raises(InputError, match=r"does not fit.*GB on cuda:0.*--dtype bfloat16"):
        planned(tiny_model, monkeypatch, free)


def test_running_out_of_memory_while_loading_says_what_to_try(tiny_folder, monkeypatch):
    monkeypatch.setattr(AutoModelForCausalLM, "from_pretrained", lambda *_, **__: torch.empty(2**60, dtype=torch.uint8))
    with pytest.raises(InputError, match="does not fit in the memory of cpu"):
        _ = Model(tiny_folder, "cpu").network


@pytest.fixture
def sharded(tiny_folder, tmp_path):
    folder = shutil.copytree(tiny_folder, tmp_path / "model", ignore=shutil.ignore_patterns("*.safetensors"))
    AutoModelForCausalLM.from_pretrained(tiny_folder).save_pretrained(folder, max_shard_size="80KB")
    return folder


def test_knn_opens_only_the_embedding_shard(sharded, monkeypatch):
    opened, safe_open = [], table.safe_open
    watched = [str(sharded)]  # an audit hook cannot be removed, so it is disarmed
    sys.addaudithook(
        lambda event, given: event == "open" and str(given[0]).startswith(tuple(watched)) and opened.append(given[0])
    )
    monkeypatch.setattr(table, "safe_open", lambda path, *rest: opened.append(path) or safe_open(path, *rest))
    monkeypatch.delattr("osnip_bench.model.network.safe_open")
    try:
        control, _ = run("gaussian", "knn", model=sharded, device="cpu", limit=3, out=None)
    finally:
        watched.clear()
    shards = Model(sharded, "cpu").files.shards()
    assert control.value("top1") == 1
    assert len(set(shards.values())) > 2
    assert str(sharded / "config.json") in map(str, opened)
    weights = {str(path) for path in opened if str(path).endswith(".safetensors")}
    assert weights == {str(sharded / shards["model.embed_tokens.weight"])}


def test_an_edited_shard_gives_a_new_revision_and_a_faithful_copy_does_not(sharded, tmp_path):
    path = sharded / Model(sharded, "cpu").files.shards()["lm_head.weight"]
    os.utime(path, (1, 1))
    before = Model(sharded, "cpu").revision
    assert Model(shutil.copytree(sharded, tmp_path / "copy"), "cpu").revision == before
    save_file({name: -weight for name, weight in load_file(path).items()}, path, {"format": "pt"})
    assert Model(sharded, "cpu").revision != before


def test_a_single_file_counts_by_content(tiny_model, tiny_folder):
    assert tiny_model.revision == digest({file.name: file_digest(file) for file in tiny_folder.iterdir()})[:40]
