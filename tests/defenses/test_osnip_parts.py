"""OSNIP's losses, encryptor and choice of the best state, against worked values."""

from functools import partial
from types import SimpleNamespace

import pytest
import torch
from torch.nn.functional import kl_div
from torch.testing import assert_close

from osnip_bench.defenses.osnip import losses
from osnip_bench.defenses.osnip.encryptor import KEY_SIZE, Encryptor
from osnip_bench.defenses.osnip.recipe import Recipe
from osnip_bench.defenses.osnip.trainer import OsnipTrainer
from osnip_bench.training import frozen
from osnip_bench.training.state import State


@pytest.fixture(autouse=True)
def _seeded():
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        yield


def test_privacy_loss():
    h, z = torch.tensor([[2.0, 0]] * 3), torch.tensor([[3.0, 4], [-4, 3], [0, 1]])  # cosines 0.6, -0.8 and 0
    assert losses.privacy_loss(h, z, 0.15).item() == pytest.approx((0.45 + 0.65 + 0) / 3)


def test_diversity_loss_is_in_units_of_the_embeddings_length():
    h, apart = torch.tensor([[10.0, 0], [2, 0]]), torch.tensor([0, 1.0])  # distances 0.1 and 0.5
    assert losses.diversity_loss(h, h, h + apart, 0.3).item() == pytest.approx((0.2 + 0) / 2)


def test_utility_loss_runs_from_clean_to_defended():
    clean, defended = torch.tensor([[0.5, 0.5]]).log(), torch.tensor([[0.9, 0.1]]).log()
    # ln(5/3). The other direction gives 0.368.
    assert frozen.kl_loss(lambda states: states, clean, defended, 2).item() == pytest.approx(0.510826, rel=1e-5)


def test_state_loss():
    clean, defended = torch.tensor([[3.0, 4], [1, 0]]), torch.tensor([[3.0, 5], [0, 1]])
    assert frozen.state_loss(clean, defended).item() == pytest.approx((1 / 25 + 2) / 2)


@pytest.mark.parametrize(
    ("step", "kl", "share"), [(0, 0.1, 0), (50, 0.1, 0.25), (900, 0.3, 1), (100, 0.7, 0.1), (200, 0.8, 0), (200, 5, 0)]
)
def test_curriculum(step, kl, share):
    assert losses.curriculum(step, 200, kl, 0.3, 0.8) == pytest.approx(share)


@pytest.mark.parametrize("rows", [1, 4, 100])
def test_the_chunked_loss_is_a_plain_kl_in_value_and_gradient(monkeypatch, rows):
    monkeypatch.setattr(frozen, "LOGITS_AT_ONCE", rows * 11)
    head, clean, source = torch.nn.Linear(6, 11), torch.randn(2, 5, 6), torch.randn(2, 5, 6, requires_grad=True)
    chunked = frozen.kl_loss(head, clean, source.tanh(), 11)
    plain = kl_div(head(source.tanh()).log_softmax(-1), head(clean).softmax(-1), reduction="sum") / 10
    assert_close(chunked, plain)
    assert_close(torch.autograd.grad(3 * chunked, source), torch.autograd.grad(3 * plain, source))


@pytest.mark.parametrize("length", [None, 2.5])
def test_the_output_has_the_embeddings_length_or_a_constant_one(length):
    encryptor, h = Encryptor(8, 16, length=length), torch.randn(7, 8) * torch.arange(1, 8)[:, None]
    for weight in encryptor.parameters():
        torch.nn.init.normal_(weight)
    expected = h.norm(dim=1) if length is None else torch.full((7,), length)
    assert_close(encryptor(h, torch.randn(KEY_SIZE)).norm(dim=1), expected)


def test_each_prompt_of_a_batch_gets_its_own_key():
    encryptor, h, keys = Encryptor(8, 16), torch.randn(3, 3, 8), torch.randn(3, KEY_SIZE)
    assert_close(encryptor(h, keys), torch.stack([encryptor(*pair) for pair in zip(h, keys, strict=True)]))


@pytest.mark.parametrize(
    ("rows", "kept"),
    [
        ([(0.9, 0.0), (0.5, 0.9), (0.6, 0.1)], 1),
        ([(0.9, 0.0), (0.1, 0.5), (0.2, 0.3), (0.05, 0.4), (0.21, 0.1)], 2),
    ],
)
def test_the_best_state_has_the_lowest_kl_within_the_target_or_else_the_lowest_cosine(rows, kept):
    encryptor = Encryptor(4, 4)
    state = State(encryptor, torch.optim.AdamW(encryptor.parameters()), {})
    for step, (cosine, kl) in enumerate(rows):
        encryptor.a.weight.data.fill_(step)
        state.note(
            {"step": step, "abs_cos": cosine, "kl": kl}, partial(OsnipTrainer.rank, SimpleNamespace(options=Recipe()))
        )
    assert state.best["step"] == kept
    assert (state.best_weights["a.weight"] == kept).all()
