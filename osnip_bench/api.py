"""`run` and `preview`: the Python API of `osnip-bench run`. It picks the executor."""

from __future__ import annotations

import logging
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ._internal.errors import InputError, Interrupted
from ._internal.plugin_process import running_plugins
from ._internal.progress import showing_progress
from .cluster.options import RayOptions, ray_options, require_loopback
from .plugins.attack import Attack
from .plugins.benchmark import Benchmark
from .plugins.defense import Defense
from .report.results import Results
from .runner.command import command_line
from .runner.executor import Executor
from .runner.ledger import Ledger
from .runner.preview import Step, list_steps
from .runner.run import SuiteRun
from .suites.suite import Suite

if TYPE_CHECKING:
    from .model.served import Model


log = logging.getLogger(__name__)


def run(
    defense: str | Defense | Sequence[str | Defense] = (),
    attack: str | Attack | Sequence[str | Attack] = (),
    benchmark: str | Benchmark | Sequence[str | Benchmark] = (),
    *,
    model: str | Path | Model | Sequence[str | Path | Model] = (),
    suite: str | Path | Suite | None = None,
    executor: str = "local",
    ray_address: str | None = None,
    progress: bool = True,
    **settings: Any,
) -> Results:
    """Run the matrix or the suite, with the no-defense control added, and return a record for each cell.

    Plug-ins are given as on the command line, or as instances, and add to a suite's. So does `scorer`. The other
    `settings` are the flags of `osnip-bench run`, and override a suite's; with `out=None`, nothing is stored. Bad input
    raises InputError. A cell that fails is a record with that status. Ctrl-C raises Interrupted, whose `records` are
    those that had finished.
    """
    options = ray_options(executor, ray_address)
    ledger = Ledger()
    try:
        with showing_progress(progress), running_plugins():
            suite_run = SuiteRun(defense, attack, benchmark, model, suite, settings)
            stay_here = options is not None and suite_run.must_stay_here()
            if stay_here:
                require_loopback(ray_address)
            ledger = suite_run.ledger()
            if suite_run.suite.description:
                log.info("%s", suite_run.suite.description)
            with _executing(options, ray_address, suite_run.settings.device, stay_here) as workers:
                try:
                    order = _run_parts(suite_run, workers, ledger, progress)
                except BaseException as cause:
                    ledger.revoke(workers.close(cause))
                    raise
                ledger.revoke(workers.close(None))
            ledger.close()
    except KeyboardInterrupt as interrupt:
        raise Interrupted(_results(ledger, ledger.records)) from interrupt
    results = _results(ledger, order)
    if results.reused:
        log.info("Reused %d of %d cells from %s. --force runs them again.", len(results.reused), len(order), ledger.out)
    return results


def preview(
    defense: str | Defense | Sequence[str | Defense] = (),
    attack: str | Attack | Sequence[str | Attack] = (),
    benchmark: str | Benchmark | Sequence[str | Benchmark] = (),
    *,
    model: str | Path | Model | Sequence[str | Path | Model] = (),
    suite: str | Path | Suite | None = None,
    executor: str = "local",
    ray_address: str | None = None,
    progress: bool = True,
    **settings: Any,
) -> list[Step]:
    """List the steps that `run` would take with the same arguments.

    It reads the data and the model's tokenizer, but not its weights. It starts no cluster, so `dtype="auto"` and the
    hardware of a timed cell are this machine's.
    """
    ray_options(executor, ray_address)
    with showing_progress(progress, logs=False), running_plugins():  # the lines would tell of work that is not done
        return list_steps(SuiteRun(defense, attack, benchmark, model, suite, settings))


def _results(ledger: Ledger, ids: Collection[str]) -> Results:
    results = Results(ledger.records[cell_id] for cell_id in ids)
    results.reused = frozenset(ledger.reused.intersection(ids))
    return results


def _run_parts(suite_run: SuiteRun, workers: Executor, ledger: Ledger, progress: bool) -> list[str]:
    """Fill the ledger, and return the ids of its records in the order of the plans."""
    ids: list[str] = []
    for model in suite_run.models:
        suite_run.train(model, workers, progress)
        for part, plan, context in suite_run.contexts(model, workers):
            if part.name:
                log.info("%s: %s", context.model.name, part.name)
            ledger.command_line = command_line(plan, context)
            runner = workers.runner(plan.settings, ledger)
            ids += [record.id for record in plan.execute(context, runner.run_all)] + list(runner.failures)
    return list(dict.fromkeys(ids))


@contextmanager
def _executing(options: RayOptions | None, address: str | None, device: str, stay_here: bool) -> Iterator[Executor]:
    if options is None:
        yield Executor()
        return
    if find_spec("ray") is None:
        raise InputError('--executor ray needs Ray. Install the extra: pip install "osnip-bench[ray]", or ".[ray]".')
    from .cluster.executor import RayExecutor
    from .cluster.pool import open_pool

    with open_pool(options, address, device, stay_here) as pool:
        yield RayExecutor(pool)
