"""d-chi's noise against its exact distribution."""

import math

import numpy as np
import pytest
import torch
from lexicon_checks import fit, ready
from scipy import stats

from osnip_bench import InputError, Key
from osnip_bench.defenses.d_chi import DChi


def test_the_length_is_gamma_and_the_direction_uniform(tiny_model):
    noise = ready(DChi(epsilon=4), tiny_model).perturb(torch.zeros(10_000, 3), Key.derive(0)).numpy()
    lengths = np.linalg.norm(noise, axis=1)

    def uniform(values):
        return fit(np.histogram(values, 20, (0, 1))[0], np.ones(20))

    assert uniform(stats.gamma.cdf(lengths, 3, scale=1 / 4)) > 0.001 > uniform(stats.gamma.cdf(lengths, 3, scale=1 / 5))
    # On a sphere in three dimensions, each coordinate is uniform.
    assert all(uniform((column / lengths + 1) / 2) > 0.001 for column in noise.T)


def test_the_default_noise_is_as_long_as_the_mean_embedding(tiny_model):
    defense, table = ready(DChi(), tiny_model), tiny_model.table
    length = float(table.norm(dim=1).mean())
    assert float((defense.perturb(table, Key.derive(0)) - table).norm(dim=1).mean()) == pytest.approx(length, rel=0.03)
    assert defense.details() == {"epsilon": pytest.approx(table.shape[1] / length)}


def test_snap_sends_the_nearest_token(tiny_model):
    table = tiny_model.table
    noisy, snapped = (ready(DChi(epsilon=8, snap=s), tiny_model).perturb(table, Key.derive(0)) for s in (False, True))
    assert torch.equal(snapped, table[torch.cdist(noisy.double(), table.double()).argmin(1)])
    assert not torch.equal(snapped, table)


@pytest.mark.parametrize("snap", [False, True])
@pytest.mark.parametrize("length", [0, 5])
def test_a_prefix_gets_the_same_noise(tiny_model, snap, length):
    defense, table = ready(DChi(snap=snap), tiny_model), tiny_model.table
    assert torch.equal(defense.perturb(table[:length], Key.derive(0)), defense.perturb(table, Key.derive(0))[:length])


@pytest.mark.parametrize("epsilon", [0, -1, math.inf, math.nan])
def test_a_bad_budget_is_refused(epsilon):
    with pytest.raises(InputError, match="epsilon="):
        DChi(epsilon=epsilon)


def test_snapping_a_batch_equals_snapping_each_prompt(tiny_model):
    defense, prompts = ready(DChi(epsilon=8, snap=True), tiny_model), tiny_model.table[:12].split([5, 0, 7])
    batch = defense.perturb_batch(prompts, [Key.derive(number) for number in range(3)])
    assert all(torch.equal(batch[n], defense.perturb(prompts[n], Key.derive(n))) for n in range(3))
