"""Runs the cells of a baseline again. No stored record is read, and none is written."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

from .._internal.errors import InputError, OsnipBenchError, is_own
from .._internal.hardware import pick_device
from .._internal.options import MASK, credentials
from .._internal.plugin_process import running_plugins
from .._internal.progress import progress_bar, showing_progress
from .._internal.settings import SERVER_OPTIONS, Settings
from .._internal.storage import digest
from ..model.absent import NoModel
from ..model.served import Model
from ..plugins.base import Plugin
from ..plugins.benchmark import Benchmark
from ..plugins.defense import Defense
from ..records.journal import Journal
from ..records.schema import CONTROL, Record
from ..registry import loading
from ..registry.arguments import Auto
from ..registry.calls import ask
from ..registry.entry_points import Role
from ..runner.auto import contestants, run_contest
from ..runner.benchmark_cell import BenchmarkCell
from ..runner.context import RunContext, Texts
from ..runner.executor import Runner
from ..runner.rebuild import CellBuilder, Recipe, task_key
from ..runner.routes import check_plugins, has_own_samples
from ..serving.remote import check_server
from .baseline import settings_of
from .paths import chosen_options, local_options, local_path, plugins_of, portable
from .searches import as_search, is_search
from .secrets import with_secrets

MACHINE_SETTINGS = ("device", "batch_size", "data_dir", *(name for name in SERVER_OPTIONS if name != "server_model"))
"""The settings that a baseline leaves to the machine."""
log = logging.getLogger(__name__)


def rerun(records: Sequence[Record], folder: Path, progress: bool, machine: dict[str, Any]) -> list[Record | str]:
    """Give for each record of the baseline in `folder` today's record with portable paths, or why there is none."""
    if fixed := sorted(machine.keys() - set(MACHINE_SETTINGS)):
        flags = ", ".join(f"--{name.replace('_', '-')}" for name in fixed)
        raise InputError(f"The baseline decides {flags}. To write other cells, give --update with a suite or attacks.")
    device = Settings(**machine).device
    pick_device(device)  # a wrong flag is bad usage, not a missing cell
    for record in records:
        if record.spec.server:
            check_server(_settings(record, folder, machine))
        _require_consent(record, folder, machine)
    by_model: dict[tuple[str, str], list[int]] = {}
    # The cells of one benchmark run in a row, so that it is set up once.
    for place, record in sorted(enumerate(records), key=lambda item: task_key(item[1].spec)):
        by_model.setdefault((_source(record, folder), record.spec.model["dtype"]), []).append(place)
    found: dict[int, Record | str] = {}
    with showing_progress(progress), running_plugins(), progress_bar("Cells", len(records)) as advance:
        for (name, dtype), places in by_model.items():
            try:
                model = Model(name, device, dtype) if records[places[0]].has_model else cast(Model, NoModel())
                runner = _Rerunner(model, folder, machine)
            except InputError as error:
                found |= dict.fromkeys(places, str(error))
                continue
            for place in places:
                found[place] = runner.attempt(records[place])
                advance(1)
    return [found[place] for place in range(len(records))]


def _require_consent(record: Record, folder: Path, machine: dict[str, Any]) -> None:
    """Refuse before any cell runs. A plug-in that cannot be built is its own cell's failure."""
    roles: list[Role] = ["defense"] if is_search(record) else list(plugins_of(record))
    try:
        plugins = _scorers(record, folder) + [build_plugin(record, role, folder) for role in roles]
    except OsnipBenchError:
        return
    settings = _settings(record, folder, machine)
    own_samples = isinstance(plugins[-1], Benchmark) and has_own_samples(plugins[-1])
    check_plugins(plugins, settings, own_samples)
    if record.spec.server:
        check_server(settings, own_samples)


def _source(record: Record, folder: Path) -> str:
    """A model on the Hub is pinned to the recorded commit. A folder has only today's contents."""
    name = record.spec.model["name"]
    if name.startswith((".", "/", "~")) or Path(name).is_absolute() or Path(name).is_dir():
        return local_path(name, folder)
    return f"{name}@{record.spec.model['revision']}"


def build_plugin(record: Record, role: Role, folder: Path) -> Plugin:
    """Build a cell's plug-in. Unchosen options take today's defaults, so that a weakened default is measured."""
    spec = plugins_of(record)[role]
    name = local_path(spec.name, folder)
    kind = loading.find(role, name)
    hidden = [option for option in credentials(kind) if MASK in str(spec.options.get(option))]
    advice = (
        f"A baseline holds no credential, so '{', '.join(hidden)}' of the {role} '{spec.name}' needs a default that "
        "comes from the environment, and the variable must be set."
    )
    try:
        plugin = loading.build(role, name, local_options(spec, record.contents.get(role, {}), folder))
    except InputError as error:
        raise InputError(f"{error} {advice}" if hidden else str(error)) from None
    if any(MASK not in str(plugin.options()[option]) for option in hidden):
        raise InputError(advice)
    if role != "benchmark":
        ask(plugin, "fingerprint")  # names a file that is missing
    return ask(plugin, "as_recorded", record.contents.get(role, {}))


def _scorers(record: Record, folder: Path) -> list[Plugin]:
    return [
        loading.build("scorer", local_path(spec.name, folder), local_options(spec, score.contents, folder))
        for score in record.scores.values()
        if (spec := score.scorer)
    ]


class _Rerunner:
    """Runs a baseline's cells on one model, and reads each set of prompts once."""

    def __init__(self, model: Model, folder: Path, machine: dict[str, Any]) -> None:
        self.builder, self.folder, self.machine = CellBuilder(model), folder, machine
        if not isinstance(model, NoModel):
            _ = model.revision  # an unreachable model costs one timeout, and not one for each cell
        self.texts: dict[str, Texts] = {}

    def attempt(self, expected: Record) -> Record | str:
        try:
            measured = portable(with_secrets(self._run(expected)), self.folder)
        except OsnipBenchError as error:
            if is_own(error):
                return str(error)
            log.warning("%s", error)  # its text may quote a prompt, and a verdict is shared
            return f"A plug-in raised {type(error).__name__}. Its message is on stderr."
        measured.labels.aim = expected.labels.aim
        return measured

    def _run(self, expected: Record) -> Record:
        chosen = settings_of(expected, self.folder)
        settings = _settings(expected, self.folder, self.machine)
        settings.scorer = tuple(_scorers(expected, self.folder))
        if (key := digest(chosen | {"keys": None})) not in self.texts:
            self.texts[key] = Texts(settings)
        context = self.builder.context(settings, self.texts[key])
        if is_search(expected):
            return self._search(expected, context)
        defense, task = (_recipe(build_plugin(expected, role, self.folder)) for role in plugins_of(expected))
        if expected.spec.attack:
            context.texts.load()
        cell = self.builder.cell(expected.spec, context, defense, task)
        if isinstance(cell, BenchmarkCell):
            data = cell.benchmark_data
            if data.control is None:
                data.control = BenchmarkCell(context, self._control(context), data).run(Journal(None))
            if expected.is_control:
                return data.control
            return cell.run(Journal(None))
        runner = Runner(settings)
        record = runner.run_one(cell)
        return next(iter(runner.failures.values()), record)

    def _search(self, expected: Record, context: RunContext) -> Record:
        context.defenses = [self._control(context)]
        if not expected.is_control:
            recipe = _recipe(build_plugin(expected, "defense", self.folder))
            context.defenses.append(self.builder.defense(context, recipe))
        context.texts.load()
        asked = chosen_options(expected, "attack")
        options = Auto(**asked)
        runner = Runner(context.settings)
        records = run_contest(options, contestants(options, context.defenses[1:]), context, runner.run_all)
        records += runner.failures.values()
        records = [record for record in records if record.spec.attack and record.is_control == expected.is_control]
        if not records:
            raise InputError("No attack of auto applies to this defense.")
        return as_search(records, asked, context.texts.prompt_set)

    def _control(self, context: RunContext) -> Defense:
        return self.builder.defense(context, _recipe(loading.build("defense", CONTROL, {})))


def _settings(record: Record, folder: Path, machine: dict[str, Any]) -> Settings:
    """A baseline names the server's model. Where prompts go is for the command alone to say."""
    server = record.spec.server
    if server and not machine.get("server"):
        raise InputError("A server answered some of the baseline's cells. Give its URL with --server.")
    served: dict[str, Any] = {"server": None}
    if server:  # a cell that names no API went as completions
        served = {"server_model": server.get("model"), "server_api": server.get("api", "completions")}
    lists_secrets = record.value("secret") is not None and not record.is_control
    # Only saved samples say which of a prompt's secrets got out. They never leave this process.
    return Settings(**settings_of(record, folder), **machine | served, out=None, save_samples=lists_secrets)


def _recipe(plugin: Plugin) -> Recipe:
    return Recipe(loading.label(plugin), lambda: plugin)
