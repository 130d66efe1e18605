"""`train`: finds a defense's `fit`, and hands it the model, the text and a budget."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from .._internal.errors import InputError, PluginError
from .._internal.options import Options
from .._internal.settings import DEFAULT_MODEL, READING_OPTIONS, Precision, default_data_dir
from .._internal.process_group import ProcessGroup, own_device, own_precision

if TYPE_CHECKING:
    from ..data.training_text import TrainingText
    from ..model.served import Model

log = logging.getLogger(__name__)


class TrainingSettings(Options):
    """The flags of `osnip-bench train`, which are also the keywords of `osnip_bench.train`."""

    model: str | Path = DEFAULT_MODEL
    """The served model: a Hub id or a folder."""
    data: str | Path = "paper"
    """The text to learn from: paper (80% Alpaca, 20% ARC and SciQ), a file, or hf:OWNER/NAME."""
    column: str | None = None
    """The column or field of the file that holds the texts."""
    encoding: str | None = None
    """The file's encoding, if it is not Unicode."""
    sheet: str | None = None
    """The workbook's sheet, if several could hold the texts."""
    delimiter: str | None = None
    """The table's delimiter: a character, or tab (default: what its header shows)."""
    data_dir: Path | None = Field(default_factory=default_data_dir)
    """A local mirror of the Hub's datasets (default: OSNIP_BENCH_DATA, else the Hub)."""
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

    @model_validator(mode="after")
    def _one_budget(self) -> Self:
        if self.steps and self.minutes:
            raise ValueError("Give the budget in steps or in minutes, not both")
        return self


@dataclass(frozen=True)
class Budget:
    """How long to train: one of the two is set."""

    steps: int | None = None
    minutes: float | None = None

    def spent(self, steps: int, seconds: float) -> float:
        """The share that is used up, from 0 to 1."""
        return min(1.0, steps / self.steps if self.steps else seconds / 60 / (self.minutes or 0))


@dataclass(frozen=True)
class TrainingJob:
    """What `Defense.fit` gets. `options` is an instance of the defense's `training_options`."""

    options: Any
    model: Model
    text: TrainingText
    budget: Budget
    out: Path
    seed: int
    force: bool
    team: ProcessGroup = field(default_factory=ProcessGroup)
    """One process, unless the defense's class sets `fits_in_parallel`."""

    @property
    def state_path(self) -> Path:
        """Where a `fit` that can resume keeps its unfinished training."""
        return _state_path(self.out)


def _state_path(out: Path) -> Path:
    return out.with_name(f"{out.name}.state")


def trainee(defense: str) -> tuple[Any, Options]:
    """The defense that an argument names, and its checked options for training."""
    from ..registry import loading
    from ..registry.arguments import parse
    from ..plugins.defense import Defense

    choice, *swept = parse(defense)
    if swept:
        raise InputError(f"`train` makes one file, so it cannot sweep '{defense}'. Run it once for each value.")
    kind = loading.find("defense", choice.name)
    if kind.fit is Defense.fit:
        raise InputError(f"The defense '{choice.name}' has nothing to train.")
    # A defense without options for training alone is trained under its ordinary ones.
    separate = kind.training_options is not Options
    try:
        return kind(**({} if separate else choice.options)), kind.training_options(
            **(choice.options if separate else {})
        )
    except InputError as error:
        raise InputError(f"Training '{choice.name}': {error}") from None


def is_trained(out: Path) -> bool:
    return out.exists() and not _state_path(out).exists()


def train(defense: str, out: str | Path, *, progress: bool = True, **settings: Any) -> dict[str, float]:
    """Train `defense`, given as `NAME[:option=value,...]`, into the file `out`. Returns its held-out figures.

    Under `accelerate launch`, only the main process returns any.
    """
    from ..registry.loading import name_of
    from .._internal.progress import showing_progress

    team, out = ProcessGroup.launched(), Path(out).expanduser()
    with ExitStack() as held:
        with team.together():
            chosen = TrainingSettings(**settings)
            plugin, options = trainee(defense)
            name = name_of(plugin)
            if team.is_main:
                held.enter_context(_claimed(out, chosen.force))
        if team.size > 1 and not plugin.fits_in_parallel:
            if not team.is_main:
                return {}
            log.warning("'%s' trains in one process, so %d of the %d stay idle.", name, team.size - 1, team.size)
            team = ProcessGroup(mixed_precision=team.mixed_precision, accumulation=team.accumulation)

        from ..data.training_text import load_training_text
        from ..model.served import Model

        with team.together(), showing_progress(progress and team.is_main):
            model = Model(chosen.model, own_device(chosen.device, team), own_precision(chosen.dtype, team))
            reading = {option: getattr(chosen, option) for option in READING_OPTIONS}
            text = load_training_text(chosen.data, chosen.data_dir, **reading)
            budget = Budget(steps=chosen.steps) if chosen.steps else Budget(minutes=chosen.minutes or 60)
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
