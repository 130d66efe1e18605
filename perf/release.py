"""Runs Python with the latest release of osnip-bench in place of this checkout, as a peer to measure against."""

import os
import shutil
import subprocess
import sys
import tomllib
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

RELEASE = "09757a3"
ROOT = Path(__file__).resolve().parent.parent


@cache
def _checkout() -> TemporaryDirectory[str]:
    folder = TemporaryDirectory()
    archive = subprocess.check_output(["git", "archive", RELEASE], cwd=ROOT)
    subprocess.run(["tar", "-x", "-C", folder.name], input=archive, check=True)
    for plugins in ("attacks", "benchmarks", "defenses"):
        shutil.move(Path(folder.name, plugins), Path(folder.name, "osnip_bench"))
    _declare_entry_points(Path(folder.name))
    return folder


def _declare_entry_points(root: Path) -> None:
    """Without metadata of its own, the release would look for the plug-ins of the installed checkout."""
    project = tomllib.loads((root / "pyproject.toml").read_text())["project"]
    metadata = root / "osnip_bench-0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: osnip-bench\nVersion: 0\n")
    lines = []
    for group, entries in project["entry-points"].items():
        lines += [f"[{group}]", *(f"{name} = {target}" for name, target in entries.items())]
    (metadata / "entry_points.txt").write_text("\n".join(lines))


def release_variables() -> dict[str, str]:
    """Return the environment in which Python imports the release."""
    return os.environ | {"PYTHONPATH": _checkout().name}


def run_in_release(*arguments: str) -> str:
    """Return what `python ARGUMENTS` prints."""
    return subprocess.check_output(
        [sys.executable, "-P" if arguments[0] == "-m" else "-u", *arguments], env=release_variables(), text=True
    )
