"""From the arguments of a run to its cells. What can be refused without a model is refused before one loads."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from copy import copy
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from .._internal.errors import InputError, NotApplicable, PluginError
from .._internal.options import credentials
from .._internal.progress import progress_bar
from .._internal.settings import Settings
from ..data.prompt_sets import PromptSet
from ..plugins.attack import Attack
from ..plugins.base import Plugin
from ..plugins.benchmark import Benchmark
from ..plugins.defense import Defense
from ..records.schema import CONTROL, FLOOR, READ, Record
from ..registry import loading
from ..registry.arguments import auto_options, is_auto
from ..registry.calls import ask
from ..registry.entry_points import Role
from ..scoring.worst import FAIR_LEVELS
from .auto import contestants, is_broken, is_suited, run_contest
from .benchmark_cell import BenchmarkCell, BenchmarkData
from .cell import Cell
from .context import RunContext, Texts, as_model
from .identifying_cell import attack_cell
from .routes import check_plugins, has_own_samples, holds_own_text
from .scorers import create_scorers

if TYPE_CHECKING:
    from ..model.served import Model


_P = TypeVar("_P", bound=Plugin)


class Plan:
    def __init__(
        self, defenses: Any, attacks: Any, benchmarks: Any, settings: Settings, prompts: PromptSet | None = None
    ) -> None:
        self.settings = settings
        self.defenses: list[Defense] = _create("defense", [CONTROL, *listed(defenses)])
        self.attacks: list[Attack] = _create("attack", [attack for attack in listed(attacks) if not is_auto(attack)])
        autos = [options for attack in listed(attacks) if is_auto(attack) for options in auto_options(attack)]
        self.contests = [(options, contestants(options, self.defenses[1:])) for options in autos]
        groups = _create("benchmark", listed(benchmarks))
        self.benchmarks: list[Benchmark] = list(distinct(member for group in groups for member in ask(group, "expand")))
        if not (self.attacks or self.contests or self.benchmarks):
            if {defense.kind for defense in self.defenses[1:]} != {"text"}:
                raise InputError(
                    "Nothing to measure. Give --attack (such as knn), --benchmark (such as wikitext), or both."
                )
            self.attacks = _create("attack", [READ])
        self.scorers = create_scorers(settings.scorer) if self.attacks or self.contests else []
        own_text = prompts is not None or any(map(has_own_samples, self.benchmarks))
        self.holds_own_text = holds_own_text(settings, own_text)
        if any(benchmark.uses_model for benchmark in self.benchmarks):
            from ..serving.remote import check_server

            check_server(settings, own_text)
        entered = [attack for _, entrants in self.contests for attack in entrants.attacks]
        check_plugins([*self.defenses, *self.attacks, *entered, *self.benchmarks, *self.scorers], settings, own_text)
        certain = [scorer for scorer in self.scorers if ask(scorer, "applies", {})]
        for plugin in (*self.defenses, *self.attacks, *certain):
            ask(plugin, "fingerprint")  # names a file that is missing
        self.texts = Texts(settings.model_copy(update={"scorer": ()}), prompts)  # it travels, and no scorer does
        if self.attacks or self.contests:
            self.texts.load()
        for split in dict.fromkeys(split for benchmark in self.benchmarks for split in ask(benchmark, "datasets")):
            split.require(settings.data_dir)

    @property
    def uses_model(self) -> bool:
        """Whether any of its cells needs some part of a model."""
        entered = [
            attack
            for options, entrants in self.contests
            for attack in entrants.attacks
            if any(is_suited(attack, defense, options) for defense in self.defenses[1:] or self.defenses)
        ]
        return (
            any(plugin.uses_model for plugin in (*self.defenses, *self.attacks, *entered, *self.scorers))
            or any(defense.kind != "text" for defense in self.defenses[1:])
            or any(benchmark.uses_model for benchmark in self.benchmarks)
        )

    def with_defenses(self, defenses: Sequence[str | Defense]) -> Plan:
        other = copy(self)
        other.defenses = _create("defense", [CONTROL, *defenses])
        check_plugins(other.defenses, self.settings, self.holds_own_text)
        return other

    def context(self, model: str | Path | Model) -> RunContext:
        model = as_model(model, self.settings)
        return RunContext(model, self.settings, self.texts, [defense.model_copy() for defense in self.defenses])

    def execute(self, context: RunContext, run_all: Callable[[Sequence[Cell]], list[Record]]) -> list[Record]:
        """Run the cells on one model. The control comes first, as the others are compared with it."""
        with progress_bar("Loading", None):
            layers, defenses = context.model.layers, context.defenses
            for defense in () if not context.has_model or context.model.takes_vectors else defenses:
                if defense.kind != "text" and loading.label(defense) not in (CONTROL, FLOOR):
                    raise InputError(
                        f"{loading.label(defense)} is refused: the model {context.model.name} has per-layer "
                        "embeddings, so it needs each token's id and cannot read vectors. Use a text defense or "
                        "another model."
                    )
            if self.attacks or self.contests or not all(ask(task, "datasets") for task in self.benchmarks):
                for defense in defenses:
                    with suppress(PluginError, NotApplicable):  # its cells report those
                        context.require_known(defense)
            attacks = list(distinct(cell for attack in self.attacks for cell in ask(attack, "expand", layers)))
            cells: list[Cell] = [
                attack_cell(context, defense, attack.model_copy()) for defense in defenses for attack in attacks
            ]
            floor = [loading.build("defense", FLOOR, {})] if any(task.needs_floor for task in self.benchmarks) else []
            with_floor = list(distinct([*defenses, *floor]))
            for benchmark_data in (BenchmarkData(context, benchmark.model_copy()) for benchmark in self.benchmarks):
                contested = with_floor if benchmark_data.benchmark.needs_floor else defenses
                cells += [BenchmarkCell(context, defense, benchmark_data) for defense in contested]
        records = run_all(cells)
        for options, entrants in self.contests:
            records += (found := run_contest(options, entrants, context, run_all))
            if options.access == FAIR_LEVELS[-1] and (keyed := self._keyed(context, found)):
                records += run_contest(options, entrants, keyed, run_all)
        return list({record.id: record for record in records}.values())

    def _keyed(self, context: RunContext, records: Sequence[Record]) -> RunContext | None:
        """Give the run under one long-lived key, of the defenses that use their secret and that no attack broke."""
        defenses = []
        for defense in self.defenses[1:] if self.settings.key_scope == "prompt" else ():
            own = [record for record in records if record.labels.defense == loading.label(defense)]
            uses_secret = any(record.details.get("uses_secret") for record in own)
            if uses_secret and not defense.renews_secret and not is_broken(own):
                defenses.append(defense.model_copy())
        if not defenses:
            return None
        settings = self.settings.model_copy(update={"key_scope": "user"})
        keyed = RunContext(context.model, settings, self.texts, [self.defenses[0].model_copy(), *defenses])
        keyed.hardware = context.hardware
        return keyed


def listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [] if value is None else [value]


def _create(role: Role, arguments: Sequence[str | Plugin]) -> list[Any]:
    return list(distinct(plugin for argument in arguments for plugin in loading.create(role, argument)))


def distinct(plugins: Iterable[_P]) -> Iterator[_P]:
    """Yield each plug-in once. Two that differ only in a credential are refused, as they would have one id."""
    identities, kept = [], []
    for plugin in plugins:
        if (identity := (type(plugin), plugin.options())) not in identities:
            identities.append(identity)
            kept.append(plugin)
            yield plugin
        for name in credentials(type(plugin)):
            if getattr(plugin, name) != getattr(kept[identities.index(identity)], name):
                raise InputError(
                    f"'{loading.label(plugin)}' is given twice, with different values of '{name}'. A credential is "
                    "not recorded, so give the plug-in an ordinary option that tells the two apart."
                )
