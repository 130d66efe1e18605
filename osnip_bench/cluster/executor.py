"""Trains and runs on a crew of workers. The driver plans, and keeps every journal and record."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from .._internal.errors import OsnipBenchError
from .._internal.hardware import dtype_name
from ..model.served import Model
from .._internal.progress import progress_bar
from ..records.schema import Record
from ..runner.cell import Cell
from ..runner.executor import Executor, Runner
from .._internal.settings import Settings
from .._internal.storage import atomic_path
from .crew import Crew, Died, Hand
from .orders import Order, TrainingOrder
from .schedule import MOST_DEATHS, Job, Schedule

log = logging.getLogger(__name__)


class RayExecutor(Executor):
    def __init__(self, crew: Crew) -> None:
        self.crew = crew

    def load(self, model: str | Path | Model, settings: Settings) -> tuple[Model, str | None]:
        """The driver may have no GPU, so a worker says what `auto` comes to. The driver's copy serves to plan."""
        name, dtype = (model.name, dtype_name(model.dtype)) if isinstance(model, Model) else (model, settings.dtype)
        dtype, hardware = _on_any(self.crew, lambda hand: self.crew.ask(hand, "hardware", settings.device, dtype))
        return Model(name, "cpu", dtype), hardware

    def runner(self, settings: Settings, made: Iterable[str]) -> Runner:
        return _RayRunner(self.crew, settings, made)

    def train(self, trainings: Mapping[Path, tuple[str, dict[str, Any]]], progress: bool) -> None:
        """Side by side, each on one worker."""
        crew, deaths = self.crew, dict.fromkeys(trainings, 0)
        orders = {file: TrainingOrder.of(defense, file, keywords) for file, (defense, keywords) in trainings.items()}
        waiting = list(orders)
        running: dict[Any, tuple[Hand, Path]] = {}
        with progress_bar("Training", len(orders)) as advance:
            while waiting or running:
                idle = [hand for hand in crew.ready() if all(hand is not busy for busy, _ in running.values())]
                try:
                    if waiting and idle:
                        file = waiting.pop(0)
                        crew.supply(idle[0], orders[file].parcels)
                        running[crew.start(idle[0], "train", orders[file])] = idle[0], file
                    elif (call := crew.wait(list(running))) is not None:
                        hand, file = running.pop(call)
                        _store(file, crew.result(hand, call))
                        advance(1)
                except Died:
                    deaths[file] += 1
                    if deaths[file] == MOST_DEATHS:
                        raise OsnipBenchError(f"{MOST_DEATHS} Ray workers died while training {file}.") from None
                    log.warning("A Ray worker died while training %s. Another takes up its work.", file)
                    waiting.append(file)


def _store(file: Path, made: Mapping[str, bytes]) -> None:
    """The checkpoint comes last, as it marks the training as done."""
    for name in sorted(made, key=lambda name: name == file.name):
        with atomic_path(file.with_name(name)) as draft:
            draft.write_bytes(made[name])


def _on_any(crew: Crew, action: Callable[[Hand], Any]) -> Any:
    for _ in range(MOST_DEATHS):
        try:
            return action(crew.first_ready())
        except Died:
            log.warning("A Ray worker died while it set up. Another takes up its work.")
    raise OsnipBenchError(f"{MOST_DEATHS} Ray workers in a row died while they set up, perhaps for lack of memory.")


class _RayRunner(Runner):
    def __init__(self, crew: Crew, settings: Settings, made: Iterable[str]) -> None:
        super().__init__(settings, made)
        self.crew = crew

    def run_all(self, cells: Sequence[Cell]) -> list[Record]:
        records: dict[str, Record] = {}

        def keep(job: Job, record: Record) -> None:
            self.write(record, job.journal)
            records[record.id] = self.hand_over(job.cell, record)

        distinct = {cell.id: cell for cell in cells}
        with ExitStack() as claims:
            # In one order for every run, so that two which share a folder cannot wait for each other.
            workspaces = {name: claims.enter_context(self.store.claim(name)) for name in sorted(distinct)}
            jobs = []
            for name, cell in distinct.items():
                if record := self.stored(cell):
                    records[name] = self.hand_over(cell, record)
                else:
                    jobs.append(Job(cell, self.journal(cell, workspaces[name])))
            for job in {id(job.cell.defense): job for job in jobs}.values():
                self._try_defense(Order.of(job.cell))  # not `job.order`, which must wait for the control's record
            for timed in (False, True):
                Schedule(self.crew, [job for job in jobs if job.cell.is_timed == timed], keep, alone=timed).run()
        return [records[cell.id] for cell in cells]

    def _try_defense(self, order: Order) -> None:
        def attempt(hand: Hand) -> None:
            self.crew.supply(hand, order.parcels)
            self.crew.ask(hand, "try_defense", order)

        _on_any(self.crew, attempt)
