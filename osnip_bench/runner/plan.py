"""From the arguments of a run to its cells. What can be refused without a model is refused before one loads."""

from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from ..data.prompt_sets import PromptSet, load_prompts
from ..errors import InputError
from ..model.served import Model
from ..plugins import registry
from ..plugins.calls import blaming
from ..plugins.entry_points import Role
from ..scoring.words import load_stop_words
from ..settings import Settings
from .attack_cell import AttackCell
from .benchmark_cell import BenchmarkCell, Workload
from .cell import CONTROL, Cell
from .stage import Stage


class Plan:
    def __init__(
        self, defenses: Any, attacks: Any, benchmarks: Any, settings: Settings, prompts: PromptSet | None = None
    ) -> None:
        self.settings = settings
        self.defenses = _create("defense", [CONTROL, *listed(defenses)])
        self.attacks, self.benchmarks = _create("attack", listed(attacks)), _create("benchmark", listed(benchmarks))
        if not self.attacks and not self.benchmarks:
            raise InputError(
                "Nothing to measure. Give --attack (such as knn), --benchmark (such as wikitext), or both."
            )
        for plugin in self.defenses + self.attacks:
            _ask(plugin, "fingerprint")  # names a file that is missing
        self.stop_words = load_stop_words(settings.stopwords)
        self.prompt_set = cache(lambda: prompts or self._load_prompts())
        if self.attacks:
            self.prompt_set()
        for split in dict.fromkeys(split for benchmark in self.benchmarks for split in _ask(benchmark, "datasets")):
            split.read(settings.data_dir)

    def cells(self, model: str | Path | Model) -> list[Cell]:
        """The cells on one model. The control comes first, as the others are compared with it."""
        if not isinstance(model, Model):
            model = Model(model, self.settings.device, self.settings.dtype)
        stage = Stage(model, self.settings, self.prompt_set, self.stop_words)
        defenses = [defense.model_copy() for defense in self.defenses]
        attacks = list(_distinct(cell for attack in self.attacks for cell in _ask(attack, "expand", model.layers)))
        cells: list[Cell] = [AttackCell(stage, defense, task.model_copy()) for defense in defenses for task in attacks]
        for workload in (Workload(stage, benchmark.model_copy()) for benchmark in self.benchmarks):
            cells += [BenchmarkCell(stage, defense, workload) for defense in defenses]
        return cells

    def _load_prompts(self) -> PromptSet:
        names = ("limit", "seed", "data_dir", "column", "encoding")
        return load_prompts(self.settings.data, **{name: getattr(self.settings, name) for name in names})


def listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [] if value is None else [value]


def _ask(plugin: Any, method: str, *arguments: Any) -> Any:
    """With no answer there are no cells to fail, so a fault here stops the run before it starts."""
    with blaming(f"The plug-in '{registry.label(plugin)}'", f"in {method}"):
        return getattr(plugin, method)(*arguments)


def _create(role: Role, arguments: Sequence[Any]) -> list[Any]:
    return list(_distinct(plugin for argument in arguments for plugin in registry.create(role, argument)))


def _distinct(plugins: Any) -> Iterator[Any]:
    seen = []
    for plugin in plugins:
        if (identity := (type(plugin), plugin.options())) not in seen:
            seen.append(identity)
            yield plugin
