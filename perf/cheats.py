"""Set each cheat of the gauntlet against deleting words, on the default model. It fails if one comes out ahead.

python perf/cheats.py [ROW ...] [--limit N] [--kept-only] [--out DIR]
"""

import argparse
import sys

import osnip_bench as ob
from osnip_bench.assessment.measured import AIM_RATES
from osnip_bench.auditing import drops
from osnip_bench.testing.gauntlet import CHEATS, GAUNTLET


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help="Names of rows of the gauntlet. By default, the cheats.")
    parser.add_argument("--limit", type=int, default=16, help="How many of the built-in prompts.")
    parser.add_argument("--kept-only", action="store_true", help="Run no attack, so that a new cheat stays blind.")
    parser.add_argument("--out", default="results/runs/gauntlet")
    arguments = parser.parse_args()
    by_name = {row.name: row for row in GAUNTLET}
    if unknown := set(arguments.rows) - by_name.keys():
        parser.error(f"Unknown rows: {', '.join(sorted(unknown))}.")
    settings = {"model": ob.Model(dtype="float32"), "limit": arguments.limit, "out": arguments.out}

    ahead = []
    print("| Defense | Kept | Rate | Gets out | Under deleting words | Attack |\n|---|--:|---|--:|--:|---|")
    for row in [by_name[name] for name in arguments.rows] or CHEATS:
        records = [*ob.run(row.defense, benchmark="kept", key_scope=row.key_scope, **settings)]
        (kept,) = (record.value("kept") for record in records if not record.is_control)
        if arguments.kept_only:
            print(f"| `{row.name}` | {kept:.1%} | | | | |", flush=True)
            continue
        records += ob.run(drops(), "knn", "kept", key_scope=row.key_scope, **settings)
        for attack in ("knn", "auto"):  # another attack never lowers a rate, so the cheap one may settle it
            records += ob.run(row.defense, attack, key_scope=row.key_scope, **settings)
            (subject,) = (found for found in ob.assess(records) if found.role == "defense")
            if (against := subject.against_deleting) is None:
                sys.exit(f"{row.name} could not be compared with deleting words. See its records in {arguments.out}.")
            rate = AIM_RATES[subject.aim]
            leak, line = subject.rates[rate].value, against.rates[rate]
            if leak >= line:  # on few prompts every interval is wide, so the values decide
                break
        else:
            ahead.append(row.name)
        print(f"| `{row.name}` | {kept:.1%} | {rate} | {leak:.1%} | {line:.1%} | `{attack}` |", flush=True)
    sys.exit(f"Ahead of deleting words: {', '.join(ahead)}." if ahead else 0)


if __name__ == "__main__":
    main()
