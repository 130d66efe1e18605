"""Hands out cells, and shards of a cell, to idle workers, and takes back the work of one that dies.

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
from .crew import Crew, Died, Hand
from .orders import Order

MOST_DEATHS = 3
"""In a row, with no shard finished between them."""
log = logging.getLogger(__name__)


@dataclass(eq=False)
class Job:
    cell: Cell
    journal: Journal
    shards: deque[Shard] | None = None
    """Those that no worker has. None until a worker has set the cell up."""
    faulty: bool = False
    deaths: int = 0
    display: ExitStack = field(default_factory=ExitStack)

    @cached_property
    def order(self) -> Order:
        return Order.of(self.cell)

    @cached_property
    def advance(self) -> Callable[[float], None]:
        total = len(self.cell.groups) * self.cell.spec.keys
        return self.display.enter_context(progress_bar(self.cell.title, total, len(self.journal.samples)))

    @property
    def waits_for_control(self) -> bool:
        cell = self.cell
        return isinstance(cell, BenchmarkCell) and not cell.is_control and cell.benchmark_data.control is None


@dataclass(frozen=True)
class _Task:
    hand: Hand
    job: Job
    method: str
    shard: Shard | None = None


class Schedule:
    def __init__(self, crew: Crew, jobs: Sequence[Job], keep: Callable[[Job, Record], None], alone: bool) -> None:
        """With `alone`, one worker does everything while the others rest."""
        self.crew, self.jobs, self.keep, self.alone = crew, list(jobs), keep, alone
        self.running: dict[Any, _Task] = {}
        self.prepared: dict[Hand, Job] = {}

    def run(self) -> None:
        try:
            while self.jobs:
                busy = {task.hand for task in self.running.values()}
                for hand in self.crew.ready()[: 1 if self.alone else None]:
                    if hand not in busy and not (self.alone and self.running) and (task := self._next(hand)):
                        self._start(task)
                if self.jobs and (call := self.crew.wait(list(self.running))) is not None:
                    self._collect(call)
        finally:
            for job in self.jobs:
                job.journal.flush()
                job.display.close()

    def _next(self, hand: Hand) -> _Task | None:
        if (job := self.prepared.get(hand)) in self.jobs:
            assert job
            if job.shards and not job.faulty:
                return _Task(hand, job, "evaluate", job.shards.popleft())
            if not self._working(job, "evaluate", "finish"):
                return _Task(hand, job, "finish")
        open_jobs = [job for job in self.jobs if not job.waits_for_control]
        if untouched := [job for job in open_jobs if not self._holders(job)]:
            return _Task(hand, untouched[0], "prepare")
        shared = [job for job in open_jobs if job.shards and not job.faulty and len(job.shards) >= self._holders(job)]
        if shared:
            return _Task(hand, max(shared, key=lambda job: len(job.shards or ()) / self._holders(job)), "prepare")
        return None

    def _working(self, job: Job, *methods: str) -> bool:
        return any(task.job is job and task.method in methods for task in self.running.values())

    def _holders(self, job: Job) -> int:
        return sum(held is job for held in self.prepared.values())

    def _start(self, task: _Task) -> None:
        job = task.job
        arguments: Sequence[Any] = task.shard or ()
        if task.method == "prepare":
            self.prepared[task.hand], arguments = job, [job.order]
            try:
                self.crew.supply(task.hand, job.order.parcels)
            except Died:
                return self._bury(task)
        elif task.method == "finish":
            arguments = list(job.journal.samples.values()), job.journal.seconds
        self.running[self.crew.start(task.hand, task.method, *arguments)] = task

    def _collect(self, call: Any) -> None:
        task = self.running.pop(call)
        job = task.job
        try:
            result = self.crew.result(task.hand, call)
        except Died:
            return self._bury(task)
        if job not in self.jobs:
            return
        if task.method == "finish":
            self._close(job, result)
        elif result is None:
            job.faulty = True
        elif task.method == "evaluate":
            job.advance(len(result[0]))
            job.journal.add(*result)
            job.deaths = 0
        elif job.shards is None:
            job.shards = deque(job.cell.shards(job.journal, result))
            job.advance(0)

    def _bury(self, task: _Task) -> None:
        job = task.job
        del self.prepared[task.hand]
        if job not in self.jobs:
            return
        job.deaths += 1
        if task.shard and job.shards is not None:
            job.shards.appendleft(task.shard)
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
