"""The `Client` of a benchmark that declares `uses_model = False`. This module does not import torch."""

from collections.abc import Sequence
from typing import Any, NoReturn

from .._internal.errors import PluginError
from ..alignment import Rewrite
from ..data.conversations import Conversation
from ..data.prompts import Prompt
from ..plugins.client import Answering, Client, Exchange
from .wire import Wire


class TextClient(Client):
    """This client reaches the defense, and no server: the benchmark gives the answers itself."""

    def __init__(self, wire: Wire, key_number: int = 0) -> None:
        self._wire, self._key_number = wire, key_number
        self.model, self.setup_seconds = wire.model, wire.setup_seconds
        self.kind, self.reads = wire.defense.kind, wire.defense.reads

    def rewrites(self, prompts: Sequence[Prompt]) -> list[Rewrite]:
        return self._wire.sent_in(prompts, self._key_number)

    def exchange(self, chat: str | Conversation, answer: Answering, stream: bool = False) -> Exchange | None:
        return self._wire.exchange(chat, self._key_number, answer, stream)

    def _refuse(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise PluginError("A benchmark that declares uses_model = False has only the client's rewrites and exchange.")

    send = generate = chat = undefended = predict = positions = answer_alone = score = time = log_probabilities = (
        _refuse
    )
