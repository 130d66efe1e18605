"""Spans of characters, and following each character of a prompt into the text that a defense sends in its place."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from numbers import Integral

from rapidfuzz.distance import LCSseq, MatchingBlock

from .data.words import units

Span = tuple[int, int]
WINDOW = 16_384
"""Longer texts are aligned this many words at a time, as aligning them at once takes quadratic time."""


class Spans:
    """Indexes spans that are in the order of their text. They can coincide, as one character may take many tokens."""

    def __init__(self, spans: Sequence[Span]) -> None:
        self._starts, self._ends = [start for start, _ in spans], [end for _, end in spans]

    def overlapping(self, start: int, end: int) -> range:
        return range(bisect_right(self._ends, start), bisect_left(self._starts, end)) if start < end else range(0)


def trimmed(text: str, start: int, end: int) -> Span:
    """Return the span without the white space around it, unless that is all it has."""
    piece = text[start:end]
    return (start + len(piece) - len(piece.lstrip()), start + len(piece.rstrip())) if piece.strip() else (start, end)


@dataclass(frozen=True)
class Edit:
    """Put `text` in place of the prompt's characters `[start:end]`. No text deletes them, and an empty span inserts."""

    start: int
    end: int
    text: str


class Rewrite:
    """Holds a prompt, the `text` that is sent for it, and the `edits` that lead from one to the other.

    However the change was given, each edit here changes something, and covers one word, sign or gap at most.
    """

    def __init__(self, original: str, change: str | Sequence[Edit]) -> None:
        given = [Edit(0, len(original), change)] if isinstance(change, str) else _checked(change, len(original))
        self.original = original
        self.beside: list[str] = []
        """What else reached the server for this prompt through a proxy: headers, and other versions of `text`."""
        self.blocked = False
        """Whether a proxy refused the request, so that nothing arrived."""
        self.edits = [part for edit in given for part in _refined(original, edit)]
        pieces, position, length = [], 0, 0
        self.images: list[Span] = []
        """Where each edit's text lies in `text`."""
        for edit in self.edits:
            pieces += [original[position : edit.start], edit.text]
            length += edit.start - position + len(edit.text)
            self.images.append((length - len(edit.text), length))
            position = edit.end
        self.text = "".join([*pieces, original[position:]])
        self._starts, self._ends = [edit.start for edit in self.edits], [edit.end for edit in self.edits]

    def touching(self, start: int, end: int) -> range:
        """Return the numbers of the edits that change something within the prompt's `[start:end]`."""
        return range(bisect_right(self._ends, start), bisect_left(self._starts, end))

    def follow(self, start: int, end: int) -> Span:
        """Find the prompt's `[start:end]` in `text`. Part of a replaced word leads to its whole replacement."""
        touched = self.touching(start, end)
        first, last = touched.start, touched.stop - 1
        begins_inside = bool(touched) and self._starts[first] <= start
        ends_inside = bool(touched) and self._ends[last] >= end
        new_start = self.images[first][0] if begins_inside else start + self._shift(first)
        new_end = self.images[last][1] if ends_inside else end + self._shift(max(first, touched.stop))
        return new_start, new_end

    def _shift(self, edits: int) -> int:
        """How far the first `edits` edits move what follows them."""
        return self.images[edits - 1][1] - self._ends[edits - 1] if edits else 0


def _checked(edits: Sequence[Edit], length: int) -> list[Edit]:
    if not isinstance(edits, Sequence) or not all(isinstance(edit, Edit) for edit in edits):
        raise ValueError(f"a {type(edits).__name__} that is neither a text nor a list of Edit")
    for edit in edits:
        if not (isinstance(edit.start, Integral) and isinstance(edit.end, Integral) and isinstance(edit.text, str)):
            raise ValueError("an Edit that is not (whole number, whole number, text)")
    ordered, position = sorted(edits, key=lambda edit: (edit.start, edit.end)), 0
    for edit in ordered:
        if not 0 <= edit.start <= edit.end <= length:
            raise ValueError(f"an edit of [{edit.start}:{edit.end}], outside the prompt's {length} characters")
        if edit.start < position:
            raise ValueError(f"edits that overlap at character {edit.start}")
        position = edit.end
    return ordered


def matching_blocks(old: Sequence[int], new: Sequence[int]) -> Iterator[MatchingBlock]:
    """Find the stretches of a longest common subsequence. An empty one at both ends comes last."""
    i = j = 0
    while min(len(old) - i, len(new) - j) > WINDOW:
        # The end of a window is aligned blindly, so only its first half is kept.
        blocks = LCSseq.editops(old[i : i + WINDOW], new[j : j + WINDOW]).as_matching_blocks()
        a = b = WINDOW // 2
        for block in blocks:
            if max(block.a, block.b) >= WINDOW // 2:
                break
            yield MatchingBlock(i + block.a, j + block.b, block.size)
            a, b = block.a + block.size, block.b + block.size
        skipped = max(0, WINDOW // 4 - max(a, b))
        i, j = i + a + skipped, j + b + skipped
    for block in LCSseq.editops(old[i:], new[j:]).as_matching_blocks():
        yield MatchingBlock(i + block.a, j + block.b, block.size)


def _refined(original: str, edit: Edit) -> Iterator[Edit]:
    """The edit as small ones. Words common to both sides anchor them, and the words between pair up in order."""
    old, new = original[edit.start : edit.end], edit.text
    if old == new:
        return
    old_units, new_units = units(old), units(new)
    numbers: dict[str, int] = {}
    old_codes, new_codes = (
        [numbers.setdefault(text[start:end].casefold(), len(numbers)) for start, end in spans]
        for text, spans in ((old, old_units), (new, new_units))
    )
    pairs: list[tuple[Span, Span]] = []
    i = j = 0
    for block in matching_blocks(old_codes, new_codes):
        olds, news = old_units[i : block.a], new_units[j : block.b]
        if olds and len(news) > len(olds):  # the last word takes the surplus
            news[len(olds) - 1 :] = [(news[len(olds) - 1][0], news[-1][1])]
        pairs += zip(olds, news, strict=False)
        reached = pairs[-1][1][1] if pairs else 0
        pairs += [(unit, (reached, reached)) for unit in olds[len(news) :]]
        i, j = block.a + block.size, block.b + block.size
        if block.size:
            olds, news = old_units[block.a : i], new_units[block.b : j]
            stretch, new_stretch = (olds[0][0], olds[-1][1]), (news[0][0], news[-1][1])
            is_same = old[slice(*stretch)] == new[slice(*new_stretch)]
            pairs += [(stretch, new_stretch)] if is_same else zip(olds, news, strict=True)

    here = there = 0
    for (start, end), (new_start, new_end) in [*pairs, ((len(old), len(old)), (len(new), len(new)))]:
        gap, new_gap = old[here:start], new[there:new_start]
        if gap and gap != new_gap and new_gap.endswith(gap):  # an insertion, which leaves the word its own space
            yield Edit(edit.start + here, edit.start + here, new_gap.removesuffix(gap))
        elif gap != new_gap:
            yield Edit(edit.start + here, edit.start + start, new_gap)
        if old[start:end] != new[new_start:new_end]:
            yield Edit(edit.start + start, edit.start + end, new[new_start:new_end])
        here, there = end, new_end
