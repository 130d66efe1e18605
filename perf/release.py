"""Runs Python with the latest release of osnip-bench in place of this checkout, as a peer to measure against."""

import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

RELEASE = "93bdbed"


@cache
def _checkout() -> TemporaryDirectory[str]:
    folder = TemporaryDirectory()
    archive = subprocess.check_output(["git", "archive", RELEASE], cwd=Path(__file__).parent.parent)
    subprocess.run(["tar", "-x", "-C", folder.name], input=archive, check=True)
    for plugins in ("attacks", "benchmarks", "defenses"):
        shutil.move(Path(folder.name, plugins), Path(folder.name, "osnip_bench"))
    return folder


def run_in_release(*arguments: str) -> str:
    """What `python ARGUMENTS` prints."""
    variables = os.environ | {"PYTHONPATH": _checkout().name}
    return subprocess.check_output(
        [sys.executable, "-P" if arguments[0] == "-m" else "-u", *arguments], env=variables, text=True
    )
