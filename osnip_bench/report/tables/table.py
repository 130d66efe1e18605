"""A table as plain data, so that every output format shows the same."""

from dataclasses import dataclass, field
from statistics import stdev

from ...records.schema import Estimate, Metric, Record

MISSING = "–"


@dataclass(frozen=True)
class Entry:
    """An entry is a cell of a table. `detail`, such as an interval, goes under its text."""

    text: str
    detail: str = ""
    estimate: Estimate | None = field(default=None, compare=False)
    """The unrounded number and its own interval, in the unit of `text`."""


@dataclass
class Table:
    """A table with no columns is only its title and notes. A note that starts with "! " is a warning."""

    title: str
    subtitle: str
    columns: list[str]
    labels: int = 1
    """How many of the first columns hold names and not numbers."""
    rows: list[list[Entry]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    name: str = ""
    """What `report --table` selects it by."""
    shown: list[Record] = field(default_factory=list, repr=False)
    """The records that need no other table. Only the paper's tables fill it."""


def number(value: float | None, unit: str = "rate", signed: bool = False) -> str:
    """Write a number, and a rate as a percentage. A rate that is not exactly 0 or 100% never rounds to that."""
    if value is None:
        return MISSING
    sign = "+" if signed else ""
    if unit == "rate":
        text = f"{100 * value:{sign}.1f}"
        return "<0.1" if text == "0.0" and value > 0 else ">99.9" if text == "100.0" and value < 1 else text
    digits = 0 if unit == "count" or abs(value) >= 1000 else 1 if abs(value) >= 100 else 2 if abs(value) >= 1 else 3
    return f"{value:{sign},.{digits}f}"


def interval(estimate: Estimate, unit: str = "rate", signed: bool = False) -> str:
    if estimate.low is None or estimate.high is None:
        return ""
    if unit == "rate" and not signed and estimate.low >= 0:
        return f"{100 * estimate.low:.1f}–{100 * estimate.high:.1f}".replace("100.0", "100")
    joint = " to " if signed or estimate.low < 0 else "–"
    return f"{number(estimate.low, unit, signed)}{joint}{number(estimate.high, unit, signed)}"


def figure(estimate: Estimate | None, unit: str = "rate", difference: Estimate | None = None) -> Entry:
    """Show a value over its interval, or over that of its `difference` from the control.

    A value that is pooled over seeds also shows their standard deviation.
    """
    if estimate is None:
        return Entry(MISSING)
    details = [interval(difference, unit, signed=True) if difference else interval(estimate, unit)]
    if isinstance(estimate, Metric) and estimate.seeds:
        details.append(f"sd {number(stdev(estimate.seeds), unit)}")
    return Entry(number(estimate.value, unit), ", ".join(filter(None, details)), _scaled(estimate, unit))


def share(estimate: Estimate, signed: bool = False) -> Entry:
    """Show a percentage that, unlike a rate, can fall below 0 or pass 100."""
    if estimate.value is None:
        return Entry(MISSING)
    sign, low, high = "+" if signed else "", estimate.low, estimate.high
    bounds = "" if low is None or high is None else f"{100 * low:{sign},.0f} to {100 * high:{sign},.0f}"
    return Entry(f"{100 * estimate.value:{sign},.1f}", bounds, _scaled(estimate, "rate"))


def whole(count: int, detail: str = "") -> Entry:
    return Entry(f"{count:,}", detail, Estimate(value=count))


def count_of(metric: Metric) -> str:
    """Write a rate as a count, such as "3 of 40"."""
    return f"{round((metric.value or 0) * metric.n):,} of {metric.n:,}"


def interval_columns(name: str, estimate: Estimate | None) -> dict[str, object]:
    """Return the columns NAME, NAME_low and NAME_high of a data frame or a CSV file."""
    estimate = estimate or Estimate(value=None)
    return {name: estimate.value, f"{name}_low": estimate.low, f"{name}_high": estimate.high}


def _scaled(estimate: Estimate, unit: str) -> Estimate:
    scale = 100 if unit == "rate" else 1
    value, low, high = (
        None if part is None else scale * part for part in (estimate.value, estimate.low, estimate.high)
    )
    return Estimate(value=value, low=low, high=high)
