"""What dp-mlm and dp-prompt share: the mechanism, its options, and the errors of a second model."""

import numpy as np
import pytest
import tiny_rewriters
import torch

from osnip_bench import Context, InputError, Key, Model
from osnip_bench.defenses.dp_mlm import DpMlm
from osnip_bench.defenses.dp_prompt import DpPrompt
from osnip_bench.plugins.base import attach

BOTH = pytest.mark.parametrize("kind", [DpMlm, DpPrompt])


def test_the_default_temperatures():
    assert DpMlm().temperature == pytest.approx(0.390282)
    assert DpPrompt().temperature == pytest.approx(0.534206)


def test_draws_follow_the_softmax_of_the_clipped_logits():
    defense, generator = DpMlm(low=0, high=2, epsilon=2), np.random.default_rng(0)
    logits, barred = torch.tensor([-9.0, 1, 2, 50, 50]), np.array([False] * 4 + [True])
    draws = [defense.draw(logits, barred, generator, lambda: logits) for _ in range(8000)]
    # At the temperature 2, the weights are 1, e^0.5, e and e.
    assert np.bincount(draws, minlength=5) / 8000 == pytest.approx([0.1237, 0.2039, 0.3362, 0.3362, 0], abs=0.015)
    assert 4 not in draws


def test_a_batch_s_rounding_decides_no_draw():
    defense, barred, alone = DpMlm(epsilon=1e9), np.zeros(3, bool), torch.tensor([1.0, 1.00002, 0])
    for logits in ([1.00003, 1, 0], [1, 1.00003, 0]):
        assert defense.draw(torch.tensor(logits), barred, np.random.default_rng(0), lambda: alone) == 1
    assert defense.draw(torch.tensor([2.0, 1, 0]), barred, np.random.default_rng(0), pytest.fail) == 0


def test_damaged_logits_are_an_error():
    logits = torch.tensor([1.0, torch.nan])
    with pytest.raises(InputError, match="NaN or infinite logits"):
        DpMlm().draw(logits, np.zeros(2, bool), Key.derive(0).generator(), lambda: logits)


@BOTH
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"epsilon": 0}, "epsilon=0 is refused"),
        ({"epsilon": 1e-308}, "its temperature is out of range"),
        ({"low": 3, "high": 3}, "low=3 is refused: it must be less than high=3"),
        ({"high": float("inf")}, "high=inf is refused"),
    ],
)
def test_bad_options_are_refused(kind, options, message):
    with pytest.raises(InputError, match=message):
        kind(**options)


@BOTH
def test_a_missing_model_or_one_of_another_type_is_named(kind, tiny_folder, tmp_path):
    with pytest.raises(InputError, match="There is no model folder"):
        kind(local_model=str(tmp_path / "absent")).fingerprint()
    with pytest.raises(InputError, match=f"is of type .*such as {kind().local_model}"):
        attach(kind(local_model=str(tiny_folder)), Context(Model(tiny_folder, "cpu")))


def test_the_fingerprint_follows_the_model_s_files(tmp_path):
    defense = DpMlm(local_model=str(tiny_rewriters.build_roberta(tmp_path)))
    before = defense.fingerprint()
    tiny_rewriters.build_t5(tmp_path)
    assert defense.fingerprint() != before
