"""Whole requests through a text defense to the server and back, in one batch."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from ..alignment import Rewrite
from ..data.conversations import Conversation
from ..plugins.client import Exchange
from ..plugins.defense import Request
from .exchanges import finished
from .text_wire import TextWire

if TYPE_CHECKING:
    from ..model.batches import Draw
    from .server import Server


def answer_chats(
    wire: TextWire,
    server: Server,
    key_number: int,
    chats: Sequence[str | Conversation],
    new_tokens: int,
    draws: Sequence[Draw],
) -> list[Exchange | None]:
    """Do what `Client.chat` describes."""
    if type(wire).exchange is not TextWire.exchange:  # a proxy waits for each answer
        return [
            _relayed(wire, server, key_number, chat, new_tokens, draws[row : row + 1]) for row, chat in enumerate(chats)
        ]
    wire.sent([chat for chat in chats if isinstance(chat, str)], key_number)  # as one batch of the defense's
    protected = [_protected(wire, key_number, chat, new_tokens) for chat in chats]
    replies = server.reply([sent for sent, _ in protected], new_tokens, draws)
    return [
        Exchange(sent, raw, finished(raw, partial(wire.finish, request=request)), truncated=is_cut)
        for (sent, request), (raw, is_cut) in zip(protected, replies, strict=True)
    ]


def _protected(
    wire: TextWire, key_number: int, chat: str | Conversation, new_tokens: int
) -> tuple[dict[str, Any], Request]:
    """Return the request as it is sent, and as `finish` knows it."""
    conversation, turn = Conversation.of(chat) if isinstance(chat, str) else chat, None
    if wire.follows_turns and not isinstance(chat, str):
        rewrites, turn = wire.converse(conversation, key_number)
    else:
        rewrites = wire.sent([part.text for part in conversation.parts], key_number)
    last = rewrites[-1] if rewrites else Rewrite("", "")
    return conversation.written([rewrite.text for rewrite in rewrites]), Request(last.original, last, new_tokens, turn)


def _relayed(
    wire: TextWire, server: Server, key_number: int, chat: str | Conversation, new_tokens: int, draws: Sequence[Draw]
) -> Exchange | None:
    cut = []

    def answer(sent: dict[str, Any]) -> dict[str, Any]:
        (reply,) = server.reply([sent], new_tokens, draws)
        cut.append(reply.truncated)
        return reply.message

    exchange = wire.exchange(chat, key_number, answer, False)
    return exchange and replace(exchange, truncated=any(cut))
