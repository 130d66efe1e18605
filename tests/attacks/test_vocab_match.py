import logging

import pytest
import tiny
import torch
from toys import PROMPTS, Words

from osnip_bench import AttackContext, InputError, Model, NotApplicable, View, run
from osnip_bench.attacks._shared import matching
from osnip_bench.attacks._shared import matching as shortlist
from osnip_bench.attacks._shared import states as candidates
from osnip_bench.attacks.vocab_match import VocabMatch
from osnip_bench.defenses.gaussian import Gaussian
from osnip_bench.plugins.base import attach
from osnip_bench.serving.wires import connect


def ready(model, traffic=(), **options):
    attack, wire = VocabMatch(**options), connect(Gaussian(), model)
    attach(attack, AttackContext("weights", wire, lambda: iter(traffic), lambda: list(tiny.SENTENCES)))
    return attack


def noisy(model, ids, scale):
    clean = model.embed(ids)
    return View(clean + scale * clean.std() * torch.randn(clean.shape, generator=torch.Generator().manual_seed(0)))


def views(model, scale):
    return [noisy(model, model.tokenizer.encode(text)[:16], scale) for text in PROMPTS]


def naive(model, view, layer):
    """A pass of the whole model over the prefix and each token."""
    hf, prefix, ranked = model.network.hf, list(model.tokenizer.prefix), []
    received = torch.cat([model.embed(prefix), view.embeddings])[None]
    for target in hf(inputs_embeds=received, output_hidden_states=True).hidden_states[layer][0, len(prefix) :]:
        ids = torch.tensor([[*prefix, token] for token in range(len(model.tokenizer))])
        states = hf(input_ids=ids, output_hidden_states=True).hidden_states[layer][:, -1]
        ranked.append((states - target).abs().sum(-1).argsort()[:10])
        prefix.append(int(ranked[-1][0]))
    return torch.stack(ranked)


@pytest.mark.parametrize("architecture", tiny.ARCHITECTURES)
def test_exact_search_equals_a_naive_loop(tiny_folders, architecture, monkeypatch):
    monkeypatch.setattr(candidates, "CPU_VALUES", 300 * tiny.WIDTH)  # several passes for a scan
    model = Model(tiny_folders(architecture), "cpu", "float32")
    view = noisy(model, model.tokenizer.encode(PROMPTS[0])[:5], 1.5)
    for layer in (1, 2):
        expected = naive(model, view, layer)
        assert torch.equal(ready(model, layer=layer, search="exact").recover(view).guesses, expected)
        assert torch.equal(ready(model, layer=layer).recover(view).guesses[0], expected[0])


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("architecture", tiny.ARCHITECTURES)
def test_a_clean_prompt_is_recovered_at_every_layer_with_no_search(tiny_folders, architecture, dtype, monkeypatch):
    monkeypatch.delattr(matching.Matcher, "_search")
    monkeypatch.delattr(shortlist, "token_states")
    model = Model(tiny_folders(architecture), "cpu", dtype)
    ids = model.tokenizer.encode(PROMPTS[0])
    for layer in range(1, tiny.LAYERS + 1):
        for search in ("fast", "exact"):
            guesses = ready(model, layer=layer, search=search).recover(View(model.embed(ids))).guesses
            assert (guesses.shape, guesses[:, 0].tolist()) == ((len(ids), 10), ids)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("layer", [1, 3])
def test_fast_search_agrees_with_exact_under_mild_noise(tiny_folder, layer, dtype):
    model = Model(tiny_folder, "cpu", dtype)
    batch = views(model, 0.02)[:3]  # a random model amplifies noise: at 0.1 the exact search itself goes astray
    fast, exact = (ready(model, layer=layer, search=search).recover_batch(batch) for search in ("fast", "exact"))
    assert [each.guesses[:, 0].tolist() for each in fast] == [each.guesses[:, 0].tolist() for each in exact]
    assert all(len(set(row)) == 10 for each in fast for row in each.guesses.tolist())


def test_the_batch_does_not_matter(tiny_model):
    half_clean = views(tiny_model, 1)[0]
    half_clean.embeddings[:3] = views(tiny_model, 0)[0].embeddings[:3]
    batch = [*views(tiny_model, 1)[1:], half_clean, views(tiny_model, 0)[2], noisy(tiny_model, [40], 1)]
    attack = ready(tiny_model, layer=2, audit=2)
    for view, together in zip(batch, attack.recover_batch(batch), strict=True):
        alone = attack.recover(view)
        assert torch.equal(alone.guesses, together.guesses)
        assert alone.shares == together.shares


def test_the_audit_sees_misses_and_widening_mends_them(tiny_model, monkeypatch):
    def audit():
        found = ready(tiny_model, layer=3, audit=5).recover_batch(views(tiny_model, 1))
        return [sum(each.shares["audit"][part] for each in found) for part in (0, 1)]

    widened, checked = audit()
    monkeypatch.setattr(matching, "WIDEN", 1)
    assert audit()[0] < widened <= checked == 5 * len(PROMPTS)


def test_through_the_harness(tiny_model):
    defenses = ["gaussian:scale=0.1", "gaussian:cosine=0", Words(how="upper")]
    control, mild, noise, text = run(defenses, "vocab-match:audit=1", model=tiny_model, limit=3, out=None)
    assert control.value("top1") == mild.value("top1") == mild.value("audit") == 1
    assert noise.value("top1") < 0.03
    assert text.value("leaked") == 1
    assert mild.details["attack"]["search"] == "fast"
    assert "no position" in VocabMatch().details()["audit"]


def test_layers(tiny_model):
    assert [attack.layer for attack in VocabMatch().expand(30)] == [1, 5, 10, 15, 20, 30]
    for layer in (0, 4):
        with pytest.raises(InputError, match="layers are 1 to 3"):
            run(attack=f"vocab-match:layer={layer}", model=tiny_model, limit=1, out=None)
    with pytest.raises(InputError, match="Drop audit"):
        VocabMatch(search="exact", audit=1)


@pytest.mark.parametrize(
    ("architecture", "config"), [("gpt2", {"max_position_embeddings": 8}), ("gemma2", {"sliding_window": 8})]
)
def test_a_long_view_is_matched_in_pieces(tmp_path, architecture, config):
    model = Model(tiny.build(tmp_path, architecture, **config), "cpu", "float32")
    ids = model.tokenizer.encode(PROMPTS[2])[:20]
    assert ready(model, layer=2).recover(noisy(model, ids, 0.01)).guesses[:, 0].tolist() == ids


def test_exact_search_says_how_long_it_takes(tiny_model, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("osnip_bench"), "propagate", True)
    traffic = [noisy(tiny_model, [40, 41, 42], scale) for scale in (0, 1)]
    with caplog.at_level(logging.INFO, "osnip_bench.attacks.vocab_match"):
        attack = ready(tiny_model, traffic, layer=1, search="exact")
    assert "for all 3 positions" in caplog.text
    assert attack.prompts_at_once() == 1


def test_a_model_that_ignores_the_mask_is_refused(tiny_model, monkeypatch):
    states = tiny_model.network.states
    monkeypatch.setattr(tiny_model.network, "states", lambda embeddings, layer, **_: states(embeddings, layer))
    with pytest.raises(NotApplicable, match="cannot share a prefix"):
        ready(tiny_model, layer=1)


@pytest.mark.parametrize(
    ("defense", "attack", "flagged"),
    [
        ("gaussian:scale=0.1", "layer=3", True),
        ("gaussian:scale=0.1", "layer=3,audit=1", True),  # too few positions to show anything
        ("gaussian:scale=0.1", "layer=3,audit=99", False),
        ("gaussian:scale=0.1", "layer=3,search=exact", False),
        ("gaussian:scale=0.1", "layer=1", False),
        (Words(how="upper"), "layer=3", False),
        ("split:layer=2,noise=0.2", "layer=1", True),
        ("split:layer=2", "layer=1", False),
    ],
)
def test_a_fast_search_is_flagged_unless_it_is_shown_to_agree(tiny_model, defense, attack, flagged):
    control, record = run(defense, f"vocab-match:{attack}", model=tiny_model, limit=3, out=None)
    assert ("shortlist" in [flag.name for flag in record.flags]) == flagged
    assert not control.flags


def test_an_audit_that_falls_short_is_flagged_at_any_layer(tiny_model, monkeypatch):
    for name in ("FROM_LAYER", "FROM_FIRST_LAYER", "FREQUENT"):
        monkeypatch.setattr(matching, name, 4)
    record = run("gaussian:cosine=0", "vocab-match:layer=3,audit=99", model=tiny_model, limit=3, out=None)[-1]
    assert record.metrics["audit"].n >= 40
    assert any(f"at {record.value('audit'):.0%} of" in flag.message for flag in record.flags)
