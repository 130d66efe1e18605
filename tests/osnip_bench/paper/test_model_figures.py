"""The figures that need a model, against worked values and transformers' own forward pass."""

import csv
import io
import math

import numpy as np
import pytest
import tiny
import torch
from click.testing import CliRunner
from torch.nn.functional import cosine_similarity, kl_div
from torch.testing import assert_close

from osnip_bench import InputError, Key, Model, load_prompts, load_records, protect
from osnip_bench._internal.settings import Settings
from osnip_bench.cli import main
from osnip_bench.paper.figures import keys, layers, nullspace
from osnip_bench.paper.figures.figure import Analysis

TEXT = tiny.SENTENCES[1]


@pytest.fixture
def analyze(tiny_folder, tmp_path):
    def analyze(name, *arguments, code=0):
        result = CliRunner().invoke(main, ["analyze", name, *arguments, "--model", tiny_folder, "--out", tmp_path])
        assert result.exit_code == code, result.output
        assert 5_000 < (tmp_path / f"{name}.png").stat().st_size < 150_000
        return result, list(csv.DictReader(io.StringIO((tmp_path / f"{name}.csv").read_text(encoding="utf-8"))))

    return analyze


def test_layers_match_the_hidden_states_of_transformers(tiny_model):
    found = layers.measure(["gaussian:cosine=0.5"], tiny_model, Settings(), TEXT, 4, 1, template=False)
    ids, hf = torch.tensor([tiny_model.tokenizer.prefix + tiny_model.tokenizer.encode(TEXT)]), tiny_model.network.hf
    length = ids.shape[1]
    for _ in range(4):
        ids = torch.cat([ids, hf(ids).logits[:, -1:].argmax(-1)], dim=1)
    sent = tiny_model.embed(ids)
    sent[0, 1:length] = protect(TEXT, "gaussian:cosine=0.5", Key.derive(42, 0, TEXT), model=tiny_model)
    clean, defended = hf(ids, output_hidden_states=True), hf(inputs_embeds=sent, output_hidden_states=True)
    expected = cosine_similarity(clean.hidden_states[2], defended.hidden_states[2], dim=-1)[0, 1:]
    assert found.cosines["defense"][found.points.index((2, "block_output"))] == pytest.approx(
        expected.numpy(), abs=1e-5
    )
    assert found.agreement["defense"] == (defended.logits[0, -5:-1].argmax(-1) == ids[0, -4:]).float().mean()
    assert found.by_layer("defense", "prompt")[0] == pytest.approx(0.5, abs=1e-5)
    # At cosine 0.5 the defense moves a token by its own length, and such noise leaves a cosine of 1/√2.
    assert found.by_layer("noise", "prompt")[0] == pytest.approx(0.5**0.5, abs=0.05)


def test_the_noise_is_as_long_as_each_tokens_perturbation():
    clean = torch.ones(2, 8)
    noisy = layers.matched_noise(clean, clean + torch.eye(8)[:2] * torch.tensor([[3], [0.5]]), np.random.default_rng(0))
    assert_close((noisy - clean).norm(dim=1), torch.tensor([3, 0.5]))


@pytest.mark.parametrize("architecture", ["llama", "qwen3", "gpt2"])
def test_the_probes_add_up_to_the_block(tiny_folders, architecture):
    model = Model(tiny_folders(architecture), "cpu", "float32")
    found, _ = layers.activations(model.network, model.embed([5, 6, 7]))
    assert len(found) == 1 + 8 * tiny.LAYERS
    added = found[1, "block_output"] + found[2, "attention_output"] + found[2, "mlp_output"]
    assert_close(added, found[2, "block_output"])
    block, normed = model.network.blocks[1], found[2, "input_norm"]
    key = block.attn.c_attn(normed)[:, 32:64] if architecture == "gpt2" else block.self_attn.k_proj(normed)
    assert_close(found[2, "k"], key)


def test_an_unknown_architecture_shows_block_outputs_and_says_so(tiny_model, monkeypatch):
    monkeypatch.setattr(layers, "_FAMILIES", ())
    analysis = layers.present(layers.measure(["none"], tiny_model, Settings(), "Hi", 2, 1, template=True))
    assert "block outputs alone" in analysis.note
    assert {(row["probe"], row["defense"]) for row in analysis.tables["layers"]} == {
        ("embedding", 1),
        ("block_output", 1),
    }


def test_layers_command(analyze):
    _, rows = analyze("layers", "--defense", "gaussian:cosine=0.25", "--text", "Pay $1 or $_2", "--keys", "2")
    at_input = {row["phase"]: float(row["defense"]) for row in rows if row["layer"] == "0"}
    assert at_input == pytest.approx({"prompt": 0.25, "template": 1, "generated": 1}, abs=1e-3)


def test_worked_clouds():
    sent = torch.tensor([[[0.0, 0], [0, 0], [0, 0], [6, 0]], [[10, 0], [10, 0], [10, 0], [10, 0]]])
    assert keys.spread(sent, torch.tensor([[0.0, 2], [1, 0]])).tolist() == [1.5, 0]
    assert keys.told_apart(sent).tolist() == [0.5, 1]
    plane, shares = keys.principal_plane(torch.tensor([[5.0, 3, 0], [5, -3, 0], [5, 0, 1], [5, 0, -1]]))
    assert_close(plane, torch.tensor([[3.0, 0], [-3, 0], [0, 1], [0, -1]]).double())
    assert shares == pytest.approx([0.9, 0.1])


def test_keys_command_tells_tight_clouds_from_overlapping_ones(analyze, tiny_model):
    _, rows = analyze("keys", "--defense", "none", "--defense", "gaussian:scale=100", "--keys", "40")
    assert rows[0]["token"] == " doctor" and len({row["token"] for row in rows}) == 6
    assert {(row["spread"], row["told_apart"]) for row in rows[:6]} == {("0", "1")}
    assert np.mean([float(row["spread"]) for row in rows[6:]]) == pytest.approx(100 * 2**0.5, rel=0.02)
    assert np.mean([float(row["told_apart"]) for row in rows[6:]]) < 0.35
    with pytest.raises(InputError, match="not one"):
        keys.measure(["none"], tiny_model, Settings(), "zqxzqx", 1, 4)


def test_cosine_command_draws_stored_records_and_reuses_them(analyze, tmp_path):
    arguments = "--defense", "gaussian:scale=1", "--cosines", "0+0.6", "--limit", "1"
    _, rows = analyze("cosine", *arguments)
    records = {record.id: record for record in load_records(tmp_path / "records")}
    assert len(rows) == 8 and {row["attack"] for row in rows} == {"knn", "vocab-match:layer=1"}
    for row in rows:
        assert float(row["top1"]) == pytest.approx(records[row["record"].lstrip("'")].value("top1"), abs=1e-5)
    curve = {round(float(row["cosine"]), 2): float(row["top1"]) for row in rows if row["on_curve"] == "1"}
    assert sorted(curve) == [0, 0.6, 1] and curve[0] < 0.1 and curve[1] == 1
    assert "Reused 4 of 4" in analyze("cosine", *arguments, "--attack", "knn")[0].stderr


def test_a_failed_cell_is_named_and_fails_the_command(analyze, tmp_path):
    plugin = tmp_path / "broken.py"
    plugin.write_text(
        "from osnip_bench import EmbeddingDefense\n"
        "class Broken(EmbeddingDefense):\n"
        "    def perturb(self, embeddings, key):\n"
        "        return embeddings / 0\n"
    )
    result, rows = analyze(
        "cosine", "--defense", str(plugin), "--attack", "knn", "--cosines", "0", "--limit", "1", code=3
    )
    assert "failed: knn" in result.stdout and (rows[-1]["status"], rows[-1]["top1"]) == ("failed", "")


def test_the_band_in_closed_form():
    assert nullspace.mass_outside(3, 0.25) == pytest.approx(0.75)  # Archimedes: a height on the sphere is uniform
    assert nullspace.mass_outside(2, 0.5) == pytest.approx(2 / 3)
    assert nullspace.bound(202, 0.1) == pytest.approx(2 / math.e)


@pytest.mark.parametrize(
    ("hits", "limit", "expected"),
    [
        (0, 0.01, "is undecided"),
        (0, 0.05, "fails"),
        (50, 0.3, "holds"),
        (50, 0.45, "is undecided"),
        (100, 1, "cannot hold"),
    ],
)
def test_the_verdict_rests_on_the_interval(hits, limit, expected):
    assert nullspace.verdict(np.arange(100) < hits, limit) == expected


def test_coverage_matches_whole_forward_passes(tiny_model, monkeypatch):
    fixed = torch.eye(tiny.WIDTH)
    monkeypatch.setattr(nullspace, "directions", lambda count, *_: fixed[torch.arange(count) % tiny.WIDTH])
    (site,) = nullspace.measure(["gaussian"], tiny_model, Settings(limit=1), 70).sites
    text, end = load_prompts(limit=1).prompts[0].text, site.position + 1
    clean = tiny_model.embed(tiny_model.tokenizer.encode(text))[:end]
    sent = protect(text, "gaussian", Key.derive(42, 0, text), model=tiny_model)[:end]

    def kl(prompt):
        inputs = torch.stack([torch.cat([tiny_model.embed([0]), each]) for each in (clean, prompt)])
        p, q = tiny_model.network.hf(inputs_embeds=inputs).logits[:, -1].log_softmax(-1)
        return pytest.approx(float(kl_div(q, p, reduction="sum", log_target=True)), abs=1e-4)

    assert site.kl_whole == kl(sent)
    assert site.kl_alone == kl(torch.cat([clean[:-1], sent[-1:]]))
    assert site.random[69] == kl(torch.cat([clean[:-1], clean[-1].norm() * fixed[5:6]]))


def test_no_hit_is_reported_as_an_upper_bound():
    site = nullspace.Site(1, 1, abs_cos=0.1, kl_alone=0.1, kl_whole=2.0, random=np.linspace(1, 2, 100))
    _, alone, whole, own = nullspace.present(nullspace.Coverage("m", "d", "x", 202, [site], np.zeros(9))).findings
    assert "0 of 100 directions hit, so α is below 0.037" in alone and alone.endswith("fails.")
    assert "100 of 100" in whole and whole.endswith("holds.")
    assert "holds for 0 of 1, and is undecided for 0" in own


def test_nullspace_command_samples_the_band(analyze, tmp_path):
    _, rows = analyze("nullspace", "--defense", "gaussian:cosine=0.3", "--limit", "2", "--directions", "10")
    assert (rows[0]["hits"], rows[-1]["hits"]) == ("0", "20")
    for row in csv.DictReader(io.StringIO((tmp_path / "nullspace-band.csv").read_text())):
        assert float(row["sampled"]) == pytest.approx(float(row["exact"]), abs=0.012)
        assert float(row["exact"]) <= float(row["bound"])


@pytest.mark.parametrize(
    "arguments",
    [
        "layers --new-tokens 2 --keys 1",
        "keys --token the --keys 4",
        "cosine --attack knn --cosines 0.5 --limit 2",
        "nullspace --limit 2 --directions 4",
    ],
    ids=lambda arguments: arguments.split()[0],
)
def test_a_bare_figure_fits_a_page_and_has_no_caption(tiny_folder, tmp_path, monkeypatch, arguments):
    saved = []
    monkeypatch.setattr(Analysis, "save", lambda analysis, *rest: saved.append(analysis.figure) or [])
    common = ["--defense", "gaussian", "--bare", "--model", tiny_folder, "--out", tmp_path]
    result = CliRunner().invoke(main, ["analyze", *arguments.split(), *common])
    assert result.exit_code == 0, result.output
    (figure,) = saved
    assert (figure.get_suptitle(), figure.get_supxlabel()) == ("", "")
    assert figure.get_figwidth() in (3.25, 6.75)
    figure.draw_without_rendering()
    drawn = figure.get_tightbbox()
    assert (drawn.x0 >= 0, drawn.x1 <= figure.get_figwidth(), drawn.y0 >= 0) == (True, True, True)
