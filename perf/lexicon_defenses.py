"""Time DynText and InferDPT against plain loops that compute each token's distances when they meet it.

python perf/lexicon_defenses.py --data alpaca
"""

import argparse
import os
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from timing import best_of

from osnip_bench import Context, Key, Model, Rewrite, TextDefense, load_prompts
from osnip_bench._internal.settings import default_data_dir
from osnip_bench.defenses.dyntext import DynText
from osnip_bench.defenses.inferdpt import InferDpt
from osnip_bench.plugins.base import attach

LEAST_SPEEDUP, MOST_SETUP_SECONDS = 20, 60


class PlainInferDpt(InferDpt):
    def sample(self, word: int, generator: np.random.Generator) -> int:
        vectors = self.vocabulary.vectors
        distances = np.linalg.norm(vectors - vectors[word], axis=1)
        radius = np.linalg.norm(generator.laplace(0, self.scales))
        candidates = np.flatnonzero(distances < radius)
        weights = np.exp(self.epsilon / 2 * (1 - distances[candidates] / radius))
        return generator.choice(candidates, p=weights / weights.sum())


class PlainDynText(DynText):
    """It is given the densities for nothing, as the algorithm computes them once."""

    def sample(self, word: int, generator: np.random.Generator) -> int:
        vectors, size = self.vocabulary.vectors, self.sizes[word]
        distances = np.linalg.norm(vectors - vectors[word], axis=1)
        order = distances.argsort()
        weights = np.exp(self.epsilon / 2 * (1 - distances[order[:size]] / distances[order[size]]))
        return generator.choice(order[:size], p=weights / weights.sum())


def rewrite_all(defense: TextDefense, texts: Sequence[str]) -> list[str | Sequence]:
    return defense.rewrite_batch(texts, [Key.derive(0, number) for number in range(len(texts))])


def compare(ours: TextDefense, plain: TextDefense, texts: Sequence[str], repeats: int) -> bool:
    """Print one line, and say whether the targets are met. Both draw alike, so only rounding parts their texts."""
    with TemporaryDirectory() as cache:
        os.environ["OSNIP_BENCH_CACHE"] = cache
        first, _ = best_of(1, partial(attach, ours, Context(Model())))
        later, _ = best_of(1, partial(attach, plain, Context(Model())))
        fast, edits = best_of(repeats, partial(rewrite_all, ours, texts))
        slow, plain_edits = best_of(repeats, partial(rewrite_all, plain, texts))
    same = np.mean(
        [Rewrite(t, a).text == Rewrite(t, b).text for t, a, b in zip(texts, edits, plain_edits, strict=True)]
    )
    print(
        f"{type(ours).__name__:10}{1000 * fast / len(texts):11.2f}{1000 * slow / len(texts):12.1f}{slow / fast:9.0f}x"
        f"{same:11.0%}{first:17.1f}{later:17.1f}"
    )
    return slow / fast >= LEAST_SPEEDUP and first < MOST_SETUP_SECONDS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="builtin", help="the prompts to rewrite")
    parser.add_argument(
        "--data-dir", type=Path, default=default_data_dir(), help="a folder with local copies of data sets"
    )
    parser.add_argument("--limit", type=int, default=30, help="the most prompts to rewrite")
    parser.add_argument("--repeats", type=int, default=3, help="runs of each; the fastest counts")
    args = parser.parse_args()

    texts = [prompt.text for prompt in load_prompts(args.data, data_dir=args.data_dir).prompts[: args.limit]]
    print(f"{len(texts)} prompts of {args.data}. Times are per prompt; the first set-up starts from an empty cache.")
    print(f"{'':10}   ours, ms   plain, ms  speed-up  same text  first set-up, s  later set-up, s")
    pairs = [(DynText(), PlainDynText()), (InferDpt(), PlainInferDpt())]
    met = [compare(ours, plain, texts, args.repeats) for ours, plain in pairs]
    if not all(met):
        sys.exit(f"Missed a target: {LEAST_SPEEDUP} times faster, with a first set-up under {MOST_SETUP_SECONDS} s.")


if __name__ == "__main__":
    main()
