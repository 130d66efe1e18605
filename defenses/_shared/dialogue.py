"""What the user's sanitizer did to one prompt or conversation, and what it may therefore do to the answer."""

import re
from collections.abc import Iterable
from itertools import groupby
from typing import Any
from uuid import uuid4

import regex

from osnip_bench import Rewrite

from .whole_words import compiled, whole

_WORD = re.compile(r"[^\W_]+")


class Dialogue:
    """Holds the texts that a sanitizer was asked for in one prompt or conversation, with the way back that it gave.

    The sanitizer knows the prompt. If it could write what it likes into an answer, it would seem useful while it sent
    nothing. So only what it had put into the texts may be replaced.
    """

    def __init__(self, is_conversation: bool) -> None:
        self.is_conversation = is_conversation
        self.id = str(uuid4())
        """New each time that a conversation is sent. A sanitizer that remembered later turns would hide more."""
        self.reply: Any = None
        """The reply to the last text."""
        self.state: Any = None
        """What the sanitizer last asked to be given back with an answer."""
        self.values: dict[str, str] = {}
        """The true value of each stand-in."""
        self._changes: list[tuple[str, str]] = []

    def note(self, original: str, sent: str, stand_ins: Iterable[tuple[str, str]]) -> None:
        """Add a text. A stand-in counts if the rewrite brought it in, and if its value is what the rewrite took out."""
        if original == sent:
            return
        self._changes.append((original, sent))
        folded = original.casefold()
        pairs = [pair for pair in stand_ins if pair[0].strip() and pair[0] in sent and pair[1].casefold() in folded]
        edits = Rewrite(original, sent).edits if pairs else []
        added = _pieces(edit.text for edit in edits)
        removed = {word for edit in edits for word in _words(original[edit.start : edit.end])}
        untouched = _words(original) - removed
        for stand_in, value in pairs:
            if _holds_any(stand_in, added) and not (_words(value) - _words(stand_in)) & untouched:
                self.values[stand_in] = value

    def restored(self, answer: str) -> str:
        """Replace each stand-in that is not part of a longer word, in one pass."""
        if not (present := sorted((name for name in self.values if name in answer), key=len, reverse=True)):
            return answer
        pattern = compiled(whole("|".join(map(regex.escape, present))))
        return pattern.sub(lambda found: self.values[found[0]], answer)

    def only_restores(self, answer: str, restored: str) -> bool:
        """Say whether `restored` is the answer but for the words that hold part of a stand-in, and their neighbours."""
        words = answer.split()
        if words == restored.split():
            return True
        added = _pieces(edit.text for change in self._changes for edit in Rewrite(*change).edits)
        places = {place for place, word in enumerate(words) if _holds_any(word, added)}
        free = {place + step for place in places for step in (-1, 0, 1)}
        text, position, follows_gap = f" {' '.join(restored.split())} ", 0, False
        for is_free, group in groupby(range(len(words)), free.__contains__):
            if not is_free:
                run = list(group)
                kept = f" {' '.join(words[place] for place in run)} "
                start = text.rfind(kept, position) if run[-1] == len(words) - 1 else text.find(kept, position)
                if start < 0 or (start > position and not follows_gap):
                    return False
                position = start + len(kept) - 1
            follows_gap = is_free
        return follows_gap or position == len(text) - 1


def _words(text: str) -> set[str]:
    return set(_WORD.findall(text.casefold()))


def _pieces(texts: Iterable[str]) -> set[str]:
    """Return the words of these texts, and the signs of each that has no word."""
    return {piece for text in texts for piece in _words(text) or text.split()}


def _holds_any(text: str, pieces: Iterable[str]) -> bool:
    folded = text.casefold()
    return any(piece in folded for piece in pieces)
