"""Accumulation, checkpointing, mixed precision and running out of memory change a step's cost, and not its result."""

import numpy as np
import pytest
import tiny
import torch
from torch.testing import assert_close

from osnip_bench import FrozenModel, Model, PluginError, Team
from osnip_bench.defenses.osnip import losses
from osnip_bench.defenses.osnip.batches import draw_keys, draw_public
from osnip_bench.defenses.osnip.encryptor import Encryptor
from osnip_bench.defenses.osnip.objective import Objective
from osnip_bench.defenses.osnip.recipe import Recipe
from osnip_bench.training import frozen

IDS = torch.from_numpy(np.random.default_rng(0).integers(500, size=(7, 9)))


def objective(model, team=None, **options):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        encryptor = Encryptor(tiny.WIDTH, 16).to(model.device)
    usual = {"recipe": "paper", "batch": 7, "tokens": 9, "ramp": 1, "gate_low": 0, "gate_high": 0.2, "blocks": 2}
    return Objective(FrozenModel(model, team and team.mixed_precision), encryptor, Recipe(**usual | options), team)


def step(objective):
    parts = objective.loss(IDS, 0, 0.5, np.random.default_rng(0))
    return parts, torch.cat([weight.grad.flatten() for weight in objective.encryptor.parameters()]).cpu()


def validate(objective):
    generator = np.random.default_rng(0)
    return objective.validate(IDS, draw_keys(len(IDS), generator), draw_public(IDS.shape, 0.5, generator))


def assert_same_step(first, second):
    assert first[0] == pytest.approx(second[0], rel=1e-3)
    assert_close(first[1], second[1], rtol=1e-3, atol=1e-5)


def saved_for_backward(work):
    shapes = []
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: shapes.append(tensor.shape) or tensor, lambda x: x):
        work()
    return shapes


def test_the_gradient_is_that_of_the_plain_loss(tiny_model):
    subject, generator = objective(tiny_model, accumulation=3), np.random.default_rng(0)
    parts, gradient = step(subject)
    h, z, other = subject._encrypt(IDS, draw_keys(len(IDS), generator))
    sent = torch.where(draw_public(IDS.shape, 0.5, generator)[..., None], h, z)
    log_p, log_q = (tiny_model.network.logits(subject._states(x, False)).log_softmax(-1) for x in (h, sent))
    kl = (log_p.exp() * (log_p - log_q)).sum(-1).mean()
    gate = 1 - kl.item() / 0.2
    loss = kl + gate * (2 * losses.privacy_loss(h, z, 0.15) + losses.diversity_loss(h, z, other, 0.3))
    expected = torch.cat([each.flatten() for each in torch.autograd.grad(loss, list(subject.encryptor.parameters()))])
    assert 0.05 < gate < 0.95
    assert (parts["loss"], parts["gate"]) == pytest.approx((loss.item(), gate), rel=1e-4)
    assert_close(gradient, expected, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("recipe", ["paper", "fast"])
@pytest.mark.parametrize("architecture", tiny.ARCHITECTURES)
def test_checkpointing_and_accumulation_give_the_same_step(tiny_folders, architecture, recipe):
    model = Model(tiny_folders(architecture), "cpu", "float32")
    lean = objective(model, recipe=recipe, accumulation=3, checkpointing=True)
    assert_same_step(step(lean), step(objective(model, recipe=recipe)))
    assert not any("forward" in vars(block) or block.training for block in model.network.blocks)


@pytest.mark.parametrize("checkpointing", [False, True])
def test_checkpointing_keeps_nothing_from_inside_a_block(tiny_model, checkpointing):
    subject = objective(tiny_model, checkpointing=checkpointing)
    inner = [shape for shape in saved_for_backward(lambda: step(subject)) if shape == (7, 10, 2 * tiny.WIDTH)]
    assert bool(inner) != checkpointing


@pytest.mark.parametrize(("team", "options"), [(Team(accumulation=3), {}), (Team(accumulation=7), {"accumulation": 3})])
def test_accumulation_comes_from_the_recipe_or_else_the_launcher(tiny_model, team, options):
    sizes = []
    with tiny_model.network.blocks[0].register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0]))):
        step(objective(tiny_model, team, **options))
    assert sizes == [3, 3, 3, 3, 1, 1]


def test_logits_exist_for_a_few_positions_at_a_time(tiny_model, monkeypatch):
    whole = objective(tiny_model)
    expected, vocabulary = (step(whole), validate(whole)), len(tiny_model.table)
    monkeypatch.setattr(frozen, "LOGITS_AT_ONCE", 4 * vocabulary)  # less than one sequence
    subject, positions, held, peaks = objective(tiny_model), [], [], []

    class Saved:
        """Counts positions for as long as autograd holds their logits."""

        def __init__(self, tensor):
            self.tensor = tensor.detach()
            is_logits = tensor.requires_grad and tensor.shape[-1:] == (vocabulary,)
            self.positions = tensor.numel() // vocabulary if is_logits else 0
            held.append(self.positions)
            peaks.append(sum(held))

        def __del__(self):
            held.remove(self.positions)

    head = tiny_model.network.hf.get_output_embeddings()
    with (
        head.register_forward_hook(lambda _, __, logits: positions.append(logits.numel() // vocabulary)),
        torch.autograd.graph.saved_tensors_hooks(Saved, lambda saved: saved.tensor),
    ):
        assert_same_step(step(subject), expected[0])
        assert validate(subject) == pytest.approx(expected[1], rel=1e-4)
    assert (max(positions), sum(positions)) == (4, 4 * IDS.numel())
    assert 0 < max(peaks) <= 2 * 4


@pytest.mark.parametrize("place", ["forward", "backward", "encryptor"])
def test_out_of_memory_halves_the_micro_batch(tiny_model, caplog, place):
    subject = objective(tiny_model)
    expected = step(subject), validate(subject)

    def refuse(tensor):
        if len(tensor) > 2:
            raise torch.OutOfMemoryError

    def watch(_, __, output):
        if place == "forward":
            refuse(output)
        elif output.requires_grad:
            output.register_hook(refuse)

    module = subject.encryptor.w1 if place == "encryptor" else tiny_model.network.blocks[1].mlp
    with module.register_forward_hook(watch):
        assert_same_step(step(subject), expected[0])
        assert validate(subject) == pytest.approx(expected[1], rel=1e-4)
    assert "Training ran out of memory on a batch of 7" in caplog.text
    assert subject.steps.map(lambda rows: rows.stop - rows.start, 3, 7) == [1, 1, 1]


@pytest.mark.parametrize(
    ("error", "raised", "message"),
    [(torch.OutOfMemoryError(), PluginError, "checkpointing=true"), (RuntimeError("other"), RuntimeError, "other")],
)
def test_what_halving_cannot_mend_fails(tiny_model, error, raised, message):
    def fail(*_):
        raise error

    with tiny_model.network.blocks[0].register_forward_hook(fail), pytest.raises(raised, match=message):
        step(objective(tiny_model))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("loaded_in_float32", [False, True])
@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_mixed_precision_lowers_the_model_alone(tiny_model, tiny_folder, precision, loaded_in_float32, device):
    model, seen = Model(tiny_folder, device, "float32" if loaded_in_float32 else precision), set()
    subject = objective(model, Team(mixed_precision=precision), checkpointing=True, privacy_weight=0, diversity=False)
    with model.network.blocks[0].mlp.register_forward_hook(lambda _, __, output: seen.add(output.dtype)):
        gradient = step(subject)[1]
    expected = step(objective(tiny_model, privacy_weight=0, diversity=False))[1]
    assert (seen, gradient.dtype) == ({getattr(torch, precision)}, torch.float32)
    assert (gradient - expected).norm() < 0.25 * expected.norm()


def test_loss_scaling_saves_small_gradients_and_backs_off_from_overflow(tiny_folder):
    model = Model(tiny_folder, "cpu", "float16")
    subject, source = objective(model, Team(mixed_precision="float16")), torch.ones(1, requires_grad=True)

    def slope(factor):
        return subject.scale.gradient(lambda _: source.half().float().sum() * factor, source)[1].item()

    assert slope(2.0**-30) == 2.0**-30
    assert (slope(8.0), subject.scale.value) == (8, 2**12)
