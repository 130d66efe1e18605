"""Write the folder of a release. In that release's checkout: PYTHONPATH=THESE_TESTS python -m released.write COMMIT

A folder is written once, and never refreshed. Its model is a link to the first release's.
"""

import contextlib
import csv
import json
import os
import random
import re
import shutil
import sys
import tempfile
from pathlib import Path

import tiny

import osnip_bench
from osnip_bench import run, train, update_baseline

from . import commands

FIRST = Path(__file__).resolve().parent / "93bdbed"
SETTINGS = {"model": "model", "data": "prompts.txt", "public_data": "public.txt", "device": "cpu", "dtype": "float32"}
TICKETS = SETTINGS | {"data": "tickets.csv", "column": "prompt", "secrets": "auto"}
OSNIP = "osnip:checkpoint=osnip.safetensors"
COMMAND = {"OSNIP_BENCH_COMMAND_RUN": "python3 redact.py"}
"""A baseline holds no command line, so the environment gives it."""
REDACT = """import json
import re
import sys

for line in sys.stdin:
    print(json.dumps({"text": re.sub(r"\\d", "#", json.loads(line)["text"])}), flush=True)
"""
KEPT = ("prompts.txt", "public.txt", "tickets.csv", "redact.py", "osnip.safetensors")


def write_tickets():
    """Twenty phone numbers, which are enough for `dictionary`, and two addresses that the sanitizers let out."""
    generator = random.Random(0)
    rows = []
    for place in range(20):
        number = f"{generator.randrange(200, 990)}-555-{generator.randrange(100, 200):04}"
        address = f" or write to {('ann', 'ivo')[place]}@example.org" if place < 2 else ""
        rows.append([f"Please call my doctor on {text}{address}" for text in (number, "<PHONE>")])
    with Path("tickets.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, lineterminator="\n").writerows([["prompt", "sanitized"], *rows])


def copy_examples(checkout, folder):
    """Each page of the user docs, cut down to its programs, commands and input files."""
    folder.mkdir()
    for page in (checkout / "README.md", *checkout.glob("docs/*.md")):
        if blocks := re.findall(r"^```(?:sh|bash|python|yaml|csv)\n.*?^```\n", page.read_text("utf-8"), re.M | re.S):
            (folder / page.name).write_text("\n".join(blocks), encoding="utf-8")


def write(folder):
    """Works in a scratch folder, with relative paths alone, so that no file names the machine."""
    shutil.copytree(FIRST / "model", "model")
    for name in ("prompts.txt", "public.txt"):
        shutil.copy(FIRST / name, ".")
    Path("redact.py").write_text(REDACT)
    write_tickets()
    codes = commands.exit_codes()
    os.environ.update(COMMAND, OSNIP_BENCH_DATA=str(tiny.build_mirror("mirror")))
    recipe = "osnip:hidden=16,tokens=8,batch=8,learning_rate=0.02,privacy_weight=20,epsilon=0.5"
    train(recipe, "osnip.safetensors", steps=100, model="model", device="cpu", dtype="float32")

    run(OSNIP, "knn", "fidelity:tokens=4", save_samples=True, out="records", limit=3, **SETTINGS)
    run("drop", ["norm", "faulty.py:Broken"], out="records", limit=3, **SETTINGS)
    run("gaussian:scale=2", "auto", "kept", out="records", limit=4, **SETTINGS)
    run(["command", "pairs:file=tickets.csv"], ["knn", "decode"], out="records", **TICKETS)
    run(OSNIP, "dictionary", out="records", **TICKETS)

    update_baseline("baseline.json", defense=[OSNIP, "command"], attack="knn", benchmark="fidelity:tokens=4", **TICKETS)
    update_baseline("baseline-auto.json", defense="gaussian:scale=2", attack="auto", **SETTINGS)

    shutil.copytree("records", folder / "records", ignore=shutil.ignore_patterns(".*"))
    for name in (*KEPT, "baseline.json", "baseline-auto.json"):
        shutil.copy(name, folder)
    copy_examples(Path(osnip_bench.__file__).parents[1], folder / "docs")
    (folder / "model").symlink_to(Path("..", FIRST.name, "model"))
    (folder / "exit-codes.json").write_text(json.dumps(codes, indent=2) + "\n")


if __name__ == "__main__":
    target = FIRST.with_name(sys.argv[1])
    if target.exists():
        sys.exit(f"{target} is written already.")
    print(f"Writing with {Path(osnip_bench.__file__).parent}")
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        os.environ["OSNIP_BENCH_CACHE"] = str(Path(scratch, "cache"))
        write(target)
