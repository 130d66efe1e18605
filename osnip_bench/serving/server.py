"""The server behind the wire: the whole local model, or the local model from a block on. `remote.py` has the third."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from .._internal.flag import Flag
from .._internal.storage import digest
from ..model.batches import Batch, Draw
from ..model.chat_template import Chat, ChatTemplate, content_of
from ..model.generation import Frame
from ..model.network import Network
from ..model.served import Model
from ..plugins.client import Message

Protect = Callable[[int, Tensor], Tensor]
"""From a prompt's row in the batch and states `[positions, width]` that follow it, to what the client sends."""
_SENT, _LATER = 1, -1


@dataclass(frozen=True)
class Turn:
    """The public part of a request for an answer: its texts, and their tokens with the chat template's."""

    before: str
    after: str
    opening: str
    frame: Frame
    room: int
    """How many tokens the private text may have."""


class Reply(NamedTuple):
    """Holds the assistant's message, and whether its request was cut to fit."""

    message: dict[str, Any]
    truncated: bool = False


def said(text: str) -> dict[str, Any]:
    """Make the assistant's message that holds only this text."""
    return {"role": "assistant", "content": text}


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

    def answer(
        self, messages: Sequence[Message], turns: Sequence[Turn], new_tokens: int, draws: Sequence[Draw] = ()
    ) -> list[str]:
        """The answer to each message, after the opening of its turn. Without `draws` it is greedy."""
        prompts = [
            self.framed(message, turn.frame.head, turn.frame.tail, turn.room)
            for message, turn in zip(messages, turns, strict=True)
        ]
        return self._decoded(prompts, new_tokens, draws)

    def reply(self, chats: Sequence[Chat], new_tokens: int, draws: Sequence[Draw] = ()) -> list[Reply]:
        """Answer whole requests. Without `draws` the answers are greedy."""
        names = [digest(chat) for chat in chats]
        fitted = {name: self._fitted(chat, new_tokens) for name, chat in dict(zip(names, chats, strict=True)).items()}
        texts = self._decoded([fitted[name][0] for name in names], new_tokens, draws)
        return [Reply(said(text), fitted[name][1]) for name, text in zip(names, texts, strict=True)]

    def caching(self, is_public: bool) -> "Server":
        """Return the same server, with its answers kept if it can keep them."""
        return CachingServer(self._model, is_public)

    def flags(self) -> list[Flag]:
        """List what a reader should know of the server that answered."""
        return []

    @cached_property
    def _template(self) -> ChatTemplate:
        return ChatTemplate(self._model.tokenizer)

    def _fitted(self, chat: Chat, new_tokens: int) -> tuple[Tensor, bool]:
        """Return a request's inputs, and whether they were cut.

        A lone prompt keeps its beginning, as its vectors would. A conversation loses its middle.
        """
        model, first = self.model, chat["messages"][0]
        if len(chat["messages"]) == 1 and first["role"] == "user" and not chat.get("tools"):
            frame = self._frame
            ids = model.tokenizer.after(frame.head).encode(content_of(first))
            room = frame.room(model.context_length, new_tokens)
            return model.embed([*frame.head, *ids[:room], *frame.tail]), len(ids) > room
        ids, room = self._template.encode(chat), Frame([], []).room(model.context_length, new_tokens)
        return model.embed(ids[: room // 4] + ids[room // 4 - room :] if len(ids) > room else ids), len(ids) > room

    @cached_property
    def _frame(self) -> Frame:
        return Frame.around(self._model.tokenizer)

    def _decoded(self, prompts: Sequence[Tensor], new_tokens: int, draws: Sequence[Draw]) -> list[str]:
        generated = self._generate(prompts, new_tokens, draws)
        return [self.model.tokenizer.decode(ids, skip_special=True) for ids in generated]

    def _generate(self, prompts: Sequence[Tensor], new_tokens: int, draws: Sequence[Draw]) -> list[list[int]]:
        return self.model.sample(prompts, new_tokens, draws) if draws else self.model.generate(prompts, new_tokens)


class CachingServer(Server):
    """The whole model, which keeps its answers to public text in the cache folder, and else the last in memory.

    An entry holds a whole batch under the hash of its inputs, so it is what the model would generate again.
    """

    def __init__(self, model: Model, is_public: bool = True) -> None:
        super().__init__(model)
        self._is_public = is_public

    def _generate(self, prompts: Sequence[Tensor], new_tokens: int, draws: Sequence[Draw]) -> list[list[int]]:
        def build() -> dict[str, Tensor]:
            generated = Server._generate(self, prompts, new_tokens, draws)
            return {str(row): torch.tensor(ids, dtype=torch.long) for row, ids in enumerate(generated)}

        hashes = [hashlib.sha256(prompt.numpy().tobytes()).hexdigest() for prompt in prompts]
        found = self.model.cached(["generate", hashes, new_tokens, *draws], build, self._is_public)
        return [found[str(row)].tolist() for row in range(len(prompts))]


class SplitServer(Server):
    """The model after block `layer`. The client runs the blocks before on everything, the answer's tokens too.

    The server's pass reads the clean embeddings, and after that block the private positions take the states
    that were sent. The states of all later positions have attended to the clean prompt, so they go through `protect`.
    An input is therefore an embedding, a state, and a mark: `_SENT`, `_LATER`, or 0 before the prompt.
    """

    def __init__(self, model: Model, layer: int, protect: Protect | None = None) -> None:
        """Without `protect`, the caller sends every position after the public opening, or ignores the answer."""
        super().__init__(_SplitModel(model, layer, protect))

    def inputs(self, ids: Sequence[int], sent: Tensor) -> Tensor:
        return pad(torch.cat([self.model.table[list(ids)], sent], dim=1), (0, 1), value=_SENT)

    def framed(self, message: Message, head: Sequence[int], tail: Sequence[int], room: int) -> Tensor:
        inputs = super().framed(message, head, tail, room)
        inputs[len(inputs) - len(tail) :, -1] = _LATER
        return inputs


class _SplitModel(Model):
    def __init__(self, whole: Model, layer: int, protect: Protect | None) -> None:
        vars(self).update({name: value for name, value in vars(whole).items() if name != "network"})
        self.tokenizer, self.table, self._whole, self._layer = whole.tokenizer, whole.table, whole, layer
        self._protect = protect

    @cached_property
    def network(self) -> Network:
        return _SplitNetwork(self._whole.network, self._layer, self._protect)

    def embed(self, ids: Any) -> Tensor:
        return pad(self._whole.embed(ids), (0, self.table.shape[1] + 1))

    def _open(self, prompts: Sequence[Tensor], new_tokens: int) -> Batch:
        """Use transformers' cache, beside which the network keeps the client's."""
        return Batch(self.network, prompts, new_tokens)

    def _grouped(self, prompts: Sequence[Tensor], new_tokens: int) -> list[list[int]]:
        """Keep each prompt in its row, by which `protect` knows it."""
        return [list(range(len(prompts)))] if prompts else []


class _SplitNetwork(Network):
    def __init__(self, whole: Network, layer: int, protect: Protect | None) -> None:
        vars(self).update(vars(whole))
        self._whole, self._layer, self._protect = whole, layer, protect
        self._caches: tuple[Any, Any] = None, None
        """The server's cache of the latest generation, and the client's."""

    def final_states(self, embeddings: Tensor, **inputs: Any) -> Tensor:
        width = self.config.hidden_size
        if embeddings.shape[-1] == width:  # generated tokens
            embeddings = pad(pad(embeddings, (0, width)), (0, 1), value=_LATER)
        if self._protect:
            embeddings = embeddings.to("cpu", torch.float32, copy=True)
            states = self._client_states(embeddings[..., :width], inputs)
            for row, is_later in enumerate(embeddings[..., -1] == _LATER):
                if is_later.any():
                    sent = self._protect(row, states[row, is_later])
                    embeddings[row, is_later, width:] = pad(sent, (0, 1), value=_SENT)
        return super().final_states(embeddings, **inputs)

    def _client_states(self, embeddings: Tensor, inputs: dict[str, Any]) -> Tensor:
        """Run a pass apart from the server's, as the defense may use the model between the two."""
        if (cache := inputs.get("cache")) is None:
            return self._whole.states(embeddings, self._layer, **inputs).float().cpu()
        if self._caches[0] is not cache:
            self._caches = cache, self.new_cache()
        outputs: list[Any] = []
        # Through all the blocks, as some models' caches go on only from a whole pass.
        with self.blocks[self._layer - 1].register_forward_hook(lambda _, __, output: outputs.append(output)):
            self._whole.final_states(embeddings, **inputs | {"cache": self._caches[1]})
        return (outputs[0] if isinstance(outputs[0], Tensor) else outputs[0][0]).float().cpu()

    def _forward(self, embeddings: Tensor, cache: Any = None, **inputs: Any) -> Any:
        width = self.config.hidden_size
        clean, sent, marks = embeddings.split([width, width, 1], dim=-1)

        def swap(_: Any, __: Any, output: Any) -> Any:
            states = output if isinstance(output, Tensor) else output[0]
            states = torch.where(marks.to(states.device) == _SENT, sent.to(states), states)
            return states if isinstance(output, Tensor) else (states, *output[1:])

        with self.blocks[self._layer - 1].register_forward_hook(swap):
            return super()._forward(clean, cache, **inputs)
