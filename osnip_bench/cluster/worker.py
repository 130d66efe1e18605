"""The worker process, and the descriptions of the cells and trainings that the driver sends it."""

import logging
import shutil
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from typing import Any, cast

import torch

from .. import __version__
from .._internal.errors import InputError, NotApplicable, OsnipBenchError, PluginError
from .._internal.hardware import describe, dtype_name, pick_device, pick_dtype
from .._internal.resources import Resources
from .._internal.settings import Settings
from .._internal.storage import cache_folder, digest
from ..data.corpora import ALPACA, ARC, SCIQ
from ..data.hub import is_hub_name, split_named
from ..data.training_text import PAPER_MIX
from ..model.absent import NoModel
from ..model.served import Model
from ..records.journal import Journal
from ..records.schema import Record, Sample
from ..registry.arguments import parse, unparse
from ..runner.benchmark_cell import BenchmarkCell
from ..runner.cell import Cell
from ..runner.context import RunContext, Texts
from ..runner.rebuild import CellBuilder, Recipe
from ..training.checkpoint import hashes_path
from ..training.train import TrainingSettings, is_trained, train, trainee
from .transfer import Bundle, BundledPath, BundleStore, PackedPlugin, names_files


@dataclass(frozen=True)
class TaskSpec:
    """All that a worker needs to rebuild one cell."""

    blank: Record
    """The cell's record without results: its id, spec, labels and hashes."""
    settings: Settings
    texts: Texts
    defense: PackedPlugin
    task: PackedPlugin
    model: BundledPath | None
    """None for a model of the Hub, which each machine fetches for itself."""
    mirror: Bundle | None
    control: Record | None

    @classmethod
    def of(cls, cell: Cell) -> "TaskSpec":
        context, blank = cell.context, cell.blank()
        benchmark_data = cell.benchmark_data if isinstance(cell, BenchmarkCell) else None
        splits = benchmark_data.benchmark.datasets() if benchmark_data else []
        return cls(
            blank=blank,
            settings=context.settings.model_copy(
                update={"scorer": ()} | ({"dtype": dtype_name(context.model.dtype)} if context.has_model else {})
            ),
            texts=context.texts,
            defense=PackedPlugin.of(
                cell.defense, set(blank.contents["defense"]), with_hashes=context.settings.is_private
            ),
            task=PackedPlugin.of(
                benchmark_data.pristine if benchmark_data else cell.task, set(blank.contents[cell.role])
            ),
            model=BundledPath.of(context.model.name) if context.has_model and context.model.files.is_local else None,
            mirror=Bundle.of_splits(splits, context.settings.data_dir) if splits else None,
            control=benchmark_data.control if benchmark_data and not cell.is_control else None,
        )

    @property
    def bundles(self) -> list[Bundle]:
        inputs = [self.model.bundle if self.model else None, self.mirror]
        return [*filter(None, inputs), *self.defense.bundles, *self.task.bundles]


@dataclass(frozen=True)
class TrainingSpec:
    """All that a worker needs for one training."""

    file_name: str
    plugin: PackedPlugin
    options: dict[str, str | BundledPath]
    settings: dict[str, Any]
    """Keywords of `train`. One that names files is a BundledPath."""

    @classmethod
    def of(cls, defense: str, file: Path, keywords: dict[str, Any]) -> "TrainingSpec":
        checked, choice, plugin = TrainingSettings(**keywords), parse(defense)[0], trainee(defense)[0]
        settings = keywords | {"data_dir": None}
        for name in ("model", "data"):
            if names_files(value := str(getattr(checked, name))) and value != PAPER_MIX:
                settings[name] = BundledPath.of(value)
        if checked.reader and names_files(source := checked.reader.rpartition(":")[0]):
            sent = BundledPath.of(source)
            settings["reader"] = BundledPath(sent.bundle, sent.inside + checked.reader.removeprefix(source))
        if checked.data == PAPER_MIX or is_hub_name(checked.data):
            splits = [ALPACA, *ARC, SCIQ] if checked.data == PAPER_MIX else [split_named(str(checked.data))]
            settings["data_dir"] = BundledPath(Bundle.of_splits(splits, checked.data_dir))
        options = {
            name: BundledPath.of(value, checked.is_private) if Path(value).suffix and names_files(value) else value
            for name, value in choice.options.items()
        }
        return cls(file.name, PackedPlugin.of(plugin, set()), options, settings)

    @property
    def inputs(self) -> list[Bundle]:
        values = *self.options.values(), *self.settings.values()
        return [value.bundle for value in values if isinstance(value, BundledPath)]

    @property
    def bundles(self) -> list[Bundle]:
        return self.plugin.bundles + self.inputs


_SAME = "Every machine needs the same release of osnip-bench, of its libraries and of each model."


@dataclass(frozen=True)
class Reply:
    value: Any
    warnings: list[str]
    error: OsnipBenchError | None
    spoiled: dict[str, str]
    """The fault for each cell that used a faulty resource of this worker."""


class _Warnings(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.messages: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.messages.append(record.getMessage())


class Worker:
    """Keeps its model and its defenses loaded, and one cell set up. It stores no record."""

    cell: Cell | None

    def __init__(self, threads: int) -> None:
        torch.set_num_threads(threads)
        self.store, self.warnings, self.resources = BundleStore(), _Warnings(), Resources()
        logging.getLogger("osnip_bench").addHandler(self.warnings)
        self._unload()

    def call(self, method: str, *arguments: Any) -> Reply:
        """Call a method, such as `prepare` or `store.commit`. Errors and warnings go back for the driver to handle."""
        value, fault, resources = None, None, self.resources
        try:
            with resources.current():
                value = attrgetter(method)(self)(*arguments)
        except OsnipBenchError as error:
            fault = error
        messages, self.warnings.messages = self.warnings.messages, []
        return Reply(value, messages, fault, resources.spoiled())

    def close(self, is_early: bool) -> None:
        """Close what the plug-ins keep open, as the command is over. `is_early` says that it was cut short."""
        try:
            self.resources.close(KeyboardInterrupt() if is_early else None)
        finally:
            self.store.scratch.clear()
        self.resources = Resources()
        self._unload()

    def version(self) -> str:
        return __version__

    def hardware(self, device: str, dtype: str) -> tuple[str, str]:
        """What these flags come to here: the precision, and the name of the hardware."""
        chosen = pick_device(device)
        return dtype_name(pick_dtype(dtype, chosen)), describe(chosen)

    def try_defense(self, spec: TaskSpec) -> None:
        """Raises InputError for a defense that does not fit the model."""
        builder, context = self._load(spec)
        with suppress(PluginError, NotApplicable):
            context.wire(builder.defense(context, self._recipe(spec.defense)))

    def prepare(self, spec: TaskSpec) -> int | None:
        """Set the cell up, and return its batch size. With None, it cannot run, and `finish` says why."""
        self.cell = None  # an attack's tables go before the next one's are built
        self.cell = self._cell(spec)
        try:
            with self.cell.guarded():
                self.cell.set_up()
        except (PluginError, NotApplicable):
            return None
        return self.cell.shard_size()

    def evaluate(self, indices: Sequence[int], key: int) -> tuple[list[Sample], float, bool] | None:
        """The samples, their seconds and whether global randomness was used; or None after a plug-in's fault."""
        assert self.cell
        started = time.perf_counter()
        try:
            with self.cell.guarded():
                self.cell.set_up()  # raises an earlier fault again
                samples, seconds = self.cell.evaluate(indices, key), time.perf_counter() - started
            return samples, seconds, self.cell.drew_globally
        except (PluginError, NotApplicable):
            return None

    def finish(self, samples: Sequence[Sample], seconds: float, drew_globally: bool) -> Record:
        """Samples that are missing run here in order, so a fault is met, and named, as in a single process."""
        assert self.cell
        journal = Journal(None)
        journal.add(samples, seconds)
        return self.cell.run(journal, drew_globally)

    def train(self, spec: TrainingSpec) -> dict[str, bytes]:
        """The files that the training made, by name. One on public text resumes on the same machine."""
        self._unload()
        plugin = spec.plugin.unpack(self.store)
        options, settings = (
            {
                name: str(value.path(self.store)) if isinstance(value, BundledPath) else value
                for name, value in values.items()
            }
            for values in (spec.options, spec.settings)
        )
        code = next((code for code in spec.plugin.code if code.module == type(plugin).__module__ and code.file), None)
        name = f"{self.store.folder(code.bundle)}/{code.file}:{type(plugin).__name__}" if code else spec.plugin.name
        is_kept = all(bundle.is_kept for bundle in spec.inputs)  # which a text of the user's never is
        folder = cache_folder() if is_kept else self.store.scratch.create()
        identity = digest(spec.plugin.name, [bundle.name for bundle in spec.bundles], options, str(settings))
        out = folder / "training" / identity[:24] / spec.file_name
        if not is_trained(out):
            train(unparse(name, options), out, progress=False, **settings)
        files = {path.name: path.read_bytes() for path in out.parent.iterdir() if not path.name.startswith(".")}
        if hashes_path(out).exists():
            files[hashes_path(Path(out.name)).as_posix()] = hashes_path(out).read_bytes()
        shutil.rmtree(out.parent)
        return files

    def _unload(self) -> None:
        self.builder: CellBuilder | None = None
        self.loaded: object = None
        self.cell = None

    def _load(self, spec: TaskSpec) -> tuple[CellBuilder, RunContext]:
        settings, wanted = spec.settings, spec.blank.spec.model
        if self.builder is None or self.loaded != (wanted["revision"], settings.device, settings.dtype):
            self._unload()
            source = spec.model.path(self.store) if spec.model else f"{wanted['name']}@{wanted['revision']}"
            model = Model(source, settings.device, settings.dtype) if spec.blank.has_model else cast(Model, NoModel())
            if spec.blank.has_model and not spec.model and model.revision != wanted["revision"]:
                raise InputError(
                    f"A worker has revision {model.revision} of {model.name}, not {wanted['revision']}. {_SAME}"
                )
            self.builder, self.loaded = CellBuilder(model), (wanted["revision"], settings.device, settings.dtype)
        mirror = self.store.folder(spec.mirror) if spec.mirror else None
        return self.builder, self.builder.context(settings.model_copy(update={"data_dir": mirror}), spec.texts)

    def _recipe(self, plugin: PackedPlugin) -> Recipe:
        return Recipe(plugin.key, lambda: plugin.unpack(self.store))

    def _cell(self, spec: TaskSpec) -> Cell:
        (builder, context), blank = self._load(spec), spec.blank
        cell = builder.cell(blank.spec, context, self._recipe(spec.defense), self._recipe(spec.task))
        if isinstance(cell, BenchmarkCell):
            cell.benchmark_data.control = spec.control
        if differing := _differences(cell, spec):
            raise InputError(
                f"For {blank.labels.task} on {blank.labels.defense}, a worker has another {differing}. {_SAME}"
            )
        cell.stand_for(blank)
        return cell


def _differences(cell: Cell, spec: TaskSpec) -> str:
    """The inputs that differ from the driver's. Those that were sent are equal, and are not compared."""
    found = ["set of samples"] * (cell.data()["content"] != spec.blank.spec.data["content"])
    for role, packed, plugin in (("defense", spec.defense, cell.defense), (cell.role, spec.task, cell.task)):
        sent = {*packed.paths, *["source"] * (not type(plugin).__module__.startswith("osnip_bench."))}
        wanted = spec.blank.contents[role]
        found += [
            f"{name} of the {role}" for name in wanted.keys() - sent if cell.hashes[role].get(name) != wanted[name]
        ]
    return ", ".join(found)
