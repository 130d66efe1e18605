import pytest
from attack_checks import PureNoise, Rotation, at_the_floor, attacked

from osnip_bench.attacks import codebook

EVERY_KEY = ["codebook:key=wrong", "codebook", "codebook:key=oracle"]


def test_any_key_undoes_a_fixed_rotation(tiny_model):
    knn, *codebooks = attacked(tiny_model, Rotation(), ["knn", *EVERY_KEY])[4:]
    assert at_the_floor(knn)
    assert [record.value("top1") for record in codebooks] == [1, 1, 1]
    assert [record.labels.access for record in codebooks] == ["defense", "defense", "key"]
    assert codebooks[1].details["attack"].items() >= {"keys": 2, "training_tokens": 2 * len(tiny_model.table)}.items()


@pytest.mark.parametrize("key_scope", ["user", "prompt"])
def test_without_known_prompts_only_the_oracle_undoes_a_keyed_rotation(tiny_model, key_scope):
    wrong, mean, oracle = attacked(tiny_model, Rotation(keyed=True), EVERY_KEY, key_scope=key_scope, known=0)[3:]
    assert at_the_floor(wrong)
    assert at_the_floor(mean)
    assert oracle.value("top1") == 1


def test_the_oracle_builds_one_codebook_for_a_secret(tiny_model, monkeypatch):
    built, build = [], codebook.defended_vocabulary
    monkeypatch.setattr(codebook, "defended_vocabulary", lambda *given: built.append(1) or build(*given))
    attacked(tiny_model, (), "codebook:key=oracle", key_scope="user", batch_size=2)
    assert len(built) == 1


def test_the_mean_averages_noise_away(tiny_model):
    wrong, mean = attacked(tiny_model, "gaussian:scale=1.2", ["codebook:key=wrong", "codebook:keys=16"])[2:]
    assert mean.value("top1") > wrong.value("top1") + 0.2


def test_pure_noise_leaves_even_the_oracle_at_the_floor(tiny_model):
    assert [at_the_floor(record) for record in attacked(tiny_model, PureNoise(), EVERY_KEY)[3:]] == [True] * 3
