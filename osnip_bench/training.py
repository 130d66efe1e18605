"""`train`: finds a defense's `fit`, and hands it the model, the text and a budget."""

from __future__ import annotations

import atexit
import logging
import os
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from .errors import InputError, OsnipBenchError, PluginError
from .interrupts import deferred_interrupts
from .options import Options
from .settings import DEFAULT_MODEL, READING_OPTIONS, Precision, default_data_dir

if TYPE_CHECKING:
    from torch import Tensor

    from .data.training_text import TrainingText
    from .model.served import Model

_MIXED_PRECISION = {"no": None, "bf16": "bfloat16", "fp16": "float16"}
# One process may still be fetching the model. One that dies is noticed at once, by its closed connection.
_PATIENCE = timedelta(hours=2)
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


@dataclass
class Team:
    """The processes of one `accelerate launch`, and what the launcher asks of them. By default, one process.

    All must call `gather`, `share` and `add_up` in the same order. Each of these raises if a process has failed or
    was interrupted since the last one, so that none waits for it.
    """

    rank: int = 0
    size: int = 1
    mixed_precision: str | None = None
    """bfloat16 or float16."""
    accumulation: int = 1
    _stopped: bool = field(default=False, init=False, repr=False)
    _gpus: Any = field(default=None, init=False, repr=False)

    @classmethod
    def launched(cls) -> Team:
        """What the launcher's environment variables describe."""
        several = {"RANK", "LOCAL_RANK", "WORLD_SIZE", "MASTER_ADDR"} <= os.environ.keys()
        precision = os.environ.get("ACCELERATE_MIXED_PRECISION", "no")
        if precision not in _MIXED_PRECISION:
            raise InputError(f"Training cannot use --mixed_precision {precision}. Give no, bf16 or fp16.")
        steps = os.environ.get("ACCELERATE_GRADIENT_ACCUMULATION_STEPS", "")
        return cls(
            rank=int(os.environ["RANK"]) if several else 0,
            size=int(os.environ["WORLD_SIZE"]) if several else 1,
            mixed_precision=_MIXED_PRECISION[precision],
            accumulation=max(1, int(steps)) if steps.isdecimal() else 1,
        )

    @property
    def is_main(self) -> bool:
        """Whether this is the process that writes."""
        return self.rank == 0

    def gather(self, value: Any = None) -> list[Any]:
        """A small value from each process, the main one's first."""
        if self.size == 1:
            return [value]
        messages = self._exchange(value, None)
        for rank, (_, fault) in enumerate(messages):
            if fault:
                self._stopped = True
                kind, message, trace = fault
                log.debug("Process %d: %s", rank, trace)
                raise kind(f"Process {rank}: {message}")
        return [value for value, _ in messages]

    def share(self, value: Any) -> Any:
        """The main process's value, of any size."""
        if self.size == 1:
            return value
        from torch import distributed

        self.gather()
        box = [value]
        distributed.broadcast_object_list(box, src=0)
        return box[0]

    def add_up(self, tensors: Sequence[Tensor]) -> None:
        """Replace each tensor by its sum over the processes."""
        if self.size == 1:
            return
        from torch import distributed

        self.gather()
        if tensors[0].is_cuda and self._gpus is None and distributed.is_nccl_available():
            self._gpus = distributed.new_group(backend="nccl")
        for tensor in tensors:
            distributed.all_reduce(tensor, group=self._gpus if tensor.is_cuda else None)

    @contextmanager
    def together(self) -> Iterator[None]:
        """A block that fails in every process if it fails in one. Only the main process logs in it."""
        if self.size == 1:
            yield
            return
        from torch import distributed

        if not distributed.is_initialized():
            distributed.init_process_group("gloo", timeout=_PATIENCE)
            atexit.register(_leave)
        earlier = logging.root.manager.disable
        logging.disable(earlier if self.is_main else logging.WARNING)
        try:
            yield
        except (Exception, KeyboardInterrupt) as error:
            if not self._stopped:
                kind = next((kind for kind in (KeyboardInterrupt, InputError) if isinstance(error, kind)), PluginError)
                message = str(error) if isinstance(error, OsnipBenchError) else f"{type(error).__name__}: {error}"
                with deferred_interrupts(), suppress(PluginError):
                    self._exchange(None, (kind, message, traceback.format_exc()))
            raise
        else:
            with deferred_interrupts():
                self.gather()
        finally:
            logging.disable(earlier)

    def _exchange(self, value: Any, fault: Any) -> list[Any]:
        """Values and faults travel by the same call, so a fault meets the others wherever they wait next."""
        from torch import distributed

        messages: list[Any] = [None] * self.size
        try:
            distributed.all_gather_object(messages, (value, fault))
        except RuntimeError as error:
            self._stopped = True
            raise PluginError("Another process of this training has gone. The same command resumes.") from error
        return messages


def _leave() -> None:
    """The launcher kills all processes once one has failed, so none exits before the main one has saved and spoken."""
    from torch import distributed

    if distributed.is_initialized():
        with suppress(RuntimeError):
            distributed.monitored_barrier(timeout=timedelta(seconds=10))
        distributed.destroy_process_group()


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
    team: Team = field(default_factory=Team)
    """One process, unless the defense's class sets `fits_in_parallel`."""

    @property
    def state_path(self) -> Path:
        """Where a `fit` that can resume keeps its unfinished training."""
        return _state_path(self.out)


def _state_path(out: Path) -> Path:
    return out.with_name(f"{out.name}.state")


def trainee(defense: str) -> tuple[Any, Options]:
    """The defense that an argument names, and its checked options for training."""
    from .plugins import registry
    from .plugins.arguments import parse
    from .plugins.defense import Defense

    choice, *swept = parse(defense)
    if swept:
        raise InputError(f"`train` makes one file, so it cannot sweep '{defense}'. Run it once for each value.")
    kind = registry.find("defense", choice.name)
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
    from .plugins.registry import name_of
    from .progress import showing_progress

    team, out = Team.launched(), Path(out).expanduser()
    with ExitStack() as held:
        with team.together():
            chosen = TrainingSettings(**settings)
            plugin, options = trainee(defense)
            name = name_of(plugin)
            if team.is_main:
                held.enter_context(_claimed(out, chosen.force))
        if team.size > 1 and not getattr(plugin, "fits_in_parallel", False):
            if not team.is_main:
                return {}
            log.warning("'%s' trains in one process, so %d of the %d stay idle.", name, team.size - 1, team.size)
            team = Team(mixed_precision=team.mixed_precision, accumulation=team.accumulation)

        from .data.training_text import load_training_text
        from .model.served import Model

        with team.together(), showing_progress(progress and team.is_main):
            model = Model(chosen.model, _own_device(chosen.device, team), _precision(chosen.dtype, team))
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

    from .storage import require_writable

    if out.is_dir():
        raise InputError(f"--out {out} is a folder. Give the file to write, such as {out / 'encryptor.safetensors'}.")
    require_writable(out.parent)
    path = out.with_name(f".{out.name}.lock")
    try:
        lock = FileLock(path).acquire(timeout=0)
    except Timeout:
        raise InputError(f"Another training is writing {out}. Wait for it, or choose another --out.") from None
    with lock:
        try:
            if is_trained(out) and not force:
                raise InputError(f"{out} exists. Choose another --out, or add --force to train it again.")
            yield
        finally:
            with suppress(OSError):
                path.unlink()


def _own_device(device: str, team: Team) -> str:
    if device == "auto" and os.environ.get("ACCELERATE_USE_CPU", "").lower() == "true":
        return "cpu"
    if team.size == 1 or device == "cpu":
        return device
    import torch

    if device not in ("auto", "cuda"):
        raise InputError(f"{team.size} processes cannot share --device {device}. Give auto, cuda or cpu.")
    if device == "auto" and not torch.cuda.is_available():
        return "cpu"
    number, gpus = int(os.environ["LOCAL_RANK"]), torch.cuda.device_count()
    if number >= gpus:
        raise InputError(f"Each process needs a GPU of its own, and this machine has {gpus}. Lower --num_processes.")
    torch.cuda.set_device(number)
    return f"cuda:{number}"


def _precision(dtype: str, team: Team) -> str:
    """A frozen model needs no float32 copy, so mixed precision loads it in the lower one."""
    if team.mixed_precision and dtype not in ("auto", "float32", team.mixed_precision):
        raise InputError(f"--dtype {dtype} contradicts the mixed precision, {team.mixed_precision}. Leave one out.")
    return team.mixed_precision if team.mixed_precision and dtype == "auto" else dtype
