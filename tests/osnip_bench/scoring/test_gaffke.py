"""`python tests/osnip_bench/scoring/test_gaffke.py` prints the coverage over more cases and trials."""

from itertools import product

import numpy as np
import pytest

from osnip_bench.scoring.gaffke import _unseen_size, bounds

POPULATION = 20_000
SKEWS = {
    "even": lambda generator: generator.geometric(0.4, POPULATION),
    "lognormal": lambda generator: np.ceil(generator.lognormal(0, 1.5, POPULATION)),
    "a tenth hold 30": lambda generator: np.where(generator.random(POPULATION) < 0.1, 30, 1),
    "a twentieth hold 100": lambda generator: np.where(generator.random(POPULATION) < 0.05, 100, 1),
}
LEAKS = ("single secrets", "whole prompts", "the largest prompts", "the smallest prompts")


def coverage(skew, leak, rate, prompts, trials):
    generator = np.random.default_rng(0)
    wholes = np.sort(SKEWS[skew](generator)).astype(float)
    reached = wholes.cumsum() / wholes.sum()
    parts = {
        "single secrets": generator.binomial(wholes.astype(int), rate),
        "whole prompts": wholes * (generator.random(POPULATION) < rate),
        "the largest prompts": wholes * (reached > 1 - rate),
        "the smallest prompts": wholes * (reached < rate),
    }[leak]
    intervals = [bounds(parts[drawn], wholes[drawn]) for drawn in generator.integers(0, POPULATION, (trials, prompts))]
    return np.mean([low <= parts.sum() / wholes.sum() <= high for low, high in intervals])


@pytest.mark.parametrize(("skew", "leak"), list(product(SKEWS, LEAKS[1:3])))
def test_the_interval_covers_the_truth(skew, leak):
    assert min(coverage(skew, leak, rate, 70, 100) for rate in (0.05, 0.3)) >= 0.93


@pytest.mark.parametrize("prompts", [1, 3, 40])
def test_the_bounds_are_the_quantiles_that_resampling_approaches(prompts):
    generator = np.random.default_rng(prompts)
    wholes = np.ceil(generator.lognormal(1, 1.5, prompts))
    parts, weights = generator.random(prompts) * wholes, generator.exponential(size=(100_000, prompts + 1))
    total = weights @ [*wholes, _unseen_size(wholes)]
    lows, highs = (weights @ [*parts, added] / total for added in (0, _unseen_size(wholes)))
    low, high = bounds(parts, wholes)
    assert ((lows < low).mean(), (highs > high).mean()) == pytest.approx((0.025, 0.025), abs=0.002)


def test_a_clean_prompt_that_is_no_larger_than_the_others_at_most_nudges_the_upper_bound_up():
    generator = np.random.default_rng(0)
    wholes = np.append([50.0, 4, 1], generator.integers(1, 51, 60))
    parts = np.append([10.0, 4, 1], np.zeros(60))
    highs = [bounds(parts[:count], wholes[:count])[1] for count in range(3, 64)]
    assert (np.diff(np.log(highs)) < 1 / np.arange(3, 63)).all()
    assert (np.diff(highs[::10]) < 0).all()


def test_a_larger_clean_prompt_raises_the_bound_no_further_than_its_size_warrants():
    highs = [bounds(np.zeros(71), np.append(np.ones(70), size))[1] for size in (1, 2, 5, 50)]
    assert all(high < 1.001 * size * highs[0] for high, size in zip(highs, (1, 2, 5, 50), strict=True))
    assert highs == sorted(highs)


def test_one_hit_among_many_prompts_raises_both_bounds():
    wholes = np.random.default_rng(0).integers(1, 200, 30_000).astype(float)
    parts = wholes // 3
    before = bounds(parts, wholes)
    parts[0] += 1
    assert (np.array(bounds(parts, wholes)) > before).all()


if __name__ == "__main__":
    for skew, leak, prompts in product(SKEWS, LEAKS, (70, 300)):
        covered = [f"{coverage(skew, leak, rate, prompts, 400):.3f}" for rate in (0.02, 0.1, 0.3, 0.6)]
        print(f"{skew:22}{leak:22}{prompts:4}", *covered, flush=True)
