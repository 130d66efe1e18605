"""`auto` on each row of the gauntlet, with the default model. It resumes. results/measurements.md has its table.

python perf/gauntlet.py [ROW ...] [--unseen] [--out DIR]
"""

import argparse
import sys

from unseen import UNSEEN

import osnip_bench as ob
from osnip_bench.testing import GAUNTLET

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help="Names of rows. By default, all.")
    parser.add_argument("--out", default="results/runs/gauntlet")
    parser.add_argument(
        "--unseen", action="store_true", help="Take the rows of unseen.py, which no attack was made for."
    )
    arguments = parser.parse_args()
    rows = UNSEEN if arguments.unseen else GAUNTLET
    if unknown := set(arguments.rows) - {row.name for row in rows}:
        parser.error(f"Unknown rows: {', '.join(sorted(unknown))}.")
    model, missed = ob.Model(dtype="float32"), []
    print("| Defense | Prompts | Winner | Leaked | To reach |\n|---|--:|---|--:|--:|")
    for row in (row for row in rows if row.name in arguments.rows or not arguments.rows):
        records = ob.run(
            row.defense, "auto", model=model, limit=row.prompts, key_scope=row.key_scope, out=arguments.out
        )
        (winner,) = (record for record in records if "auto" in record.contents)
        leaked, how = winner.value("leaked") or 0, winner.details["attack"]
        reading = f" ({how['reading']}, {how['scorer']})" if "scorer" in how else ""
        target = f"{row.reach:.0%}" + ", an aim" * row.aim
        print(
            f"| `{row.name}` | {row.prompts} | `{winner.labels.task}`{reading} | {leaked:.1%} | {target} |", flush=True
        )
        missed += [row.name] * (leaked < row.reach and not row.aim)
    sys.exit(f"Missed: {', '.join(missed)}." if missed else 0)
