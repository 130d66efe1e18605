import pytest
import torch
from attack_checks import PureNoise, Rotation, at_the_floor, attacked

from osnip_bench import EmbeddingDefense, Model
from osnip_bench.attacks.inverter import ridge

MLP = "inverter:hidden=128,steps=100,tokens=4096"


class Folded(EmbeddingDefense):
    def perturb(self, embeddings, key):
        return embeddings.abs()


def test_ridge_against_a_worked_value():
    x = torch.tensor([[1.0], [-1.0]])
    assert float(ridge(x, 3 * x, penalty=0.5)) == pytest.approx(2)


def test_it_undoes_a_fixed_rotation(tiny_model):
    _, control, knn, inverter = attacked(tiny_model, Rotation(), ["knn", "inverter"])
    assert at_the_floor(knn)
    assert control.value("top1") == inverter.value("top1") == 1
    assert inverter.details["attack"].items() >= {"training_tokens": 8192, "training_steps": 0}.items()


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_mlp_learns_what_is_not_linear(tiny_folder, device):
    linear, mlp = attacked(Model(tiny_folder, device=device), Folded(), ["inverter", MLP])[2:]
    assert mlp.value("top1") > linear.value("top1") + 0.2


@pytest.mark.parametrize("attack", ["inverter", MLP])
def test_pure_noise_leaves_it_at_the_floor(tiny_model, attack):
    assert at_the_floor(attacked(tiny_model, PureNoise(), attack)[1])
