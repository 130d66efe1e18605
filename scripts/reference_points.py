"""Write the points that the package ships, from results/reference: each built-in defense at its default setting.

python scripts/reference_points.py
"""

import json
import sys
from pathlib import Path

import osnip_bench as ob
from osnip_bench.assessment.reference import POINTS, as_points

REFERENCE = Path(__file__).resolve().parents[1] / "results" / "reference"
DEFENSES = [
    *("osnip", "stained-glass", "split", "gaussian", "d-chi"),
    *("presidio", "dyntext", "custext", "santext", "inferdpt", "cape:context=32"),
]

if __name__ == "__main__":
    records = [
        record
        for record in ob.load_records(REFERENCE)
        if record.spec.data["name"] == "builtin"
        and (record.labels.defense in DEFENSES or record.spec.defense.name == "drop")
    ]
    if failed := [record.reason for record in records if record.status == "failed"]:
        sys.exit(f"Nothing was written. {failed[0]}")
    lines = (json.dumps(point.to_dict(), separators=(",", ":")) for point in as_points(records))
    ob.write_text(POINTS, "[\n" + ",\n".join(lines) + "\n]\n")
