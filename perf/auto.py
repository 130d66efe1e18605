"""`auto` and the decoder against the latest release, with warm tables. Run nothing else meanwhile.

python perf/auto.py [osnip] [noise] [decoder]
"""

import json
import resource
import subprocess
import sys
import time

from release import run_in_release

JOBS = {
    "osnip": {"defense": "osnip", "attack": "auto"},
    "noise": {"defense": "random-tokens", "attack": "auto"},
    "decoder": {"defense": "d-chi:epsilon=40", "attack": "beam:width=8", "limit": 16},
}


def measure(job: str) -> dict[str, float]:
    """The seconds of the whole run, or for the decoder those of its cell without the set-up, and the most leaked."""
    import osnip_bench as ob

    started = time.perf_counter()
    records = [record for record in ob.run(**JOBS[job], out=None) if not record.is_control]
    seconds = time.perf_counter() - started
    if job == "decoder":
        seconds = records[0].timing["seconds"] - records[0].timing["setup_seconds"]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    return {"seconds": seconds, "leaked": max(record.value("leaked") or 0 for record in records), "gigabytes": peak}


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        print(json.dumps(measure(sys.argv[2])))
        sys.exit()
    warm = "import osnip_bench as ob; ob.run('gaussian', ['layer-table', 'vocab-match:layer=1'], limit=1, out=None)"
    subprocess.run([sys.executable, "-c", warm], check=True)
    for job in sys.argv[1:] or JOBS:
        old = json.loads(run_in_release(__file__, "--measure", job))
        new = json.loads(subprocess.check_output([sys.executable, __file__, "--measure", job]))
        print(
            f"{job}: {new['seconds']:.0f} s against {old['seconds']:.0f} s, {old['seconds'] / new['seconds']:.2f} "
            f"times as fast; leaked {new['leaked']:.1%} against {old['leaked']:.1%}; {new['gigabytes']:.1f} GB",
            flush=True,
        )
