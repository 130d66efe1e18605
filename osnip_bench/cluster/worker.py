"""A worker. It keeps its model and its defenses loaded, and one cell set up. It stores no record."""

import logging
import shutil
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch

from .. import __version__
from .._internal.errors import InputError, NotApplicable, OsnipBenchError, PluginError
from .._internal.hardware import describe, dtype_name, pick_device, pick_dtype
from ..model.served import Model
from ..registry.arguments import unparse
from ..records.journal import Journal
from ..records.schema import Record, Sample
from ..runner.attack_cell import AttackCell
from ..runner.benchmark_cell import BenchmarkCell, BenchmarkData
from ..runner.cell import Cell
from ..runner.context import RunContext
from .._internal.storage import cache_folder, digest
from ..training.train import is_trained, train
from .orders import Order, TrainingOrder
from .packing import Cargo, Packed
from .parcels import Depot, Parcel

_SAME = "Every machine needs the same release of osnip-bench, of its libraries and of each model."


@dataclass(frozen=True)
class Reply:
    value: Any
    warnings: list[str]
    error: OsnipBenchError | None


class _Warnings(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.messages: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.messages.append(record.getMessage())


class Worker:
    cell: Cell | None

    def __init__(self, threads: int) -> None:
        torch.set_num_threads(threads)
        self.depot, self.warnings = Depot(), _Warnings()
        logging.getLogger("osnip_bench").addHandler(self.warnings)
        self._unload()

    def call(self, method: str, *arguments: Any) -> Reply:
        """Errors and warnings go back as values, to be told by the driver as its own."""
        value, fault = None, None
        try:
            value = getattr(self, method)(*arguments)
        except OsnipBenchError as error:
            fault = error
        messages, self.warnings.messages = self.warnings.messages, []
        return Reply(value, messages, fault)

    def version(self) -> str:
        return __version__

    def hardware(self, device: str, dtype: str) -> tuple[str, str]:
        """What these flags come to here: the precision, and the name of the hardware."""
        chosen = pick_device(device)
        return dtype_name(pick_dtype(dtype, chosen)), describe(chosen)

    def lacking(self, parcels: Sequence[Parcel]) -> set[str]:
        return {parcel.name for parcel in parcels if self.depot.find(parcel) is None}

    def append(self, inside: str, chunk: bytes) -> None:
        self.depot.append(inside, chunk)

    def seal(self, name: str) -> None:
        self.depot.seal(name)

    def try_defense(self, order: Order) -> None:
        """Raises InputError for a defense that does not fit the model."""
        context = self._context(order)
        with suppress(PluginError, NotApplicable):
            context.channel(self._defense(order))

    def prepare(self, order: Order) -> int | None:
        """Set the cell up, and return its batch size. With None, it cannot run, and `finish` says why."""
        self.cell = None  # an attack's tables go before the next one's are built
        self.cell = self._cell(order)
        try:
            self.cell.set_up()
        except (PluginError, NotApplicable):
            return None
        return self.cell.shard_size()

    def evaluate(self, indices: Sequence[int], key: int) -> tuple[list[Sample], float] | None:
        """The samples and their seconds, or None after a plug-in's fault."""
        assert self.cell
        started = time.perf_counter()
        try:
            return self.cell.evaluate(indices, key), time.perf_counter() - started
        except (PluginError, NotApplicable):
            return None

    def finish(self, samples: Sequence[Sample], seconds: float) -> Record:
        """Samples that are missing run here in order, so a fault is met, and named, as in a single process."""
        assert self.cell
        journal = Journal(None)
        journal.add(samples, seconds)
        return self.cell.run(journal)

    def train(self, order: TrainingOrder) -> dict[str, bytes]:
        """The files that the training made, by name. An interrupted one resumes on the same machine."""
        self._unload()
        plugin = order.plugin.unpack(self.depot)
        options, settings = (
            {name: str(value.path(self.depot)) if isinstance(value, Cargo) else value for name, value in values.items()}
            for values in (order.options, order.settings)
        )
        code = next((code for code in order.plugin.code if code.module == type(plugin).__module__ and code.file), None)
        name = f"{self.depot.folder(code.parcel)}/{code.file}:{type(plugin).__name__}" if code else order.plugin.name
        out = cache_folder() / "training" / digest(name, options, str(settings))[:24] / order.file_name
        if not is_trained(out):
            train(unparse(name, options), out, progress=False, **settings)
        files = {path.name: path.read_bytes() for path in out.parent.iterdir() if not path.name.startswith(".")}
        shutil.rmtree(out.parent)
        return files

    def _unload(self) -> None:
        self.model: Model | None = None
        self.loaded: object = None
        self.defenses: dict[object, Any] = {}
        self.channels: dict[int, Any] = {}
        self.benchmark_data: tuple[object, BenchmarkData] | None = None
        self.cell = None

    def _context(self, order: Order) -> RunContext:
        settings, wanted = order.settings, order.blank.spec.model
        if self.model is None or self.loaded != (wanted["revision"], settings.device, settings.dtype):
            self._unload()
            model = Model(
                order.model.path(self.depot) if order.model else wanted["name"], settings.device, settings.dtype
            )
            if not order.model and model.revision != wanted["revision"]:
                raise InputError(
                    f"A worker has revision {model.revision} of {model.name}, not {wanted['revision']}. {_SAME}"
                )
            self.model, self.loaded = model, (wanted["revision"], settings.device, settings.dtype)
        mirror = self.depot.folder(order.mirror) if order.mirror else None
        return RunContext(self.model, settings.model_copy(update={"data_dir": mirror}), order.texts, [], self.channels)

    def _defense(self, order: Order) -> Any:
        settings = order.settings
        key = _identity(order.defense), settings.wire_dtype, settings.seed, settings.key_scope
        if key not in self.defenses:
            self.defenses[key] = order.defense.unpack(self.depot)
        return self.defenses[key]

    def _cell(self, order: Order) -> Cell:
        context, blank = self._context(order), order.blank
        defense = self._defense(order)
        cell: Cell
        if blank.spec.attack:
            cell = AttackCell(context, defense, order.task.unpack(self.depot))
        else:
            key = _identity(order.task), digest(blank.spec.data), blank.spec.seed
            if self.benchmark_data is None or self.benchmark_data[0] != key:
                self.benchmark_data = key, BenchmarkData(context, order.task.unpack(self.depot))
            self.benchmark_data[1].control = order.control
            cell = BenchmarkCell(context, defense, self.benchmark_data[1])
        if differing := _differences(cell, order):
            raise InputError(
                f"For {blank.labels.task} on {blank.labels.defense}, a worker has another {differing}. {_SAME}"
            )
        cell.stand_for(blank)
        return cell


def _identity(packed: Packed) -> object:
    return packed.pickled, *(parcel.name for parcel in packed.parcels)


def _differences(cell: Cell, order: Order) -> str:
    """What travelled is the same by construction. The rest is the worker's own, and must match the driver's."""
    found = ["set of samples"] * (cell.data()["content"] != order.blank.spec.data["content"])
    for role, packed, plugin in (("defense", order.defense, cell.defense), (cell.role, order.task, cell.task)):
        travelled = {*packed.cargo, *["source"] * (not type(plugin).__module__.startswith("osnip_bench."))}
        wanted = order.blank.contents[role]
        found += [
            f"{name} of the {role}" for name in wanted.keys() - travelled if cell.hashes[role].get(name) != wanted[name]
        ]
    return ", ".join(found)
