"""Finds what stands in the place of each secret in a text that was sent."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

from osnip_bench import Prompt, Rewrite
from osnip_bench._unstable import Spans, folded_words, holds, unescaped

from ._placeholders import PLACEHOLDER

Span = tuple[int, int]
_ALPHANUMERIC = re.compile(r"[^\W_]")


@dataclass(frozen=True)
class StandIn:
    """A stand-in is what was sent for one marked secret."""

    mark: Span
    value: str
    spans: tuple[Span, ...]
    """Where it lies in the text that was sent. A deleted secret has none."""
    key: str
    """Its `key_of`."""
    around: str
    """The key of all that changed around it. An alignment by words can misplace the border between two stand-ins."""
    is_hidden: bool
    replaces: str
    """The key of its value, or of all the values that one placeholder covers, as a first and a last name."""
    place: tuple[int, object]
    """Equal for the marks that one placeholder covers, which are one occurrence."""


def key_of(text: str) -> str:
    """Give the form in which texts are compared: their words between spaces, or the signs of one that has none."""
    text = unescaped(text)
    pieces = folded_words(text) or text.split()
    return f" {' '.join(pieces)} " if pieces else ""


def marked_spans(prompt: Prompt) -> list[Span]:
    """List the spans of a prompt's secrets in order. Marks that overlap become one."""
    spans: list[Span] = []
    for secret in sorted(prompt.secrets):
        if spans and secret.start < spans[-1][1]:
            spans[-1] = spans[-1][0], max(spans[-1][1], secret.end)
        else:
            spans.append((secret.start, secret.end))
    return spans


def stretches(rewrite: Rewrite, marks: Sequence[Span]) -> Iterator[tuple[Span, Span, list[Span]]]:
    """Yield each stretch of marks and edits that no unchanged word divides: its span, its new span and its marks."""
    pieces: list[tuple[Span, Span | None]] = [(mark, None) for mark in marks]
    pieces += [((edit.start, edit.end), image) for edit, image in zip(rewrite.edits, rewrite.images, strict=True)]
    groups: list[list[tuple[Span, Span | None]]] = []
    reached = 0
    for span, image in sorted(pieces, key=lambda piece: piece[0]):
        if not groups or _ALPHANUMERIC.search(rewrite.original, reached, span[0]):
            groups.append([])
        groups[-1].append((span, image))
        reached = max(reached, span[1])
    for group in groups:
        if held := [span for span, image in group if image is None]:
            images = [image or rewrite.follow(*span) for span, image in group]
            yield _hull([span for span, _ in group]), _hull(images), held


def _hull(spans: Sequence[Span]) -> Span:
    return min(start for start, _ in spans), max(end for _, end in spans)


_is_readable = lru_cache(1024)(holds)


class SentText:
    """Holds one prompt, and what was sent for it."""

    def __init__(self, prompt: Prompt, rewrite: Rewrite) -> None:
        self.prompt, self.rewrite = prompt, rewrite

    @cached_property
    def placeholders(self) -> list[re.Match[str]]:
        """Those that the sanitizer wrote. One that the user typed is ordinary text."""
        typed = {found[0] for found in PLACEHOLDER.finditer(self.prompt.text)}
        return [found for found in PLACEHOLDER.finditer(self.rewrite.text) if found[0] not in typed]

    def placeholders_at(self, start: int, end: int) -> list[re.Match[str]]:
        """List the placeholders in a span of what was sent. A word that one swallowed leaves an empty span by it."""
        places = self._index.overlapping(start, end) if start < end else self._index.overlapping(start - 1, end + 1)[:1]
        return self.placeholders[places.start : places.stop]

    @cached_property
    def _index(self) -> Spans:
        return Spans([found.span() for found in self.placeholders])

    @cached_property
    def stand_ins(self) -> list[StandIn]:
        """One for each mark, in order. A secret that went out unchanged is its own."""
        found = []
        for _, image, marks in stretches(self.rewrite, marked_spans(self.prompt)):
            hidden = [mark for mark in marks if self._is_hidden(mark)]
            spans = {mark: self._spans(self.rewrite.follow(*mark)) for mark in marks}
            placeholders, around = self.placeholders_at(*image), key_of(self.rewrite.text[slice(*image)])
            is_paired = len(placeholders) == len(hidden)
            if is_paired:
                spans |= {mark: (placeholder.span(),) for mark, placeholder in zip(hidden, placeholders, strict=True)}
            covered = defaultdict(list)
            for mark in hidden:
                covered[spans[mark] or mark].append(self.prompt.text[slice(*mark)])
            replaced = {place: key_of(" ".join(values)) for place, values in covered.items()}
            for mark, is_hidden in zip(marks, map(set(hidden).__contains__, marks), strict=True):
                value = self.prompt.text[slice(*mark)]
                key = key_of(" ".join(self.rewrite.text[slice(*span)] for span in spans[mark]) if is_hidden else value)
                replaces = replaced[spans[mark] or mark] if is_hidden else key_of(value)
                place = self.prompt.part, (is_hidden and spans[mark]) or mark
                doubt = around if is_hidden and not is_paired else ""
                found.append(StandIn(mark, value, spans[mark], key, doubt, is_hidden, replaces, place))
        return found

    def _is_hidden(self, mark: Span) -> bool:
        value, sent = self.prompt.text[slice(*mark)], self.rewrite.text[slice(*self.rewrite.follow(*mark))]
        return sent != value and not (sent.strip() and _is_readable(sent, value))

    def _spans(self, image: Span) -> tuple[Span, ...]:
        if placeholders := self.placeholders_at(*image):
            return tuple(placeholder.span() for placeholder in placeholders)
        return (image,) if self.rewrite.text[slice(*image)].strip() else ()
