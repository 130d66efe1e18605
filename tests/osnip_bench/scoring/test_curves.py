"""`python tests/osnip_bench/scoring/test_curves.py` prints how often equal curves are called different."""

from itertools import product

import numpy as np
import pytest

from osnip_bench import Measure
from osnip_bench.records.schema import Sample
from osnip_bench.scoring.curves import Point, gap, shared_span
from osnip_bench.scoring.intervals import Resampled, resample

SHAPES = {"straight": lambda kept: kept, "bent": lambda kept: kept**2}
SETTINGS = {"sweep": (0.3, 0.5, 0.7, 0.9), "single": (0.5,)}


def curve(generator, levels, shape, wholes, ease, shift=0):
    """Easy prompts keep more and leak more under every setting, and usefulness is much the noisier axis."""

    def resampled(parts, sizes, measure):
        samples = [
            Sample(index=n, group=n, values={"x": pair}) for n, pair in enumerate(zip(parts, sizes, strict=True))
        ]
        return resample(samples, "x", measure, list(range(len(samples))))

    points = []
    for level in levels:
        kept, leak = level + 0.2 * ease + generator.normal(0, 0.4, len(ease)), SHAPES[shape](level) + shift
        hits = generator.binomial(wholes, leak + ease * leak * (1 - leak))
        points.append(
            Point(resampled(kept, np.ones(len(kept)), Measure(unit="number")), resampled(hits, wholes, Measure()))
        )
    return points


def called_different(shape, settings, prompts, trials, shift=0):
    """How often the gap is clear: overall, and in the middle of the range."""
    generator, clear = np.random.default_rng(0), []
    for _ in range(trials):
        shared = generator.integers(5, 30, prompts), generator.uniform(-1, 1, prompts)
        a = curve(generator, SETTINGS[settings], shape, *shared, shift)
        b = curve(generator, (0.2, 0.4, 0.6, 0.8), shape, *shared)
        low, high = shared_span(a, b)
        gaps = [gap(a, b, *ends)[2] for ends in ((low, high), ((low + high) / 2,) * 2)]
        clear.append([found.low > 0 or found.high < 0 for found in gaps])
    return np.mean(clear, axis=0)


@pytest.mark.parametrize(("shape", "settings"), [("straight", "single"), ("bent", "sweep")])
def test_equal_curves_are_seldom_called_different(shape, settings):
    assert called_different(shape, settings, 100, 40).max() <= 0.05


def test_a_real_gap_is_found():
    assert called_different("straight", "sweep", 100, 10, shift=-0.2).min() >= 0.8


def test_a_bend_between_settings_is_no_gap_however_many_the_prompts():
    def exact(levels):
        return [Point(*(Resampled(value, *np.full((2, 10), value)) for value in (at, at**2))) for at in levels]

    _, _, found = gap(exact([0.5]), exact([0.2, 0.4, 0.6, 0.8]), 0.5, 0.5)
    assert found.value == pytest.approx(-0.01) and found.high == pytest.approx(0, abs=0.001)


if __name__ == "__main__":
    for shape, settings, prompts in product(SHAPES, SETTINGS, (50, 400)):
        print(shape, settings, prompts, called_different(shape, settings, prompts, 200), flush=True)
