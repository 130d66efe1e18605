"""Applies a defense, checks what it returns, and rounds it as the wire does."""

import logging
from collections.abc import Mapping, Sequence
from functools import cached_property
from numbers import Integral
from typing import Any

import torch
from torch import Tensor

from .._internal.errors import InputError, PluginError
from .._internal.hardware import DTYPES, dtype_name
from .._internal.plugin_process import GlobalDraws
from ..alignment import Rewrite
from ..keys import Key, KeyScope, seeded_generator
from ..model.served import Model
from ..model.tokenizer import Tokens
from ..plugins.client import Message
from ..plugins.defense import Defense, EmbeddingDefense, Request, SplitDefense, TextDefense
from ..registry.calls import blaming, call_batch
from ..registry.loading import label
from .likelihoods import disagreement, fault_in, probe_words
from .server import Server, SplitServer

log = logging.getLogger(__name__)


def checked_layer(defense: Defense, model: Model) -> int | None:
    """The block after which a split defense cuts the model."""
    if not isinstance(defense, SplitDefense):
        return None
    if defense.layer >= model.layers:
        raise InputError(
            f"{label(defense)} is refused: {model.name} has {model.layers} blocks, and the server must run one, or it "
            f"would read none of the states that are attacked. The layers of a split are 1 to {model.layers - 1}."
        )
    return defense.layer


class Channel:
    """A defense that is set up, between the user and one model. `numbers` name the prompts in errors."""

    def __init__(
        self,
        defense: Defense,
        model: Model,
        wire_dtype: str | None = None,
        seed: int = 0,
        key_scope: KeyScope = "prompt",
    ) -> None:
        self.defense, self.model = defense, model
        self.layer = checked_layer(defense, model)
        self.wire_dtype = DTYPES[wire_dtype] if wire_dtype else model.stored_dtype
        self.setup_seconds = 0.0
        self.draws = GlobalDraws(defense)
        self.pristine = defense
        """The defense as it was before its set-up, where a run keeps that."""
        self._seed, self._key_scope = seed, key_scope
        self.who = f"The defense '{label(defense)}'"
        self._rewrites: dict[tuple[int, str], Rewrite] = {}

    @cached_property
    def server(self) -> Server:
        """The local server that takes what this defense sends."""
        return Server(self.model) if self.layer is None else SplitServer(self.model, self.layer)

    def server_after(self, texts: Sequence[str], key_number: int) -> Server:
        """Make the local server for one batch of `texts`. A split defense also protects the states that follow each."""
        if self.layer is None:
            return self.server
        keys = [self.key(text, key_number).renewed(seeded_generator("later", text, key_number)) for text in texts]

        def protect(row: int, states: Tensor) -> Tensor:
            with self.draws.watching():
                (output,) = call_batch(self.who, [row + 1], self._perturb_copies, [states], [keys[row]])
            return self.checked(output, (len(states), states.shape[1]), row + 1)

        return SplitServer(self.model, self.layer, protect)

    def key(self, content: str, key_number: int) -> Key:
        return Key.derive(self._seed, key_number, content, self._key_scope)

    def send(
        self,
        texts: Sequence[str],
        key_number: int,
        numbers: Sequence[int] | None = None,
        head: Sequence[int] | None = None,
    ) -> list[Message]:
        """Under the run's keys, after the public tokens `head`. A text defense rewrites a text once for each key."""
        if isinstance(self.defense, EmbeddingDefense):
            keys, heads = [self.key(text, key_number) for text in texts], None if head is None else [head] * len(texts)
            return self.carry(self.model.tokenizer.after(head).split_all(texts), keys, numbers, heads)
        numbered = zip(texts, numbers or range(1, len(texts) + 1), strict=True)
        fresh = {text: number for text, number in numbered if (key_number, text) not in self._rewrites}
        rewrites = self.rewrite(list(fresh), [self.key(text, key_number) for text in fresh], list(fresh.values()))
        self._rewrites |= {(key_number, rewrite.original): rewrite for rewrite in rewrites}
        return self._as_messages([self._rewrites[key_number, text] for text in texts], head)

    def apply(self, texts: Sequence[str], keys: Sequence[Key], numbers: Sequence[int] | None = None) -> list[Message]:
        """Under the given keys."""
        if isinstance(self.defense, TextDefense):
            return self._as_messages(self.rewrite(texts, keys, numbers))
        return self.carry(self.model.tokenizer.split_all(texts), keys, numbers)

    def perturb(
        self, sequences: Sequence[Sequence[int]], keys: Sequence[Key], numbers: Sequence[int] | None = None
    ) -> list[Tensor]:
        """A defense of vectors on token ids."""
        return [each.embeddings for each in self.carry([Tokens(list(ids), []) for ids in sequences], keys, numbers)]

    def carry(
        self,
        texts: Sequence[Tokens],
        keys: Sequence[Key],
        numbers: Sequence[int] | None = None,
        heads: Sequence[Sequence[int]] | None = None,
    ) -> list[Message]:
        """A defense of vectors on tokenized texts. `heads` are the public tokens before each, by default the BOS."""
        numbers = numbers or range(1, len(texts) + 1)
        clean = [self.clean(tokens.ids, heads[row] if heads else None) for row, tokens in enumerate(texts)]
        rows = [row for row, vectors in enumerate(clean) if len(vectors)]
        inputs = [clean[row] for row in rows], [keys[row] for row in rows]
        with self.draws.watching():
            outputs = call_batch(self.who, [numbers[row] for row in rows], self._perturb_copies, *inputs)
        by_row = dict(zip(rows, outputs, strict=True))
        return [self.message(tokens, by_row.get(row, clean[row]), numbers[row]) for row, tokens in enumerate(texts)]

    @torch.no_grad()
    def clean(self, ids: Sequence[int], head: Sequence[int] | None = None) -> Tensor:
        """What the defense gets `[tokens, width]`: embeddings, or under a split the states that follow `head`."""
        if self.layer is None or not len(ids):
            return self.model.embed(ids)
        head = self.model.tokenizer.prefix if head is None else head
        inputs = self.model.embed([*head, *ids][-max(self.model.context_length, len(ids)) :])
        pieces = (
            self.model.network.states(each[None], self.layer)[0] for each in inputs.split(self.model.context_length)
        )
        return torch.cat(list(pieces))[-len(ids) :].float().cpu()

    def message(self, tokens: Tokens, output: Any, number: int) -> Message:
        """The output of a defense of vectors, checked."""
        kind, count, places = self.defense.kind, len(tokens), None
        if kind == "resized":
            output, places = output if isinstance(output, tuple) and len(output) == 2 else (output, None)
            count = len(output) if isinstance(output, Tensor) and output.ndim else count
        sent = self.checked(output, (count, self.model.table.shape[1]), number)
        if places is not None:
            places = places.tolist() if hasattr(places, "tolist") else places
            is_list = isinstance(places, Sequence) and len(places) == len(tokens)
            if not is_list or not all(
                each is None or (isinstance(each, Integral) and 0 <= int(each) < count) for each in places
            ):
                raise PluginError(f"{self.who} returned no position or None for each token, on prompt {number}.")
        return Message(tokens, sent, kind=kind, layer=self.layer, places=places)

    def rewrite(self, texts: Sequence[str], keys: Sequence[Key], numbers: Sequence[int] | None = None) -> list[Rewrite]:
        """A text defense on texts."""
        assert isinstance(self.defense, TextDefense)
        numbers = numbers or range(1, len(texts) + 1)
        with self.draws.watching():
            changes = call_batch(self.who, numbers, self.defense.rewrite_batch, texts, keys)
        return [self.aligned(*row) for row in zip(texts, changes, numbers, strict=True)]

    def aligned(self, text: str, change: Any, number: int) -> Rewrite:
        """A text defense's output, checked."""
        try:
            rewrite = Rewrite(text, change)
            rewrite.text.encode()
        except ValueError as error:
            fault = "a lone surrogate, which is not text" if isinstance(error, UnicodeError) else error
            raise PluginError(f"{self.who} returned {fault}, on prompt {number}.") from None
        return rewrite

    def likelihoods(self, received: str) -> Mapping[str, float] | None:
        """What the defense states, unless its sampler contradicts it, as that of a subclass may."""
        return (self.stated(received) or {}) if self._states_truly else None

    def stated(self, received: str) -> Mapping[str, float] | None:
        """A text defense's likelihoods, checked for their form alone."""
        if not isinstance(self.defense, TextDefense):
            return None
        with blaming(self.who, "in likelihoods"):
            stated = self.defense.likelihoods(received)
        if stated is not None and (fault := fault_in(stated)):
            raise PluginError(f"{self.who} returned {fault}.")
        return stated

    @cached_property
    def _states_truly(self) -> bool:
        words = probe_words(self.model.tokenizer)
        if all(self.stated(word) is None for word in words):
            return False
        if fault := disagreement(self.stated, self.rewrite, words, 8 if self.defense.slow else 64):
            log.warning("%s states a wrong likelihood, so attacks sample it instead. %s", self.who, fault)
        return not fault

    def finish(self, answer: str, request: Request) -> str:
        """The defense's last step on the server's answer, checked."""
        with self.draws.watching(), blaming(self.who, "in finish"):
            final = self.defense.finish(answer, request)
        if not isinstance(final, str):
            raise PluginError(f"{self.who} finished with a {type(final).__name__}, not a text.")
        return final

    def rounded(self, vectors: Tensor) -> Tensor:
        return vectors.to(self.wire_dtype).float()

    def checked(self, output: Any, shape: tuple[int, int], number: int) -> Tensor:
        """A defense's output as the server receives it."""
        if not isinstance(output, Tensor) or not output.is_floating_point():
            fault = f"{output.dtype if isinstance(output, Tensor) else type(output).__name__}, not a float tensor"
        elif output.shape != shape:
            fault = f"the shape {list(output.shape)}, not {list(shape)}"
        elif (sent := output.detach().to("cpu", self.wire_dtype, copy=True).float()).isfinite().all():
            return sent
        elif torch.isfinite(output).all():
            fault = f"values too large for the wire's {dtype_name(self.wire_dtype)}"
        else:
            fault = "NaN or infinite values"
        raise PluginError(f"{self.who} returned {fault}, on prompt {number}.")

    def _perturb_copies(self, prompts: Sequence[Tensor], keys: Sequence[Key]) -> list[Tensor]:
        """Copies, as a defense may write to its input and then run out of memory."""
        assert isinstance(self.defense, EmbeddingDefense)
        return self.defense.perturb_batch([prompt.to(self.model.device, copy=True) for prompt in prompts], keys)

    def _as_messages(self, rewrites: Sequence[Rewrite], head: Sequence[int] | None = None) -> list[Message]:
        tokenizer = self.model.tokenizer.after(head)
        clean = tokenizer.split_all([rewrite.original for rewrite in rewrites])
        received = tokenizer.split_all([rewrite.text for rewrite in rewrites])
        return [
            Message(tokens, self.model.embed(arrived.ids), rewrite, arrived)
            for tokens, rewrite, arrived in zip(clean, rewrites, received, strict=True)
        ]
