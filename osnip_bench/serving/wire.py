"""The wire between a defense and the server. `text_wire.py` and `vector_wires.py` have a class for each kind."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from .._internal.errors import NotApplicable, PluginError
from .._internal.plugin_process import GlobalDraws
from ..keys import Key, KeyScope, parts_read, seeded_generator
from ..plugins.attack import Access, Transcriber
from ..plugins.client import Answering, Exchange, Message
from ..plugins.defense import Defense, Reads, Request
from ..records.schema import Flag
from ..registry.calls import blaming, call_batch
from ..registry.loading import label

if TYPE_CHECKING:
    import torch
    from torch import Tensor

    from ..alignment import Rewrite
    from ..data.conversations import Conversation
    from ..data.prompts import Prompt
    from ..model.served import Model
    from ..model.tokenizer import Tokens
    from .server import Server

Numbers = Sequence[int] | None
"""The numbers by which errors name the prompts of a batch. By default they count from 1."""
Head = Sequence[int] | None
"""The public tokens before a text. By default that is the BOS."""
SHARED_VALUES = 2**25
"""The most coordinates of a slow defense's vectors that are kept for the next attack."""
_NO_TEXT = "It reads the text that is sent, and this defense sends vectors."


class KeyUse(NamedTuple):
    """Says whether two keys gave two messages, and which parts of a key the defense read."""

    differs: bool
    secret: bool
    noise: bool


class Wire(ABC):
    """A wire applies a defense that is set up, checks its output, and leads it into the server of one model."""

    carries: ClassVar[str]
    """What crosses it, in words for the user."""
    is_text: ClassVar[bool] = False
    replaces_embeddings: ClassVar[bool] = False
    """Whether each vector stands in the place of one token's embedding, and can be compared with it."""
    resizes: ClassVar[bool] = False
    """Whether any number of vectors may stand for a prompt."""
    least_access: ClassVar[Access] = "table"
    """What an attacker must have for the messages to mean anything."""
    attack_flags: ClassVar[tuple[Flag, ...]] = ()
    """The reasons why any attack on this kind of wire may mislead."""
    undefended: ClassVar[type[Defense]]
    """The defense that sends this kind unchanged. It is the control for an attack that reads no embeddings."""
    layer: int | None = None
    """The block after which the model is split, if it is."""

    def __init__(
        self, defense: Any, model: Model, dtype: str | None = None, seed: int = 0, key_scope: KeyScope = "prompt"
    ) -> None:
        self.defense, self.model = defense, model
        self.who = f"The defense '{label(defense)}'"
        self.setup_seconds = 0.0
        self.draws = GlobalDraws(defense)
        self.pristine = defense
        """The defense as it was before its set-up, where a run keeps that."""
        self._dtype, self._seed, self.key_scope = dtype, seed, key_scope
        self._shared: dict[tuple[int, int, str], Message] = {}
        self._own_traffic: dict[tuple[int, str], Message] = {}
        self._key_uses: dict[str, KeyUse] = {}

    @cached_property
    def dtype(self) -> torch.dtype:
        """The precision in which vectors are sent."""
        from .._internal.hardware import DTYPES

        return DTYPES[self._dtype] if self._dtype else self.model.stored_dtype

    @property
    def reads(self) -> Reads:
        """What one position of a message depends on."""
        return self.defense.reads

    def key(self, content: str, key_number: int, copy: int = 0) -> Key:
        """Give the run's key for a text. Each later copy of the text has the first one's secret, and other noise."""
        key = Key.derive(self._seed, key_number, content, self.key_scope)
        return key.renewed(seeded_generator("copy", self._seed, key_number, content, copy)) if copy else key

    def send(self, texts: Sequence[str], key_number: int, numbers: Numbers = None, head: Head = None) -> list[Message]:
        """Protect each text under the run's key of that number."""
        return self.apply(texts, [self.key(text, key_number) for text in texts], numbers, head)

    def send_shared(
        self, texts: Sequence[str], key_number: int, numbers: Sequence[int], copy: int = 0
    ) -> list[Message]:
        """Send as `send` does, with one run of a slow defense for all the attacks. Do not write to the messages."""
        numbered = zip(texts, numbers, strict=True)
        fresh = {text: number for text, number in numbered if (key_number, copy, text) not in self._shared}
        keys = [self.key(text, key_number, copy) for text in fresh]
        messages = self.apply(list(fresh), keys, list(fresh.values())) if fresh else []
        sent = {(key_number, copy, text): message for text, message in zip(fresh, messages, strict=True)}
        held = (*self._shared.values(), *messages)
        if self.defense.slow and sum(message.embeddings.numel() for message in held) <= SHARED_VALUES:
            self._shared |= sent
        return [(sent if text in fresh else self._shared)[key_number, copy, text] for text in texts]

    def own_traffic(self, texts: Sequence[str]) -> list[Message]:
        """Protect an attacker's texts once for all the attacks. A text's place in the list decides its key."""
        generator = seeded_generator("attack")
        keys = {place: Key.draw(generator) for place in enumerate(texts)}
        if fresh := [place for place in keys if place not in self._own_traffic]:
            messages = self.apply([text for _, text in fresh], [keys[place] for place in fresh])
            self._own_traffic |= zip(fresh, messages, strict=True)
        return [deepcopy(self._own_traffic[place]) for place in keys]

    def key_use(self, text: str, number: int) -> KeyUse:
        """Protect a prompt under two keys, to see what the defense does with them."""
        if text not in self._key_uses:
            keys = [Key.derive(0, draw, text) for draw in (0, 1)]
            differs = not self._sends_the_same(text, keys, number)
            read = {part for key in keys for part in parts_read(key)}
            self._key_uses[text] = KeyUse(differs, "secret" in read, "noise" in read)
        return self._key_uses[text]

    def _sends_the_same(self, text: str, keys: Sequence[Key], number: int) -> bool:
        first, second = (self.apply([text], [key], [number])[0] for key in keys)
        return first.embeddings.equal(second.embeddings)

    @abstractmethod
    def apply(
        self, texts: Sequence[str], keys: Sequence[Key], numbers: Numbers = None, head: Head = None
    ) -> list[Message]:
        """Protect each text under the key in the same place."""

    @abstractmethod
    def raw_output(self, text: str, key: Key) -> Any:
        """Do the client's work on one text, through the defense's method for a single prompt. Nothing is checked."""

    @abstractmethod
    def message(self, text: str, output: Any) -> Message:
        """Check the `raw_output` for a text, and make its message."""

    @abstractmethod
    def payload(self, message: Message) -> Tensor | str:
        """Return what crosses the wire for a message."""

    @abstractmethod
    def size(self, message: Message) -> int:
        """Count the bytes of a message's payload."""

    @abstractmethod
    def receive(self, message: Message) -> Tensor:
        """Do the local server's work from the payload to the inputs of its model."""

    @abstractmethod
    def for_reading(self, text: str, tokens: Tokens, key_number: int, head: Head) -> Message:
        """Protect a text that is to be predicted token by token. The message holds the local server's inputs."""

    def perturb(self, sequences: Sequence[Sequence[int]], keys: Sequence[Key]) -> list[Tensor]:
        """Protect sequences of token ids, which only a wire of vectors can."""
        raise PluginError("An attack called `perturb` on a text defense. `defend` takes texts.")

    def sent_in(
        self, prompts: Sequence[Prompt], key_number: int, numbers: Numbers = None, copy: int = 0
    ) -> list[Rewrite]:
        """Rewrite each prompt within its conversation, which only a wire of text can."""
        raise NotApplicable(_NO_TEXT)

    def exchange(self, chat: str | Conversation, key_number: int, answer: Answering, stream: bool) -> Exchange | None:
        """Do what `Client.exchange` describes, which only a wire of text can."""
        raise NotApplicable(_NO_TEXT)

    def likelihoods(self, received: str) -> Mapping[str, float] | None:
        """Return P(`received` arrives | word) for each word that may cause it, if the defense states it truly."""
        return None

    def as_text(self, transcribe: Transcriber) -> Wire:
        """Make the wire that carries what `transcribe` reads in this one's vectors."""
        raise PluginError("An attack called `as_text` on a defense that sends text already.")

    def server(self, texts: Sequence[str] = (), key_number: int = 0) -> Server:
        """Make the local server that takes this wire's messages. To have answers generated, give the batch's texts."""
        from .server import Server

        return Server(self.model)

    def _call(self, numbers: Sequence[int], method: Callable[..., Any], *columns: Sequence[Any]) -> list[Any]:
        with self.draws.watching():
            return call_batch(self.who, numbers, method, *columns)

    def finish(self, answer: str, request: Request) -> str:
        """Run the defense's last step on the server's answer, and check the result."""
        with self.draws.watching(), blaming(self.who, "in finish"):
            final = self.defense.finish(answer, request)
        if not isinstance(final, str):
            raise PluginError(f"{self.who} finished with a {type(final).__name__}, not a text.")
        return final

    def rounded(self, vectors: Tensor) -> Tensor:
        return vectors.to(self.dtype).float()
