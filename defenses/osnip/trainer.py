"""OSNIP on the shared training loop."""

import logging
from pathlib import Path
from statistics import fmean

import numpy as np
from torch import Tensor

from osnip_bench import Checkpoint, InputError, Trainer, TrainingJob

from .batches import draw_keys, draw_public
from .encryptor import Encryptor
from .objective import Objective
from .shipped import locate

log = logging.getLogger(__name__)


class OsnipTrainer(Trainer):
    """It takes its own gradient, because the gate on one loss depends on the value of another over all processes."""

    held_out = ("kl", "ppl_ratio", "abs_cos", "key_distance", "top10")

    def __init__(self, job: TrainingJob, shipped: Path) -> None:
        recipe, table = job.options, job.model.table
        length = table.norm(dim=1).mean().item() if recipe.norm == "constant" else None
        super().__init__(job, Encryptor, width=table.shape[1], hidden=recipe.hidden, keyed=recipe.keyed, length=length)
        if recipe.start:
            earlier = Checkpoint.load(locate(recipe.start, shipped, job.model), job.model, "osnip")
            weights, shape = earlier.restore(Encryptor).state_dict(), earlier.facts["encryptor"]
            if (shape["hidden"], shape["keyed"]) != (recipe.hidden, recipe.keyed):
                raise InputError(f"start={recipe.start} has the shape {shape}. Give the same hidden and keyed.")
            self.module.load_state_dict(weights)
            self.inherit(earlier)
        self.objective = Objective(self.model, self.module, self.options, self.team)

    def wide_defaults(self, width: int) -> dict[str, float]:
        """Random vectors lie nearer to a right angle in a wide space, so hiding among them takes a lower cosine.

        A step also costs the square of the width. On a CPU, a polish would get a few dozen steps.
        """
        stricter = {"epsilon": 0.08, "privacy_weight": 2.0, "diversity_weight": 1.0}
        cheaper = {"batch": 8, "blocks": max(1, round(2048 / width))}
        polish = {"polish": 0.0} if self.job.model.device.type == "cpu" else {}
        return super().wide_defaults(width) | stricter | cheaper | polish

    def backward(self, ids: Tensor, generator: np.random.Generator) -> dict[str, float]:
        return self.objective.loss(ids, self.state.step, self.spent, generator)

    def validate(self) -> dict[str, float]:
        ids, generator = self.validation_text()
        keys = draw_keys(len(ids), generator)
        figures = self.objective.validate(ids, keys, draw_public(ids.shape, self.options.openings, generator))
        return {name: figures[name] for name in self.held_out if name in figures}

    def rank(self, row: dict[str, float]) -> tuple[bool, float]:
        """The lowest KL among states that meet the target; failing that, the lowest cosine."""
        missed = row["abs_cos"] > self.options.cosine_target
        return missed, row["abs_cos" if missed else "kl"]

    def report(self, row: dict[str, float]) -> None:
        state = self.state
        log.info(
            "Step %d (%.0f%%): KL %.3f, abs cos %.3f, key distance %.2f, KNN top-10 %.1f%%",
            *(state.step, 100 * self.spent, row["kl"], row["abs_cos"], row["key_distance"], 100 * row["top10"]),
        )
        shut = [line.get("gate", 1.0) < 0.01 for line in state.log if line["step"] > self.options.ramp]
        if shut[-3:] == [True] * 3 and shut[-4:] != [True] * 4:
            log.warning(
                "The gate stays shut: the KL is above gate_high=%g, so the privacy loss is off. Raise gate_high.",
                self.options.gate_high,
            )

    def missed_targets(self, figures: dict[str, float]) -> list[str]:
        state, recipe = self.state, self.options
        missed = []
        if figures["abs_cos"] > recipe.cosine_target:
            missed.append(f"its mean abs cosine is {figures['abs_cos']:.2f}, against epsilon={recipe.epsilon:g}")
            if recipe.recipe == "paper" and fmean(line.get("gate", 1.0) for line in state.log) < 0.1:
                missed[-1] += ", and the gate stayed nearly shut (raise gate_high, or train past the ramp)"
        if recipe.diversity and figures["key_distance"] < 0.9 * recipe.margin:
            missed.append(f"two keys lie {figures['key_distance']:.2f} apart, against margin={recipe.margin:g}")
        return missed
