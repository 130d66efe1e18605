"""A table as plain data, so that every output format shows the same."""

from dataclasses import dataclass, field

from ..records.schema import Estimate

MISSING = "–"


@dataclass(frozen=True)
class Entry:
    """A cell of a table. `detail`, such as an interval, goes under its text."""

    text: str
    detail: str = ""


@dataclass
class Table:
    title: str
    subtitle: str
    columns: list[str]
    labels: int = 1
    """How many of the first columns hold names and not numbers."""
    rows: list[list[Entry]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def number(value: float | None, unit: str = "rate", signed: bool = False) -> str:
    """A rate as a percentage. One that is not exactly 0 or 100% never rounds to that."""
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
    if unit == "rate" and not signed:
        return f"{100 * estimate.low:.1f}–{100 * estimate.high:.1f}".replace("100.0", "100")
    joint = " to " if signed or estimate.low < 0 else "–"
    return f"{number(estimate.low, unit, signed)}{joint}{number(estimate.high, unit, signed)}"


def figure(estimate: Estimate | None, unit: str = "rate") -> Entry:
    return Entry(MISSING) if estimate is None else Entry(number(estimate.value, unit), interval(estimate, unit))
