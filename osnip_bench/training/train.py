"""`train`: finds a defense's `fit`, and hands it the model, the text and a budget."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt, create_model, model_validator

from .._internal.consent import refusal
from .._internal.errors import InputError, PluginError
from .._internal.options import Options
from .._internal.settings import DEFAULT_MODEL, READING_OPTIONS, Precision, TextSettings
from .._internal.team import Team, device_for, precision_for
from ..plugins.training_job import Budget, TrainingJob, state_path_of

log = logging.getLogger(__name__)


class TrainingSettings(TextSettings):
    """The flags of `osnip-bench train`, which are also the keywords of `osnip_bench.train`."""

    model: str | Path = DEFAULT_MODEL
    """The served model: a Hub id, ID@REVISION or a folder."""
    data: str | Path = "paper"
    """The text to learn from: paper (80% Alpaca, 20% ARC and SciQ), a file, or hf:OWNER/NAME."""
    steps: PositiveInt | None = None
    """The budget in steps. With one, training is repeatable."""
    minutes: PositiveFloat | None = None
    """The budget in minutes, over all resumptions (default: 60, if no steps are given)."""
    seed: NonNegativeInt = 42
    """Decides the first weights and every batch."""
    device: str = "auto"
    """auto, cpu, cuda, cuda:N or mps."""
    dtype: Literal["auto", Precision] = "auto"
    """The served model's precision. auto is the fastest that the hardware does natively."""
    force: bool = False
    """Start afresh, in place of an interrupted or finished training at the same path."""
    allow_cleartext: bool = False
    """Let a defense that sends text to another machine learn from your own."""

    @model_validator(mode="after")
    def _one_budget(self) -> Self:
        if self.steps and self.minutes:
            raise ValueError("Give the budget in steps or in minutes, not both")
        return self


def trainee(defense: str) -> tuple[Any, Options]:
    """The defense that an argument names, and its checked options for training."""
    from ..plugins.defense import Defense
    from ..registry import loading
    from ..registry.arguments import parse

    choice, *swept = parse(defense)
    if swept:
        raise InputError(f"`train` makes one file, so it cannot sweep '{choice.name}'. Run it once for each value.")
    kind = loading.find("defense", choice.name)
    if kind.fit is Defense.fit:
        raise InputError(f"The defense '{choice.name}' has nothing to train.")
    # A defense without options for training alone is trained under its ordinary ones.
    separate = kind.training_options is not Options
    required = {name for name, field in kind.model_fields.items() if field.is_required()}
    own = {name: value for name, value in choice.options.items() if not separate or name in required}
    shared = kind.training_options.model_fields
    rest = {name: value for name, value in choice.options.items() if name not in own or name in shared}
    try:
        if "checkpoint" not in required - own.keys():
            return kind(**own), kind.training_options(**rest)
        # Training is what makes that file, so the option is None until then.
        relaxed = create_model(kind.__name__, __base__=kind, checkpoint=(None, None))
        return kind.model_construct(**dict(relaxed(**own))), kind.training_options(**rest)
    except InputError as error:
        raise InputError(f"Training '{choice.name}': {error}") from None


def is_trained(out: Path) -> bool:
    return out.exists() and not state_path_of(out).exists()


def train(defense: str, out: str | Path, *, progress: bool = True, **settings: Any) -> dict[str, float]:
    """Train `defense`, given as `NAME[:option=value,...]`, into the file `out`. Returns its held-out figures.

    Under `accelerate launch`, only the main process returns any.
    """
    from .._internal.progress import showing_progress
    from ..registry.calls import ask, blaming
    from ..registry.loading import name_of

    team, out = Team.launched(), Path(out).expanduser()
    with ExitStack() as held:
        with team.together():
            chosen = TrainingSettings(**settings)
            plugin, options = trainee(defense)
            name = name_of(plugin)
            if chosen.is_private and not chosen.allow_cleartext and ask(plugin, "sends_elsewhere"):
                raise refusal(f"'{name}'", "an address that is not loopback")
            if team.is_main:
                held.enter_context(_claimed(out, chosen.force))
        if team.size > 1 and not plugin.fits_in_parallel:
            if not team.is_main:
                return {}
            log.warning("'%s' trains in one process, so %d of the %d stay idle.", name, team.size - 1, team.size)
            team = Team(mixed_precision=team.mixed_precision, accumulation=team.accumulation)

        from ..data.training_text import load_training_text
        from ..model.served import Model

        with team.together(), showing_progress(progress and team.is_main):
            model = Model(chosen.model, device_for(chosen.device, team), precision_for(chosen.dtype, team))
            reading = {option: value for option in READING_OPTIONS if (value := getattr(chosen, option))}
            text = load_training_text(chosen.data, chosen.data_dir, **reading)
            budget = Budget(steps=chosen.steps) if chosen.steps else Budget(minutes=chosen.minutes or 60)
            with blaming(f"The defense '{name}'", "in fit") if chosen.is_private else nullcontext():
                figures = plugin.fit(TrainingJob(options, model, text, budget, out, chosen.seed, chosen.force, team))
    if not team.is_main:
        return {}
    if not out.exists():
        raise PluginError(f"The `fit` of '{name}' did not write {out}. It must write `job.out`.")
    if not isinstance(figures, Mapping):
        raise PluginError(f"The `fit` of '{name}' wrote {out}, but returned {figures!r}, not a dict of figures.")
    return dict(figures)


@contextmanager
def _claimed(out: Path, force: bool) -> Iterator[None]:
    """Keep other trainings away from `out`. The system frees the lock when its process dies."""
    from filelock import FileLock, Timeout

    from .._internal.storage import require_writable

    if out.is_dir():
        raise InputError(f"--out {out} is a folder. Give the file to write, such as {out / 'encryptor.safetensors'}.")
    require_writable(out.parent)
    path = out.with_name(f".{out.name}.lock")
    lock: Any = nullcontext()
    try:
        lock = FileLock(path).acquire(timeout=0)
    except Timeout:
        raise InputError(f"Another training is writing {out}. Wait for it, or choose another --out.") from None
    except (OSError, NotImplementedError) as error:
        log.warning("Cannot lock %s (%s). Start no other training on it.", out, error)
    with lock:
        try:
            if is_trained(out) and not force:
                raise InputError(f"{out} exists. Choose another --out, or add --force to train it again.")
            yield
        finally:
            with suppress(OSError):
                path.unlink()
            with suppress(OSError):  # a defense's own `fit` may have written it
                state_path_of(out).chmod(0o600)
