"""A command for each way of ending. They run in a copy of a release's folder."""

from pathlib import Path

from click.testing import CliRunner

from osnip_bench.cli import main

FAULTY = """
from osnip_bench import Attack

class Broken(Attack):
    def recover(self, view):
        raise ValueError("broken on purpose")

class Interrupted(Attack):
    def recover(self, view):
        raise KeyboardInterrupt
"""
RUN = "run --model model --data prompts.txt --public-data public.txt --device cpu --limit 1 --out scratch"
COMMANDS = {
    "done": f"{RUN} --defense gaussian --attack knn",
    "a gate failed": f"{RUN} --defense gaussian --attack knn --max top1=0.01",
    "bad usage": "run --no-such-flag",
    "bad input": f"{RUN} --defense no-such-defense --attack knn",
    "a cell failed": f"{RUN} --defense gaussian --attack faulty.py:Broken",
    "interrupted": f"{RUN} --defense gaussian --attack faulty.py:Interrupted",
}


def exit_codes():
    Path("faulty.py").write_text(FAULTY)
    return {ending: CliRunner().invoke(main, command.split()).exit_code for ending, command in COMMANDS.items()}
