"""A prompt beside what was sent for it: all that scoring needs, and that no attack may see."""

from bisect import bisect_left, bisect_right
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

from ..alignment import Span
from ..data.prompts import Prompt
from ..serving.channel import Message
from .words import is_stop_word, words


class Spans:
    """Spans in the order of their text. Those of tokens can coincide, where one character takes several."""

    def __init__(self, spans: Sequence[Span]) -> None:
        self._starts, self._ends = [start for start, _ in spans], [end for _, end in spans]

    def overlapping(self, start: int, end: int) -> range:
        return range(bisect_right(self._ends, start), bisect_left(self._starts, end)) if start < end else range(0)


@dataclass(frozen=True)
class Truth:
    prompt: Prompt
    message: Message
    stop_words: Collection[str]

    @cached_property
    def words(self) -> list[Span]:
        return words(self.prompt.text)

    @cached_property
    def content_words(self) -> list[Span]:
        return [(a, b) for a, b in self.words if not is_stop_word(self.prompt.text[a:b], self.stop_words)]

    @cached_property
    def content_tokens(self) -> list[int]:
        """The positions of the tokens that hold part of a content word."""
        content = Spans(self.content_words)
        return [place for place, span in enumerate(self.message.tokens.spans) if content.overlapping(*span)]

    @cached_property
    def token_spans(self) -> list[Span]:
        """Each token's characters without the white space around them, unless that is all it has."""
        spans = []
        for start, end in self.message.tokens.spans:
            piece = self.prompt.text[start:end]
            inner = start + len(piece) - len(piece.lstrip()), start + len(piece.rstrip())
            spans.append(inner if piece.strip() else (start, end))
        return spans

    @cached_property
    def targets(self) -> list[range]:
        """For each original token, the received positions that stand for it: none if it was deleted."""
        rewrite, received = self.message.rewrite, self.message.received
        if rewrite is None or received is None or not rewrite.edits:
            return [range(place, place + 1) for place in range(len(self.message.tokens))]
        spans = Spans(received.spans)
        return [spans.overlapping(*rewrite.follow(*span)) for span in self.token_spans]
