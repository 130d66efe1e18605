"""The `osnip-bench run` commands that give a set of records again."""

import shlex
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from ..._internal.errors import InputError
from ..._internal.private_data import is_private
from ..._internal.settings import DEFAULT_MODEL, FILE_OPTIONS, Settings
from ...assessment.naming import argument
from ...records.schema import HUB_DATASETS, Record, missing_reading_options
from ...registry.arguments import parse

K = TypeVar("K", bound=Hashable)
V = TypeVar("V", bound=Hashable)
Task = tuple[str, str]
"""`attack` or `benchmark`, and its argument."""

_COMPOSITE_KEYS = 5
_DEFAULTS = {name: field.default for name, field in Settings.model_fields.items()} | {"model": DEFAULT_MODEL}


@dataclass
class Command:
    defenses: list[str]
    tasks: list[Task]
    settings: dict[str, Any]
    """Only those that its cells depend on."""

    def arguments(self) -> list[list[str]]:
        """Each flag with its value."""
        arguments = [["--defense", defense] for defense in self.defenses]
        arguments += [[f"--{role}", task] for role, task in self.tasks]
        for name, value in self.settings.items():
            if value != _DEFAULTS[name]:
                arguments.append([f"--{name.replace('_', '-')}", *([] if value is True else [str(value)])])
        return arguments

    def agrees(self, other: "Command") -> bool:
        return all(other.settings.get(name, value) == value for name, value in self.settings.items())

    def __str__(self) -> str:
        return " ".join(["osnip-bench run", *map(shlex.join, self.arguments())])


def commands(records: Sequence[Record]) -> list[Command]:
    """Few commands that give these cells, and no others but the controls that every run adds."""
    writable = [record for record in records if is_writable(record)]
    files = {record.spec.data["name"]: record for record in writable if record.spec.attack}
    cells: dict[tuple[tuple[str, Any], ...], list[tuple[str, Task]]] = {}
    automatic = []
    for record in writable:
        task, settings = ("attack" if record.spec.attack else "benchmark", record.labels.task), _settings(record, files)
        if record.is_control or (record.labels.has_floor and record.labels.role == "floor"):
            automatic.append(Command([], [task], settings))
        else:
            cells.setdefault(tuple(settings.items()), []).append((_defense(record), task))
    found: list[Command] = []
    for shared, pairs in cells.items():
        for defenses, tasks in _matrices(pairs):
            _add(Command(defenses, tasks, dict(shared)), found)
    for command in automatic:
        if not any(command.tasks[0] in other.tasks and command.agrees(other) for other in found):
            _add(command, found)
    return found


def is_writable(record: Record) -> bool:
    """False where an option that was given in Python, such as a list, has no form on the command line."""
    spec, labels = record.spec, record.labels
    for label, plugin in ((argument(record), spec.defense), (labels.task, spec.attack or spec.benchmark)):
        try:
            (choice,) = parse(label)
        except (InputError, ValueError):
            return False
        if plugin is None or choice.name != plugin.name:
            return False
        if any(isinstance(plugin.options.get(name), list | dict | None) for name in plugin.chosen):
            return False
    return True


def _defense(record: Record) -> str:
    """Its argument, with the user's label where the command line can hold it."""
    given, short = argument(record), record.labels.short
    if not short or "label" in record.spec.defense.options:
        return given
    labelled = f"{given}{':' if given == record.spec.defense.name else ','}label={short}"
    return labelled if "," not in short and len(parse(labelled)) == 1 else given


def _settings(record: Record, files: dict[str, Record]) -> dict[str, Any]:
    spec, name = record.spec, record.spec.data["name"]
    settings = {"model": spec.model["name"], "dtype": spec.model["dtype"], "wire_dtype": spec.model["wire_dtype"]}
    attacks = [files[name]] if name in files else []
    if attacks or not HUB_DATASETS.fullmatch(name):  # a benchmark with datasets of its own ignores --data
        read = spec.data | missing_reading_options(record, attacks)
        settings |= {"data": name} | {option: read.get(option) for option in FILE_OPTIONS}
        if is_private(name):  # a record that names no setting ran without patterns
            settings["secrets"] = read.get("secrets") or "none"
    if spec.attack:
        settings |= {option: spec.data.get(option, _DEFAULTS[option]) for option in ("stopwords", "public_data")}
        if any(sample.saved for sample in record.samples):
            settings["save_samples"] = True
    if columns := next((sample.fields for sample in record.samples if sample.fields), None):
        settings["by"] = min(columns)
    if spec.server:
        settings |= {"server": spec.server["url"], "server_model": spec.server["model"]}
    if not record.is_control:  # which always has one key
        usual = _COMPOSITE_KEYS if spec.attack and name == "composite" else 1
        settings["keys"] = None if spec.keys == usual else spec.keys
    return settings | {"limit": spec.data.get("limit"), "seed": spec.seed, "key_scope": spec.key_scope}


def _matrices(pairs: Sequence[tuple[str, Task]]) -> list[tuple[list[str], list[Task]]]:
    """Full matrices that hold exactly these cells: by rows or by columns, whichever takes fewer."""
    by_task = [(defenses, tasks) for tasks, defenses in _alike((task, defense) for defense, task in pairs)]
    return min(by_task, _alike(pairs), key=len)


def _alike(pairs: Iterable[tuple[K, V]]) -> list[tuple[list[K], list[V]]]:
    """The keys that have the same values, with those values."""
    values: dict[K, dict[V, None]] = {}
    for key, value in pairs:
        values.setdefault(key, {})[value] = None
    groups: dict[frozenset[V], tuple[list[K], list[V]]] = {}
    for key, members in values.items():
        groups.setdefault(frozenset(members), ([], list(members)))[0].append(key)
    return list(groups.values())


def _add(command: Command, found: list[Command]) -> None:
    for other in found:
        if set(other.defenses) == set(command.defenses) and command.agrees(other):
            other.tasks = list(dict.fromkeys(other.tasks + command.tasks))
            other.settings = other.settings | command.settings
            return
    found.append(command)
