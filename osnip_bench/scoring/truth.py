"""A prompt beside what was sent for it: all that scoring needs, and that no attack may see."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

from ..data.prompts import Prompt
from ..serving.channel import Message
from ..spans import Span, Spans
from .words import is_stop_word, words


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
