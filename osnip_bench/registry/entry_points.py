"""Which plug-ins are installed. Nothing here imports one."""

import ast
import sys
from functools import cache
from importlib.machinery import PathFinder
from importlib.metadata import EntryPoint, entry_points
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

Role = Literal["defense", "attack", "benchmark", "scorer"]
ROLES: tuple[Role, ...] = ("defense", "attack", "benchmark", "scorer")


@cache
def installed(role: Role) -> dict[str, list[EntryPoint]]:
    """Return the entry points of each name. More than one is a clash, and an error once the name is used."""
    found: dict[str, dict[str, EntryPoint]] = {}
    for point in entry_points(group=f"osnip_bench.{role}s"):
        found.setdefault(point.name, {})[point.value] = point
    return {name: list(found[name].values()) for name in sorted(found)}


def owner(point: EntryPoint) -> str:
    """Return the package that registers it, by the name that pip knows."""
    return point.dist.name if point.dist else "?"


def is_built_in(point: EntryPoint) -> bool:
    return point.value.startswith("osnip_bench.")


def module_file(module: str) -> Path | None:
    """Return the source file of a module, found without running it or the packages above it."""
    locations: list[str] | None = None
    parts = module.split(".")
    for depth in range(1, len(parts) + 1):
        name = ".".join(parts[:depth])
        # By its last part alone, as the full name of a namespace package makes Python look for an imported parent.
        spec = find_spec(name) if depth == 1 else PathFinder.find_spec(parts[depth - 1], locations)
        # Editable installs answer through finders of their own, and map sub-packages to other folders.
        for finder in sys.meta_path:
            spec = spec or finder.find_spec(name, locations)
        if spec is None:
            return None
        locations = list(spec.submodule_search_locations or [])
    return Path(spec.origin) if spec and spec.origin and spec.origin.endswith(".py") else None


def summary(point: EntryPoint) -> str:
    """Return the first line of the class's docstring, or else of its module's, read from the source."""
    try:
        path = module_file(point.module)
        tree = ast.parse(path.read_bytes() if path else "")
    except (OSError, SyntaxError, ValueError, ImportError):
        return ""
    classes = [node for node in tree.body if isinstance(node, ast.ClassDef) and node.name == point.attr]
    return (ast.get_docstring(classes[0] if classes else tree) or "").partition("\n")[0]
