"""Gaussian noise has the length or the cosine that was asked for."""

import pytest
import torch
from torch.nn.functional import cosine_similarity
from torch.testing import assert_close

from osnip_bench import InputError, Key
from osnip_bench.defenses.gaussian import Gaussian

H = torch.randn(50, 64, generator=torch.Generator().manual_seed(0)) * torch.linspace(0.1, 5, 50)[:, None]


@pytest.mark.parametrize("scale", [0.1, 1, 4])
def test_the_noise_has_the_relative_length(scale):
    assert_close((Gaussian(scale=scale).perturb(H, Key.derive(0)) - H).norm(dim=1), scale * H.norm(dim=1))


def test_renorm_keeps_the_length_and_the_noisy_direction():
    plain, scaled = (Gaussian(scale=2, renorm=renorm).perturb(H, Key.derive(0)) for renorm in (False, True))
    assert_close(scaled.norm(dim=1), H.norm(dim=1))
    assert_close(cosine_similarity(plain, scaled), torch.ones(50))


@pytest.mark.parametrize("cosine", [0, 0.25, 1])
def test_the_cosine_is_exact_and_the_length_stays(cosine):
    z = Gaussian(cosine=cosine).perturb(H, Key.derive(0))
    assert_close(cosine_similarity(H, z), torch.full((50,), float(cosine)))
    assert_close(z.norm(dim=1), H.norm(dim=1))


def test_the_key_decides_the_noise_and_each_position_has_its_own():
    first, again, other = (Gaussian().perturb(H[:1].expand(2, -1), Key.derive(seed)) for seed in (0, 0, 1))
    assert torch.equal(first, again)
    assert not torch.allclose(first, other)
    assert not torch.allclose(first[0], first[1])


@pytest.mark.parametrize("options", [{"scale": 2, "cosine": 0.5}, {"scale": 0}, {"cosine": 1.5}])
def test_bad_options_are_refused(options):
    with pytest.raises(InputError, match=next(iter(options))):
        Gaussian(**options)
