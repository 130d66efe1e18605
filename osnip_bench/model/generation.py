"""The public tokens around a private text, from which the model generates its answer."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from .._internal.errors import InputError
from .tokenizer import Tokenizer, Tokens, Unspaced

_SLOT = "\ue000private\ue000"
_PROBE = "The 2"
_DATE = "26 Jul 2024"  # a template would print today's, and change the result daily
_NOW = datetime(2024, 7, 26)
_REASONING = re.compile(r"([<\[])((?:\w+:)?(?:think|thinking|thought|reasoning)[>\]])(\s*)\Z", re.IGNORECASE)
_HARMONY_TURN, _HARMONY_ANSWER = "<|start|>assistant", "<|channel|>final<|message|>"


@dataclass(frozen=True)
class Frame:
    """Holds the public tokens around a private text: the chat template or else the BOS, and any instruction."""

    head: list[int]
    tail: list[int]

    @classmethod
    def around(cls, tokenizer: Tokenizer, before: str = "", after: str = "") -> "Frame":
        """Build the frame of a user's turn, with the public instructions `before` and `after` the private text."""
        hf = tokenizer.hf

        def split(text: str) -> Tokens:
            if not hf.chat_template:
                return tokenizer.split(text)
            found = hf(text, add_special_tokens=False, return_offsets_mapping=True)
            return Tokens(found["input_ids"], found["offset_mapping"])

        prefix = [] if hf.chat_template else tokenizer.prefix
        head, tail = template_around(tokenizer, before, after)
        if tokenizer.continuing is tokenizer:
            return cls(prefix + split(head).ids, split(tail).ids)
        return cls(*_cut_from_whole(tokenizer, split, prefix, head, tail))

    def room(self, context_length: int, new_tokens: int) -> int:
        """Return how many tokens the private text may have."""
        room = context_length - len(self.head) - len(self.tail) - new_tokens
        if room < 1:
            raise InputError(f"{new_tokens} new tokens leave no room for a prompt in a context of {context_length}.")
        return room


def _cut_from_whole(
    tokenizer: Tokenizer, split: Callable[[str], Tokens], prefix: list[int], head: str, tail: str
) -> tuple[list[int], list[int]]:
    """The tokens of `head` and `tail` as they are around a text. Apart, SentencePiece would put a space before each."""
    whole, probe = split(head + _PROBE + tail), tokenizer.encode(_PROBE)
    end = sum(start < len(head + _PROBE) for start, _ in whole.spans)
    if whole.ids[:end][-len(probe) :] == probe:  # the text's own space is the template's
        return prefix + whole.ids[: end - len(probe)], whole.ids[end:]
    return Unspaced(prefix + split(head).ids), whole.ids[end:]


def _undated(template: str) -> str:
    """The template, with a `strftime_now` of its own that tells a fixed time. transformers passes on no functions."""
    if "strftime_now" not in template:
        return template
    fields = {f"%{letter}": _NOW.strftime(f"%{letter}") for letter in "aAbBcdfHIjmMpSUwWxXyYzZ"}
    fields |= {"%-d": "26", "%e": "26", "%-m": "7", "%F": "2024-07-26", "%T": "00:00:00"}
    filled = "".join(f"|replace('{field}', '{value}')" for field, value in fields.items())
    return "{% macro strftime_now(format) %}{{ format" + filled + " }}{% endmacro %}\n" + template


def _past_reasoning(tail: str, template: str) -> str:
    """`tail`, with its reasoning closed if the template cannot turn that off. What follows is then the answer."""
    if opened := _REASONING.search(tail):
        bracket, name, space = opened.groups()
        return f"{tail}\n{bracket}/{name}\n\n" if space else f"{tail}{bracket}/{name}"
    return tail + _HARMONY_ANSWER if tail.endswith(_HARMONY_TURN) and _HARMONY_ANSWER in template else tail


def template_around(tokenizer: Tokenizer, before: str, after: str) -> tuple[str, str]:
    """Return the public texts on either side of a private one, with the chat template if there is one."""
    if not tokenizer.hf.chat_template:
        return before, after
    text = templated(tokenizer, [{"role": "user", "content": before + _SLOT + after}])
    if text.count(_SLOT) != 1:
        raise InputError(f"The chat template shows the user's turn {text.count(_SLOT)} times, not once.")
    head, tail = text.split(_SLOT)
    return head, tail


def templated(tokenizer: Tokenizer, messages: list[dict[str, Any]], tools: list[Any] | None = None) -> str:
    """Apply the chat template, up to where the answer begins. Reasoning is off, and the date is fixed."""
    template = tokenizer.hf.get_chat_template(tools=tools)
    text = tokenizer.hf.apply_chat_template(
        messages,
        tools=tools,
        tokenize=False,
        add_generation_prompt=True,
        enable_thinking=False,
        date_string=_DATE,
        chat_template=_undated(template),
    )
    return _past_reasoning(text, template)
