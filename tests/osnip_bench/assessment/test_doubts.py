"""The flags `repeats` and `isometry`. `identifiable` is tested with the attack `dictionary`."""

import pytest
import torch

import osnip_bench as ob
from osnip_bench.testing import PureNoise
from osnip_bench.testing.probes import write_sentences


class Rotation(ob.EmbeddingDefense):
    lasting: bool = True

    def perturb(self, embeddings, key):
        generator = key.secret_generator() if self.lasting else key.generator()
        width = embeddings.shape[1]
        return embeddings @ torch.linalg.qr(embeddings.new_tensor(generator.standard_normal((width, width)))).Q


class Scrambled(Rotation):
    def perturb(self, embeddings, key):
        return (1000 * super().perturb(embeddings, key)).sin()


class Zeros(ob.EmbeddingDefense):
    def perturb(self, embeddings, key):
        return 0 * embeddings


@pytest.fixture
def run(tiny_model, tmp_path):
    return lambda defense: ob.run(defense, "knn", model=tiny_model, out=None, **write_sentences(tmp_path, 4))


@pytest.mark.parametrize(
    ("defense", "names"),
    [
        (Rotation(), ["repeats", "isometry"]),
        (Rotation(lasting=False), ["isometry"]),
        (Scrambled(), ["repeats"]),
        (PureNoise(), []),
        (Zeros(), []),
        ("gaussian:scale=0.01", []),
    ],
)
def test_each_flag_names_its_own_structure(run, defense, names):
    records = run(defense)
    for text in (str(records), ob.render(records, "table")):
        assert [name for name in ("repeats", "isometry") if f"[{name}]" in text] == names


def test_a_stronger_attack_silences_them_unless_it_holds_the_key(run):
    weak = run(Rotation())[-1]
    strong = weak.model_copy(deep=True, update={"id": "strong"})
    strong.spec.attack.name = "strong"
    strong.labels.task, strong.metrics["leaked"].value = "strong", 0.5
    assert structural([weak, strong]) == []
    strong.labels.access = "key"
    assert structural([weak, strong]) == ["repeats", "isometry"]


def structural(records):
    (assessment,) = ob.assess(records)
    return [doubt.name for doubt in assessment.doubts if doubt.name in ("repeats", "isometry") and doubt.blocks_pass]
