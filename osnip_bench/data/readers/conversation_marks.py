"""Find a conversation's secrets in all of its texts, also where escapes spell them."""

import json
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate

from ..escapes import unescaped
from ..occurrences import Occurrences
from ..prompts import Prompt, Secret, type_key
from ..secret_patterns import readings, with_patterns
from .secrets import MANY_VALUES, is_whole

Span = tuple[int, int, int]
"""The index of a text, and a start and an end in it."""


class Finder:
    """Finds some values as whole words or, for a value that is nowhere one, inside words."""

    def __init__(self, values: Iterable[str]) -> None:
        self._spellings = {
            value: {value, value.replace("\\", "\\\\"), *(text for text, _ in readings(value))} for value in values
        }
        self._held: dict[str, set[str]] = {}

    def spans_in(self, texts: Sequence[str], only_whole: bool = False) -> dict[str, list[Span]]:
        starts = list(accumulate((len(text) + 1 for text in texts), initial=0))
        found: dict[str, dict[Span, bool]] = {value: {} for value in self._spellings}
        joined = "\0".join(texts)
        forms = dict(readings(joined)) | {joined: range(len(joined) + 1)} if found else {}
        for text, offsets in forms.items():
            occurrences = Occurrences(text, is_indexed=len(found) > MANY_VALUES)
            for value, spans in found.items():
                for spelling in self._spellings[value]:
                    for start, end in occurrences.of(spelling):
                        row = bisect_right(starts, offsets[start]) - 1
                        span = row, offsets[start] - starts[row], offsets[end] - starts[row]
                        if span[2] <= len(texts[row]):
                            spans[span] = spans.get(span) or is_whole(text, start, end)
        whole = {value: [span for span in spans if spans[span]] for value, spans in found.items()}
        return whole if only_whole else {value: whole[value] or list(found[value]) for value in found}

    def held_by(self, text: str) -> set[str]:
        """Return the values that are whole words of the text."""
        if not self._spellings:
            return set()
        if text not in self._held:
            self._held[text] = {value for value, spans in self.spans_in([text], only_whole=True).items() if spans}
        return self._held[text]


def found_by_pattern(text: str) -> tuple[tuple[str, str], ...]:
    """Return the value and the type of each secret that the patterns find."""
    return tuple(_values(with_patterns(Prompt(text))))


def with_shared_patterns(prompts: Sequence[Prompt]) -> list[Prompt]:
    """Mark a conversation's prompts by pattern. What is found in one is marked in all."""
    if not (conversation := prompts[0].conversation):
        return list(map(with_patterns, prompts))
    matched = [with_patterns(Prompt(prompt.text)) for prompt in prompts]
    pairs = {pair for prompt in matched for pair in _values(prompt)}
    # A pattern may need the name before its value, as in {"password": ...}, and a part has only the value.
    calls = (call for message in conversation.request["messages"] for call in message.get("tool_calls", ()))
    named = [call["function"]["arguments"] for call in calls]
    named += [json.dumps(conversation.request["metadata"])] if "metadata" in conversation.request else []
    pairs.update(pair for text in named for pair in found_by_pattern(text))
    spans = Finder(value for value, _ in pairs).spans_in([prompt.text for prompt in prompts], only_whole=True)
    found = [list(prompt.secrets) for prompt in matched]
    for value, kind in sorted(pairs, key=lambda pair: (-len(pair[0]), pair)):
        for row, start, end in spans[value]:
            found[row].append(Secret(start, end, kind))
    return [_with(prompt, secrets) if secrets else prompt for prompt, secrets in zip(prompts, found, strict=True)]


def _values(prompt: Prompt) -> Iterator[tuple[str, str]]:
    return ((unescaped(prompt.text[secret.start : secret.end]), secret.type) for secret in prompt.secrets)


def _with(prompt: Prompt, matches: Iterable[Secret]) -> Prompt:
    """Add each match that no mark of the same type covers."""
    secrets, covered = list(prompt.secrets), dict[str, bytearray]()

    def cover(secret: Secret) -> bool:
        marked = covered.setdefault(type_key(secret.type), bytearray(len(prompt.text)))
        is_new = not all(marked[secret.start : secret.end])
        marked[secret.start : secret.end] = b"\1" * (secret.end - secret.start)
        return is_new

    for secret in prompt.secrets:
        cover(secret)
    return replace(prompt, secrets=tuple(sorted(secrets + list(filter(cover, matches)))))
