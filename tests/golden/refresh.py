"""Bring numbers.json up to date: PYTHONPATH=tests .venv/bin/python -m golden.refresh"""

import os
import sys
import tempfile
from pathlib import Path

from . import measuring


def refresh(measured, path=measuring.FILE):
    """Take the cells that are new or have new versions. If any other moved, exit and write nothing."""
    stored, cases, moves = measuring.read(path), {}, []
    for case, cells in measured.items():
        old = stored.get(case, {})
        moves += [f"{case}: {move}" for move in measuring.unversioned_moves(old, cells)]
        # The others keep their digits, so that moves within the tolerance cannot add up.
        kept = {name: old[name] for name in cells if name in old and old[name]["versions"] == cells[name]["versions"]}
        cases[case] = cells | kept
    if moves:
        sys.exit(measuring.explain(moves))
    measuring.write(cases, path)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["OSNIP_BENCH_CACHE"] = str(Path(scratch, "cache"))
        bench = measuring.Bench(Path(scratch))
        refresh({str(case): bench.measure(case) for case in measuring.all_cases()})
    print(f"{measuring.FILE} is up to date.")
