"""Run the main job on a small and a large file of distinct prompts, each as a new process.

Time should grow linearly, and peak memory by under half, as vectors are streamed.

python perf/scaling.py [--model NAME] [--defense osnip] [--sizes 2000 20000]
"""

import argparse
import itertools
import random
import tempfile
from pathlib import Path

from startup import COMMAND, measure

FEW = 8
"""So few prompts that the run is all start-up."""
SLOTS = (
    "Tell Ask Show Remind Write Email Call Warn",
    "my our her his",
    "doctor lawyer teacher manager sister brother friend neighbor landlord partner",
    "about",
    "the that this",
    "late new old missing broken private second final",
    "payment contract letter test report loan ticket order",
    "from before after until",
    "last next",
    "week month year spring summer winter",
    "please. today. now. again.",
)
"""A prompt takes one word from each, which makes about 12 tokens."""


def prompts(count: int) -> list[str]:
    generator, choices = random.Random(0), [slot.split() for slot in SLOTS]
    distinct: dict[str, None] = {}
    while len(distinct) < count:
        distinct[" ".join(map(generator.choice, choices))] = None
    return list(distinct)


def run(count: int, flags: list[str], repeats: int = 1) -> tuple[float, float]:
    """Seconds, and peak memory in GB."""
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder, "prompts.txt")
        data.write_text("\n".join(prompts(count)), encoding="utf-8")
        job = ["run", "--attack", "knn", "--data", str(data), "--out", str(Path(folder, "out")), "--force"]
        return measure([*COMMAND, *job, *flags], repeats)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", help="a Hub id or a folder, in place of the default model")
    parser.add_argument("--defense", default="osnip")
    parser.add_argument("--sizes", type=int, nargs="+", default=[2000, 20000], metavar="PROMPTS")
    args = parser.parse_args()
    if len(args.sizes) < 2 or not all(FEW < a < b <= 10**6 for a, b in itertools.pairwise(args.sizes)):
        parser.error(f"--sizes takes two or more rising numbers, above {FEW} and up to a million.")
    flags = ["--defense", args.defense, *(["--model", args.model] if args.model else [])]

    # Start-up is taken off: left in, it would make the larger run look cheap. The first repeat fills the caches.
    startup, _ = run(FEW, flags, repeats=2)
    results = [(size, *run(size, flags)) for size in args.sizes]
    each = [(seconds - startup) / (size - FEW) for size, seconds, _ in results]
    print(f"Start-up takes {startup:.1f} s, and is left out of the time per prompt.")
    print(f"{'prompts':>8}{'seconds':>9}{'ms / prompt':>13}{'ratio':>7}{'peak GB':>9}{'ratio':>7}")
    for (size, seconds, peak), cost in zip(results, each, strict=True):
        print(f"{size:8}{seconds:9.1f}{1000 * cost:13.2f}{cost / each[0]:7.2f}{peak:9.2f}{peak / results[0][2]:7.2f}")
    print("Wanted: a time ratio near 1, and a memory ratio under 1.5.")


if __name__ == "__main__":
    main()
