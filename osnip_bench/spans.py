"""Spans of characters."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence

Span = tuple[int, int]


class Spans:
    """Spans in the order of their text. Those of tokens can coincide, where one character takes several."""

    def __init__(self, spans: Sequence[Span]) -> None:
        self._starts, self._ends = [start for start, _ in spans], [end for _, end in spans]

    def overlapping(self, start: int, end: int) -> range:
        return range(bisect_right(self._ends, start), bisect_left(self._starts, end)) if start < end else range(0)


def trimmed(text: str, start: int, end: int) -> Span:
    """The span without the white space around it, unless that is all it has."""
    piece = text[start:end]
    return (start + len(piece) - len(piece.lstrip()), start + len(piece.rstrip())) if piece.strip() else (start, end)
