"""Write the points that the package ships, from results/reference: each defense as users get it, and `drop`'s lines.

python scripts/reference_points.py
"""

import json
from pathlib import Path

import osnip_bench as ob
from osnip_bench._internal.storage import write_text
from osnip_bench.assessment.reference import POINTS, as_points

REFERENCE = Path(__file__).resolve().parents[1] / "results" / "reference"


def is_shipped(record: ob.Record) -> bool:
    """Cape reads less context than by default, to be affordable."""
    is_default = record.labels.defense in (record.spec.defense.name, "cape:context=32")
    is_audited = record.spec.data["name"] in ("builtin", "builtin-chats") and record.spec.sends == 1
    return is_audited and not record.spec.known and (is_default or record.labels.role == "deleting")


if __name__ == "__main__":
    points = as_points(list(filter(is_shipped, ob.load_records(REFERENCE))))
    lines = (json.dumps(point.to_dict(), separators=(",", ":")) for point in points)
    write_text(POINTS, "[\n" + ",\n".join(lines) + "\n]\n")
