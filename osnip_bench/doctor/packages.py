"""The installed packages, against the ranges in osnip-bench's own metadata."""

from __future__ import annotations

import platform
import sys
from collections.abc import Iterator
from importlib import import_module, metadata
from typing import TYPE_CHECKING

from .. import __version__
from .finding import Finding, cause

if TYPE_CHECKING:
    from packaging.requirements import Requirement

_MODULES = {"pillow": "PIL", "pyyaml": "yaml"}
_ALWAYS_SHOWN = ("torch", "transformers")
_EXTRAS = {
    "faiss": (("faiss-cpu", "faiss-gpu"), "torch searches in its place, with the same answers"),
    "ray": (("ray",), "runs stay in one process"),
}


def required() -> Iterator[Finding]:
    yield Finding("osnip-bench", f"{__version__} on Python {platform.python_version()} ({sys.executable})")
    needed = [each for each in _requirements() if not each.marker or each.marker.evaluate({"extra": ""})]
    sound = []
    for finding in (_examined(each, imports=True) for each in needed):
        if finding.status != "ok" or finding.subject in _ALWAYS_SHOWN:
            yield finding
        else:
            sound.append(f"{finding.subject} {finding.detail.split()[0]}")
    yield Finding(f"{len(sound)} others in range", ", ".join(sound))


def optional() -> Iterator[Finding]:
    """Not imported here: on some systems, loading FAISS beside torch aborts the process."""
    from packaging.requirements import Requirement

    declared = {each.name: each for each in _requirements()}
    for extra, (names, without) in _EXTRAS.items():
        present = [name for name in names if _version(name)]
        if not present:
            yield Finding(extra, f"not installed, so {without} (`pip install {names[0]}` adds it)")
        elif len(present) > 1:
            remedy = f"Run `pip uninstall {' '.join(present)}`, then install one."
            yield Finding(extra, f"{' and '.join(present)} overwrite each other's files", "warning", remedy)
        else:
            yield _examined(declared.get(present[0]) or Requirement(present[0]), imports=False)


def _requirements() -> list[Requirement]:
    from packaging.requirements import Requirement

    return [Requirement(line) for line in metadata.requires("osnip-bench") or []]


def _version(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


def _examined(requirement: Requirement, imports: bool) -> Finding:
    name, supported = requirement.name, requirement.specifier
    version, install = _version(name), f'Run `pip install "{name}{supported}"`.'
    if version is None:
        return Finding(name, "not installed", "problem", install)
    if not supported.contains(version, prereleases=True):
        return Finding(name, f"{version} is outside the supported {supported}", "problem", install)
    if imports and (fault := _import_fault(_MODULES.get(name.lower(), name.lower().replace("-", "_")))):
        remedy = f'Run `pip check`, then `pip install --force-reinstall --no-deps "{name}=={version}"`.'
        return Finding(name, f"{version} fails to import ({fault})", "problem", remedy)
    return Finding(name, f"{version} (supported: {supported or 'any'})")


def _import_fault(module: str) -> str | None:
    try:
        import_module(module)
    except (Exception, SystemExit) as error:
        # Later imports then fail at once. Loading a compiled module a second time can abort the process.
        sys.modules.setdefault(module, None)  # type: ignore[arg-type]
        return cause(error)
    return None
