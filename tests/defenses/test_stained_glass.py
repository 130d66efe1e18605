"""Stained Glass: its parts against worked values, and from `train` to `protect` on a tiny model."""

import json

import pytest
import tiny
import torch
from torch.testing import assert_close

from osnip_bench import Checkpoint, FrozenModel, InputError, Key, Model, protect, run, train
from osnip_bench._internal.tensor_files import load_tensors
from osnip_bench.defenses.stained_glass import trainer, transform
from osnip_bench.defenses.stained_glass.defense import SHIPPED
from osnip_bench.training.checkpoint import log_path

TEXT = tiny.SENTENCES[1]


@pytest.fixture(scope="module")
def fit(tiny_folder, mirror):
    def fit(out, options, steps):
        spec = f"stained-glass:hidden=16,tokens=8,batch=4,validation_tokens=64,{options}"
        return train(spec, out, model=tiny_folder, data_dir=mirror, steps=steps, dtype="float32", device="cpu")

    return fit


@pytest.fixture(scope="module")
def checkpoint(fit, tmp_path_factory):
    path = tmp_path_factory.mktemp("glass") / "t.safetensors"
    fit(path, "learning_rate=0.03,privacy_weight=5,length_weight=2,polish=0.25", 60)
    return path


@pytest.fixture
def module():
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        module = transform.Transform(8, 16, 2.0).requires_grad_(False)
        for weight in module.parameters():
            weight.normal_(std=0.3)
        yield module


def test_the_two_penalties():
    x, z = torch.tensor([[2.0, 0]] * 2), torch.tensor([[3.0, 4], [-8, 6]])
    assert trainer.cosine_loss(x, z).item() == pytest.approx((0.6 + 0.8) / 2)
    assert trainer.length_loss(z, 8.0).item() == pytest.approx((3 / 8 + 2 / 8) / 2)


@pytest.mark.parametrize(("bias", "bound"), [(-1e4, 0.001), (1e4, 1.0)])
def test_sigma_scales_the_noise_and_keeps_within_its_bounds(module, bias, bound):
    module.spread[1].bias.fill_(bias)
    x, noise = torch.randn(2, 5, 8)
    z, mean, _ = module(x, noise)
    assert_close(z - mean, bound * noise)


def test_a_position_reads_its_window_and_nothing_later_at_any_length(module, monkeypatch):
    x, noise = torch.randn(2, 60, 8)
    whole, other = module(x, noise)[0], x.clone()
    other[20] = -x[20]
    moved = (module(other, noise)[0] != whole).any(-1)
    assert moved.nonzero().flatten().tolist() == list(range(20, 20 + transform.WINDOW))
    monkeypatch.setattr(transform, "_QUERIES_AT_ONCE", 7)
    assert_close(module(x, noise)[0], whole)


def test_training_hides_the_tokens_from_knn_and_logs_every_term(checkpoint):
    first, *_, last = map(json.loads, log_path(checkpoint).read_text().splitlines())
    assert last["top1"] < 0.3 < first["top1"]
    assert {"utility", "privacy", "length", "sigma", "kl"} <= last.keys()


@pytest.mark.parametrize(("polish", "expected"), [(0.5, [3, 3, None, None]), (1, [None] * 4)])
def test_the_cross_entropy_ends_the_budget_and_a_missed_target_is_recorded(
    fit, tmp_path, monkeypatch, polish, expected
):
    seen, loss = [], FrozenModel.loss
    monkeypatch.setattr(FrozenModel, "loss", lambda *arguments: seen.append(arguments[-1]) or loss(*arguments))
    fit(tmp_path / "t.safetensors", f"polish={polish}", 4)
    assert seen == expected
    assert "against target=0.1" in load_tensors(tmp_path / "t.safetensors")[1]["missed_targets"][0]


def test_only_the_fresh_noise_differs_between_keys(checkpoint, tiny_model):
    spec, keys = f"stained-glass:checkpoint={checkpoint}", [Key.derive(0), Key.derive(1)]
    first, other = (protect(TEXT, spec, key, model=tiny_model, wire_dtype="float32") for key in keys)
    x = tiny_model.embed(tiny_model.tokenizer.encode(TEXT))
    _, mean, sigma = Checkpoint.load(checkpoint, tiny_model).restore(transform.Transform)(x, x)
    assert not torch.equal(first, other)
    assert ((first - mean) / sigma).std().item() == pytest.approx(1, abs=0.2)


def test_another_model_is_refused_with_the_command_to_train(checkpoint, tiny_folders):
    with pytest.raises(InputError, match="osnip-bench train --defense stained-glass --model"):
        protect(TEXT, f"stained-glass:checkpoint={checkpoint}", model=tiny_folders("gpt2"))


def test_another_defenses_checkpoint_is_refused(checkpoint, tiny_model):
    with pytest.raises(InputError, match="belongs to another defense"):
        protect(TEXT, f"osnip:checkpoint={checkpoint}", model=tiny_model)


@pytest.mark.real
def test_the_shipped_transform_is_small_has_its_log_and_hides_most_tokens_from_knn():
    path = SHIPPED / "default.safetensors"
    assert path.stat().st_size < 5e6
    assert log_path(path).stat().st_size > 0
    records = run("stained-glass", "knn", model=Model(device="cpu", dtype="float32"), limit=8, out=None)
    top1 = {record.spec.defense.name: record.value("top1") for record in records}
    assert top1["stained-glass"] < 0.2 < top1["none"]
