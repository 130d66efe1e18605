import pytest
import torch
from attack_checks import PureNoise, at_the_floor, attacked
from torch.nn.functional import normalize, pad

from osnip_bench import EmbeddingDefense
from osnip_bench.attacks.channel.scorers import Histogram, scores_of


def secret(key, *shape):
    return torch.from_numpy(key.secret_generator().standard_normal(shape)).float()


def shuffled(vectors, key):
    return vectors[:, secret(key, vectors.shape[1]).argsort()]


DISGUISES = {
    "scale": lambda e, key: e * key.normal_like(e[:, :1]).exp() * 1e20,
    "signs": lambda e, key: e * key.normal_like(e).sign(),
    "offset": lambda e, key: e + 2 * secret(key, e.shape[1]),
    "permutation": lambda e, key: normalize(shuffled(e, key), dim=-1),
    "signed permutation": lambda e, key: shuffled(e, key) * key.normal_like(e).sign(),
    "noise and a shift": lambda e, key: (e + 0.03 * key.normal_like(e)).roll(int(key.generator().integers(32)), 1),
    "loud direction": lambda e, key: e + 5 * key.normal_like(e[:, :1]) * torch.linspace(-1, 1, e.shape[1]),
    "running mean": lambda e, key: e.cumsum(0) / torch.arange(1, len(e) + 1)[:, None],
    "echo": lambda e, key: e + pad(e, (0, 0, 1, 0))[:-1],
    "reversed": lambda e, key: e.flip(0),
}


class Disguise(EmbeddingDefense):
    how: str

    def perturb(self, embeddings, key):
        return DISGUISES[self.how](embeddings, key)


@pytest.mark.parametrize(
    ("how", "named"),
    [
        ("scale", "scaled to length 1"),
        ("signs", "histogram"),
        ("offset", "less the prompt's mean"),
        ("permutation", "coordinates sorted"),
        ("signed permutation", "sizes of its coordinates"),
        ("noise and a shift", "Fourier"),
        ("loud direction", "correlated noise"),
        ("running mean", "neighbours"),
        ("echo", "neighbours"),
        ("reversed", "back in order"),
    ],
)
def test_it_undoes_each_family_and_names_what_did(tiny_model, how, named):
    record = attacked(tiny_model, Disguise(how=how), "channel", wire_dtype="float32")[1]
    assert record.value("top1") > 0.9 and named in record.details["attack"]["method"]


@pytest.mark.parametrize("attack", ["channel", "sequence:tokens=4096,steps=20"])
@pytest.mark.parametrize("defense", [PureNoise(), "random-tokens"])
def test_the_adaptive_attacks_stay_at_the_floor(tiny_model, defense, attack):
    assert at_the_floor(attacked(tiny_model, defense, attack)[1])


def test_sequence_reads_what_the_inverter_cannot(tiny_model):
    class Mixed(EmbeddingDefense):
        def perturb(self, embeddings, key):
            return 0.3 * embeddings + pad(embeddings, (0, 0, 1, 0))[:-1].tanh()

    *_, inverter, sequence = attacked(tiny_model, Mixed(), ["inverter", "sequence:tokens=8192,steps=60,hidden=32"])
    assert inverter.value("top1") < 0.3 and sequence.value("top1") > 0.8


def test_a_slow_defense_gets_a_smaller_sample_and_the_record_says_so(tiny_model):
    class Slow(Disguise):
        slow = True

    usual, slow = attacked(tiny_model, [Disguise(how="signs"), Slow(how="signs")], "channel")[1:]
    assert [record.details["attack"]["training_tokens"] for record in (usual, slow)] == [4096, 2048]


def test_the_sparse_histogram_scores_as_the_dense_one():
    generator = torch.Generator().manual_seed(0)
    rows = torch.randn(500, 64, generator=generator)
    received = rows * (torch.rand(500, 64, generator=generator) < 0.04)
    received[1] = 0
    scorer = Histogram(rows, received)
    assert scorer.is_sparse

    def scores():
        return scores_of(scorer.queries(received[:20]), *scorer.features(scorer.store(rows)))

    sparse, scorer.is_sparse = scores(), False
    assert torch.allclose(sparse, scores(), atol=1e-4) and sparse.std() > 0.1
