"""Two further views of an attack that ranks more than ten tokens. No verdict, gate or leaderboard reads them."""

from collections.abc import Sequence

from ..records.schema import Sample
from .recovery import RANKS, Ratio, Reconstruction, Truth

CURVES = ("top", "by_index")
"""`top/K` is the rate within K guesses. `by_index/K` is that rate if token i is sought at received position i alone."""


def rank_curves(truth: Truth, found: Reconstruction) -> dict[str, Ratio]:
    """Give `top/K` for every K up to the number of guesses, and `by_index/K` for 1, 5 and 10."""
    ranked, ids = found.deep, truth.message.tokens.ids
    if not ranked or not truth.message.is_aligned:
        return {}
    depth = len(ranked[0])

    def rank(token: int, places: Sequence[int]) -> int:
        return min((ranked[place].index(token) for place in places if token in ranked[place]), default=depth)

    aligned = [rank(token, places) for token, places in zip(ids, truth.message.targets, strict=True)]
    by_index = [rank(token, [place]) for place, token in enumerate(ids[: len(ranked)])]
    curves = {"top": (aligned, range(1, depth + 1)), "by_index": (by_index, RANKS)}
    return {
        f"{name}/{k}": (sum(place < k for place in ranks), len(ids))
        for name, (ranks, depths) in curves.items()
        for k in depths
    }


def complete_curves(samples: Sequence[Sample]) -> list[str]:
    """Count a prompt that was deleted whole as missed, drop the rates that others lack, and name the curves left."""
    names = {name for sample in samples for name in sample.values if name.partition("/")[0] in CURVES}
    kept = set()
    for name in sorted(names):
        lacking = [sample for sample in samples if name not in sample.values]
        if all("top1" in sample.values and sample.values.get("deleted", (0, 1))[0] for sample in lacking):
            kept.add(name.partition("/")[0])
            for sample in lacking:
                sample.values[name] = 0, sample.values["top1"][1]
        else:
            for sample in samples:
                sample.values.pop(name, None)
    return sorted(kept)
