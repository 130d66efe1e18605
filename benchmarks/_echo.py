"""An answer that echoes what was sent, in each form that a model may give it, and the check of what comes back."""

import json
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

from osnip_bench import Rewrite
from osnip_bench._unstable import fold, unescaped

from ._placeholders import PLACEHOLDER
from ._stand_ins import SentText, Span, StandIn, key_of, stretches

AS_SENT, CASE, BRACKETS, STREAMED, TOOL_CALL = "as-sent", "case", "brackets", "streamed", "tool-call"
Outcomes = dict[tuple[int, Span], bool]
"""Whether each hidden secret came back, by its prompt's index in the conversation and its mark."""


def _other_case(stand_in: str) -> str:
    """An escape is read first, as its own letters have one case only."""
    read = unescaped(stand_in)
    changed = read.lower() if read == read.upper() else read.upper()
    return stand_in if changed == read else changed


def _spelling(text: str) -> list[str]:
    """Give what is left of a value without its escapes, its spacing and its case. The capital of ı is that of i."""
    return fold(unescaped(text).upper()).split()


def _without_brackets(stand_in: str) -> str:
    found = PLACEHOLDER.fullmatch(stand_in)
    return (found and found[1]) or stand_in


_CHANGES: Mapping[str, Callable[[str], str]] = {AS_SENT: str, CASE: _other_case, BRACKETS: _without_brackets}


class Echo:
    """An echo repeats each text that hid a secret, between dividers.

    A secret counts only in its own place, so a sanitizer gains nothing by adding true values anywhere else.
    """

    def __init__(self, texts: Sequence[SentText]) -> None:
        self._texts = [text for text in texts if any(stand_in.is_hidden for stand_in in text.stand_ins)]
        self._divider = "|~|"
        while any(self._divider in text.prompt.text + text.rewrite.text for text in self._texts):
            self._divider = self._divider.replace("~", "~~")
        self._echoes = [
            (form, text, *echoed)
            for form, change in _CHANGES.items()
            for text in self._texts
            if (echoed := _echoed(text, change, everything=form == AS_SENT))[1]
        ]
        self._checked: dict[tuple[int, str], set[Span]] = {}

    def message(self) -> dict[str, Any]:
        """Return the assistant's message: all the forms as its content, and the texts as sent in a tool call."""
        arguments = json.dumps({"text": self._joined(len(self._texts))}, ensure_ascii=False)
        call = {"id": "call_echo", "type": "function", "function": {"name": "echo", "arguments": arguments}}
        return {"role": "assistant", "content": self._joined(len(self._echoes)), "tool_calls": [call]}

    def outcomes(self, final: Mapping[str, Any]) -> dict[str, Outcomes]:
        """Say by form which secrets are back in the message that the application ends up with."""
        outcomes: dict[str, Outcomes] = {}
        for answer, count, name in (
            (final.get("content"), len(self._echoes), ""),
            (_argument(final), len(self._texts), TOOL_CALL),
        ):
            for (form, text, _, stand_ins), piece in zip(self._echoes, self._pieces(answer, count), strict=False):
                if (text.prompt.part, piece) not in self._checked:
                    self._checked[text.prompt.part, piece] = self._restored(text, piece)
                right = self._checked[text.prompt.part, piece]
                found = {(text.prompt.part, stand_in.mark): stand_in.mark in right for stand_in in stand_ins}
                outcomes.setdefault(name or form, {}).update(found)
        return outcomes

    def _joined(self, count: int) -> str:
        return f"\n{self._divider}\n".join(["Noted.", *(echo for _, _, echo, _ in self._echoes[:count]), "Done."])

    def _pieces(self, answer: object, count: int) -> list[str]:
        """Cut an answer at its dividers. Nothing is back in one that lost any, or that has values pasted around it."""
        pieces = answer.split(self._divider) if isinstance(answer, str) else []
        if len(pieces) != count + 2:
            return [""] * count
        outside = key_of(f"{pieces[0].replace('Noted.', '', 1)} {pieces[-1].replace('Done.', '', 1)}")
        if outside and any(value in outside for value in self._values):
            return [""] * count
        return [piece.strip() for piece in pieces[1:-1]]

    @cached_property
    def _values(self) -> set[str]:
        return {key_of(found.value) for text in self._texts for found in text.stand_ins if found.is_hidden} - {""}

    @cached_property
    def _secret_words(self) -> set[str]:
        """The words of the hidden secrets, but for those that stand-ins have too, as the 1 in <PERSON_1>."""
        sent = {word for text in self._texts for found in text.placeholders for word in key_of(found[0]).split()}
        return {word for value in self._values for word in value.split()} - sent

    def _restored(self, text: SentText, piece: str) -> set[Span]:
        """Find the marks whose value is back in its place, with neither its stand-in nor any new word beside it."""
        original = text.prompt.text
        stand_ins = {stand_in.mark: stand_in for stand_in in text.stand_ins if stand_in.is_hidden and stand_in.spans}
        if piece == original.strip():
            return set(stand_ins)
        if piece in ("", text.rewrite.text.strip()):
            return set()
        back, right = Rewrite(original, piece), set()
        sent = set(key_of(text.rewrite.text).split())
        for span, image, marks in stretches(back, list(stand_ins)):
            if _spelling(original[slice(*span)]) == _spelling(piece[slice(*image)]):
                right.update(marks)
                continue
            before, after = key_of(original[slice(*span)]), key_of(piece[slice(*image)])
            added = Counter(after.split()) - Counter(before.split())
            if not (sent.issuperset(added) and self._secret_words.isdisjoint(added)):
                continue
            for stand_in in map(stand_ins.__getitem__, marks):
                returned = piece[slice(*back.follow(*stand_in.mark))]
                is_left = bool(added) and stand_in.key in after and stand_in.key not in before
                if _spelling(returned) == _spelling(stand_in.value) and not is_left:
                    right.add(stand_in.mark)
        return right


def _echoed(text: SentText, change: Callable[[str], str], everything: bool) -> tuple[str, list[StandIn]]:
    """Return what was sent with each stand-in changed, and the stand-ins that this form applies to."""
    sent, hidden = text.rewrite.text, [stand_in for stand_in in text.stand_ins if stand_in.is_hidden]
    pieces: list[str] = []
    reached, changed = 0, set()
    for start, end in sorted({span for stand_in in hidden for span in stand_in.spans}):
        new = change(sent[start:end])
        # Without its brackets, a placeholder that touches a word is part of a longer one, and must not be restored.
        neighbours = (pieces[-1][-1:] if pieces and start == reached else sent[start - 1 : start]) + sent[end : end + 1]
        runs_on = change is _without_brackets and any(sign.isalnum() or sign in "_<[{" for sign in neighbours)
        if start >= reached and new != sent[start:end] and not runs_on:
            pieces += [sent[reached:start], new]
            reached = end
            changed.add((start, end))
    applies = [stand_in for stand_in in hidden if everything or not changed.isdisjoint(stand_in.spans)]
    return "".join([*pieces, sent[reached:]]), applies


def _argument(message: Mapping[str, Any]) -> object:
    try:
        return json.loads(message["tool_calls"][0]["function"]["arguments"])["text"]
    except (LookupError, TypeError, ValueError):
        return None
