"""Runs the cells of a baseline again. No stored record is read, and none is written."""

import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from ..errors import InputError, OsnipBenchError
from ..hardware import pick_device
from ..model.served import Model
from ..plugins import registry
from ..plugins.calls import ask
from ..progress import progress_bar, showing_progress
from ..records.journal import Journal
from ..records.schema import CONTROL, Record
from ..runner.attack_cell import AttackCell
from ..runner.benchmark_cell import BenchmarkCell, Workload
from ..runner.stage import Stage
from ..runner.texts import Texts
from ..settings import Settings
from ..storage import digest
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
    plugin = registry.build(role, local_path(name, folder), local_options(record, role, folder))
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
        self.workloads: dict[str, Workload] = {}

    def run(self, expected: Record) -> Record:
        chosen = settings_of(expected, self.folder)
        stage = self._stage(chosen)
        defense = self._shared(build_plugin(expected, "defense", self.folder), stage)
        if expected.spec.attack:
            stage.texts.load()
            return AttackCell(stage, defense, build_plugin(expected, "attack", self.folder)).run(Journal(None))
        workload = self._workload(build_plugin(expected, "benchmark", self.folder), stage, chosen)
        assert workload.control
        return workload.control if expected.is_control else BenchmarkCell(stage, defense, workload).run(Journal(None))

    def _stage(self, chosen: dict[str, Any]) -> Stage:
        settings = Settings(**chosen, **self.machine, out=None)
        if (key := digest(chosen | {"keys": None})) not in self.texts:
            self.texts[key] = Texts(settings)
        return Stage(self.model, settings, self.texts[key], [], self.channels)

    def _shared(self, defense: Any, stage: Stage) -> Any:
        """The first equal defense, whose channel is set up already."""
        settings = stage.settings
        key = digest(registry.label(defense), settings.wire_dtype, settings.seed, settings.key_scope)
        return self.defenses.setdefault(key, defense)

    def _workload(self, benchmark: Any, stage: Stage, chosen: dict[str, Any]) -> Workload:
        """With its non-private run done, which the other cells are paired with."""
        if (key := digest(registry.label(benchmark), chosen | {"keys": None})) not in self.workloads:
            workload = Workload(stage, benchmark)
            control = self._shared(registry.build("defense", CONTROL, {}), stage)
            workload.control = BenchmarkCell(stage, control, workload).run(Journal(None))
            self.workloads[key] = workload
        return self.workloads[key]
