"""Runs the cells of a baseline again. No stored record is read, and none is written."""

import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from .._internal.errors import InputError, OsnipBenchError
from .._internal.hardware import pick_device
from ..model.served import Model
from ..registry import loading
from ..registry.calls import ask
from .._internal.progress import progress_bar, showing_progress
from ..records.journal import Journal
from ..records.schema import CONTROL, Record
from ..runner.attack_cell import AttackCell
from ..runner.benchmark_cell import BenchmarkCell, BenchmarkData
from ..runner.context import RunContext
from ..runner.context import Texts
from .._internal.settings import Settings
from .._internal.storage import digest
from .baseline import settings_of
from .paths import local_options, local_path, plugins_of, portable

MACHINE_SETTINGS = ("device", "batch_size", "data_dir")
"""The settings that a baseline leaves to the machine."""


def rerun(records: Sequence[Record], folder: Path, progress: bool, machine: dict[str, Any]) -> list[Record | str]:
    """For each record of the baseline in `folder`, today's record with portable paths, or why there is none."""
    if fixed := sorted(machine.keys() - set(MACHINE_SETTINGS)):
        flags = ", ".join(f"--{name.replace('_', '-')}" for name in fixed)
        raise InputError(f"The baseline decides {flags}. To write other cells, give --update with a suite or attacks.")
    device = Settings(**machine).device
    pick_device(device)  # a wrong flag is bad usage, not a missing cell
    by_model: dict[tuple[str, str], list[int]] = {}
    for place, record in sorted(enumerate(records), key=lambda item: not item[1].is_control):
        by_model.setdefault((record.spec.model["name"], record.spec.model["dtype"]), []).append(place)
    found: dict[int, Record | str] = {}
    with showing_progress(progress), redirect_stdout(sys.stderr), progress_bar("Cells", len(records)) as advance:
        for (name, dtype), places in by_model.items():
            try:
                bench = _Bench(Model(local_path(name, folder), device, dtype), folder, machine)
            except InputError as error:
                found |= dict.fromkeys(places, str(error))
                continue
            for place in places:
                try:
                    found[place] = portable(bench.run(records[place]), folder)
                except OsnipBenchError as error:
                    found[place] = str(error)
                advance(1)
    return [found[place] for place in range(len(records))]


def build_plugin(record: Record, role: Any, folder: Path) -> Any:
    """Options that were at their defaults follow today's, so that a weakened default is measured and not hidden."""
    name = plugins_of(record)[role].name
    plugin = loading.build(role, local_path(name, folder), local_options(record, role, folder))
    if role != "benchmark":
        ask(plugin, "fingerprint")  # names a file that is missing
    return plugin


class _Bench:
    """The cells on one model. Each defense, each set of prompts and each benchmark is set up once."""

    def __init__(self, model: Model, folder: Path, machine: dict[str, Any]) -> None:
        self.model, self.folder, self.machine = model, folder, machine
        _ = model.revision  # an unreachable model costs one timeout, and not one for each cell
        self.texts: dict[str, Texts] = {}
        self.defenses: dict[str, Any] = {}
        self.channels: dict[int, Any] = {}
        self.workloads: dict[str, BenchmarkData] = {}

    def run(self, expected: Record) -> Record:
        chosen = settings_of(expected, self.folder)
        context = self._context(chosen)
        defense = self._shared(build_plugin(expected, "defense", self.folder), context)
        if expected.spec.attack:
            context.texts.load()
            return AttackCell(context, defense, build_plugin(expected, "attack", self.folder)).run(Journal(None))
        benchmark_data = self._workload(build_plugin(expected, "benchmark", self.folder), context, chosen)
        assert benchmark_data.control
        return benchmark_data.control if expected.is_control else BenchmarkCell(context, defense, benchmark_data).run(Journal(None))

    def _context(self, chosen: dict[str, Any]) -> RunContext:
        settings = Settings(**chosen, **self.machine, out=None)
        if (key := digest(chosen | {"keys": None})) not in self.texts:
            self.texts[key] = Texts(settings)
        return RunContext(self.model, settings, self.texts[key], [], self.channels)

    def _shared(self, defense: Any, context: RunContext) -> Any:
        """The first equal defense, whose channel is set up already."""
        settings = context.settings
        key = digest(loading.label(defense), settings.wire_dtype, settings.seed, settings.key_scope)
        return self.defenses.setdefault(key, defense)

    def _workload(self, benchmark: Any, context: RunContext, chosen: dict[str, Any]) -> BenchmarkData:
        """With its non-private run done, which the other cells are paired with."""
        if (key := digest(loading.label(benchmark), chosen | {"keys": None})) not in self.workloads:
            benchmark_data = BenchmarkData(context, benchmark)
            control = self._shared(loading.build("defense", CONTROL, {}), context)
            benchmark_data.control = BenchmarkCell(context, control, benchmark_data).run(Journal(None))
            self.workloads[key] = benchmark_data
        return self.workloads[key]
