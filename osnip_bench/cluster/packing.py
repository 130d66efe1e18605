"""A plug-in on its way to a worker: its code, its options, and the files that they name."""

import sys
from dataclasses import dataclass
from importlib import import_module, invalidate_caches
from pathlib import Path
from typing import Any

from ray import cloudpickle

from ..registry import loading
from ..plugins.base import Plugin
from ..registry.source import source_files
from .parcels import Depot, Parcel, visible_files


@dataclass(frozen=True)
class Cargo:
    """A file or a folder that a setting or an option names."""

    parcel: Parcel
    inside: str = ""

    @classmethod
    def of(cls, value: str | Path) -> "Cargo":
        """A folder that is named by text is a model's."""
        path = Path(value).expanduser()
        if isinstance(value, str) and path.is_dir():
            return cls(Parcel.of_model(path))
        return cls(Parcel.of(visible_files(path))) if path.is_dir() else cls(Parcel.of({path.name: path}), path.name)

    def path(self, depot: Depot) -> Path:
        return depot.folder(self.parcel) / self.inside


@dataclass(frozen=True)
class Code:
    """A module that is no part of osnip-bench, so that a worker need not have it installed."""

    module: str
    parcel: Parcel
    file: str | None
    """For a plug-in file, its path in the parcel. Otherwise the parcel's folder holds `module` by its name."""

    @classmethod
    def of(cls, kind: type) -> "Code":
        path = Path(str(sys.modules[kind.__module__].__file__)).resolve()
        files = source_files(kind) or {path}
        if kind.__module__.startswith(loading.FILE_MODULE):
            root = next(
                folder for folder in path.parents if all(file.is_relative_to(folder) for file in _near(files, path))
            )
            inside = {file.relative_to(root).as_posix(): file for file in _near(files, path)}
            return cls(kind.__module__, Parcel.of(inside), path.relative_to(root).as_posix())
        top = sys.modules[kind.__module__.partition(".")[0]]
        if folders := list(getattr(top, "__path__", [])):  # a package goes whole, with its data files
            inside = {
                f"{top.__name__}/{name}": file for each in folders for name, file in visible_files(Path(each)).items()
            }
        else:
            inside = {
                file.relative_to(path.parent).as_posix(): file for file in files if file.is_relative_to(path.parent)
            }
        return cls(kind.__module__, Parcel.of(inside), None)

    def load(self, depot: Depot) -> None:
        folder = depot.folder(self.parcel)
        if self.file:
            # Pickles name the driver's module, whose name follows from the driver's path.
            sys.modules[self.module] = loading.import_file(folder / self.file)
            return
        if str(folder) not in sys.path:
            sys.path.insert(0, str(folder))
            invalidate_caches()
        import_module(self.module)


def _near(files: set[Path], path: Path) -> list[Path]:
    """Those in the file's own folder or package. A base class from elsewhere travels as code of its own."""
    top = path.parent
    while (top / "__init__.py").exists() and (top.parent / "__init__.py").exists():
        top = top.parent
    return sorted(file for file in files if file.is_relative_to(top))


@dataclass(frozen=True)
class Packed:
    """A plug-in that is not set up yet."""

    name: str
    code: list[Code]
    pickled: bytes
    """Opened only once its code has arrived."""
    cargo: dict[str, Cargo]
    """By option."""

    @classmethod
    def of(cls, plugin: Plugin, named: set[str]) -> "Packed":
        """An option that is text names a file only if the plug-in's fingerprint, `named`, has that option."""
        kinds = {kind.__module__: kind for kind in reversed(type(plugin).__mro__) if _travels(kind)}
        values = {name: getattr(plugin, name) for name in type(plugin).model_fields}
        cargo = {
            name: Cargo.of(value)
            for name, value in values.items()
            if isinstance(value, Path) or (name in named and isinstance(value, str) and names_files(value))
        }
        return cls(loading.name_of(plugin), [*map(Code.of, kinds.values())], cloudpickle.dumps(plugin), cargo)

    @property
    def parcels(self) -> list[Parcel]:
        return [code.parcel for code in self.code] + [cargo.parcel for cargo in self.cargo.values()]

    def unpack(self, depot: Depot) -> Any:
        for code in self.code:
            code.load(depot)
        plugin = cloudpickle.loads(self.pickled)
        loading.remember(type(plugin), self.name)
        for name, cargo in self.cargo.items():
            path = cargo.path(depot)
            setattr(plugin, name, str(path) if isinstance(getattr(plugin, name), str) else path)
        return plugin


def names_files(value: str) -> bool:
    path = Path(value).expanduser()
    return path.is_file() or (path / "config.json").is_file()


def _travels(kind: type) -> bool:
    """A class of a script or a notebook has no module to send, and is pickled whole."""
    top = kind.__module__.partition(".")[0]
    has_file = bool(getattr(sys.modules.get(kind.__module__), "__file__", None))
    return issubclass(kind, Plugin) and top not in ("osnip_bench", "__main__") and has_file
