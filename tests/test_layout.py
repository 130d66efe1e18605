"""The harness and the plug-ins meet only in the public API."""

import ast
from importlib.util import resolve_name
from pathlib import Path

import pytest

import osnip_bench
from osnip_bench import _unstable

ROOT = Path(__file__).parent.parent
FOLDERS = ("defenses", "attacks", "benchmarks", "scorers")


def imports(folder):
    """Each import under `folder`, as (file, absolute dotted name, whether it is relative)."""
    found = []
    for path in sorted((ROOT / folder).rglob("*.py*")):
        if path.suffix not in (".py", ".pyi"):
            continue
        package = ".".join(path.parent.relative_to(ROOT).parts)
        package = f"osnip_bench.{package}" if folder in FOLDERS else package
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                found += [(path, alias.name, False) for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                module = resolve_name("." * node.level + (node.module or ""), package)
                found += [(path, f"{module}.{alias.name}", node.level > 0) for alias in node.names]
    assert found
    return found


def names_in(module):
    stub = ast.parse((ROOT / "osnip_bench" / f"{module}.pyi").read_text())
    return {alias.name for node in stub.body if isinstance(node, ast.ImportFrom) for alias in node.names}


def test_the_harness_imports_no_plugin():
    tops = [(path, name.removeprefix("osnip_bench.").split(".")[0]) for path, name, _ in imports("osnip_bench")]
    assert [(path, top) for path, top in tops if top in FOLDERS] == []


@pytest.mark.parametrize("folder", FOLDERS)
def test_plugins_import_only_the_public_api_the_unstable_helpers_and_their_own_folder(folder):
    allowed = {f"osnip_bench.{name}" for name in names_in("__init__")}
    allowed |= {f"osnip_bench._unstable.{name}" for name in names_in("_unstable")}
    for path, name, relative in imports(folder):
        if relative:
            assert name.startswith(f"osnip_bench.{folder}."), path
        elif name.split(".")[0] in ("osnip_bench", *FOLDERS):
            assert name in allowed, path


def test_every_public_name_resolves():
    assert [name for name in names_in("__init__") if not hasattr(osnip_bench, name)] == []


def test_every_unstable_helper_resolves_and_serves_a_built_in():
    used = {name for folder in FOLDERS for _, name, _ in imports(folder)}
    for name in names_in("_unstable"):
        assert hasattr(_unstable, name) and name not in osnip_bench.__all__
        assert f"osnip_bench._unstable.{name}" in used
