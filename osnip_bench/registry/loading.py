"""From a name to a plug-in: through the entry points, or from a file."""

import importlib.util
import inspect
import sys
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from .._internal.errors import InputError, suggest
from .._internal.options import credentials
from .._internal.storage import digest, file_digest
from ..plugins.attack import Attack
from ..plugins.base import Plugin
from ..plugins.benchmark import Benchmark
from ..plugins.defense import Defense
from ..plugins.scorer import Scorer
from .arguments import items, parse, unparse
from .entry_points import ROLES, Role, installed, is_built_in, owner
from .source import forget_edited, imports_in, note_import, read_sources

_BASES: dict[Role, type[Plugin]] = {"defense": Defense, "attack": Attack, "benchmark": Benchmark, "scorer": Scorer}
FILE_MODULE = "osnip_bench_file_"
"""How the name of a plug-in file's module begins."""
_names: dict[type, str] = {}


def find(role: Role, name: str) -> Any:
    """Return the class of a plug-in that is registered, or is `file.py:Class`, or is the only one in a file."""
    if name.endswith(".py") or ".py:" in name:
        found, name = _from_file(role, name)
    else:
        found = _from_entry_point(role, name)
    if not (isinstance(found, type) and issubclass(found, _BASES[role])):
        wanted = "EmbeddingDefense or TextDefense" if role == "defense" else _BASES[role].__name__
        raise InputError(f"The {role} '{name}' is not a subclass of osnip_bench's {wanted}.")
    if inspect.isabstract(found):
        raise InputError(f"The {role} '{name}' lacks the method {', '.join(sorted(found.__abstractmethods__))}.")
    remember(found, name)
    return found


def remember(kind: type, name: str) -> None:
    _names[kind] = name


def create(role: Role, argument: str | Plugin) -> list[Any]:
    """Return the plug-ins that an argument stands for, with their options checked. None is set up yet."""
    if isinstance(argument, _BASES[role]):
        return [argument.model_copy()]
    if not isinstance(argument, str):
        raise InputError(f"A {role} is given by name or as an instance, not as {argument!r}.")
    return [build(role, choice.name, choice.options) for choice in parse(argument)]


def build(role: Role, name: str, options: Mapping[str, Any]) -> Any:
    found = find(role, name)
    if role == "defense":
        for option in options.keys() & found.training_options.model_fields.keys() - found.model_fields.keys():
            raise InputError(
                f"'{option}' is an option of `osnip-bench train --defense {name}`. To run, the defense takes: "
                f"{', '.join(found.model_fields) or 'no options'}."
            )
    try:
        if role == "defense" and "label" in options and "label" not in found.model_fields:
            return found(**{key: value for key, value in options.items() if key != "label"}).labelled(options["label"])
        return found(**options)
    except InputError as error:
        raise InputError(f"The {role} '{name}': {error}") from None
    except (Exception, SystemExit) as error:
        raise InputError(f"The {role} '{name}' raised {error!r} while it was built.") from error


def without_credentials(argument: str) -> str:
    """Return a defense's argument, as it may be shown."""
    name = parse(argument)[0].name
    kind = find("defense", name)
    hidden = {*credentials(kind), *credentials(kind.training_options)}
    given = items(argument.strip().removeprefix(name).removeprefix(":"))
    kept = [item for item in given if item and item.partition("=")[0].strip().replace("-", "_") not in hidden]
    return f"{name}:{','.join(kept)}" if kept else name


def name_of(plugin: Plugin) -> str:
    """Return the name that the plug-in was found by, or is registered under, or else its class's."""
    kind = type(plugin)
    if kind not in _names:
        points = (point for role in ROLES for group in installed(role).values() for point in group)
        matches = (point for point in points if getattr(sys.modules.get(point.module), point.attr, None) is kind)
        _names[kind] = next((point.name for point in matches), kind.__name__)
    return _names[kind]


def label(plugin: Plugin) -> str:
    """Return the shortest argument that gives this plug-in."""
    return unparse(name_of(plugin), plugin.changed_options())


def _from_entry_point(role: Role, name: str) -> Any:
    points = installed(role).get(name)
    if not points:
        other = next((other for other in ROLES if name in installed(other)), None)
        known = [*installed(role), "auto"] if role == "attack" else installed(role)
        hint = f"Give it with --{other}." if other else suggest(name, known)
        if not installed(role):
            hint = f"No {role} is registered. After updating a checkout of osnip-bench, run `pip install -e .` again."
        raise InputError(f"Unknown {role} '{name}'. {hint}")
    if len(points) > 1:
        owners = " and ".join(f"{point.value} (from {owner(point)})" for point in points)
        raise InputError(f"Two {role}s are named '{name}': {owners}. Uninstall or rename one.")
    try:
        earlier = set(sys.modules)
        found = points[0].load()
        module = sys.modules.get(getattr(found, "__module__", ""))
        if module and module.__name__ not in earlier and not is_built_in(points[0]):
            note_import(module, earlier)
        return found
    except (Exception, SystemExit) as error:
        raise InputError(f"The {role} '{name}' ({points[0].value}) failed to import: {error!r}") from error


def _from_file(role: Role, name: str) -> tuple[Any, str]:
    file, class_name = (name, "") if name.endswith(".py") else name.rsplit(":", 1)
    module = import_file(Path(file).expanduser())
    defined = [
        attribute
        for attribute, value in vars(module).items()
        if isinstance(value, type) and issubclass(value, _BASES[role]) and value.__module__ == module.__name__
    ]
    if not class_name and len(defined) != 1:
        names = ", ".join(defined) or "none"
        raise InputError(f"{file} defines {len(defined)} {role}s ({names}). Write {file}:ClassName.")
    class_name = class_name or defined[0]
    if not hasattr(module, class_name):
        raise InputError(f"{file} has no {role} '{class_name}'. {suggest(class_name, defined)}")
    return getattr(module, class_name), f"{file}:{class_name}"


def import_file(path: Path) -> ModuleType:
    """Run the file as a module, once for each version of it and of the files beside it that it imports."""
    if not path.is_file():
        raise InputError(f"There is no plug-in file {path}.")
    path = path.resolve()
    try:
        sources = read_sources([path])
    except (SyntaxError, ValueError) as error:
        raise InputError(f"The plug-in file {path} failed to import: {error!r}") from error
    name = f"{FILE_MODULE}{digest(str(path), [sources[file] for file in sorted(sources)])[:16]}"
    if forget_edited({file: content for file, content in sources.items() if file != path}) or name not in sys.modules:
        if str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))
        _require_own_neighbours(path, {path})
        earlier = set(sys.modules)
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            # Not through the loader: its bytecode cache misses an edit of equal size within one second.
            exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
        except (Exception, SystemExit) as error:
            del sys.modules[name]
            raise InputError(f"The plug-in file {path} failed to import: {error!r}") from error
        note_import(module, earlier, sources)
    return sys.modules[name]


def _require_own_neighbours(path: Path, seen: set[Path]) -> None:
    """Python holds one module for each name, so another folder's `helper.py` would silently stand in for this one's."""
    names = {parts[0] for level, parts in imports_in(path) if not level}
    for name in sorted(names - sys.stdlib_module_names - {"osnip_bench", "__main__"}):
        beside = next(filter(Path.is_file, [path.parent / name / "__init__.py", path.parent / f"{name}.py"]), None)
        if beside is None or beside in seen:
            continue
        seen.add(beside)
        importlib.invalidate_caches()
        spec = importlib.util.find_spec(name)
        if spec and spec.origin and not _same_module(Path(spec.origin), beside):
            raise InputError(f"{path} imports '{name}', which is {spec.origin} and not {beside}. Rename one of them.")
        if beside.parent == path.parent:
            _require_own_neighbours(beside, seen)


def _same_module(first: Path, second: Path) -> bool:
    """An equal copy of a single file counts, such as each of two plug-ins brings to a Ray worker."""
    if first.resolve() == second.resolve():
        return True
    return first.is_file() and second.name != "__init__.py" and file_digest(first) == file_digest(second)
