"""What stands for a plug-in's code in a record's id: its declared `result_version`, or else a hash of its source."""

import ast
import json
import secrets
import sys
from collections.abc import Iterator
from pathlib import Path

from .._internal.storage import digest, file_digest
from ..plugins import base
from ..plugins.base import Plugin

_HARNESS = Path(base.__file__).resolve().parent
_VERSION_1: dict[str, str] = json.loads(Path(__file__).with_name("version_1.json").read_bytes())
"""The built-ins that are older than `result_version`: the hash in their stored records stands for version 1."""


def code_identity(plugin: Plugin) -> str:
    """With a declared version, it also covers the versions that the plug-in's base classes declare."""
    kind = type(plugin)
    versions = [vars(each).get("result_version") for each in kind.__mro__]
    if versions[0] is None:
        return source_digest(plugin)
    declared = [version for version in versions if version is not None]
    released = _VERSION_1.get(f"{kind.__module__}:{kind.__qualname__}") if set(declared) == {1} else None
    return released or digest(kind.__qualname__, declared)


def source_digest(plugin: Plugin) -> str:
    """Covers the files of the plug-in's classes, and what they import from their own package or folder."""
    files = source_files(type(plugin))
    if files is None:
        return secrets.token_hex(32)  # defined in a notebook or a shell: with no source to compare, never reuse
    return digest(type(plugin).__qualname__, sorted(map(file_digest, files)))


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
    seen: set[Path] = set()
    while pending:
        path = pending.pop()
        if path not in seen:
            seen.add(path)
            pending.extend(_own_imports(path))
    return seen


def _own_imports(path: Path) -> Iterator[Path]:
    top = path.parent
    while (top / "__init__.py").exists():
        top = top.parent
    # Beside an installed package lie all the others, so from inside a package only that package counts.
    own = path.relative_to(top).parts[0] if top != path.parent else None
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            level, modules = 0, [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            stem = node.module or ""
            level, modules = node.level, [stem, *(f"{stem}.{alias.name}".lstrip(".") for alias in node.names)]
        else:
            continue
        for parts in (module.split(".") if module else [] for module in modules):
            if level:
                roots = list(path.parents)[level - 1 : level]
            elif parts[0] == "osnip_bench":
                continue
            else:  # a plug-in file can import the files beside it, even inside a package
                roots = [path.parent, top] if own == parts[0] else [path.parent]
            for target in (root.joinpath(*parts) for root in roots):
                files = [target / "__init__.py", *([target.with_suffix(".py")] if parts else [])]
                yield from filter(Path.is_file, files)
