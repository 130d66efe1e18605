"""What stands for a plug-in's code in a record's id: its declared `result_version`, or else a hash of its source."""

import ast
import importlib.util
import secrets
import sys
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import ModuleType
from weakref import WeakKeyDictionary

from .._internal.storage import digest, file_digest
from ..plugins import base
from ..plugins.base import Plugin

_HARNESS = Path(base.__file__).resolve().parent
_run_token = secrets.token_hex(32)
_IMPORTED_AT = time.time()
_sources: WeakKeyDictionary[ModuleType, dict[Path, str]] = WeakKeyDictionary()
"""For each plug-in's module that the registry imported, the hashes of its files at that time."""
_latest: dict[Path, str] = {}
"""The same, for the latest import of each file."""


def code_identity(plugin: Plugin) -> str:
    """Hash the plug-in's `outside_state`, with the versions that its classes declare or else with its source."""
    kind, state = type(plugin), plugin.outside_state()
    versions = [vars(parent).get("result_version") for parent in kind.__mro__]
    code = source_digest(plugin) if versions[0] is None else [version for version in versions if version is not None]
    return _unknown(plugin) if state is None or code == _unknown(plugin) else digest(kind.__qualname__, code, state)


def is_versioned(plugin: Plugin) -> bool:
    """Tell whether its author or user vouches for a plug-in's state, as a hash of its source misses what it reads."""
    state = plugin.outside_state()
    return state is not None and (bool(state) or vars(type(plugin)).get("result_version") is not None)


def outlasts_run(plugin: Plugin) -> bool:
    """Tell whether the next command gives the plug-in the same identity, so that its cells can resume."""
    return code_identity(plugin) != _unknown(plugin)


def source_digest(plugin: Plugin) -> str:
    """Hash the files of the plug-in's classes, and what they import from their own package or folder."""
    files = source_files(type(plugin))
    if files is None:
        return _unknown(plugin)  # defined in a notebook or a shell
    sources = {file: file_digest(file) for file in files}
    if not _is_running(type(plugin), sources):
        return _unknown(plugin)
    return digest(type(plugin).__qualname__, sorted(sources.values()))


def _unknown(plugin: Plugin) -> str:
    """Code with no source to compare is never reused. Within one run it stays the same, so its cells share a row."""
    return digest(_run_token, id(type(plugin)))


def begin_run() -> None:
    global _run_token
    _run_token = secrets.token_hex(32)


def read_sources(files: Iterable[Path]) -> dict[Path, str]:
    """Return the hashes of these files, and of what they import from their own package or folder."""
    return {file: file_digest(file) for file in _with_imports(list(files))}


def note_import(module: ModuleType, earlier: Collection[str], sources: Mapping[Path, str] | None = None) -> None:
    """Remember the files of a module that was just imported. `earlier` names the modules that were there before."""
    file = getattr(module, "__file__", None) or ""
    if sources is None and not file.endswith(".py"):
        return
    sources = sources or read_sources([Path(file).resolve()])
    old = {
        file for name, file in _modules_of(sources).items() if name in earlier and not name.startswith("osnip_bench")
    }
    known = {file: content for file, content in sources.items() if file not in old or _is_current(file, content)}
    _sources[module] = known
    _latest.update(known)


def forget_edited(sources: Mapping[Path, str]) -> bool:
    """If one of these files changed since its import, all are imported anew: each may hold names from the others."""
    modules = {name: file for name, file in _modules_of(sources).items() if not name.startswith("osnip_bench")}
    if all(_is_current(file, sources[file]) for file in modules.values()):
        return False
    for name, file in modules.items():
        if name != "__main__":
            del sys.modules[name]
            parent, _, child = name.rpartition(".")
            if parent in sys.modules:  # or `from package import child` would find the old one
                vars(sys.modules[parent]).pop(child, None)
        with suppress(OSError):  # the bytecode cache misses an edit of equal size within one second
            Path(importlib.util.cache_from_source(str(file))).unlink()
    importlib.invalidate_caches()
    return True


def _is_running(kind: type, sources: Mapping[Path, str]) -> bool:
    """Whether the class is known to run these files as they are now."""
    known = _sources.get(sys.modules[kind.__module__], {})
    return all(known[file] == content if file in known else _is_old(file) for file, content in sources.items())


def _is_current(file: Path, content: str) -> bool:
    return _latest[file] == content if file in _latest else _is_old(file)


def _is_old(file: Path) -> bool:
    """It has not changed since this process began, so any import of it read what it holds now."""
    return file.stat().st_ctime < _process_start()


@cache
def _process_start() -> float:
    import psutil

    return min(float(psutil.Process().create_time()), _IMPORTED_AT)


def _modules_of(files: Collection[Path]) -> dict[str, Path]:
    names = {file.parent.name if file.stem == "__init__" else file.stem for file in files}
    found = {
        name: Path(file).resolve()
        for name, module in list(sys.modules.items())
        if name.rpartition(".")[2] in names and (file := getattr(module, "__file__", None))
    }
    by_target = {file.resolve(): file for file in files}
    return {name: by_target[file] for name, file in found.items() if file in by_target}


def source_files(plugin: type) -> set[Path] | None:
    pending: list[Path] = []
    for kind in plugin.__mro__:
        if not issubclass(kind, Plugin):
            continue
        file = getattr(sys.modules.get(kind.__module__), "__file__", None)
        if file is None or not Path(file).is_file():
            return None
        if Path(file).resolve().parent != _HARNESS:
            pending.append(Path(file).resolve())
    return _with_imports(pending)


def _with_imports(pending: list[Path]) -> set[Path]:
    seen: set[Path] = set()
    while pending:
        path = pending.pop()
        if path not in seen:
            seen.add(path)
            pending.extend(_own_imports(path))
    return seen


def imports_in(path: Path) -> Iterator[tuple[int, list[str]]]:
    """Yield the level and the parts of each dotted name that a file imports, at any depth of its code."""
    for node in ast.walk(ast.parse(path.read_bytes(), path)):
        if isinstance(node, ast.Import):
            yield from ((0, alias.name.split(".")) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            stem = node.module.split(".") if node.module else []
            yield from ((node.level, parts) for parts in [stem, *([*stem, alias.name] for alias in node.names)])


def _own_imports(path: Path) -> Iterator[Path]:
    top = path.parent
    while (top / "__init__.py").exists():
        top = top.parent
    # Beside an installed package lie all the others, so from inside a package only that package counts.
    package = path.relative_to(top).parts[0] if top != path.parent else None
    for level, parts in imports_in(path):
        if level:
            roots = list(path.parents)[level - 1 : level]
        elif parts[0] == "osnip_bench":
            continue
        else:  # a plug-in file can import the files beside it, even inside a package
            roots = [path.parent, top] if package == parts[0] else [path.parent]
        for target in (root.joinpath(*parts) for root in roots):
            yield from filter(Path.is_file, [target / "__init__.py", *([target.with_suffix(".py")] if parts else [])])
