"""The wires of the defenses that send vectors: one for each token, any number of them, or the states of a block."""

from collections.abc import Sequence
from functools import cached_property
from numbers import Integral
from typing import Any

import torch
from torch import Tensor

from .._internal.errors import InputError, NotApplicable, PluginError
from .._internal.hardware import dtype_name
from ..keys import Key, seeded_generator
from ..model.served import Model
from ..model.tokenizer import Tokens
from ..plugins.attack import Transcriber
from ..plugins.client import Message
from ..plugins.defense import EmbeddingDefense, Reads, ResizingDefense, SplitDefense
from ..records.schema import Flag
from ..registry.calls import blaming
from ..registry.loading import label
from .server import Server, SplitServer
from .text_wire import TranscribedWire
from .wire import Head, Numbers, Wire


class EmbeddingWire(Wire):
    """This wire carries one vector for each token, which the server's model takes in place of its embedding."""

    carries = "a vector for each token"
    replaces_embeddings = True
    defense: EmbeddingDefense

    def apply(
        self, texts: Sequence[str], keys: Sequence[Key], numbers: Numbers = None, head: Head = None
    ) -> list[Message]:
        return self.carry(self.model.tokenizer.after(head).split_all(texts), keys, numbers, [head] * len(texts))

    def perturb(self, sequences: Sequence[Sequence[int]], keys: Sequence[Key]) -> list[Tensor]:
        return [message.embeddings for message in self.carry([Tokens(list(ids), []) for ids in sequences], keys)]

    def as_text(self, transcribe: Transcriber) -> Wire:
        return TranscribedWire(self, transcribe)

    def carry(
        self, texts: Sequence[Tokens], keys: Sequence[Key], numbers: Numbers = None, heads: Sequence[Head] = ()
    ) -> list[Message]:
        """Protect texts that are tokenized already, each after its own head."""
        numbers = numbers or range(1, len(texts) + 1)
        clean = [self.clean(tokens.ids, heads[row] if heads else None) for row, tokens in enumerate(texts)]
        rows = [row for row, vectors in enumerate(clean) if len(vectors)]
        inputs = [clean[row] for row in rows], [keys[row] for row in rows]
        outputs = self._call([numbers[row] for row in rows], self._perturb_copies, *inputs)
        by_row = dict(zip(rows, outputs, strict=True))
        return [self.wrap(tokens, by_row.get(row, clean[row]), numbers[row]) for row, tokens in enumerate(texts)]

    def clean(self, ids: Sequence[int], head: Head = None) -> Tensor:
        """Return the defense's input `[tokens, width]` for tokens that follow the public tokens `head`."""
        return self.model.embed(ids)

    def wrap(self, tokens: Tokens, output: Any, number: int) -> Message:
        """Check the defense's output for these tokens, and make its message."""
        return Message(tokens, self._checked(output, len(tokens), number), kind=self.defense.kind, layer=self.layer)

    def raw_output(self, text: str, key: Key) -> Any:
        vectors = self.clean(self.model.tokenizer.split(text).ids).to(self.model.device)
        with blaming(self.who, "on prompt 1"):
            return self.defense.perturb(vectors, key) if len(vectors) else vectors

    def message(self, text: str, output: Any) -> Message:
        return self.wrap(self.model.tokenizer.split(text), output, 1)

    def payload(self, message: Message) -> Tensor:
        return message.embeddings.to(self.dtype)

    def size(self, message: Message) -> int:
        return message.embeddings.numel() * self.dtype.itemsize

    def receive(self, message: Message) -> Tensor:
        return message.embeddings

    def for_reading(self, text: str, tokens: Tokens, key_number: int, head: Head) -> Message:
        (message,) = self.carry([tokens], [self.key(text, key_number)], heads=[head])
        return Message(tokens, self.receive(message))

    def _checked(self, output: Any, positions: int, number: int) -> Tensor:
        """Return the defense's output as the server receives it, or raise PluginError."""
        shape = [positions, self.model.table.shape[1]]
        if not isinstance(output, Tensor) or not output.is_floating_point():
            fault = f"{output.dtype if isinstance(output, Tensor) else type(output).__name__}, not a float tensor"
        elif list(output.shape) != shape:
            fault = f"the shape {list(output.shape)}, not {shape}"
        elif (sent := output.detach().to("cpu", self.dtype, copy=True).float()).isfinite().all():
            return sent
        elif torch.isfinite(output).all():
            fault = f"values too large for the wire's {dtype_name(self.dtype)}"
        else:
            fault = "NaN or infinite values"
        raise PluginError(f"{self.who} returned {fault}, on prompt {number}.")

    def _perturb_copies(self, prompts: Sequence[Tensor], keys: Sequence[Key]) -> list[Tensor]:
        """Hand the defense copies, as it may write to its input and then run out of memory."""
        return self.defense.perturb_batch([prompt.to(self.model.device, copy=True) for prompt in prompts], keys)


class _Whole(ResizingDefense):
    def perturb(self, embeddings: Any, key: Key) -> Any:
        return embeddings, range(len(embeddings))


class ResizedMessage(Message):
    @property
    def is_aligned(self) -> bool:
        return self.places is not None

    @cached_property
    def targets(self) -> list[range]:
        places = [None] * len(self.tokens) if self.places is None else self.places
        return [range(0) if place is None else range(place, place + 1) for place in places]


class ResizedWire(EmbeddingWire):
    """This wire carries any number of input vectors. The defense may say which of them stands for each token."""

    carries = "any number of vectors"
    replaces_embeddings = False
    resizes = True
    undefended = _Whole

    def wrap(self, tokens: Tokens, output: Any, number: int) -> Message:
        output, places = output if isinstance(output, tuple) and len(output) == 2 else (output, None)
        count = len(output) if isinstance(output, Tensor) and output.ndim else len(tokens)
        sent = self._checked(output, count, number)
        if places is not None:
            places = places.tolist() if hasattr(places, "tolist") else places
            is_list = isinstance(places, Sequence) and len(places) == len(tokens)
            if not is_list or not all(
                place is None or (isinstance(place, Integral) and 0 <= int(place) < count) for place in places
            ):
                raise PluginError(f"{self.who} returned no position or None for each token, on prompt {number}.")
        return ResizedMessage(tokens, sent, kind=self.defense.kind, places=places)

    def for_reading(self, text: str, tokens: Tokens, key_number: int, head: Head) -> Message:
        raise NotApplicable("It predicts each token from those before it, and the defense changes their number.")


class _Unperturbed(SplitDefense):
    def perturb(self, states: Any, key: Key) -> Any:
        return states


class StatesWire(EmbeddingWire):
    """This wire carries the states after block `layer`, from which the server goes on."""

    carries = "a block's states"
    replaces_embeddings = False
    least_access = "weights"
    attack_flags = (
        Flag(
            "later-states",
            "The server also gets the states of the template and the answer after the prompt. They pass through the "
            "defense, but they carry the prompt and no attack reads them, so more may get out than these rates show.",
        ),
    )
    undefended = _Unperturbed
    layer: int

    def __init__(self, defense: SplitDefense, model: Model, *arguments: Any) -> None:
        super().__init__(defense, model, *arguments)
        self.layer = defense.layer
        if self.layer >= model.layers:
            raise InputError(
                f"{label(defense)} is refused: {model.name} has {model.layers} blocks, and the server must run one, "
                "or it would read none of the states that are attacked. The layers of a split are 1 to "
                f"{model.layers - 1}."
            )

    @property
    def reads(self) -> Reads:
        return "causal" if self.defense.reads == "token" else self.defense.reads

    @torch.no_grad()
    def clean(self, ids: Sequence[int], head: Head = None) -> Tensor:
        if not len(ids):
            return self.model.embed(ids)
        head, length = self.model.tokenizer.prefix if head is None else head, self.model.context_length
        inputs = self.model.embed([*head, *ids][-max(length, len(ids)) :])
        states = [self.model.network.states(piece[None], self.layer)[0] for piece in inputs.split(length)]
        return torch.cat(states)[-len(ids) :].float().cpu()

    def receive(self, message: Message) -> Tensor:
        return self._server.inputs(message.tokens.ids, message.embeddings)

    @cached_property
    def _server(self) -> Server:
        return SplitServer(self.model, self.layer)

    def server(self, texts: Sequence[str] = (), key_number: int = 0) -> Server:
        """Make the server for the blocks after the split. The states that follow each of `texts` are protected too."""
        if not texts:
            return self._server
        keys = [self.key(text, key_number).renewed(seeded_generator("later", text, key_number)) for text in texts]

        def protect(row: int, states: Tensor) -> Tensor:
            (output,) = self._call([row + 1], self._perturb_copies, [states], [keys[row]])
            return self._checked(output, len(states), row + 1)

        return SplitServer(self.model, self.layer, protect)
