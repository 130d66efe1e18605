"""Sends files and plug-ins to a worker, which shares no file system with the driver."""

import os
import shutil
import sys
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib import import_module, invalidate_caches
from pathlib import Path
from typing import Any

from ray import cloudpickle

from .._internal.errors import InputError
from .._internal.storage import USED, cache_folder, digest, file_digest, mark_used
from ..data.hub import Split, downloads
from ..model.files import DECISIVE_SUFFIXES, ModelFiles
from ..plugins.base import Plugin
from ..registry import loading
from ..registry.source import source_files
from ..training.checkpoint import hashes_path
from .scratch import Scratch

CHUNK = 32 << 20


@dataclass(frozen=True)
class Bundle:
    """A folder, named by its contents."""

    name: str
    files: Mapping[str, str]
    """From a path inside the folder to the driver's file."""
    model_at: str | None = None
    """Where the driver has this model. A worker that has the same one there needs no copy."""
    is_kept: bool = False
    """A model or a public dataset stays in the worker's cache. Any other files go when the run ends."""

    @classmethod
    def of(cls, files: Mapping[str, Path]) -> "Bundle":
        name = digest({inside: file_digest(path) for inside, path in files.items()})[:32]
        return cls(name, {inside: str(path) for inside, path in files.items()})

    @classmethod
    def of_model(cls, folder: Path) -> "Bundle":
        """Only the files that the model's revision covers, as the folder may also hold private ones."""
        files = {
            path.name: str(path) for path in folder.iterdir() if path.suffix in DECISIVE_SUFFIXES and path.is_file()
        }
        return cls(ModelFiles(str(folder)).revision, files, str(folder.resolve()), is_kept=True)

    @classmethod
    def of_splits(cls, splits: Sequence[Split], data_dir: Path | None) -> "Bundle":
        """A mirror, so that a worker reads the driver's rows and needs no Hub."""
        bundle = cls.of({split.mirror_path(Path()).as_posix(): _stored(split, data_dir) for split in splits})
        return replace(bundle, is_kept=all(split.size is not None for split in splits))  # any other may be the user's

    def chunks(self) -> Iterator[tuple[str, bytes]]:
        for inside, source in self.files.items():
            with Path(source).open("rb") as file:
                yield inside, file.read(CHUNK)
                while chunk := file.read(CHUNK):
                    yield inside, chunk


def _stored(split: Split, data_dir: Path | None) -> Path:
    path = split.mirror_path(data_dir or downloads())
    if data_dir is None:
        mark_used(path)
    if not path.is_file():
        split.read(data_dir)  # leaves a copy of what it downloads, or says what the mirror lacks
    return path


def visible_files(folder: Path) -> dict[str, Path]:
    files = {path.relative_to(folder): path for path in sorted(folder.rglob("*")) if path.is_file()}
    hidden = (".", "__pycache__")
    return {name.as_posix(): path for name, path in files.items() if not any(p.startswith(hidden) for p in name.parts)}


class BundleStore:
    """The bundles that a worker has received. One gets its name only once it is whole."""

    def __init__(self) -> None:
        self.root = cache_folder().resolve() / "received"
        self.scratch = Scratch(self.root)
        self.draft = self.scratch.path / "draft"

    def find(self, bundle: Bundle) -> Path | None:
        if (place := self._place(bundle)).is_dir():
            with suppress(OSError):
                place.with_name(USED.format(bundle.name)).touch()
            return place
        if bundle.model_at and Path(bundle.model_at).is_dir():
            with suppress(InputError):
                if ModelFiles(bundle.model_at).revision == bundle.name:
                    return Path(bundle.model_at)
        return None

    def missing(self, bundles: Sequence[Bundle]) -> set[str]:
        return {bundle.name for bundle in bundles if self.find(bundle) is None}

    def _place(self, bundle: Bundle) -> Path:
        return (self.root if bundle.is_kept else self.scratch.path) / bundle.name

    def folder(self, bundle: Bundle) -> Path:
        if (found := self.find(bundle)) is None:
            raise InputError(f"A worker lost its files in {self.root}. The same command sends them again.")
        return found

    def append(self, inside: str, chunk: bytes) -> None:
        try:
            self.scratch.create()
            (self.draft / inside).parent.mkdir(parents=True, exist_ok=True)
            with (self.draft / inside).open("ab") as file:
                file.write(chunk)
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            shutil.rmtree(self.draft, ignore_errors=True)
            raise InputError(f"A worker cannot write to {self.root}: {error.strerror}.") from None

    def commit(self, bundle: Bundle) -> None:
        self.scratch.create()
        self.draft.mkdir(exist_ok=True)
        try:
            self.draft.rename(self._place(bundle))
        except OSError as error:
            shutil.rmtree(self.draft, ignore_errors=True)
            if not self._place(bundle).is_dir():  # or else another worker of this machine was quicker
                raise InputError(f"A worker cannot write to {self.root}: {error.strerror}.") from None


@dataclass(frozen=True)
class BundledPath:
    """A file or a folder that a setting or an option names, as a path inside a bundle."""

    bundle: Bundle
    inside: str = ""

    @classmethod
    def of(cls, value: str | Path, with_hashes: bool = False) -> "BundledPath":
        """A folder that is named by text is a model's. `with_hashes` adds a checkpoint's private file."""
        path = Path(value).expanduser()
        if isinstance(value, str) and path.is_dir():
            return cls(Bundle.of_model(path))
        if path.is_dir():
            return cls(Bundle.of(visible_files(path)))
        files = {path.name: path}
        if with_hashes and os.access(hashes_path(path), os.R_OK):
            files[hashes_path(Path(path.name)).as_posix()] = hashes_path(path)
        return cls(Bundle.of(files), path.name)

    def path(self, store: BundleStore) -> Path:
        return store.folder(self.bundle) / self.inside


@dataclass(frozen=True)
class PluginCode:
    """A module that is no part of osnip-bench, so that a worker need not have it installed."""

    module: str
    bundle: Bundle
    file: str | None
    """For a plug-in file, its path in the bundle. Otherwise the bundle's folder holds `module` by its name."""

    @classmethod
    def of(cls, kind: type) -> "PluginCode":
        path = Path(str(sys.modules[kind.__module__].__file__)).resolve()
        files = source_files(kind) or {path}
        if kind.__module__.startswith(loading.FILE_MODULE):
            near = _near(files, path)
            root = next(folder for folder in path.parents if all(file.is_relative_to(folder) for file in near))
            inside = {file.relative_to(root).as_posix(): file for file in near}
            return cls(kind.__module__, Bundle.of(inside), path.relative_to(root).as_posix())
        top = sys.modules[kind.__module__.partition(".")[0]]
        if folders := list(getattr(top, "__path__", [])):  # a package goes whole, with its data files
            inside = {
                f"{top.__name__}/{name}": file for root in folders for name, file in visible_files(Path(root)).items()
            }
        else:
            inside = {
                file.relative_to(path.parent).as_posix(): file for file in files if file.is_relative_to(path.parent)
            }
        return cls(kind.__module__, Bundle.of(inside), None)

    def load(self, store: BundleStore) -> None:
        folder = store.folder(self.bundle)
        if self.file:
            # Pickles name the driver's module, whose name follows from the driver's path.
            sys.modules[self.module] = loading.import_file(folder / self.file)
            return
        if str(folder) not in sys.path:
            sys.path.insert(0, str(folder))
            invalidate_caches()
        import_module(self.module)


def _near(files: set[Path], path: Path) -> list[Path]:
    """Those in the file's own folder or package. A base class from elsewhere is sent separately."""
    top = path.parent
    while (top / "__init__.py").exists() and (top.parent / "__init__.py").exists():
        top = top.parent
    return sorted(file for file in files if file.is_relative_to(top))


@dataclass(frozen=True)
class PackedPlugin:
    """A plug-in before its set-up: its code, its options, and the files that they name."""

    name: str
    code: list[PluginCode]
    pickled: bytes
    """Opened only once its code has arrived."""
    paths: dict[str, BundledPath]
    """By option."""

    @classmethod
    def of(cls, plugin: Plugin, named: set[str], with_hashes: bool = False) -> "PackedPlugin":
        """An option that is text names a file only if the plug-in's fingerprint, `named`, has that option."""
        kinds = {kind.__module__: kind for kind in reversed(type(plugin).__mro__) if _is_sent(kind)}
        values = {name: getattr(plugin, name) for name in type(plugin).model_fields}
        paths = {
            name: BundledPath.of(value, with_hashes)
            for name, value in values.items()
            if isinstance(value, Path) or (name in named and isinstance(value, str) and names_files(value))
        }
        return cls(loading.name_of(plugin), [*map(PluginCode.of, kinds.values())], cloudpickle.dumps(plugin), paths)

    @property
    def bundles(self) -> list[Bundle]:
        return [code.bundle for code in self.code] + [paths.bundle for paths in self.paths.values()]

    @property
    def key(self) -> Hashable:
        """Equal for plug-ins with the same code, options and files."""
        return self.pickled, *(bundle.name for bundle in self.bundles)

    def unpack(self, store: BundleStore) -> Any:
        for code in self.code:
            code.load(store)
        plugin = cloudpickle.loads(self.pickled)
        loading.remember(type(plugin), self.name)
        for name, paths in self.paths.items():
            path = paths.path(store)
            setattr(plugin, name, str(path) if isinstance(getattr(plugin, name), str) else path)
        return plugin


def names_files(value: str) -> bool:
    path = Path(value).expanduser()
    return path.is_file() or (path / "config.json").is_file()


def _is_sent(kind: type) -> bool:
    """A class of a script or a notebook has no module to send, and is pickled whole."""
    top = kind.__module__.partition(".")[0]
    has_file = bool(getattr(sys.modules.get(kind.__module__), "__file__", None))
    return issubclass(kind, Plugin) and top not in ("osnip_bench", "__main__") and has_file
