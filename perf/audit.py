"""Time audits and gates as whole commands, beside the latest release. Run nothing else meanwhile.

python perf/audit.py [osnip] [example] [pairs] [gate] [command]

Each side starts with an empty cache and keeps it from job to job, so `osnip` is a cold audit. `second`, which runs only
when named, audits another encryptor after it. All of it takes about 20 minutes on two cores, mostly in the release.
"""

import csv
import json
import os
import random
import re
import sys
import tempfile
from pathlib import Path

from release import ROOT, release_variables
from startup import COMMAND, measure

PATTERN = r"[\w.]+@[\w.]+\w|\d[\d -]{5,}\d"
REDACT = f"""\
import json, re, sys
for line in sys.stdin:
    print(json.dumps({{"text": re.sub(r"{PATTERN}", "[HIDDEN]", json.loads(line)["text"])}}), flush=True)
"""
OPENINGS = ("Refund order", "Please cancel ticket", "Why was I charged twice for parcel", "Escalate the complaint on")
RATES = ("leaked", "secret", "kept", "lookup")


def gate(rows: int) -> list[str]:
    return ["run", "--defense", f"pairs:file={rows}.csv", "--data", f"{rows}.csv", "--column", "prompt"]


LIMIT = ["--max", "secret=0"]
SANITIZER = ["run", "--defense", f"command:run={sys.executable} redact.py", "--data", "3000.csv", "--column", "prompt"]
KNN = ["--attack", "knn", "--secrets", "auto"]  # the release needs both
JOBS = {
    "osnip": (["audit", "osnip"],) * 2,
    "second": (["audit", "osnip:checkpoint=paper-chat"],) * 2,
    "example": (["audit", "./mine.py:Mine"],) * 2,
    "pairs": (["audit", "pairs:file=48.csv", "--data", "48.csv", "--column", "prompt", "--secrets", "auto"],) * 2,
    "gate": ([*gate(3000), *LIMIT], [*gate(3000), *KNN, *LIMIT]),
    "command": ([*SANITIZER, *LIMIT], [*SANITIZER, *KNN, *LIMIT]),
}
"""The arguments here, and those for the release."""


def write_inputs(folder: Path) -> None:
    """Write the tutorial's defense, a sanitizer, and files of invented tickets with what it makes of them."""
    tutorial = (ROOT / "docs" / "tutorial-defense.md").read_text(encoding="utf-8")
    (folder / "mine.py").write_text(tutorial.split("```python\n")[1].split("```")[0], encoding="utf-8")
    (folder / "redact.py").write_text(REDACT, encoding="utf-8")
    draw, rows = random.Random(0), []
    for number in range(30_000):
        mailbox = "".join(draw.choices("bcdfghklmnprstvz", k=9))
        prompt = (
            f"{draw.choice(OPENINGS)} {number}, and write to {mailbox}@example.org or call "
            f"+44 20 {draw.randint(1000, 9999)} {draw.randint(1000, 9999)} before the end of the week."
        )
        rows.append((prompt, re.sub(PATTERN, "[HIDDEN]", prompt)))
    for count in (48, 3000, 30_000):
        with (folder / f"{count}.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([("prompt", "sanitized"), *rows[:count]])


def rates(out: Path) -> str:
    """Return the highest value of each rate among the records of the defense."""
    records = [json.loads(path.read_text(encoding="utf-8")) for path in out.glob("*.json")]
    controls = ("none", "drop", "random-tokens")
    metrics = [record["metrics"] for record in records if record["spec"]["defense"]["name"] not in controls]
    values = {rate: [found[rate]["value"] or 0 for found in metrics if rate in found] for rate in RATES}
    return ", ".join(f"{rate} {max(found):.1%}" for rate, found in values.items() if found)


def timed(title: str, arguments: list[str], side: str, peer: float, repeats: int = 1) -> float:
    """Run a command, print a line on it, and return its seconds."""
    variables = release_variables() if side == "release" else os.environ
    out = Path(tempfile.mkdtemp(dir="."))
    command = [*COMMAND, *arguments, "--out", str(out), "--force"]
    seconds, peak = measure(command, repeats, {**variables, "OSNIP_BENCH_CACHE": str(Path(f"{side}-cache").resolve())})
    print(f"{title:13}{side:9}{seconds:8.1f} s{seconds / peer:7.1f} imports{peak:6.2f} GB  {rates(out)}", flush=True)
    return seconds


def main() -> None:
    import_torch, _ = measure([sys.executable, "-c", "import torch"], 3)
    print(f"`import torch` takes {import_torch:.2f} s.")
    with tempfile.TemporaryDirectory() as folder:
        write_inputs(Path(folder))
        os.chdir(folder)
        for job in sys.argv[1:] or [job for job in JOBS if job != "second"]:
            ours, released = JOBS[job]
            seconds = timed(job, ours, "here", import_torch, repeats=2 if job == "gate" else 1)
            if job == "gate":
                timed("gate, 30,000", [*gate(30_000), *LIMIT], "here", import_torch)
            print(f"{job}: {timed(job, released, 'release', import_torch) / seconds:.2f} times as fast", flush=True)
        os.chdir(ROOT)


if __name__ == "__main__":
    main()
