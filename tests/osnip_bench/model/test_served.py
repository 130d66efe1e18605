import json
import pickle
import shutil
import subprocess
import sys

import pytest
import tiny
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

from osnip_bench._internal.errors import InputError
from osnip_bench.model.served import Model

TEXTS = ["My name is Alice.", "  two  spaces\n\ttab ", "Zoë 好 🙂", ""]
every_architecture = pytest.mark.parametrize("architecture", tiny.ARCHITECTURES)


def load(folder, dtype="float32"):
    return Model(folder, device="cpu", dtype=dtype)


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.fixture
def folder(tiny_folder, tmp_path):
    return shutil.copytree(tiny_folder, tmp_path / "model")


@pytest.mark.parametrize(("architecture", "prefix"), [("llama", [0]), ("qwen3", []), ("gpt2", []), ("gemma", [0])])
def test_prefix_and_text_are_what_transformers_gives_with_one_bos_at_most(tiny_folders, architecture, prefix):
    reference = AutoTokenizer.from_pretrained(tiny_folders(architecture))
    for _ in ("first load", "from the notes"):
        tokenizer = load(tiny_folders(architecture)).tokenizer
        assert tokenizer.prefix == prefix
        for text, tokens in zip(TEXTS, tokenizer.split_all(TEXTS), strict=True):
            assert prefix + tokens.ids == reference(text)["input_ids"]
            assert tokenizer.decode(tokens.ids) == text


def test_spans_tile_the_text(tiny_model):
    text = TEXTS[1]
    assert "".join(text[start:end] for start, end in tiny_model.tokenizer.split(text).spans) == text
    assert tiny_model.tokenizer.split_all([]) == []


def test_a_literal_special_token_is_the_users_text(tiny_model):
    text = "<s>Stop<|im_end|>"
    assert {0, 2} <= set(tiny_model.tokenizer.hf(text, add_special_tokens=False)["input_ids"])
    for tokenizer in (tiny_model.tokenizer, pickle.loads(pickle.dumps(tiny_model.tokenizer))):
        ids = tokenizer.encode(text)
        assert min(ids) > 2
        assert tokenizer.decode(ids, skip_special=True) == text


def test_truncation_and_padding_saved_in_a_tokenizer_are_ignored(folder, tiny_model):
    reference = AutoTokenizer.from_pretrained(folder).backend_tokenizer
    reference.enable_truncation(8)
    reference.enable_padding(length=8)
    reference.save(str(folder / "tokenizer.json"))
    assert load(folder).tokenizer.split_all(tiny.SENTENCES) == tiny_model.tokenizer.split_all(tiny.SENTENCES)


@pytest.mark.parametrize("architecture", ["llama", "gpt2"])
@pytest.mark.parametrize("kept", [0.5, 0, None])
def test_a_half_downloaded_tokenizer_is_named(tiny_folders, tmp_path, architecture, kept):
    folder = shutil.copytree(tiny_folders(architecture), tmp_path / "model")
    assert len(load(folder).tokenizer) == 600
    path = folder / "tokenizer.json"
    if kept is None:
        path.unlink()
        (folder / "tokenizer_config.json").unlink()
    else:
        path.write_bytes(path.read_bytes()[: int(path.stat().st_size * kept)])
    with pytest.raises(InputError, match=r"tokenizer\.json"):
        _ = load(folder).tokenizer


@every_architecture
def test_the_table_is_the_embedding_modules_output_and_loads_no_network(tiny_folders, architecture, monkeypatch):
    module = AutoModelForCausalLM.from_pretrained(tiny_folders(architecture)).get_input_embeddings()
    monkeypatch.delattr("osnip_bench.model.served.load_pretrained")
    for _ in ("first load", "from the notes"):
        model = load(tiny_folders(architecture))
        assert torch.equal(model.table, module(torch.arange(600)))
        assert (model.layers, model.context_length) == (tiny.LAYERS, tiny.CONTEXT)


def test_candidates_stop_at_the_last_token(tiny_folders):
    model = load(tiny_folders("qwen3"))
    assert len(model.table) == len(model.tokenizer) == model.config.vocab_size - tiny.EXTRA_ROWS


def test_gemmas_table_is_scaled(tiny_folders):
    stored = load_file(tiny_folders("gemma") / "model.safetensors")["model.embed_tokens.weight"]
    torch.testing.assert_close(load(tiny_folders("gemma")).table, stored * tiny.WIDTH**0.5)


def test_reading_the_table_leaves_the_stored_precision_alone(folder):
    edit_json(folder / "config.json", dtype="bfloat16")
    model = load(folder)
    assert model.table.dtype == torch.float32
    assert model.stored_dtype == model.config.dtype == torch.bfloat16


def test_the_fingerprint_follows_the_table_and_not_its_storage(folder, tiny_model, tmp_path):
    torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    assert load(folder, "bfloat16").fingerprint == tiny_model.fingerprint
    assert load(tiny.build(tmp_path / "other", seed=1)).fingerprint != tiny_model.fingerprint


def test_a_model_edited_in_place_is_read_again(folder, tiny_model):
    before = load(folder)
    assert (before.revision, before.context_length, before.tokenizer.prefix) == (tiny_model.revision, 256, [0])
    edit_json(folder / "config.json", max_position_embeddings=64)
    tiny.build_tokenizer(adds_bos=False).save_pretrained(folder)
    after = load(folder)
    assert (after.context_length, after.tokenizer.prefix) == (64, [])
    assert after.revision != before.revision


def test_a_second_table_only_run_does_not_import_transformers(tiny_folder):
    model = load(tiny_folder)
    expected = f"{model.fingerprint} {model.layers} False"
    code = (
        "import sys; from osnip_bench.model.served import Model; model = Model(sys.argv[1], 'cpu');"
        "print(model.fingerprint, model.layers, 'transformers' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code, tiny_folder], text=True).strip() == expected


@pytest.mark.parametrize("part", ["table", "network"])
@pytest.mark.parametrize("fault", ["cut short", "Git LFS pointer"])
def test_damaged_weights_are_named(folder, part, fault):
    path = folder / "model.safetensors"
    pointer = b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n"
    path.write_bytes(path.read_bytes()[:-100] if fault == "cut short" else pointer)
    with pytest.raises(InputError, match=rf"model\.safetensors is (a )?{fault}"):
        getattr(load(folder), part)


def test_missing_weights_are_not_filled_in_at_random(folder):
    weights = load_file(folder / "model.safetensors")
    del weights["model.embed_tokens.weight"]
    save_file(weights, folder / "model.safetensors")
    for part in ("table", "network"):
        with pytest.raises(InputError, match=r"lacks 1 of its weights.*embed_tokens"):
            getattr(load(folder), part)


def test_a_table_with_nan_is_refused(folder):
    weights = load_file(folder / "model.safetensors")
    weights["model.embed_tokens.weight"][77, 3] = torch.nan
    save_file(weights, folder / "model.safetensors")
    with pytest.raises(InputError, match="NaN"):
        _ = load(folder).table


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ('{"model_type": "lla', r"config\.json is cut short"),
        ("[]", "configuration"),
        ('{"model_type": "unheard_of"}', "unheard_of"),
        ('{"model_type": "llama", "hidden_size": "wide"}', "hidden_size"),
        ('{"model_type": "t5"}', "not a causal language model"),
    ],
)
def test_a_bad_configuration_is_explained(folder, config, message):
    (folder / "config.json").write_text(config)
    with pytest.raises(InputError, match=message):
        _ = load(folder).context_length, load(folder).table


def test_a_folder_that_is_no_model_is_explained(tmp_path):
    with pytest.raises(InputError, match=r"has no config\.json"):
        _ = load(tmp_path).table
    with pytest.raises(InputError, match="no model folder"):
        _ = load(tmp_path / "absent").table


@pytest.mark.real
def test_the_default_model():
    model = Model(device="cpu", dtype="float32")
    assert model.table.shape == (49_152, 576)
    assert (model.layers, model.stored_dtype, model.tokenizer.prefix) == (30, torch.bfloat16, [])
    texts = [*TEXTS, "Card 4111 1111<|im_end|>"]
    expected = model.tokenizer.hf(texts, split_special_tokens=True)["input_ids"]
    assert [tokens.ids for tokens in model.tokenizer.split_all(texts)] == expected
    states = model.network.final_states(model.embed([model.tokenizer.encode("The capital of France is")]))
    assert model.tokenizer.decode([model.network.logits(states)[0, -1].argmax()]) == " Paris"
