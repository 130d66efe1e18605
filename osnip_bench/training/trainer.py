"""The training loop: steps, validation, resuming, and the checkpoint at the end.

Every process holds the same state. The main one keeps the clock, validates, and reads and writes the files.
"""

import json
import logging
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from statistics import fmean
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .._internal.errors import InputError, PluginError
from .._internal.interrupts import deferred_interrupts
from .._internal.memory import Halving
from .._internal.progress import progress_bar
from .._internal.storage import write_text
from .._internal.tensor_files import load_tensors
from ..keys import seeded_generator
from ..plugins.training_job import TrainingJob
from .batches import Batch, Stream, with_random_tokens
from .checkpoint import Checkpoint, log_path
from .frozen import FrozenModel
from .options import LEARNING_RATE, NARROW, TUNED_WIDTH, TrainingOptions
from .state import State

VALIDATION_TOKENS = 3072
LONG_TOKENS, LONG_TEXTS = 512, 32
RUINED = 2.0  # times the model's own perplexity
LEAST_STEPS_BETWEEN_VALIDATIONS = 10
VALIDATION_SHARE = 0.1  # of a budget in minutes, at most
WARM_UP_STEPS = 20
MEMORY_OPTIONS = ("accumulation", "checkpointing")  # they only trade memory for time, so a resumption may change them
LESS_MEMORY = "Lower tokens, or make the module smaller."
log = logging.getLogger(__name__)


def learning_rate(peak: float, step: int, spent: float) -> float:
    return peak * min(1.0, (step + 1) / WARM_UP_STEPS) * (0.01 + 0.99 * (1 + math.cos(math.pi * spent)) / 2)


@contextmanager
def _seeded(generator: np.random.Generator) -> Iterator[None]:
    """Torch's own draws on the CPU follow from `generator` inside, and are left as they were."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(generator.integers(2**32)))
        yield


class Trainer:
    """Trains `build(**shape)`, a module, for a defense's `fit`. Subclass it, write `loss`, and call `run`.

    The checkpoint records `shape`, so its values must be ones that JSON holds.
    """

    held_out: tuple[str, ...] = ("kl", "ppl_ratio", "abs_cos", "top1", "top10")
    """The figures of `validate` that the checkpoint records and `train` prints."""

    def __init__(self, job: TrainingJob, build: Callable[..., nn.Module], /, **shape: Any) -> None:
        self.job, self.team, self.options, self.shape = job, job.team, job.options, shape
        model, left_out = job.model, type(job.options).model_fields.keys() - job.options.model_fields_set
        if (width := model.table.shape[1]) > NARROW:
            suited = {name: value for name, value in self.wide_defaults(width).items() if name in left_out}
            self.options = job.options.model_copy(update=suited)
            if suited:
                log.info("For a width of %d: %s.", width, ", ".join(f"{name}={suited[name]:g}" for name in suited))
        self.settings = settings = TrainingOptions.among(self.options)
        if settings.tokens + len(model.tokenizer.prefix) > model.context_length:
            raise InputError(
                f"tokens={settings.tokens} is more than the {model.context_length} that {model.name} takes."
            )
        with _seeded(seeded_generator("weights", job.seed)):
            self.module: Any = build(**shape).to(model.device)
        self.model = FrozenModel(model, self.team.mixed_precision)
        self.prompt_hashes = set(job.text.prompt_hashes)
        self._earlier: list[Checkpoint] = []
        self.recipe = {"tokens": settings.tokens, "openings": settings.openings} | self.options.options()
        identity = {"model": model.fingerprint, "text": job.text.description["content"], "seed": job.seed}
        identity["budget"] = [job.budget.steps, job.budget.minutes]  # the schedules follow it
        identity |= {name: value for name, value in self.recipe.items() if name not in MEMORY_OPTIONS}
        identity["module"] = json.loads(json.dumps(shape))
        optimizer = torch.optim.AdamW(self.module.parameters(), weight_decay=0.0, fused=model.device.type == "cpu")
        self.state = State(self.module, optimizer, identity)
        self.stream = Stream(job.text.train, model.tokenizer, settings.tokens)
        self.validation_stream = Stream(job.text.validation, model.tokenizer, settings.tokens)
        self.validation_seconds = 0.0
        self.recent: dict[str, list[float]] = defaultdict(list)
        self._steps, self._validations = Halving("Training", LESS_MEMORY), Halving("Validation", LESS_MEMORY)

    @property
    def spent(self) -> float:
        """The share of the budget that is gone, from 0 to 1."""
        return self.job.budget.spent(self.state.step, self.state.seconds)

    def inherit(self, earlier: Checkpoint) -> None:
        """Count the text of a checkpoint that this training goes on from as its own, in the check for overlap."""
        self._earlier.append(earlier)

    def wide_defaults(self, width: int) -> dict[str, float]:
        """What replaces the options that the user left out, on a model wider than 768.

        Adam moves each weight by about the rate, and so each output by the rate times the width.
        """
        is_ours = getattr(self.options, "learning_rate", None) == LEARNING_RATE
        return {"learning_rate": float(f"{LEARNING_RATE * TUNED_WIDTH / width:.2g}")} if is_ours else {}

    def send(self, batch: Batch) -> Tensor:
        """What the defense would send in place of `batch.embeddings`."""
        return self.module(batch.embeddings)

    def loss(self, batch: Batch) -> Mapping[str, Tensor]:
        """Means over the batch, by name. The one named `loss` is minimised, and all are logged."""
        raise PluginError(f"{type(self).__name__} must define `loss(self, batch)`.")

    def decay(self) -> float:
        """How far the learning rate has fallen along its cosine, from 0 to 1."""
        return self.spent

    def rank(self, row: dict[str, float]) -> Any:
        """Of the rows of the log, the one with the lowest rank is kept. By default, the last."""
        return -row["step"]

    def missed_targets(self, figures: dict[str, float]) -> list[str]:
        """What the kept state fails to reach, each as a phrase. `Checkpoint.flags` repeats them."""
        return []

    def report(self, row: dict[str, float]) -> None:
        """Tell the user of a new row of the log."""
        figures = ", ".join(f"{name} {row[name]:.3f}" for name in self.held_out)
        log.info("Step %d (%.0f%%): %s", row["step"], 100 * self.spent, figures)

    def backward(self, ids: Tensor, generator: np.random.Generator) -> dict[str, float]:
        """Leave the gradient for sequences `[batch, tokens]` in the module's `grad`, and return the losses to log.

        Each process draws for the whole batch, and works on its own rows.
        """
        settings, team = self.settings, self.team
        ids = with_random_tokens(ids, settings.random_tokens, len(self.model.table), generator)
        batch = Batch.draw(ids, self.model.table, settings.openings, generator)
        weights = [weight for weight in self.module.parameters() if weight.requires_grad]

        def through(rows: slice) -> tuple[tuple[Tensor, ...], dict[str, float]]:
            losses, share = self.loss(batch[rows]), len(ids[rows]) / len(ids)
            if not isinstance(losses, Mapping) or "loss" not in losses or any(x.dim() for x in losses.values()):
                raise PluginError(f"{type(self).__name__}.loss must return a dict of scalar tensors, one named 'loss'.")
            gradients = torch.autograd.grad(share * losses["loss"], weights, materialize_grads=True)
            return gradients, {name: share * value.item() for name, value in losses.items()}

        own = range(len(ids) * team.rank // team.size, len(ids) * (team.rank + 1) // team.size)
        at_once = math.ceil(len(own) / (settings.accumulation or team.accumulation))
        totals, parts = [torch.zeros_like(weight) for weight in weights], []
        with _seeded(generator):
            for gradients, values in self._steps.each(through, own, at_once):
                parts.append(values)
                for total, gradient in zip(totals, gradients, strict=True):
                    total.add_(gradient)
        team.add_up(totals)
        for weight, total in zip(weights, totals, strict=True):
            weight.grad = total
        parts = [part for process in team.gather(parts) for part in process]
        return {name: sum(part[name] for part in parts) for name in parts[0]}

    def validation_text(self) -> tuple[Tensor, np.random.Generator]:
        """Held-out sequences `[count, tokens]`, and a generator for whatever else is drawn. Neither ever changes."""
        stream, generator = self.validation_stream, seeded_generator("held out")
        affordable = VALIDATION_TOKENS * NARROW // max(NARROW, self.model.table.shape[1])  # or it takes minutes
        on_cpu = self.model.table.device.type == "cpu"
        tokens = min(self.settings.validation_tokens or (affordable if on_cpu else VALIDATION_TOKENS), len(stream.ids))
        return stream.sample(max(1, tokens // stream.tokens), generator), generator

    def validate(self) -> dict[str, float]:
        """The figures of `send` on held-out text."""
        model, (ids, generator) = self.model, self.validation_text()

        def figures(batch: Batch) -> dict[str, Tensor]:
            z = self.send(batch)
            return model.figures(batch.ids, z, *(model.states(x, batch.opening) for x in (batch.embeddings, z)))

        def in_parts(batch: Batch) -> list[dict[str, Tensor]]:
            size = model.sequences_at_once(ids.shape[1])
            return self._validations.map(lambda rows: figures(batch[rows]), len(batch.ids), size)

        batches = [Batch.draw(some, model.table, self.settings.openings, generator) for some in ids.split(4)]
        with _seeded(generator):
            return model.means([part for batch in batches for part in in_parts(batch)])

    def run(self) -> dict[str, float]:
        """Train until the budget is spent, write the checkpoint and the log, and return the held-out figures."""
        state = self.state
        self._resume()
        if self.team.size > 1:
            log.info("%d processes share each batch of %d.", self.team.size, self.settings.batch)
        started = time.monotonic() - state.seconds
        try:
            with progress_bar("Training", 1.0, self.spent) as advance:
                while self.spent < 1:
                    with deferred_interrupts():
                        before = self.spent
                        self._step()
                        state.seconds = self.team.gather(time.monotonic() - started)[0]
                        if self._validation_is_due():
                            self._validate()
                        advance(self.spent - before)
            if not state.log or state.log[-1]["step"] < state.step:
                with deferred_interrupts():
                    self._validate()
        except KeyboardInterrupt:
            if self.team.is_main:
                with deferred_interrupts():
                    state.save(self.job.state_path)
            command = "The same command without --force" if self.job.force else "The same command"
            log.warning("Stopped at step %d. %s resumes from %s.", state.step, command, self.job.state_path)
            raise
        return self._finish() if self.team.is_main else {}

    def _resume(self) -> None:
        path = self.job.state_path
        stored = load_tensors(path) if self.team.is_main and path.exists() and not self.job.force else None
        with deferred_interrupts():
            if any(other != self.state.identity for other in self.team.gather(self.state.identity)):
                raise InputError("The processes differ in their model, text or options. Give every machine the same.")
            stored = self.team.share(stored)
        if stored:
            self.state.restore(path, *stored)
            log.info("Resuming at step %d.", self.state.step)

    def _step(self) -> None:
        state = self.state
        generator = seeded_generator("batch", self.job.seed, state.step)
        ids = self.stream.sample(self.settings.batch, generator)
        parts = self.backward(ids, generator)
        if not torch.nn.utils.clip_grad_norm_(self.module.parameters(), 1.0).isfinite():
            raise PluginError(
                f"Training diverged at step {state.step}: the gradient is not finite. Lower learning_rate, or try "
                "--dtype float32."
            )
        for group in state.optimizer.param_groups:
            group["lr"] = learning_rate(self.settings.learning_rate, state.step, self.decay())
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
        return self.spent - self.job.budget.spent(int(last["step"]), last["seconds"]) >= 1 / self.settings.validations

    def _validate(self) -> None:
        """Add a row to the log: the mean training losses since the last one, and the figures on held-out text."""
        state = self.state
        row = {"step": state.step, "seconds": state.seconds} | {name: fmean(seen) for name, seen in self.recent.items()}
        started = time.monotonic()
        self.module.eval()
        with torch.no_grad():
            figures = self.validate() if self.team.is_main else {}
        self.module.train()
        figures, self.validation_seconds = self.team.gather((figures, time.monotonic() - started))[0]
        row |= figures
        if broken := [name for name, value in row.items() if not math.isfinite(value)]:
            raise PluginError(
                f"Validation at step {state.step} gave no finite {', '.join(broken)}. Try --dtype float32."
            )
        self.recent.clear()
        state.note({name: round(value, 6) for name, value in row.items()}, self.rank)
        if not self.team.is_main:
            return
        state.save(self.job.state_path)
        write_text(log_path(self.job.out), "".join(f"{json.dumps(line)}\n" for line in state.log))
        self.report(row)

    def _validate_on_long_text(self) -> dict[str, float]:
        """Return the kept weights' KL and perplexity ratio on long sequences of the longest held-out texts.

        Short instructions flatter a module: prose has more rare tokens, which it has learnt least.
        """
        model = self.job.model
        longest = sorted(self.job.text.validation, key=len)[-LONG_TEXTS:]
        stream = self.validation_stream = Stream(longest, model.tokenizer, tokens=1)
        stream.tokens = min(LONG_TOKENS, model.context_length - len(model.tokenizer.prefix), len(stream.ids))
        self.module.load_state_dict(self.state.best_weights)
        self.module.eval()
        with torch.no_grad():
            figures = self.validate()
        return {f"long_{name}": round(figures[name], 6) for name in ("kl", "ppl_ratio") if name in figures}

    def _finish(self) -> dict[str, float]:
        job, state = self.job, self.state
        held_out = {name: state.best[name] for name in self.held_out} | self._validate_on_long_text()
        missed = list(self.missed_targets(held_out))
        if (ratio := max(state.best.get("ppl_ratio", 1.0), held_out.get("long_ppl_ratio", 1.0))) > RUINED:
            missed.insert(
                0,
                f"it ruins the model, whose perplexity on held-out text is {ratio:,.1f} times its own "
                "(train for longer, or lower learning_rate)",
            )
        for target in missed:
            log.warning("The encryptor missed a target: %s.", target)
        device = job.model.device
        facts = {
            "model": {"name": job.model.name, "revision": job.model.revision, "fingerprint": job.model.fingerprint},
            "encryptor": self.shape,
            "recipe": self.recipe,
            "data": job.text.description,
            "training": {
                "steps": state.step,
                "kept_step": state.best["step"],
                "seconds": round(state.seconds),
                "seed": job.seed,
                "device": torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
                "dtype": str(job.model.dtype).removeprefix("torch."),
                "mixed_precision": self.team.mixed_precision,
                "processes": self.team.size,
            },
            "held_out": held_out,
            "missed_targets": missed,
        }
        self._checkpoint(facts).save()
        job.state_path.unlink(missing_ok=True)
        return held_out

    def _checkpoint(self, facts: dict[str, Any]) -> Checkpoint:
        alone = Checkpoint(self.job.out, self.state.best_weights, facts, torch.tensor(sorted(self.prompt_hashes)))
        parts = [alone, *self._earlier]
        return replace(
            alone,
            facts=facts | {"data": facts["data"] | {"private": any(part.is_private for part in parts)}},
            prompt_hashes=torch.cat([part.prompt_hashes for part in parts]).unique(),
            has_all_hashes=all(part.has_all_hashes for part in parts),
        )
