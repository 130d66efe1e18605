"""The contract of a benchmark."""

import math
from typing import Any

from .._internal.errors import NotApplicable
from .._internal.storage import digest
from ..model.served import Model
from ..plugins.benchmark import Benchmark
from ..records.schema import Sample
from ..runner.benchmark_cell import BenchmarkCell, BenchmarkData
from ..runner.context import RunContext
from .probes import PROBES, probe_context
from .promises import check_account, check_description, guarding_table, plugins_of, promise, require
from .tiny import tiny_model


def check_benchmark(
    benchmark: str | type[Benchmark] | Benchmark, model: Model | None = None, *, timed: bool = False, **settings: Any
) -> None:
    """Raise an AssertionError that names the first promise which the benchmark breaks, on four of its samples.

    With `timed`, its numbers need not repeat. `settings` are those of `run`, such as `data_dir` for its datasets.
    """
    model = model or tiny_model()
    for group in plugins_of("benchmark", benchmark):
        check_description(group)
        for plugin in group.expand():
            with guarding_table(plugin, model), probe_context(model, **settings) as context:
                judged = [_check(plugin, probe(), context, timed) for probe in PROBES.values()]
            with promise(plugin, "applies to something"):
                require(any(judged), "It raised NotApplicable for every defense tried.")


def _check(plugin: Benchmark, defense: Any, context: RunContext, timed: bool) -> bool:
    """Check the benchmark on one kind of defense, and return False if it declines that kind."""
    try:
        with promise(plugin, "valid samples"):
            cell = _prepared(plugin, defense, context)
        indices, content = range(len(cell.contents())), cell.data()["content"]
        with promise(plugin, "valid output"):
            first = cell.evaluate(indices, 0)
            names = {name.partition("/")[0] for sample in first for name in sample.values}
            require(names, "It gave no number for any sample.")
            for headline in list(cell.task.metrics())[:1]:
                require(headline in names, f"No sample has a value for '{headline}', the first of its measures.")
        check_account(cell.task)
        with promise(plugin, "goes through the defense"):
            require(defense._calls, "The defense never ran, so it would seem to cost nothing. Use the `client`.")
        with promise(plugin, "input untouched"):
            require(digest(cell.contents()) == content, "`evaluate` changed the samples, which all defenses share.")
        with promise(plugin, "repeatable"):
            again = _prepared(plugin, defense, context)
            require(again.data()["content"] == content, "Two runs had other samples.")
            if timed:
                return True
            same = _close(first, again.evaluate(indices, 0), 0)
            require(same, "Two runs gave other numbers. If it measures time, pass timed=True.")
        with promise(plugin, "batch equals single"):
            alone = [sample for index in reversed(indices) for sample in cell.evaluate([index], 0)]
            require(_close(first, alone[::-1], 1e-4), "A sample's numbers depend on its batch, or on earlier ones.")
    except NotApplicable:
        return False
    return True


def _prepared(plugin: Benchmark, defense: Any, context: RunContext) -> BenchmarkCell:
    benchmark_data = BenchmarkData(context, plugin.model_copy())
    if benchmark_data.fault:
        raise benchmark_data.fault
    return BenchmarkCell(context, defense, benchmark_data)


def _close(these: list[Sample], those: list[Sample], tolerance: float) -> bool:
    return all(
        this.values.keys() == that.values.keys()
        and all(
            math.isclose(a, b, rel_tol=tolerance, abs_tol=tolerance)
            for name, pair in this.values.items()
            for a, b in zip(pair, that.values[name], strict=True)
        )
        for this, that in zip(these, those, strict=True)
    )
