"""Runs cells and trainings on a pool of Ray workers. The driver plans, and keeps every journal and record."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from .._internal.errors import OsnipBenchError
from .._internal.hardware import dtype_name
from .._internal.progress import progress_bar
from .._internal.settings import Settings
from .._internal.storage import atomic_path
from ..model.absent import NoModel
from ..model.served import Model
from ..records.schema import Record
from ..runner.cell import Cell, log_finished
from ..runner.executor import Executor, Runner
from ..runner.ledger import Ledger
from ..training.checkpoint import hashes_path
from .pool import WorkerDied, WorkerHandle, WorkerPool
from .scheduler import MOST_DEATHS, Job, Scheduler
from .worker import TaskSpec, TrainingSpec

log = logging.getLogger(__name__)


class RayExecutor(Executor):
    def __init__(self, pool: WorkerPool) -> None:
        self.pool = pool

    def load(self, model: str | Path | Model, settings: Settings) -> tuple[Model, str | None]:
        """The driver may have no GPU, so a worker says what `auto` comes to. The driver's copy serves to plan."""
        if isinstance(model, NoModel):
            return super().load(model, settings)
        name, dtype = (model.source, dtype_name(model.dtype)) if isinstance(model, Model) else (model, settings.dtype)
        dtype, hardware = _on_any(self.pool, lambda worker: self.pool.ask(worker, "hardware", settings.device, dtype))
        return Model(name, "cpu", dtype), hardware

    def runner(self, settings: Settings, ledger: Ledger) -> Runner:
        return _RayRunner(self.pool, settings, ledger)

    def close(self, cause: BaseException | None) -> dict[str, str]:
        return super().close(cause) | self.pool.close_resources(is_early=cause is not None)

    def train(self, trainings: Mapping[Path, tuple[str, dict[str, Any]]], progress: bool) -> None:
        """Side by side, each on one worker."""
        pool, deaths = self.pool, dict.fromkeys(trainings, 0)
        specs = {file: TrainingSpec.of(defense, file, keywords) for file, (defense, keywords) in trainings.items()}
        waiting = list(specs)
        running: dict[Any, tuple[WorkerHandle, Path]] = {}
        with progress_bar("Training", len(specs)) as advance:
            while waiting or running:
                idle = [worker for worker in pool.ready() if all(worker is not busy for busy, _ in running.values())]
                try:
                    if waiting and idle:
                        file = waiting.pop(0)
                        pool.send(idle[0], specs[file].bundles)
                        running[pool.start(idle[0], "train", specs[file])] = idle[0], file
                    elif (call := pool.wait(list(running))) is not None:
                        worker, file = running.pop(call)
                        _store(file, pool.result(worker, call))
                        advance(1)
                except WorkerDied:
                    deaths[file] += 1
                    if deaths[file] == MOST_DEATHS:
                        raise OsnipBenchError(f"{MOST_DEATHS} Ray workers died while training {file}.") from None
                    log.warning("A Ray worker died while training %s. Another takes up its work.", file)
                    waiting.append(file)


def _store(file: Path, made: Mapping[str, bytes]) -> None:
    """The checkpoint comes last, as it marks the training as done."""
    for name in sorted(made, key=lambda name: name == file.name):
        with atomic_path(file.parent / name, private=file.parent / name == hashes_path(file)) as draft:
            draft.write_bytes(made[name])


def _on_any(pool: WorkerPool, action: Callable[[WorkerHandle], Any]) -> Any:
    for _ in range(MOST_DEATHS):
        try:
            return action(pool.first_ready())
        except WorkerDied:
            log.warning("A Ray worker died while it set up. Another takes up its work.")
    raise OsnipBenchError(f"{MOST_DEATHS} Ray workers in a row died while they set up, perhaps for lack of memory.")


class _RayRunner(Runner):
    def __init__(self, pool: WorkerPool, settings: Settings, ledger: Ledger) -> None:
        super().__init__(settings, ledger)
        self.pool = pool

    def spoiled(self) -> dict[str, str]:
        return self.pool.spoiled

    def run_all(self, cells: Sequence[Cell]) -> list[Record]:
        records: dict[str, Record] = {}

        def keep(job: Job, record: Record) -> None:
            self.write(record, job.journal)
            log_finished(record)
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
                self._try_defense(TaskSpec.of(job.cell))  # not `job.task_spec`, which needs the control's record
            for timed in (False, True):
                Scheduler(self.pool, [job for job in jobs if job.cell.is_timed == timed], keep, alone=timed).run()
        return [records[cell.id] for cell in cells]

    def _try_defense(self, spec: TaskSpec) -> None:
        def attempt(worker: WorkerHandle) -> None:
            self.pool.send(worker, spec.bundles)
            self.pool.ask(worker, "try_defense", spec)

        _on_any(self.pool, attempt)
