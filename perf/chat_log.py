"""Read a log in which each request repeats its history, and the file of its last requests, each as a new process.

Memory should follow the distinct text, and so be alike for both. The peer for time only parses the log's lines.

python perf/chat_log.py [--conversations 1000 10000] [--turns 20]
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
from pathlib import Path

from scaling import SLOTS

MEASURED = """
import json, resource, sys, time
from osnip_bench import load_prompts
start = time.process_time()
if sys.argv[2] == "parse":
    count = sum(bool(json.loads(line)) for line in open(sys.argv[1]))
else:
    count = load_prompts(sys.argv[1], secrets="none").description["count"]
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
print(count, time.process_time() - start, peak / 1e9)
"""


def write(log: Path, last: Path, conversations: int, turns: int) -> None:
    generator, choices = random.Random(0), [slot.split() for slot in SLOTS]
    with log.open("w") as every, last.open("w") as only:
        for number in range(conversations):
            name = f"Ann Lee{number}"
            messages = [{"role": "system", "content": "You answer for a bank. " * 20}]
            for turn in range(2 * turns - 1):
                said = " ".join(generator.choice(words) for words in choices * 2)
                text = "Hi" if turn == 0 else f"I am {name}. {said}" if turn == 2 else said
                messages.append({"role": "assistant" if turn % 2 else "user", "content": text})
                if turn % 2 == 0:
                    line = json.dumps({"messages": messages, "secrets": [name] if turn else []})
                    print(line, file=every)
            print(line, file=only)


def read(path: Path, how: str) -> tuple[int, float, float]:
    """Return the number of prompts or lines, the processor's seconds, and the peak memory in GB."""
    count, seconds, peak = subprocess.check_output([sys.executable, "-c", MEASURED, path, how]).split()
    return int(count), float(seconds), float(peak)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--conversations", type=int, nargs="+", default=[1000, 10000])
    parser.add_argument("--turns", type=int, default=20)
    args = parser.parse_args()
    print(f"{'conversations':>13}{'file':>15}{'MB':>7}{'prompts':>9}{'CPU s':>8}{'time / peer':>13}{'peak GB':>9}")
    for size in args.conversations:
        with tempfile.TemporaryDirectory() as folder:
            log, last = Path(folder, "log.jsonl"), Path(folder, "last.jsonl")
            write(log, last, size, args.turns)
            peer = read(log, "parse")[1]
            for name, path in (("last requests", last), ("every request", log)):
                count, seconds, peak = read(path, "load")
                megabytes = path.stat().st_size / 1e6
                print(f"{size:13}{name:>15}{megabytes:7.0f}{count:9}{seconds:8.1f}{seconds / peer:13.1f}{peak:9.2f}")


if __name__ == "__main__":
    main()
