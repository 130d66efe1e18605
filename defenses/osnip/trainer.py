"""The training loop: steps, validation, resuming, and the checkpoint at the end.

Every process holds the same state. The main one keeps the clock, validates, and reads and writes the files.
"""

import json
import logging
import math
import time
from collections import defaultdict
from statistics import fmean

import torch

from osnip_bench import (
    InputError,
    PluginError,
    TrainingJob,
    deferred_interrupts,
    load_tensors,
    progress_bar,
    seeded_generator,
    write_text,
)

from .batches import Stream, draw_keys, draw_public
from .checkpoint import Checkpoint, locate, log_path
from .encryptor import Encryptor
from .objective import Objective
from .recipe import Recipe
from .state import State

VALIDATIONS = 40
VALIDATION_TOKENS = 3072
LEAST_STEPS_BETWEEN_VALIDATIONS = 10
VALIDATION_SHARE = 0.1  # of a budget in minutes, at most
WARM_UP_STEPS = 20
HELD_OUT = ("kl", "ppl_ratio", "abs_cos", "key_distance", "top10")
log = logging.getLogger(__name__)


def learning_rate(peak: float, step: int, spent: float) -> float:
    return peak * min(1.0, (step + 1) / WARM_UP_STEPS) * (0.01 + 0.99 * (1 + math.cos(math.pi * spent)) / 2)


class Trainer:
    def __init__(self, job: TrainingJob) -> None:
        self.job, self.group = job, job.team
        self.recipe: Recipe = job.options
        self.state_path = job.state_path
        resuming = self.group.is_main and self.state_path.exists() and not job.force
        model, recipe = job.model, self.recipe
        if recipe.tokens + len(model.tokenizer.prefix) > model.context_length:
            raise InputError(f"tokens={recipe.tokens} is more than the {model.context_length} that {model.name} takes.")

        length = model.table.norm(dim=1).mean().item() if recipe.norm == "constant" else None
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(int(seeded_generator("weights", job.seed).integers(2**32)))
            encryptor = Encryptor(model.table.shape[1], recipe.hidden, recipe.keyed, length).to(model.device)
        self.prompt_hashes = set(job.text.prompt_hashes)
        if recipe.start:
            self._go_on_from(recipe.start, encryptor)
        identity = {"model": model.fingerprint, "text": job.text.description["content"], "seed": job.seed}
        identity["budget"] = [job.budget.steps, job.budget.minutes]  # the schedules follow it
        optimizer = torch.optim.AdamW(encryptor.parameters(), weight_decay=0.0)
        self.state = State(encryptor, optimizer, identity | recipe.decisive())
        stored = load_tensors(self.state_path) if resuming else None
        with deferred_interrupts():
            if any(other != self.state.identity for other in self.group.gather(self.state.identity)):
                raise InputError("The processes differ in their model, text or options. Give every machine the same.")
            stored = self.group.share(stored)
        if stored:
            self.state.restore(self.state_path, *stored)
            log.info("Resuming at step %d.", self.state.step)

        self.objective = Objective(model, encryptor, recipe, self.group)
        self.stream = Stream(job.text.train, model.tokenizer, recipe.tokens)
        held_out, generator = Stream(job.text.validation, model.tokenizer, recipe.tokens), seeded_generator("held out")
        count = max(1, min(VALIDATION_TOKENS, len(held_out.ids)) // recipe.tokens)
        ids, keys = held_out.sample(count, generator), draw_keys(count, generator)
        self.validation = ids, keys, draw_public(ids.shape, recipe.openings, generator)
        self.validation_seconds = 0.0
        self.recent: dict[str, list[float]] = defaultdict(list)

    @property
    def spent(self) -> float:
        return self.job.budget.spent(self.state.step, self.state.seconds)

    def run(self) -> dict[str, float]:
        state = self.state
        if self.group.size > 1:
            log.info("%d processes share each batch of %d.", self.group.size, self.recipe.batch)
        started = time.monotonic() - state.seconds
        try:
            with progress_bar("Training", 1.0, self.spent) as advance:
                while self.spent < 1:
                    with deferred_interrupts():
                        before = self.spent
                        self._step()
                        state.seconds = self.group.gather(time.monotonic() - started)[0]
                        if self._validation_is_due():
                            self._validate()
                        advance(self.spent - before)
            if not state.log or state.log[-1]["step"] < state.step:
                with deferred_interrupts():
                    self._validate()
        except KeyboardInterrupt:
            if self.group.is_main:
                with deferred_interrupts():
                    state.save(self.state_path)
            command = "The same command without --force" if self.job.force else "The same command"
            log.warning("Stopped at step %d. %s resumes from %s.", state.step, command, self.state_path)
            raise
        return self._finish() if self.group.is_main else {}

    def _go_on_from(self, name: str, encryptor: Encryptor) -> None:
        earlier = Checkpoint.load(locate(name))
        earlier.require_fit(self.job.model, name)
        if any(earlier.encryptor.shape[part] != encryptor.shape[part] for part in ("hidden", "keyed")):
            raise InputError(f"start={name} has the shape {earlier.encryptor.shape}. Give the same hidden and keyed.")
        encryptor.load_state_dict(earlier.encryptor.state_dict())
        self.prompt_hashes.update(earlier.prompt_hashes.tolist())

    def _step(self) -> None:
        state = self.state
        generator = seeded_generator("batch", self.job.seed, state.step)
        ids = self.stream.sample(self.recipe.batch or 1, generator)
        parts = self.objective.loss(ids, state.step, self.spent, generator)
        if not torch.nn.utils.clip_grad_norm_(state.encryptor.parameters(), 1.0).isfinite():
            raise PluginError(
                f"Training diverged at step {state.step}: the gradient is not finite. Lower learning_rate, or try "
                "--dtype float32."
            )
        for group in state.optimizer.param_groups:
            group["lr"] = learning_rate(self.recipe.learning_rate, state.step, self.spent)
        state.optimizer.step()
        state.step += 1
        for name, value in parts.items():
            self.recent[name].append(value)

    def _validation_is_due(self) -> bool:
        last = self.state.log[-1] if self.state.log else {"step": 0, "seconds": 0.0}
        if self.state.step - last["step"] < LEAST_STEPS_BETWEEN_VALIDATIONS:
            return False
        if (
            self.job.budget.minutes
            and self.state.seconds - last["seconds"] < self.validation_seconds / VALIDATION_SHARE
        ):
            return False
        return self.spent - self.job.budget.spent(int(last["step"]), last["seconds"]) >= 1 / VALIDATIONS

    def _validate(self) -> None:
        """Add a row to the log: the mean training losses since the last one, and the figures on held-out text."""
        state = self.state
        row = {"step": state.step, "seconds": state.seconds} | {name: fmean(seen) for name, seen in self.recent.items()}
        started = time.monotonic()
        figures = self.objective.validate(*self.validation) if self.group.is_main else {}
        figures, self.validation_seconds = self.group.gather((figures, time.monotonic() - started))[0]
        row |= figures
        if broken := [name for name, value in row.items() if not math.isfinite(value)]:
            raise PluginError(
                f"Validation at step {state.step} gave no finite {', '.join(broken)}. Try --dtype float32."
            )
        self.recent.clear()
        state.note({name: round(value, 6) for name, value in row.items()}, self.recipe.cosine_target)
        if not self.group.is_main:
            return
        state.save(self.state_path)
        write_text(log_path(self.job.out), "".join(f"{json.dumps(line)}\n" for line in state.log))
        log.info(
            "Step %d (%.0f%%): KL %.3f, abs cos %.3f, key distance %.2f, KNN top-10 %.1f%%",
            *(state.step, 100 * self.spent, row["kl"], row["abs_cos"], row["key_distance"], 100 * row["top10"]),
        )
        shut = [line.get("gate", 1.0) < 0.01 for line in state.log if line["step"] > self.recipe.ramp]
        if shut[-3:] == [True] * 3 and shut[-4:] != [True] * 4:
            log.warning(
                "The gate stays shut: the KL is above gate_high=%g, so the privacy loss is off. Raise gate_high.",
                self.recipe.gate_high,
            )

    def _finish(self) -> dict[str, float]:
        job, state, recipe = self.job, self.state, self.recipe
        held_out = {name: state.best[name] for name in HELD_OUT}
        missed = []
        if held_out["abs_cos"] > recipe.cosine_target:
            missed.append(f"its mean abs cosine is {held_out['abs_cos']:.2f}, against epsilon={recipe.epsilon:g}")
            if recipe.recipe == "paper" and fmean(line.get("gate", 1.0) for line in state.log) < 0.1:
                missed[-1] += ", and the gate stayed nearly shut (raise gate_high, or train past the ramp)"
        if recipe.diversity and held_out["key_distance"] < 0.9 * recipe.margin:
            missed.append(f"two keys lie {held_out['key_distance']:.2f} apart, against margin={recipe.margin:g}")
        for target in missed:
            log.warning("The encryptor missed a target: %s.", target)
        device = job.model.device
        facts = {
            "model": {"name": job.model.name, "revision": job.model.revision, "fingerprint": job.model.fingerprint},
            "encryptor": state.encryptor.shape,
            "recipe": recipe.options(),
            "data": job.text.description,
            "training": {
                "steps": state.step,
                "kept_step": state.best["step"],
                "seconds": round(state.seconds),
                "seed": job.seed,
                "device": torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
                "dtype": str(job.model.dtype).removeprefix("torch."),
                "mixed_precision": self.group.mixed_precision,
                "processes": self.group.size,
            },
            "held_out": held_out,
            "missed_targets": missed,
        }
        state.encryptor.load_state_dict(state.best_weights)
        Checkpoint(state.encryptor, facts, torch.tensor(sorted(self.prompt_hashes))).save(job.out)
        self.state_path.unlink(missing_ok=True)
        return held_out
