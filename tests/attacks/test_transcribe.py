"""A text that is disguised, and then sent as vectors."""

import pytest
import torch
from attack_checks import PureNoise, Rotation, attacked
from keyed import AsManyVectors, AsVectors
from merging import Merge

from osnip_bench import Attack, ResizingDefense
from osnip_bench.attacks.decipher import Decipher
from osnip_bench.registry import loading
from osnip_bench.runner import auto


@pytest.mark.parametrize(
    "defense",
    [
        AsVectors(layers="rot13"),
        AsVectors(layers="reversed+base64"),
        AsVectors(layers="leet+reversed", noise=0.3),
        AsVectors(layers="keyboard", noise=0.2, scale=0.01),
        AsVectors(layers="letters"),
    ],
    ids=loading.label,
)
def test_it_is_undone_as_it_would_be_as_text(tiny_model, defense):
    _, _, knn, record = attacked(tiny_model, defense, ["knn", "transcribe"])
    assert knn.value("leaked") < 0.2 and record.value("leaked") > 0.85


def test_what_fits_into_one_vector_for_each_token_is_read(tiny_model):
    _, _, knn, record = attacked(tiny_model, AsManyVectors(), ["knn", "transcribe"])
    assert record.details["attack"]["steps"] == ["undoing ROT13"]
    assert record.value("leaked") > knn.value("leaked") + 0.15


def test_the_known_prompts_go_on_as_text_too(tiny_model):
    _, record = attacked(tiny_model, AsVectors(layers="stream"), "transcribe", key_scope="user")
    assert record.value("leaked") > 0.95


def test_the_noise_on_a_cipher_averages_away_over_copies(tiny_model):
    defense = AsVectors(layers="rot13", noise=1.3)
    once, often = (attacked(tiny_model, defense, "transcribe", sends=sends)[1].value("leaked") for sends in (1, 10))
    assert often > once + 0.2


def test_context_reads_replaced_words(tiny_model):
    class Swapped(AsVectors):
        def perturb(self, embeddings, key):
            table, tokenizer = self.context.table, self.context.tokenizer
            words = tokenizer.decode(torch.cdist(embeddings, table).argmin(1).tolist()).split()
            return table[tokenizer.encode(" ".join(word[1:] + word[0] for word in words))]

    _, _, knn, record = attacked(tiny_model, Swapped(), ["knn", "transcribe:then=context"])
    assert record.value("leaked") > knn.value("leaked") + 0.5


@pytest.mark.parametrize("defense", [PureNoise(), Rotation(), "gaussian:scale=1.2"], ids=["noise", "rotation", "noisy"])
def test_vectors_that_spell_no_other_text_start_no_search(tiny_model, monkeypatch, defense):
    searched, setup = [], Decipher.setup
    monkeypatch.setattr(Decipher, "setup", lambda self, context: searched.append(1) or setup(self, context))
    _, record = attacked(tiny_model, defense, "transcribe")
    assert len(searched) == 1, record.details["attack"]  # for the control alone


def test_auto_reaches_it_only_if_nothing_cheaper_breaks_the_defense(tiny_model, monkeypatch):
    monkeypatch.setattr(auto, "installed", lambda role: ["knn", "inverter", "transcribe"])
    records = attacked(tiny_model, [Rotation(), AsVectors()], "auto")
    tried = [(record.spec.attack.name, record.labels.kind) for record in records if not record.is_control]
    assert ("transcribe", "embedding") not in tried
    (final,) = (record for record in records if "auto" in record.contents and record.labels.kind == "resized")
    assert (final.labels.task, final.value("leaked")) == ("transcribe", 1)


def test_a_text_is_not_transcribed(tiny_model):
    class Mistaken(Attack):
        def recover(self, view):
            return self.context.as_text(list)

    _, record = attacked(tiny_model, "drop", Mistaken(), limit=1)
    assert record.status == "failed" and "sends text already" in record.reason


class Padded(ResizingDefense):
    """Each vector with its coordinates reversed, after a vector of noise."""

    def perturb(self, embeddings, key):
        rows = torch.stack([key.normal_like(embeddings), embeddings.flip(1)], dim=1)
        return rows.flatten(0, 1), range(1, 2 * len(embeddings), 2)


def test_the_inverter_needs_the_places_of_a_resized_wire(tiny_model):
    _, placed, unplaced = attacked(tiny_model, [Padded(), Merge()], "inverter:tokens=1000")
    assert placed.value("top1") == 1
    assert unplaced.status == "not_applicable" and "which vector stands for each token" in unplaced.reason
