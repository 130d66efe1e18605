"""Write the points that the package ships.

python scripts/reference_points.py

The defenses, each at its default setting, come from results/reference. The lines of `drop` are measured here, as an
audit measures them, which takes about six minutes on two cores.
"""

import json
import sys
from pathlib import Path

import osnip_bench as ob
from osnip_bench._internal.storage import write_text
from osnip_bench.assessment.reference import POINTS, as_points
from osnip_bench.auditing import deleting, drops
from osnip_bench.suites.suite import load_suite

RESULTS = Path(__file__).resolve().parents[1] / "results"
DEFENSES = [
    *("osnip", "stained-glass", "split", "gaussian", "d-chi"),
    *("presidio", "dyntext", "custext", "santext", "inferdpt", "cape:context=32"),
]

if __name__ == "__main__":
    records = [
        record
        for record in ob.load_records(RESULTS / "reference")
        if record.spec.data["name"] == "builtin" and record.labels.defense in DEFENSES
    ]
    lines_of_drop = deleting(load_suite("audit"), ["kept", "lookup"], drops())
    records += ob.run(suite=lines_of_drop, dtype="float32", out=RESULTS / "runs")
    if failed := [record.reason for record in records if record.status == "failed"]:
        sys.exit(f"Nothing was written. {failed[0]}")
    lines = (json.dumps(point.to_dict(), separators=(",", ":")) for point in as_points(records))
    write_text(POINTS, "[\n" + ",\n".join(lines) + "\n]\n")
