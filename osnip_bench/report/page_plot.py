"""Privacy against utility, as a small SVG. Its numbers are the leaderboard's, so that the two cannot disagree."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ..records.schema import CONTROL, Estimate
from .table import Entry, Table

WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 380, 300, 50, 352, 26, 256
TAG_ROOM = 14
PERPLEXITY = "PPL Δ%"
UTILITIES = {"Agreement": "Agreement (%)", "RP": "Accuracy retained (%)", PERPLEXITY: "Non-private / private PPL (%)"}
"""The leaderboard's columns that can give the vertical axis, with its title. Of equally full ones, the first does."""


@dataclass(frozen=True)
class Span:
    """A value and its interval, in the picture's units."""

    at: float
    low: float
    high: float
    text: str


@dataclass
class Point:
    defense: str
    attack: str
    x: Span
    y: Span
    tag: tuple[float, float] = (0, 0)
    """Where its number is written."""


@dataclass
class Plot:
    points: list[Point]
    axis: str
    caption: str
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    width, height, left, right, top, bottom = WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM


def privacy_plot(leaderboards: Sequence[Table]) -> Plot | None:
    """Of the first leaderboard in which a defense has both."""
    for board in leaderboards:
        rows = [dict(zip(board.columns, row, strict=True)) for row in board.rows]
        placed = {name: [row for row in rows if _has(row, "Leaked") and _has(row, name)] for name in UTILITIES}
        defended = {name: sum(row["Defense"].text != CONTROL for row in own) for name, own in placed.items()}
        utility = max(defended, key=defended.__getitem__)
        if defended[utility]:
            absent = ", ".join(row["Defense"].text for row in rows if row not in placed[utility])
            caption = f"{board.subtitle}." + (f" Not shown, for lack of one of the two: {absent}." if absent else "")
            return _plot(placed[utility], utility, caption)
    return None


def _has(row: dict[str, Entry], column: str) -> bool:
    estimate = row[column].estimate if column in row else None
    return estimate is not None and estimate.value is not None


def _plot(rows: Sequence[dict[str, Entry]], utility: str, caption: str) -> Plot:
    heights = [_ends(row[utility].estimate) for row in rows]
    if utility == PERPLEXITY:  # a rise has no upper limit, so it is turned into a share of which more is better
        heights = [[100 / max(1 + change / 100, 0.01) for change in ends] for ends in heights]
    ceiling = 5 * math.ceil(round(max(100, *map(max, heights)) / 5, 3))

    def across(value: float) -> float:
        return round(LEFT + value / 100 * (RIGHT - LEFT), 1)

    def up(value: float) -> float:
        return round(BOTTOM - max(value, 0) / ceiling * (BOTTOM - TOP), 1)

    points = [
        Point(
            row["Defense"].text,
            row["Strongest attack"].text,
            _span(_ends(row["Leaked"].estimate), across, f"{row['Leaked'].text}%"),
            _span(height, up, f"{utility} {row[utility].text}"),
        )
        for row, height in zip(rows, heights, strict=True)
    ]
    _place_tags(points)
    x_ticks = [(across(value), str(value)) for value in range(0, 101, 25)]
    y_ticks = [(up(value), str(value)) for value in range(0, ceiling + 1, 25 * math.ceil(ceiling / 150))]
    return Plot(points, UTILITIES[utility], caption, x_ticks, y_ticks)


def _ends(estimate: Estimate | None) -> list[float]:
    """The value, and the two ends of its interval."""
    assert estimate is not None and estimate.value is not None
    return [estimate.value if end is None else end for end in (estimate.value, estimate.low, estimate.high)]


def _span(ends: Sequence[float], scale: Callable[[float], float], text: str) -> Span:
    at, low, high = map(scale, ends)
    return Span(at, low, high, text)


def _place_tags(points: Sequence[Point]) -> None:
    """Each number goes to the nearest free place, since defenses that fail crowd into one corner."""
    taken = [(point.x.at, point.y.at) for point in points]
    for point in points:
        around = (
            (round(point.x.at + radius * math.cos(angle), 1), round(point.y.at - radius * math.sin(angle), 1))
            for radius in range(TAG_ROOM + 1, HEIGHT, TAG_ROOM // 2)
            for angle in (math.pi * step / 8 for step in range(2, 18))
        )
        inside = ((x, y) for x, y in around if LEFT + 4 < x < WIDTH - 8 and 8 < y < BOTTOM - 4)
        free = (place for place in inside if all(math.dist(place, other) >= TAG_ROOM for other in taken))
        point.tag = next(free, (point.x.at, point.y.at))
        taken.append(point.tag)
