"""The trainings and the plans of one command, model by model. All are checked before any of them runs."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, cast

from .._internal.errors import InputError
from .._internal.quoting import note_reading
from .._internal.settings import DEFAULT_MODEL, Settings, parse_sweep, split_revision
from .._internal.storage import digest
from ..model.absent import NoModel
from ..plugins.defense import Defense
from ..registry.loading import label, without_credentials
from ..registry.source import begin_run
from ..suites.suite import REFERENCE, Part, Suite, Training, load_suite
from ..training.train import TrainingSettings, is_trained
from .cell import sources_of
from .context import RunContext
from .executor import Executor
from .ledger import Ledger
from .plan import Plan, distinct, listed

if TYPE_CHECKING:
    from ..model.served import Model


Served: TypeAlias = "str | Path | Model"
_FREE_TO_RESUME = {"out", "force", "batch_size", "device", "data_dir", "server_requests", "server_timeout"}
"""The settings that may differ when an interrupted command is given again."""
log = logging.getLogger(__name__)


class SuiteRun:
    def __init__(
        self,
        defenses: Any,
        attacks: Any,
        benchmarks: Any,
        models: Any,
        suite: str | Path | Suite | None,
        settings: Mapping[str, Any],
    ) -> None:
        begin_run()
        # A suite may save the samples of the data that it names. The user's own are saved only on the user's word.
        self.given: dict[str, Any] = ({"save_samples": False} if "data" in settings else {}) | dict(settings)
        self.suite = suite if isinstance(suite, Suite) else Suite() if suite is None else load_suite(suite)
        self.suite = self.suite.scored_by(listed(self.given.pop("scorer", None)))
        self.settings = Settings(**self.suite.settings | self.given | dict[str, Any](seed=0, sends=1))
        """Those that hold for the whole command. Each part has its own seed and number of sends."""
        self.models: list[Served] = listed(models) or [*self.suite.models] or [DEFAULT_MODEL]
        _require_one_revision(self.models)
        # With nothing to measure, the empty part's plan says so.
        parts = self.suite.extended(listed(attacks), listed(benchmarks)).parts or [
            Part("", [], [], [], {"scorer": self.settings.scorer})
        ]
        parts = [
            replace(part, defenses=part.defenses + listed(defenses), settings=part.settings | self.given)
            for part in parts
        ]
        parts = [swept for part in parts for swept in _swept(part, "sends")]
        # All parts run under their first seed before any runs under its second.
        self.parts = [part for row in zip_longest(*(_swept(part, "seed") for part in parts)) for part in row if part]
        self._plans = [
            self._plan(part, [defense for defense in part.defenses if not self._needs(defense)]) for part in self.parts
        ]
        # The parts of a suite must not differ only in a credential either.
        list(distinct(plugin for plan in self._plans for plugin in plan.defenses + plan.attacks + plan.benchmarks))
        if not (listed(models) or self.suite.models or self.suite.trainings or any(p.uses_model for p in self._plans)):
            self.models = [cast("Model", NoModel())]

    def ledger(self) -> Ledger:
        """Start the command's ledger, or take up that of the same command if it was interrupted."""
        asked = [
            (
                [label(plugin) for plugin in (*plan.defenses, *plan.attacks, *plan.benchmarks, *plan.scorers)],
                [options.options() for options, _ in plan.contests],
                plan.settings.model_dump(mode="json", exclude=_FREE_TO_RESUME),
            )
            for plan in self._plans
        ]
        return Ledger(self.settings.out, digest(list(map(_name, self.models)), asked)[:20], self.settings.force)

    def must_stay_here(self) -> bool:
        """Whether any part or training has text of the user's, with no consent for it to reach another machine."""
        trainings = (training for model in self.models for training in self.untrained(model).values())
        return not self.settings.allow_cleartext and (
            any(plan.holds_own_text for plan in self._plans)
            or any(TrainingSettings(**training.settings).is_private for training in trainings)
        )

    def untrained(self, model: Served) -> dict[Path, Training]:
        used = {name for part in self.parts for defense in part.defenses for name in self._needs(defense)}
        trainings = [training for name, training in self.suite.trainings_for(_name(model)).items() if name in used]
        return {file: training for training in trainings if not is_trained(file := training.file(_name(model)))}

    def train(self, model: Served, executor: Executor, progress: bool) -> None:
        inherited, given = (
            {name: settings[name] for name in ("device", "dtype", "data_dir", "allow_cleartext") if name in settings}
            for settings in (self.suite.settings, self.given)
        )
        trainings = {}
        for file, training in self.untrained(model).items():
            if TrainingSettings(**training.settings).is_private:
                note_reading(training)
            log.info("To train: %s, into %s.", without_credentials(training.defense), file)
            trainings[file] = training.defense, inherited | training.settings | given | {"model": _name(model)}
        executor.train(trainings, progress)

    def waiting(self, part: Part, model: Served) -> list[str]:
        """List the defenses of a part whose training is still to come."""
        pending = {training.name for training in self.untrained(model).values()}
        return [str(self._resolved(defense, model)) for defense in part.defenses if pending & set(self._needs(defense))]

    def contexts(self, model: Served, executor: Executor) -> Iterator[tuple[Part, Plan, RunContext]]:
        """The parts share the loaded model, as long as their device and precision are the same."""
        flags = None
        for part, plan in zip(self.parts, self._plans, strict=True):
            if any(map(self._needs, part.defenses)):
                waiting = self.waiting(part, model)
                named = [self._resolved(defense, model) for defense in part.defenses]
                plan = plan.with_defenses([defense for defense in named if defense not in waiting])
            if flags != (flags := (plan.settings.device, plan.settings.dtype)):
                loaded, hardware = executor.load(model, plan.settings)
            if plan.settings.server and plan.benchmarks:
                from ..serving.remote import with_server_api

                served = [defense for other in (*self._plans, plan) if other.benchmarks for defense in other.defenses]
                plan.settings = with_server_api(plan.settings, served)
            context = plan.context(loaded)
            context.hardware = hardware
            yield part, plan, context

    def _plan(self, part: Part, defenses: list[str | Defense]) -> Plan:
        try:
            settings = Settings(**part.settings)
            note_reading(*sources_of(settings))
            plan = Plan(defenses, part.attacks, part.benchmarks, settings)
            note_reading(*sources_of(settings, *plan.defenses, *plan.benchmarks))
            return plan
        except InputError as error:
            if not part.place:
                raise
            raise InputError(f"{error} ({part.place})") from None

    def _needs(self, defense: str | Defense) -> list[str]:
        named = REFERENCE.findall(defense) if isinstance(defense, str) else []
        return [name for name in named if name in self.suite.trainings]

    def _resolved(self, defense: str | Defense, model: Served) -> str | Defense:
        if not isinstance(defense, str) or not self._needs(defense):
            return defense
        trainings = self.suite.trainings_for(_name(model))
        return REFERENCE.sub(lambda match: trainings[match[1]].file(_name(model)).as_posix(), defense)


def _swept(part: Part, setting: str) -> list[Part]:
    if setting not in part.settings:
        return [part]
    values = parse_sweep(setting, part.settings[setting])
    parts = []
    for value in values:
        name = part.name if len(values) == 1 else ", ".join(filter(None, [part.name, f"{setting} {value}"]))
        parts.append(replace(part, name=name, settings=part.settings | {setting: value}))
    return parts


def _require_one_revision(models: list[Served]) -> None:
    """Tables, limits and baselines tell models apart by name, so one revision would hide the other."""
    seen: dict[str, str] = {}
    for source in map(_name, models):
        if (first := seen.setdefault(split_revision(source)[0], source)) != source:
            raise InputError(f"{first} and {source} are one model. Give each revision its own run and --out.")


def _name(model: Served) -> str:
    return str(model) if isinstance(model, str | Path) else model.source
