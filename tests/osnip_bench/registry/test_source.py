"""What stands for a plug-in's code in an id."""

import pytest
from toys import PROMPTS

import osnip_bench as ob
from osnip_bench.defenses.gaussian import Gaussian
from osnip_bench.registry import loading
from osnip_bench.registry.entry_points import ROLES, installed, is_built_in
from osnip_bench.registry.source import code_identity, is_versioned

PLUGIN = """
from osnip_bench import EmbeddingDefense

class Mine(EmbeddingDefense):
    {line}
    def perturb(self, embeddings, key):
        return embeddings
"""


@pytest.fixture
def record_of(tmp_path, tiny_model):
    (tmp_path / "prompts.txt").write_text(PROMPTS[0])

    def run(line):
        (tmp_path / "mine.py").write_text(PLUGIN.format(line=line))
        return ob.run(str(tmp_path / "mine.py"), "knn", model=tiny_model, data=tmp_path / "prompts.txt", out=None)[-1]

    return run


def test_a_declared_version_decides_the_id_and_the_live_hash_is_noted(record_of):
    first, edited, raised = map(record_of, ["result_version = 1", "result_version = 1  # new", "result_version = 2"])
    assert first.id == edited.id != raised.id
    assert first.environment["sources"]["defense"] != edited.environment["sources"]["defense"]


def test_without_a_version_any_edit_gives_a_new_id(record_of):
    assert record_of("# one").id != record_of("# two").id


def test_a_subclass_does_not_inherit_the_version():
    class Louder(Gaussian):
        pass

    assert is_versioned(Gaussian()) and not is_versioned(Louder())
    assert code_identity(Louder()) != code_identity(Gaussian())


def test_a_new_version_of_a_base_class_reaches_a_subclass_with_its_own(monkeypatch):
    class Louder(Gaussian):
        result_version = 1

    before = code_identity(Louder()), code_identity(Gaussian())
    monkeypatch.setattr(Gaussian, "result_version", 99)
    assert code_identity(Louder()) != before[0]
    assert code_identity(Gaussian()) != before[1]


@pytest.mark.parametrize("role", ROLES)
def test_every_built_in_declares_a_version(role):
    names = [name for name, points in installed(role).items() if is_built_in(points[0])]
    assert names
    assert [name for name in names if vars(loading.find(role, name)).get("result_version") is None] == []
