"""Builds a cell again from its record, for the gate and for the workers of a cluster."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from .._internal.quoting import note_reading
from .._internal.settings import Settings
from .._internal.storage import digest
from ..model.served import Model
from ..plugins.defense import Defense
from ..records.schema import Spec
from ..serving.remote import check_server
from .benchmark_cell import BenchmarkCell, BenchmarkData
from .cell import Cell, sources_of
from .context import RunContext, Texts, Wires
from .identifying_cell import attack_cell
from .routes import check_plugins, has_own_samples


class Recipe(NamedTuple):
    """How to make a plug-in. Recipes with equal keys make equal plug-ins."""

    key: Hashable
    build: Callable[[], Any]


def task_key(spec: Spec) -> str:
    """Equal for the cells that differ only in their defense, and so share a control."""
    return digest(spec.model_dump(mode="json", exclude={"defense", "keys"}))


class CellBuilder:
    """Builds cells on one model. Every defense stays set up, and so does the latest benchmark."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self._defenses: dict[Hashable, Defense] = {}
        self._wires: Wires = {}
        self._benchmark: tuple[Hashable, BenchmarkData] | None = None

    def context(self, settings: Settings, texts: Texts) -> RunContext:
        note_reading(*sources_of(settings))
        return RunContext(self.model, settings, texts, [], self._wires)

    def defense(self, context: RunContext, recipe: Recipe) -> Defense:
        settings = context.settings
        key = recipe.key, settings.wire_dtype, settings.seed, settings.key_scope
        if key not in self._defenses:
            self._defenses[key] = recipe.build()
        note_reading(*sources_of(settings, self._defenses[key]))
        check_plugins([self._defenses[key]], settings)
        return self._defenses[key]

    def cell(self, spec: Spec, context: RunContext, defense: Recipe, task: Recipe) -> Cell:
        """The caller gives a benchmark's cell its control, in `benchmark_data.control`."""
        built = self.defense(context, defense)
        if spec.attack:
            attack = task.build()
            check_plugins([attack], context.settings)
            return attack_cell(context, built, attack)
        key = task.key, task_key(spec)
        data = self._benchmark[1] if self._benchmark and self._benchmark[0] == key else None
        benchmark = data.pristine if data else task.build()
        note_reading(*sources_of(context.settings, benchmark))
        own_samples = has_own_samples(benchmark)
        check_plugins([built, benchmark], context.settings, own_samples)
        if context.settings.server:
            check_server(context.settings, own_samples)
        self._benchmark = key, data or BenchmarkData(context, benchmark)
        return BenchmarkCell(context, built, self._benchmark[1])
