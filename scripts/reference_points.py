"""Measure the built-in defenses as `audit` measures any other, and write the points that the package ships.

python scripts/reference_points.py [DEFENSE ...]

It resumes from results/runs/points. With defenses named it measures only those, and writes nothing.
"""

import json
import sys
from dataclasses import replace

import osnip_bench as ob
from osnip_bench.auditing import POINTS, as_points, deleting
from osnip_bench.suites.suite import load_suite

DEFENSES = ["osnip", "gaussian", "dyntext", "custext", "santext", "inferdpt", "cape:context=32"]

if __name__ == "__main__":
    suite = load_suite("audit")
    settings = {
        "model": ob.Model(dtype="float32"),
        "dtype": "float32",
        "out": "results/runs/points",
        "save_samples": False,
    }
    records = ob.run(sys.argv[1:] or DEFENSES, suite=replace(suite, parts=suite.parts[:2]), **settings)
    if not sys.argv[1:]:
        records += ob.run(suite=deleting(suite), **settings)
        if failed := [record.reason for record in records if record.status == "failed"]:
            sys.exit(f"Nothing was written. {failed[0]}")
        lines = (json.dumps(point.to_dict(), separators=(",", ":")) for point in as_points(records))
        ob.write_text(POINTS, "[\n" + ",\n".join(lines) + "\n]\n")
