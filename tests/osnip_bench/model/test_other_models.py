"""Models unlike the four usual ones: each is served correctly, or refused by name."""

import base64
import functools
import json
import shutil
from itertools import product
from types import SimpleNamespace

import pytest
import tiny
import torch
import transformers
from safetensors.torch import load_file, save_file
from transformers import AutoConfig

from osnip_bench import InputError, Model, NotApplicable, SplitDefense, TextDefense, run
from osnip_bench.defenses.none import NoDefense
from osnip_bench.model.files import ModelFiles
from osnip_bench.paper.figures.nullspace import predictions
from osnip_bench.plugins.evidence import Decoder, Evidence
from osnip_bench.serving.client import DefendedClient
from osnip_bench.serving.wires import connect

TEXT = "My name is Alice and I live in a small house"
TABLE = "model.embed_tokens.weight"
LINEAR = {
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 2,
}
KINDS = {
    "lfm2": {"layer_types": ["conv", "full_attention", "conv"]},
    "qwen3_5_text": LINEAR,
    "mistral": {"sliding_window": 4},
    "gemma4_text": {
        "hidden_size_per_layer_input": 8,
        "vocab_size_per_layer_input": 600,
        "layer_types": ["sliding_attention", "full_attention", "full_attention"],
        "global_head_dim": 8,
    },
}


class Renamed(TextDefense):
    def rewrite(self, text, key):
        return text.replace("Alice", "Mercury")


class Unchanged(SplitDefense):
    layer: int = 1

    def perturb(self, embeddings, key):
        return embeddings


def load(folder):
    return Model(folder, "cpu", "float32")


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return functools.cache(lambda kind: load(tiny.build(tmp_path_factory.mktemp(kind), kind, **KINDS[kind])))


@pytest.fixture
def folder(tiny_folder, tmp_path):
    return shutil.copytree(tiny_folder, tmp_path / "model")


def configure(folder, **fields):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


@torch.no_grad()
def plain(model, ids):
    return model.network.hf(input_ids=torch.tensor([ids]), use_cache=False).logits[0, -1].log_softmax(-1)


@pytest.mark.parametrize("kind", KINDS)
def test_a_rewritten_text_is_scored_as_by_a_pass_for_each_token(built, kind):
    model, expected, before = built(kind), [], ""
    encode = model.tokenizer.encode
    for number, word in enumerate(TEXT.split()):
        ids = encode(word := " " * bool(number) + word)
        expected += [plain(model, encode(before) + ids[:at])[ids[at]] for at in range(len(ids)) if before or at]
        before += word.replace("Alice", "Mercury")
    found = DefendedClient(connect(Renamed(), model)).log_probabilities(TEXT, first=1)
    torch.testing.assert_close(found, torch.stack(expected), atol=1e-3, rtol=0)


@pytest.mark.parametrize("kind", KINDS)
def test_candidates_continue_one_context(built, kind):
    model = built(kind)
    found = predictions(model, model.embed([20, 21, 22]), model.embed([30, 31]))
    expected = torch.stack([plain(model, [20, 21, 22, last]) for last in (30, 31)])
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("kind", KINDS)
def test_a_padded_batch_generates_as_plain_passes_do(built, kind):
    model, prompts = built(kind), [[20, 21, 22, 23, 24, 25], [30, 31]]
    for ids, found in zip(prompts, model.generate([model.embed(ids) for ids in prompts], 3, stop=False), strict=True):
        assert found == [int(plain(model, ids + found[:at]).argmax()) for at in range(3)]


@pytest.mark.parametrize("kind", ["lfm2", "qwen3_5_text"])
def test_a_recurrent_model_can_be_split(built, kind):
    whole, split = (DefendedClient(connect(defense, built(kind))) for defense in (NoDefense(), Unchanged()))
    torch.testing.assert_close(split.log_probabilities(TEXT), whole.log_probabilities(TEXT), atol=1e-3, rtol=0)
    assert split.generate([TEXT], 3)[0].text == whole.generate([TEXT], 3)[0].text


def test_a_cache_that_does_not_reorder_its_recurrent_states_is_refused(built, monkeypatch):
    monkeypatch.setattr(transformers.cache_utils.LinearAttentionCacheLayerMixin, "reorder_cache", lambda *_: None)
    with pytest.raises(InputError, match="cannot be served a token at a time"):
        _ = load(built("lfm2").name).network


def test_a_model_that_ignores_the_cache_is_refused(tmp_path):
    with pytest.raises(InputError, match="cannot be served a token at a time"):
        _ = load(tiny.build(tmp_path, "rwkv", attention_hidden_size=tiny.WIDTH)).network


def test_per_layer_embeddings_refuse_defenses_of_vectors(built, tmp_path):
    model, data = built("gemma4_text"), tmp_path / "prompts.txt"
    data.write_text(TEXT)
    with pytest.raises(InputError, match=r"gaussian is refused.*per-layer embeddings"):
        run(model=model, defense="gaussian", attack="knn", data=str(data), out=tmp_path)
    assert not list(tmp_path.rglob("*.json"))
    records = run(model=model, defense=Renamed(), attack="knn", data=str(data), out=None)
    assert [record.status for record in records] == ["ok", "ok"]
    rows = model.embed([20, 21])
    torch.testing.assert_close(model.predict(rows.bfloat16().float(), 1), model.predict(rows, 1), atol=0, rtol=0)
    with pytest.raises(NotApplicable, match="per-layer embeddings"):
        model.predict(rows * 1.1, 1)


@pytest.mark.parametrize(("kind", "text"), [("gemma3", "gemma3_text"), ("mistral3", "mistral")])
def test_a_model_that_also_reads_images_is_served_and_its_table_is_read_alone(tmp_path, monkeypatch, kind, text):
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    language = sizes | {"model_type": text, "vocab_size": 600, "num_key_value_heads": 2, "head_dim": 8}
    vision = sizes | {"image_size": 28, "patch_size": 14, "head_dim": 8}
    config = AutoConfig.for_model(kind, text_config=language, vision_config=vision, mm_tokens_per_image=4)
    hf = transformers.AutoModelForImageTextToText.from_config(config).eval()
    hf.save_pretrained(tmp_path)
    tiny.build_tokenizer(True).save_pretrained(tmp_path)
    template = tmp_path / "chat_template.jinja"
    (tmp_path / "chat_template.json").write_text(json.dumps({"chat_template": template.read_text()}))
    template.unlink()
    assert "language_model.model.embed_tokens.weight" in load_file(tmp_path / "model.safetensors")
    model, ids = load(tmp_path), torch.tensor([20, 21, 22])
    with monkeypatch.context() as patch:
        patch.delattr("osnip_bench.model.served.load_pretrained")
        assert torch.equal(model.embed(ids), hf.get_input_embeddings()(ids))
    expected = hf(input_ids=ids[None]).logits[0, :, : len(model.tokenizer)].double().log_softmax(-1)
    torch.testing.assert_close(model.predict(model.embed(ids), 3), expected, atol=1e-5, rtol=0)
    assert "<|im_start|>" in model.tokenizer.hf.chat_template


@pytest.mark.parametrize(
    ("dtype", "width"), [(torch.uint32, tiny.WIDTH // 8), (torch.int8, tiny.WIDTH), (torch.float16, tiny.WIDTH // 2)]
)
def test_a_packed_table_is_refused(folder, dtype, width):
    weights = load_file(folder / "model.safetensors")
    save_file(weights | {TABLE: torch.ones(len(weights[TABLE]), width).to(dtype)}, folder / "model.safetensors")
    with pytest.raises(InputError, match=f"is refused: its embedding table of width {tiny.WIDTH} is stored as"):
        _ = load(folder).table


def test_integer_weights_are_not_cast_to_floats(folder):
    weights, name = load_file(folder / "model.safetensors"), "model.layers.0.mlp.up_proj.weight"
    save_file(weights | {name: weights[name].to(torch.int8)}, folder / "model.safetensors")
    with pytest.raises(InputError, match=r"up_proj\.weight is stored as I8"):
        _ = load(folder).network


@pytest.mark.parametrize(
    ("stated", "message"),
    [
        ({"quant_method": "awq", "bits": 4}, "awq.*pip install gptqmodel"),
        ({"quant_method": "gptq", "bits": 4}, "gptq.*pip install optimum gptqmodel"),
        ({"quant_method": "bitsandbytes", "load_in_4bit": True}, "bitsandbytes.*pip install bitsandbytes"),
        ({"quant_method": "exl2"}, "exl2.*does not know"),
        ({"bits": 4, "group_size": 64}, "an unnamed method.*quantized from"),
    ],
)
def test_a_quantized_model_says_what_to_do(folder, stated, message):
    configure(folder, quantization_config=stated)
    with pytest.raises(InputError, match=f"is quantized with {message}"):
        _ = load(folder).network


def test_an_adapter_says_to_merge_it(folder, monkeypatch):
    (adapter := folder / "adapter_config.json").write_text("{}")
    monkeypatch.setattr(ModelFiles, "_download", lambda _, name, *__: adapter if name == adapter.name else None)
    for name in (folder, "someone/adapter"):
        with pytest.raises(InputError, match=r"PEFT adapter.*merge_and_unload"):
            _ = load(name).table


def test_sharded_bin_files_are_served(folder, tiny_model):
    weights = load_file(folder / "model.safetensors")
    (folder / "model.safetensors").unlink()
    places = {name: f"pytorch_model-0000{1 + number % 2}-of-00002.bin" for number, name in enumerate(weights)}
    for shard in set(places.values()):
        torch.save({name: weights[name] for name in weights if places[name] == shard}, folder / shard)
    (folder / "pytorch_model.bin.index.json").write_text(json.dumps({"metadata": {}, "weight_map": places}))
    model = load(folder)
    assert torch.equal(model.table, tiny_model.table)
    assert model.answer([TEXT], 3) == tiny_model.answer([TEXT], 3)


@pytest.mark.parametrize("alone", [False, True])
def test_tekken_gives_spans_though_mistral_common_is_installed(built, tmp_path, monkeypatch, alone):
    folder = shutil.copytree(built("mistral").name, tmp_path / "model")
    pieces = [bytes([byte]) for byte in range(256)] + [b"My"]
    vocab = [{"rank": rank, "token_bytes": base64.b64encode(piece).decode()} for rank, piece in enumerate(pieces)]
    names = ["<unk>", "<s>", "</s>", "<pad>"]
    special = [{"rank": rank, "token_str": name, "is_control": True} for rank, name in enumerate(names)]
    config = {"pattern": r" ?\S+|\s+", "default_vocab_size": 261, "default_num_special_tokens": 4, "version": "v7"}
    (folder / "tekken.json").write_text(json.dumps({"config": config, "vocab": vocab, "special_tokens": special}))
    for name in ("tokenizer.json", "tokenizer_config.json") * alone:
        (folder / name).unlink()
    auto = transformers.models.auto.tokenization_auto
    asked, real = [], auto.AutoTokenizer.from_pretrained
    monkeypatch.setattr(auto.AutoTokenizer, "from_pretrained", lambda *a, **k: asked.append(k) or real(*a, **k))
    tokenizer = load(folder).tokenizer
    tokens = tokenizer.split(TEXT)
    assert asked[0]["mistral_format"] is False
    assert tokenizer.decode(tokens.ids) == TEXT and tokens.spans[-1][1] == len(TEXT)


@pytest.mark.parametrize("kind", ["lfm2", "qwen3_5_text"])
def test_attacks_that_share_a_prefix_decline_a_recurrent_model(built, tmp_path, kind):
    (data := tmp_path / "prompts.txt").write_text(TEXT)
    records = run(model=built(kind), attack=["layer-table", "vocab-match:layer=2"], data=str(data), out=None)
    assert [record.status for record in records] == ["not_applicable"] * 2


@pytest.mark.parametrize("kind", ["lfm2", "qwen3_5_text"])
def test_the_decoder_finds_a_recurrent_models_likeliest_text(built, kind):
    model, pair = built(kind), [20, 30]

    def chance(ids):
        opening = model.tokenizer.encode("\n")
        return sum(plain(model, opening + list(ids[:at]))[ids[at]] for at in range(len(ids)))

    decoder = Decoder(SimpleNamespace(model=model, tokenizer=model.tokenizer))
    (found,) = decoder.decode([Evidence(torch.tensor([pair] * 3), torch.zeros(3, 2))])
    assert tuple(found[:, 0].tolist()) == max(product(pair, repeat=3), key=chance)
