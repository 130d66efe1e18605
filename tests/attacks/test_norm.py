import pytest
import torch
from attack_checks import PureNoise, Rotation, at_the_floor, attacked

from osnip_bench import EmbeddingDefense
from osnip_bench.attacks.norm import length_error


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_the_predicted_rounding_error_is_the_observed_one(dtype):
    exact = torch.randn(4000, 576, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    sent = exact.to(dtype).double()
    errors = (sent.norm(dim=1) - exact.norm(dim=1)) / length_error(sent, dtype)
    assert float(errors.std()) == pytest.approx(1, abs=0.05)


def test_lengths_give_away_a_keyed_rotation(tiny_model):
    _, _, knn, norm = attacked(tiny_model, Rotation(keyed=True), ["knn", "norm"], wire_dtype="float32")
    assert knn.value("top1") < 0.05 < 0.98 < norm.value("top1")


def test_the_cosine_decides_what_a_coarse_length_leaves_open(tiny_model):
    class Tilted(EmbeddingDefense):
        def perturb(self, embeddings, key):
            noisy = embeddings + 2 * embeddings.std() * key.normal_like(embeddings)
            return noisy * (embeddings.norm(dim=1) / noisy.norm(dim=1))[:, None]

    _, _, knn, norm = attacked(tiny_model, Tilted(), ["knn", "norm"], wire_dtype="bfloat16")
    assert knn.value("top1") < 0.5 < 0.8 < norm.value("top1")


@pytest.mark.parametrize("wire_dtype", ["float32", "bfloat16", "float16"])
def test_it_reads_the_control_and_not_pure_noise(tiny_model, wire_dtype):
    control, noise = attacked(tiny_model, PureNoise(), "norm", wire_dtype=wire_dtype)
    assert control.value("top1") > 0.98
    assert at_the_floor(noise)
