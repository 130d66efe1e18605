"""The noise of `split`. tests/osnip_bench/serving/test_server.py has its wire."""

import pytest
import torch
from scipy.stats import kstest

from osnip_bench import Key
from osnip_bench.defenses.split import Split
from osnip_bench.testing import check_defense

STATES = torch.randn(200, 64, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("length", [1, 100])
def test_laplace_noise_has_its_scale_on_each_coordinate_whatever_the_states_length(length):
    noise = Split(laplace=0.5).perturb(length * STATES, Key.derive(0)) - length * STATES
    assert kstest(noise.flatten(), "laplace", (0, 0.5)).pvalue > 0.01
    assert kstest(noise.flatten(), "norm", (0, noise.std().item())).pvalue < 1e-6


def test_isotropic_noise_follows_the_states_length():
    noise = Split(noise=0.5).perturb(STATES, Key.derive(0)) - STATES
    torch.testing.assert_close(noise.norm(dim=1), 0.5 * STATES.norm(dim=1))


@pytest.mark.parametrize("noise", [0, 0.5])
def test_with_laplace_noise_it_keeps_the_contract(noise, tiny_model):
    check_defense(Split(laplace=0.5, noise=noise), tiny_model, tolerance=0)
