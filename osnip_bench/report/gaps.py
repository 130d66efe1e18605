"""Two sweeps at equal usefulness: which settings are on their curves, and what the gaps between those are."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations, product

import numpy as np

from .._internal.errors import InputError
from ..assessment.assess import Assessment, contests
from ..assessment.measured import USEFULNESS
from ..assessment.selection import by_seed
from ..plugins.benchmark import Measure
from ..records.schema import Record, Sample
from ..scoring.curves import LEVELS, Point, gap, shared_span, span
from ..scoring.intervals import Resampled, resample
from ..scoring.worst import worst
from .differences import Contrast, doubts_of_lower, leading_rate, mismatch
from .sides import Side
from .tables.table import number


@dataclass(frozen=True)
class Gap(Contrast):
    """A gap contrasts the leaks of two sweeps where they are equally useful."""

    measure: str
    """The measure of usefulness: `kept`, `agree` or `lookup`, as a share of its value with no defense."""
    usefulness: tuple[float, float]
    """The range that the leak is averaged over. At a single level, both ends are that level."""


class Gaps:
    """This finds the gaps between two sides' curves, for each set of conditions that both were measured under."""

    def __init__(self, first: Side, second: Side) -> None:
        self.rows: list[Gap] = []
        self.notes: list[str] = []
        self._names = first.name, second.name
        curves = list(product(*(contests(side.assessed(side.sweep)) for side in (first, second))))
        faults = []
        for a, b in [(a, b) for a, b in curves if a[0].conditions == b[0].conditions] or curves:
            try:
                self._add(a, b)
            except InputError as error:
                faults.append(str(error))
        if not self.rows:
            reason = faults[0] if faults else "No attack has scored one of them. Run --attack auto."
            raise InputError(f"Not compared at equal usefulness: {reason}")
        self.notes += [f"! Not compared at equal usefulness: {fault}" for fault in faults]
        if left_out := first.left_out + second.left_out:
            self.notes.append(f"Left out, as they differ in a second option: {', '.join(left_out)}.")

    def _add(self, first: list[Assessment], second: list[Assessment]) -> None:
        rate, measure = leading_rate(first + second), _measure(first, second)
        a, b = (
            self._placed(name, side, rate, measure) for name, side in zip(self._names, (first, second), strict=True)
        )
        runs = [(_attacks(setting, rate), _benchmark(setting, measure)) for setting in a + b]
        _require_pairs([attacks[0] for attacks, _ in runs])
        _require_pairs([benchmark[0] for _, benchmark in runs])
        records = [record for attacks, benchmark in runs for record in attacks + benchmark]
        prompts = list(range(max(record.spec.data["count"] for record in records)))
        points = [
            Point(_usefulness(setting, measure, prompts), _mean(attacks, rate, Measure(), prompts))
            for setting, (attacks, _) in zip(a + b, runs, strict=True)
        ]
        curves = points[: len(a)], points[len(a) :]
        if (shared := shared_span(*curves)) is None:
            ranges = [percent_range(*span(curve)) for curve in curves]
            raise InputError(
                f"Their ranges of {measure} do not overlap: {ranges[0]} for {self._names[0]}, and {ranges[1]} for "
                f"{self._names[1]}. No curve is extended beyond its settings, so run settings that close the gap."
            )
        (low, high), conditions = shared, a[0].conditions
        levels = [low + share * (high - low) for share in LEVELS if low < high]
        for ends in [shared, *zip(levels, levels, strict=True)]:
            estimates = gap(*curves, *ends)
            doubts = doubts_of_lower(estimates[2], a, b)
            self.rows.append(
                Gap("privacy", rate, "rate", conditions.model, conditions.data, *estimates, doubts, measure, ends)
            )
        for letter, settings, curve in zip("AB", (a, b), curves, strict=True):
            figures = [
                f"{setting.defense} ({number(point.usefulness.value)}, {number(point.leak.value)}, "
                f"{setting.rates[rate].record.labels.task})"
                for setting, point in sorted(zip(settings, curve, strict=True), key=lambda at: at[1].usefulness.value)
            ]
            self.notes.append(f"{letter} on {conditions.data} ({measure}, {rate}, attack): {'; '.join(figures)}.")
            if len(curve) == 2:
                self.notes.append(f"! {letter} is a straight line between two settings. A third would show its bend.")

    def _placed(self, name: str, settings: list[Assessment], rate: str, measure: str) -> list[Assessment]:
        """Return the settings that have a value on both axes."""
        if not (attacked := [setting for setting in settings if rate in setting.rates]):
            remedy = "Run --attack auto, on data with marked secrets." if rate == "secret" else "Run --attack auto."
            raise InputError(f"No attack gave {name} a value of {rate}. {remedy}")
        if not (placed := [setting for setting in attacked if _benchmark(setting, measure)]):
            raise InputError(
                f"The usefulness of {name} was not measured on {settings[0].conditions.data}. "
                f"Run it with --benchmark {measure}, or name one setting on each side."
            )
        if missing := [setting.defense for setting in settings if setting not in placed]:
            self.notes.append(f"! Left out, for lack of {rate} or {measure}: {', '.join(missing)}.")
        return placed


def percent_range(low: float, high: float) -> str:
    """Write a range of usefulness, or a single level."""
    return f"{number(low)}%" if low == high else f"{number(low)} to {number(high)}%"


def _measure(*sides: Sequence[Assessment]) -> str:
    """Take the best that both sides have, of those that can stand for each."""
    settings = [setting for side in sides for setting in side]
    usable = [name for name in USEFULNESS if all(name == "lookup" or name in each.measures for each in settings)]
    measured = (name for name in usable if all(any(_benchmark(setting, name) for setting in side) for side in sides))
    return next(measured, usable[0])


def _attacks(setting: Assessment, rate: str) -> list[Record]:
    """Return the worst attack under each seed."""
    return [found.record for records in by_seed(setting.attacks).values() if (found := worst(records, rate))]


def _benchmark(setting: Assessment, measure: str) -> list[Record]:
    """Return its run of that measure on the attacked data, if it has one."""
    run = setting.benchmark(measure)
    return [run] if run and setting.share(measure) and not setting.is_on_other_data(run) else []


def _require_pairs(records: Sequence[Record]) -> None:
    for a, b in combinations(records, 2):
        if fault := mismatch(a, b, (a.labels.defense, b.labels.defense), any_size=True):
            raise InputError(f"{fault} Run all settings in one command.")


def _usefulness(setting: Assessment, measure: str, prompts: list[int]) -> Resampled:
    """The value with no defense, which `lookup` is divided by, is the same for both curves and moves no gap."""
    share, metric = setting.share(measure), setting.utility(measure)
    assert share and share.value is not None and metric
    raw = _mean(_benchmark(setting, measure), measure, Measure(unit="number"), prompts)
    whole = metric.baseline if measure == "lookup" and metric.baseline else 1
    resamples = share.value + (raw.lows - raw.value) / whole
    return Resampled(share.value, resamples, resamples)


def _mean(records: Sequence[Record], name: str, measure: Measure, prompts: list[int]) -> Resampled:
    """Resample the mean over the records, which are of one seed each."""
    seeds = [resample(_by_place(record, name), name, measure, prompts) for record in records]
    if not all(len(seed.lows) for seed in seeds):
        raise InputError("One prompt gives no interval. Run more prompts.")
    values, lows, highs = zip(*((seed.value, seed.lows, seed.highs) for seed in seeds), strict=True)
    return Resampled(float(np.mean(values)), np.mean(lows, axis=0), np.mean(highs, axis=0))


def _by_place(record: Record, name: str) -> list[Sample]:
    """Return the samples that have the metric, grouped by the first place of their prompt.

    Attacks and benchmarks number their groups differently, but one sample has one order. Samples of different sizes
    are thereby resampled as if unrelated.
    """
    samples = sorted(record.samples, key=lambda sample: sample.index)
    places = {sample.group: sample.index % record.spec.data["count"] for sample in reversed(samples)}
    return [
        Sample(index=sample.index, group=places[sample.group], values={name: sample.values[name]})
        for sample in samples
        if sample.values.get(name, (0, 0))[1] > 0
    ]
