"""Assigns cells, and shards of a cell, to idle workers, and reassigns the work of one that dies.

A shard is one batch of a single process, so the numbers are the same. A worker stays with its cell while that has
shards left, as setting up an attack can take minutes.
"""

import logging
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from .._internal.progress import progress_bar
from ..records.journal import Journal
from ..records.schema import Record
from ..runner.benchmark_cell import BenchmarkCell
from ..runner.cell import Cell, Shard
from .pool import WorkerDied, WorkerHandle, WorkerPool
from .worker import TaskSpec

MOST_DEATHS = 3
"""In a row, with no shard finished between them."""
log = logging.getLogger(__name__)


@dataclass(eq=False)
class Job:
    """A cell, and how far it has got."""

    cell: Cell
    journal: Journal
    shards: deque[Shard] | None = None
    """Those that no worker has. None until a worker has set the cell up."""
    faulty: bool = False
    drew_globally: bool = False
    deaths: int = 0
    display: ExitStack = field(default_factory=ExitStack)

    @cached_property
    def task_spec(self) -> TaskSpec:
        return TaskSpec.of(self.cell)

    @cached_property
    def advance(self) -> Callable[[float], None]:
        total = len(self.cell.groups) * self.cell.spec.keys
        return self.display.enter_context(progress_bar(self.cell.title, total, len(self.journal.samples)))

    @property
    def waits_for_control(self) -> bool:
        cell = self.cell
        return isinstance(cell, BenchmarkCell) and not cell.is_control and cell.benchmark_data.control is None


@dataclass(frozen=True)
class _Call:
    worker: WorkerHandle
    job: Job
    method: str
    shard: Shard | None = None


class Scheduler:
    def __init__(self, pool: WorkerPool, jobs: Sequence[Job], keep: Callable[[Job, Record], None], alone: bool) -> None:
        """With `alone`, one worker does everything while the others rest."""
        self.pool, self.jobs, self.keep, self.alone = pool, list(jobs), keep, alone
        self.running: dict[Any, _Call] = {}
        self.prepared: dict[WorkerHandle, Job] = {}

    def run(self) -> None:
        try:
            while self.jobs:
                busy = {call.worker for call in self.running.values()}
                for worker in self.pool.ready()[: 1 if self.alone else None]:
                    if worker not in busy and not (self.alone and self.running) and (call := self._next(worker)):
                        self._start(call)
                if self.jobs and (future := self.pool.wait(list(self.running))) is not None:
                    self._collect(future)
        finally:
            for job in self.jobs:
                job.journal.flush()
                job.display.close()

    def _next(self, worker: WorkerHandle) -> _Call | None:
        if (job := self.prepared.get(worker)) in self.jobs:
            assert job
            if job.shards and not job.faulty:
                return _Call(worker, job, "evaluate", job.shards.popleft())
            if not any(call.job is job and call.method != "prepare" for call in self.running.values()):
                return _Call(worker, job, "finish")
        open_jobs = [job for job in self.jobs if not job.waits_for_control]
        if untouched := [job for job in open_jobs if not self._holders(job)]:
            return _Call(worker, untouched[0], "prepare")
        shared = [job for job in open_jobs if job.shards and not job.faulty and len(job.shards) >= self._holders(job)]
        if shared:
            return _Call(worker, max(shared, key=lambda job: len(job.shards or ()) / self._holders(job)), "prepare")
        return None

    def _holders(self, job: Job) -> int:
        return sum(held is job for held in self.prepared.values())

    def _start(self, call: _Call) -> None:
        job = call.job
        arguments: Sequence[Any] = call.shard or ()
        if call.method == "prepare":
            self.prepared[call.worker], arguments = job, [job.task_spec]
            try:
                self.pool.send(call.worker, job.task_spec.bundles)
            except WorkerDied:
                return self._handle_death(call)
        elif call.method == "finish":
            arguments = list(job.journal.samples.values()), job.journal.seconds, job.drew_globally
        self.running[self.pool.start(call.worker, call.method, *arguments)] = call

    def _collect(self, future: Any) -> None:
        call = self.running.pop(future)
        job = call.job
        try:
            result = self.pool.result(call.worker, future)
        except WorkerDied:
            return self._handle_death(call)
        if job not in self.jobs:
            return
        if call.method == "finish":
            self._close(job, result)
        elif result is None:
            job.faulty = True
        elif call.method == "evaluate":
            samples, seconds, drew_globally = result
            job.advance(len(samples))
            job.journal.add(samples, seconds)
            job.drew_globally |= drew_globally
            job.deaths = 0
        elif job.shards is None:
            job.shards = deque(job.cell.shards(job.journal, result))
            job.advance(0)

    def _handle_death(self, call: _Call) -> None:
        job = call.job
        del self.prepared[call.worker]
        if job not in self.jobs:
            return
        job.deaths += 1
        if call.shard and job.shards is not None:
            job.shards.appendleft(call.shard)
        if job.deaths < MOST_DEATHS:
            log.warning("A Ray worker died during %s. Another takes up its work.", job.cell.title)
            return
        record = job.cell.blank()
        record.status = "failed"
        record.reason = f"{MOST_DEATHS} Ray workers in a row died on this cell, perhaps for lack of memory."
        log.warning("%s: %s", job.cell.title, record.reason)
        self._close(job, record)

    def _close(self, job: Job, record: Record) -> None:
        job.journal.flush()
        job.display.close()
        self.keep(job, record)
        self.jobs.remove(job)
