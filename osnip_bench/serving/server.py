"""The server behind the wire: the whole local model, or the local model from a block on. `remote.py` has the third."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..model.generation import Frame
from ..model.network import Network
from ..model.served import Model
from ..plugins.client import Message


@dataclass(frozen=True)
class Turn:
    """The public part of a request for an answer: its texts, and their tokens with the chat template's."""

    before: str
    after: str
    opening: str
    frame: Frame
    new_tokens: int


class Server:
    """The whole model, in this process."""

    def __init__(self, model: Model) -> None:
        self._model = model

    @property
    def model(self) -> Model:
        """What gives log-probabilities. It takes `inputs` for the private positions, and its own `embed` for others."""
        return self._model

    def inputs(self, ids: Sequence[int], sent: Tensor) -> Tensor:
        """What `model` takes, when `sent` `[positions, width]` crossed the wire for the clean tokens `ids`."""
        return sent

    def framed(self, message: Message, head: Sequence[int], tail: Sequence[int], room: int) -> Tensor:
        """The inputs of `head`, of the first `room` positions that were sent, and of `tail`."""
        private = self.inputs(message.tokens.ids, message.embeddings)[:room]
        return torch.cat([self.model.embed(head), private, self.model.embed(tail)])

    def answer(self, messages: Sequence[Message], turn: Turn) -> list[str]:
        """The greedy answer to each message, after the turn's opening."""
        frame, model = turn.frame, self.model
        room = frame.room(model.context_length, turn.new_tokens)
        prompts = [self.framed(message, frame.head, frame.tail, room) for message in messages]
        return [model.tokenizer.decode(ids, skip_special=True) for ids in model.generate(prompts, turn.new_tokens)]


class SplitServer(Server):
    """The model after block `layer`. The client runs the blocks before on everything, the answer's tokens too.

    One pass plays both parts: it reads the clean embeddings, and after that block the private positions take the states
    that were sent. An input is therefore an embedding, such a state, and a 1 if the state applies.
    """

    def __init__(self, model: Model, layer: int) -> None:
        super().__init__(_SplitModel(model, layer))

    def inputs(self, ids: Sequence[int], sent: Tensor) -> Tensor:
        return pad(torch.cat([self.model.table[list(ids)], sent], dim=1), (0, 1), value=1)


class _SplitModel(Model):
    def __init__(self, whole: Model, layer: int) -> None:
        vars(self).update({name: value for name, value in vars(whole).items() if name != "network"})
        self.tokenizer, self.table, self._whole, self._layer = whole.tokenizer, whole.table, whole, layer

    @cached_property
    def network(self) -> Network:
        return _SplitNetwork(self._whole.network, self._layer)

    def embed(self, ids: Any) -> Tensor:
        return pad(self._whole.embed(ids), (0, self.table.shape[1] + 1))


class _SplitNetwork(Network):
    def __init__(self, whole: Network, layer: int) -> None:
        vars(self).update(vars(whole))
        self._layer = layer

    def _forward(self, embeddings: Tensor, cache: Any = None, **inputs: Any) -> Any:
        width = self.config.hidden_size
        if embeddings.shape[-1] == width:  # generated tokens
            return super()._forward(embeddings, cache, **inputs)
        clean, sent, is_private = embeddings.split([width, width, 1], dim=-1)

        def swap(_: Any, __: Any, output: Any) -> Any:
            states = output if isinstance(output, Tensor) else output[0]
            states = torch.where(is_private.to(states.device) > 0, sent.to(states), states)
            return states if isinstance(output, Tensor) else (states, *output[1:])

        with self.blocks[self._layer - 1].register_forward_hook(swap):
            return super()._forward(clean, cache, **inputs)
