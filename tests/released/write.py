"""Write the folder of a release, with that release installed: PYTHONPATH=tests python -m released.write COMMIT

Put an `outside.py` in tests/released/COMMIT first. A folder is written once, and never refreshed.
"""

import contextlib
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import tiny

from osnip_bench import run, train, update_baseline

from . import commands, surface

SETTINGS = {"model": "model", "data": "prompts.txt", "public_data": "public.txt", "device": "cpu", "dtype": "float32"}
OSNIP = "osnip:checkpoint=osnip.safetensors"
KEPT = ("model", "records", "prompts.txt", "public.txt", "osnip.safetensors", "baseline.json")


def write(folder):
    """Works in a scratch folder, with relative paths alone, so that no file names the machine."""
    shutil.copy(folder / "outside.py", ".")
    tiny.build("model")
    Path("prompts.txt").write_text("\n".join(tiny.SENTENCES[:6]) + "\n")
    Path("public.txt").write_text("\n".join(tiny.SENTENCES[6:]) + "\n")
    codes = commands.exit_codes()
    training = {"model": "model", "data_dir": tiny.build_mirror("mirror"), "device": "cpu", "dtype": "float32"}
    recipe = "osnip:hidden=16,tokens=8,batch=8,learning_rate=0.02,privacy_weight=20,epsilon=0.5"
    train(recipe, "osnip.safetensors", steps=100, **training)
    stored = SETTINGS | {"out": "records", "limit": 3}
    run([OSNIP, "outside.py:Mask"], "knn", "fidelity:tokens=4", save_samples=True, **stored)
    run("outside.py:Mask", ["norm", "faulty.py:Broken"], **stored)
    defenses = [OSNIP, "gaussian:scale=2", "outside.py:Blur", "outside.py:Mask"]
    update_baseline(
        "baseline.json",
        defense=defenses,
        attack=["knn", "outside.py:Nearest"],
        benchmark="outside.py:Capitals",
        **SETTINGS,
    )
    for name in KEPT:
        if Path(name).is_dir():
            shutil.copytree(name, folder / name, ignore=shutil.ignore_patterns(".*"))
        else:
            shutil.copy(name, folder)
    (folder / "exit-codes.json").write_text(json.dumps(codes, indent=2) + "\n")
    lines = (f"{json.dumps(path)}: {json.dumps(facts)}" for path, facts in surface.describe().items())
    (folder / "surface.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    target = Path(__file__).resolve().parent / sys.argv[1]
    if (target / "surface.json").exists():
        sys.exit(f"{target} is written already.")
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        os.environ["OSNIP_BENCH_CACHE"] = str(Path(scratch, "cache"))
        write(target)
