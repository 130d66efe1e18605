"""What a suite asks for, and reading it from its name or file."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from .._internal.errors import InputError, suggest
from .._internal.options import Options
from .._internal.settings import SWEPT, Settings, parse_sweep, split_revision
from .._internal.storage import digest, file_digest
from ..registry import loading
from ..registry.arguments import auto_options, is_auto, parse, unparse
from ..registry.calls import ask
from ..registry.entry_points import Role
from ..training.train import TrainingSettings, trainee
from .nodes import Node, read_nodes

ENCRYPTORS = Path("encryptors")
REFERENCE = re.compile(r"(?<==)\$([\w-]+)(?=,|$)")
"""`option=$NAME` stands for the file of the suite's training NAME."""


@dataclass(frozen=True)
class Training:
    name: str
    defense: str
    settings: dict[str, Any]
    """Keywords of `train`."""
    by_model: dict[str, "Training"] = field(default_factory=dict)
    """What takes its place for these models."""

    def file(self, model: str) -> Path:
        """Named by all that decides it, so that an edited suite trains anew and does not reuse an old encryptor."""
        decisive = {name: str(value) for name, value in self.settings.items() if name not in ("device", "data_dir")}
        if Path(decisive.get("data", "")).is_file():
            decisive["data"] = file_digest(Path(decisive["data"]))
        folder = re.sub(r"[^\w.-]+", "-", Path(split_revision(model)[0]).resolve().name)
        return ENCRYPTORS / folder / f"{self.name}-{digest(model, self.defense, decisive)[:6]}.safetensors"


@dataclass(frozen=True)
class Part:
    """One entry of `runs`: a matrix, as one `osnip-bench run` has."""

    name: str
    defenses: list[Any]
    attacks: list[Any]
    benchmarks: list[Any]
    settings: dict[str, Any]
    place: str = ""
    """Where it is written, for messages."""


@dataclass(frozen=True)
class Suite:
    parts: list[Part] = field(default_factory=list)
    description: str = ""
    models: list[str] = field(default_factory=list)
    defenses: list[str] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)
    trainings: dict[str, Training] = field(default_factory=dict)

    def extended(self, attacks: list[Any], benchmarks: list[Any]) -> "Suite":
        """Return the suite with one more part, for the attacks and benchmarks that a command adds."""
        if not (attacks or benchmarks):
            return self
        name = "your attacks and benchmarks" if self.parts else ""
        return replace(self, parts=[*self.parts, Part(name, self.defenses, attacks, benchmarks, self.settings)])

    def scored_by(self, scorers: Sequence[Any]) -> "Suite":
        """Return the suite with more scorers in each part. They replace any of the suite's that has their name."""

        def name(scorer: Any) -> str:
            return parse(scorer)[0].name if isinstance(scorer, str) else loading.name_of(scorer)

        def added(settings: dict[str, Any]) -> dict[str, Any]:
            kept = [scorer for scorer in settings.get("scorer", ()) if name(scorer) not in map(name, scorers)]
            return settings | {"scorer": [*kept, *scorers]} if scorers else settings

        parts = [replace(part, settings=added(part.settings)) for part in self.parts]
        return replace(self, parts=parts, settings=added(self.settings))

    def trainings_for(self, model: str) -> dict[str, Training]:
        plain = split_revision(model)[0]
        return {
            name: training.by_model.get(model, training.by_model.get(plain, training))
            for name, training in self.trainings.items()
        }


_FOLDER = Path(__file__).parent
_PER_RUN = [name for name in Settings.model_fields if name not in ("out", "force", "allow_cleartext")]
_PER_TRAINING = [name for name in TrainingSettings.model_fields if name not in ("model", "force", "allow_cleartext")]
_PATHS = ("data", "public_data", "stopwords", "data_dir", "out")


def built_in() -> dict[str, Path]:
    return {path.stem: path for path in sorted(_FOLDER.glob("*.yaml"))}


def load_suite(name: str | Path) -> Suite:
    path = built_in().get(str(name)) or Path(name).expanduser()
    if not path.is_file():
        raise InputError(f"'{name}' is neither a file nor a built-in suite. {suggest(str(name), built_in())}")
    root = read_nodes(path)
    top = root.mapping(["description", "model", "defenses", "train", "runs", "out", *_PER_RUN])
    named = top["train"].mapping() if "train" in top else {}
    trainings = {key: _training(key, node) for key, node in named.items()}
    suite = Suite(
        description=top["description"].text() or "" if "description" in top else "",
        models=[_beside(node, node.required_text()) for node in _items(top, "model")],
        defenses=_plugins("defense", _items(top, "defenses"), trainings),
        settings=_settings(top, Settings),
        trainings=trainings,
    )
    if not _items(top, "runs"):
        raise root.fault("a suite needs `runs`: a list, each with `attacks` or `benchmarks`.")
    return replace(suite, parts=[_part(node, suite) for node in top["runs"].items()])


def _part(node: Node, suite: Suite) -> Part:
    keys = node.mapping(["name", "defenses", "attacks", "benchmarks", *_PER_RUN])
    part = Part(
        name=keys["name"].required_text() if "name" in keys else node.key,
        defenses=_plugins("defense", keys["defenses"].items(), suite.trainings)
        if "defenses" in keys
        else suite.defenses,
        attacks=_plugins("attack", _items(keys, "attacks")),
        benchmarks=_plugins("benchmark", _items(keys, "benchmarks")),
        settings=suite.settings | _settings(keys, Settings),
        place=node.place,
    )
    if not (part.attacks or part.benchmarks):
        raise node.fault("it measures nothing. Give it `attacks`, `benchmarks` or both.")
    return part


def _training(name: str, node: Node, general: Training | None = None) -> Training:
    if not re.fullmatch(r"[\w-]+", name):
        raise node.fault("a training's name may hold letters, digits, _ and - alone.")
    keys = node.mapping(["defense", *_PER_TRAINING, *([] if general else ["by_model"])])
    if general is None and "defense" not in keys:
        raise node.fault("it needs `defense`, such as osnip:recipe=paper.")
    defense, settings = general.defense if general else "", dict(general.settings) if general else {}
    if "defense" in keys:
        argument = keys["defense"].required_text()
        with keys["defense"].blamed():
            defense, *swept = _arguments(keys["defense"], argument)
            if swept:
                raise InputError("a training makes one file, so it cannot sweep. Give each value its own name.")
            trainee(defense)
    if keys.keys() & {"steps", "minutes"}:
        settings = {key: value for key, value in settings.items() if key not in ("steps", "minutes")}
    training = Training(name, defense, settings | _settings(keys, TrainingSettings))
    with node.blamed():
        TrainingSettings(**training.settings)
    special = keys["by_model"].mapping() if "by_model" in keys else {}
    return replace(training, by_model={model: _training(name, entry, training) for model, entry in special.items()})


def _plugins(role: Role, nodes: list[Node], trainings: Collection[str] = ()) -> list[str]:
    checked = []
    for node in nodes:
        argument = node.required_text()
        with node.blamed():
            if re.fullmatch(r"[\w-]+=.*", argument):
                raise InputError(f"'{argument}' is an option alone. Inside [ ], quote a name that has a comma.")
            awaited = REFERENCE.findall(argument)
            for name in awaited:
                if name not in trainings:
                    raise InputError(f"`train` has no '{name}'. {suggest(name, trainings)}")
            for swept in _arguments(node, argument):
                checked.append(swept)
                if role == "attack" and is_auto(swept):
                    auto_options(swept)
                    continue
                (plugin,) = loading.create(role, swept)
                if role in ("defense", "attack") and not awaited:
                    ask(plugin, "fingerprint")  # names a file that is missing
    return checked


def _arguments(node: Node, argument: str) -> list[str]:
    """One argument for each swept value, with its files found."""
    found = []
    for choice in parse(argument):
        file, suffix, kind = choice.name.rpartition(".py")
        name = _beside(node, file + suffix) + kind if file else choice.name
        found.append(unparse(name, {option: _beside(node, value) for option, value in choice.options.items()}))
    return found


def _settings(keys: Mapping[str, Node], kind: type[Options]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, node in keys.items():
        if name in SWEPT and kind is Settings:
            found[name] = "+".join(item.required_text() for item in node.items())
            with node.blamed():
                parse_sweep(name, found[name])
        elif name == "scorer":
            found[name] = _plugins("scorer", node.items())
        elif name in kind.model_fields and name != "model":
            value = node.text()
            found[name] = _beside(node, value, name == "out") if value and name in _PATHS else value
            with node.blamed():
                kind(**{name: found[name]})
    return found


def _beside(node: Node, value: str, always: bool = False) -> str:
    """A path in a suite starts from the suite's folder. A bare word, such as `builtin`, is a name."""
    path = node.file.parent / value
    is_path = value.startswith(("./", "../")) or (any(sign in value for sign in "./") and path.exists())
    if (
        not (always or is_path)
        or value.startswith("~")
        or node.file.parent.resolve() in (Path.cwd(), _FOLDER.resolve())
    ):
        return value
    return Path(os.path.normpath(path)).as_posix()


def _items(keys: Mapping[str, Node], name: str) -> list[Node]:
    return keys[name].items() if name in keys else []
