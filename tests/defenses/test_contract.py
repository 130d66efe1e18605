"""Every registered defense, present and future, must keep the contract. A new one runs with its default options."""

import pytest
import tiny_bert
import tiny_lexicon
import tiny_rewriters
import tiny_spacy
from everything import USERS_OWN

from osnip_bench import train
from osnip_bench.registry import loading
from osnip_bench.registry.entry_points import installed
from osnip_bench.testing import check_defense


@pytest.fixture(scope="module")
def small_parts(tmp_path_factory, tiny_folder, mirror):
    """Options that give the built-in defenses tiny parts in place of their real ones."""
    folder = tmp_path_factory.mktemp("parts")
    encryptor = folder / "encryptor.safetensors"
    train("osnip:hidden=16", encryptor, model=tiny_folder, data_dir=mirror, steps=2, dtype="float32", device="cpu")
    transform = folder / "transform.safetensors"
    train("stained-glass:hidden=16,validation_tokens=32", transform, model=tiny_folder, data_dir=mirror, steps=2)
    lexicon = {"lexicon": tiny_lexicon.build(folder / "lexicon.json")}
    return dict.fromkeys(("inferdpt", "dyntext", "santext", "custext"), lexicon) | {
        "osnip": {"checkpoint": str(encryptor)},
        "stained-glass": {"checkpoint": str(transform)},
        "split": {"noise": 0.5},
        "presidio": {"ner": str(tiny_spacy.build(folder / "spacy"))},
        "surrogate": {"tagger": str(tiny_bert.build_tagger(folder / "tagger"))},
        "cape": {"local_model": str(tiny_bert.build(folder / "bert")), "context": 16, "epsilon": 1},
        "dp-mlm": {"local_model": str(tiny_rewriters.build_roberta(folder / "roberta"))},
        "dp-prompt": {"local_model": str(tiny_rewriters.build_t5(folder / "t5"))},
    }


@pytest.mark.parametrize("name", [name for name in installed("defense") if name not in USERS_OWN])
def test_it_keeps_the_contract(name, small_parts, tiny_model):
    defense = loading.build("defense", name, small_parts.get(name, {}))
    check_defense(defense, tiny_model, uses_key=name not in ("none", "presidio"), tolerance=0)
