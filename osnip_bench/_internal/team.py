"""Collectives for the processes of one `accelerate launch`, which stop all of them when one fails.

They call torch.distributed. Accelerate's wrappers return a process's own value when its global state was made without
`cpu=True` on a CPU, and take no group, so faults could not go by Gloo while gradients go by NCCL.
"""

from __future__ import annotations

import atexit
import logging
import os
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from .errors import InputError, PluginError
from .interrupts import deferred_interrupts
from .quoting import message_of, must_withhold

if TYPE_CHECKING:
    from torch import Tensor

_MIXED_PRECISION = {"no": None, "bf16": "bfloat16", "fp16": "float16"}
# One process may still be fetching the model. One that dies is noticed at once, by its closed connection.
_PATIENCE = timedelta(hours=2)
log = logging.getLogger(__name__)


@dataclass
class Team:
    """Joins the processes of one `accelerate launch`, with what the launcher asks of them. By default, there is one.

    All must call `gather`, `share` and `add_up` in the same order. Each of these raises if a process has failed or
    was interrupted since the last one, so that none waits for it.
    """

    rank: int = 0
    size: int = 1
    mixed_precision: str | None = None
    """The lower precision that the launcher asks for, if any: bfloat16 or float16."""
    accumulation: int = 1
    _stopped: bool = field(default=False, init=False, repr=False)
    _gpus: Any = field(default=None, init=False, repr=False)

    @classmethod
    def launched(cls) -> Team:
        """Return the team that the launcher's environment variables describe."""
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
        """Tell whether this is the process that writes the files."""
        return self.rank == 0

    def gather(self, value: Any = None) -> list[Any]:
        """Collect a small value from each process, the main one's first."""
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
        """Give every process the main one's value, which may be of any size."""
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
        """Make a block fail in every process if it fails in one. Only the main process logs in it."""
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
                trace = "" if must_withhold() else traceback.format_exc()
                with deferred_interrupts(), suppress(PluginError):
                    self._exchange(None, (kind, message_of(error), trace))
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


def device_for(device: str, team: Team) -> str:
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


def precision_for(dtype: str, team: Team) -> str:
    """Return the precision to load a frozen model in, which needs no float32 copy under mixed precision."""
    if team.mixed_precision and dtype not in ("auto", "float32", team.mixed_precision):
        raise InputError(f"--dtype {dtype} contradicts the mixed precision, {team.mixed_precision}. Leave one out.")
    return team.mixed_precision if team.mixed_precision and dtype == "auto" else dtype
