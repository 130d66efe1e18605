"""The base class of attacks, what an attack receives and returns, and the context that enforces its access."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Protocol, Self, TypeAlias

from .._internal.errors import PluginError
from ..keys import Key, KeyScope, seeded_generator
from .base import Context, Plugin

if TYPE_CHECKING:
    import torch
    from torch import Tensor

    from ..model.served import Model
    from ..records.schema import Flag, Metric
    from .client import Message
    from .defense import Kind, Reads

Access = Literal["table", "weights", "defense", "key"]
ACCESS_LEVELS: tuple[Access, ...] = ("table", "weights", "defense", "key")
"""Each includes those before it."""
Guesses: TypeAlias = "Tensor | Sequence[Sequence[int]] | Sequence[int] | str | tuple[str, ...]"
Transcriber: TypeAlias = "Callable[[Sequence[Tensor]], list[str]]"
"""It reads the vectors `[positions, width]` of each of several prompts as a text."""
OWN_TOKENS, OWN_FIRST = 28, 12
"""The length of a text of `own_traffic`, and how many of the last public texts it begins with."""


@dataclass(frozen=True)
class View:
    """A view is one prompt as the server received it. A BOS before it is public, and not part of it."""

    embeddings: Tensor
    """`[positions, width]`, float32, on the CPU. Under a text defense, the embeddings of `ids`.

    It is None, as `ids` is, for an attack that declares `uses_model = False`.
    """
    ids: list[int] | None = None
    """The received tokens, under a text defense."""
    text: str | None = None
    """The received text, under a text defense."""
    key: Key | None = None
    """The victim's secret with other noise. Only an attack with the access `key` gets it."""
    layer: int | None = None
    """Under a split defense, `embeddings` are the states after this block."""
    later: tuple[View, ...] = ()
    """Under `--sends`, the later copies of the prompt: the same secret, with fresh noise. None of them is empty."""

    @property
    def copies(self) -> tuple[View, ...]:
        """Return every copy of the prompt that arrived, with this one first."""
        return (replace(self, later=()), *self.later)

    @classmethod
    def of(cls, message: Message, key: Key | None = None) -> View:
        """Make a view of all that the server sees of a message."""
        if message.rewrite is not None and message.embeddings is None:
            return cls(message.embeddings, text=message.rewrite.text, key=key)
        if message.rewrite is None or message.received is None:
            return cls(message.embeddings.clone(), key=key, layer=message.layer)
        return cls(message.embeddings.clone(), list(message.received.ids), message.rewrite.text, key)

    @classmethod
    def of_text(cls, context: Context, text: str) -> View:
        """Make the view that the server would have of a text that arrived."""
        ids = context.tokenizer.encode(text)
        return cls(context.table[ids], ids, text)

    def __len__(self) -> int:
        return len(self.text or "") if self.embeddings is None else len(self.embeddings)


@dataclass(frozen=True)
class Recovery:
    """A recovery is an attack's guesses with an account of its work. With nothing to add, return the guesses alone."""

    guesses: Guesses
    """Token ids `[positions, k]`, best first; or one id for each position; or a text."""
    shares: dict[str, tuple[float, float]] = field(default_factory=dict)
    """The attack's own rates, each as (part, whole). They become metrics."""
    exhausted: bool = False
    """The budget ran out on this prompt. The cell is then `partial`, and says so."""


class Scored(Protocol):
    """What `Evidence` has. Its own module imports torch, which this one must not."""

    @property
    def log_likelihoods(self) -> Tensor: ...


class Attack(Plugin):
    """An attack guesses a prompt from what the server received. It sees neither the truth nor the run's seed."""

    access: ClassVar[Access] = "table"
    kinds: ClassVar[tuple[Kind, ...]] = ("embedding", "text")
    """The kinds of defense that it applies to."""
    fallback: ClassVar[bool] = False
    """`auto` tries it only on a defense that takes no new text, as a stronger attack covers the others."""
    needs: ClassVar[Literal["copies", "known"] | None] = None
    """`auto` tries it only where prompts are sent more than once, or only where the server knows some prompts."""
    batch_size: ClassVar[int] = 16
    """Prompts in one call of `recover_batch`. An interrupted run resumes after the last whole batch."""
    recover_options: ClassVar[tuple[str, ...]] = ()
    """Options on which `setup` does not depend. `auto` keeps a trial's set-up where `strong` changes no others."""

    if TYPE_CHECKING:

        @property
        def context(self) -> AttackContext: ...

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        if "recover_batch" in vars(cls) and cls.recover is Attack.recover:
            cls.recover = lambda self, view: self.recover_batch([view])[0]  # type: ignore[method-assign]

    @abstractmethod
    def recover(self, view: View) -> Guesses | Recovery | Scored:
        """Guess one prompt, as ranked token ids for each received position, a text, or `Evidence` for the decoder.

        Write this or `recover_batch`.
        """

    def recover_batch(self, views: Sequence[View]) -> Sequence[Guesses | Recovery | Scored]:
        """Guess several prompts, none of them empty. Override it for speed. It must equal `recover` on each view."""
        return [self.recover(view) for view in views]

    def required_access(self) -> Access:
        """Return the attack's `access`. Override this if the options decide it."""
        return self.access

    def loads_model(self) -> bool:
        """Say whether the attack loads the model's network. Override this if it has the access and never does.

        An attack that returns `Evidence` loads it, as the decoder's prior is that model.
        """
        return self.required_access() != "table"

    def expand(self, layers: int) -> list[Self]:
        """List the attacks that these options stand for on a model of that many layers. Raise InputError if none."""
        return [self]

    def result_flags(self, metrics: Mapping[str, Metric]) -> list[Flag]:
        """List the warnings that follow from the finished cell's metrics, which include the attack's own rates."""
        return []

    def prompts_at_once(self) -> int:
        """Return `batch_size`. Override this if the options decide it."""
        return self.batch_size

    @classmethod
    def trials(cls) -> list[Self]:
        """List the cheap settings that `auto` tries."""
        return [] if any(field.is_required() for field in cls.model_fields.values()) else [cls()]

    def strong(self) -> Self:
        """Return the setting in which `auto` runs the attack once this one has won the trials."""
        return self

    def setup_work(self) -> float:
        """Return what `setup` costs, in searches of the table. `auto` tries the cheap attacks first."""
        return 0.0

    def work(self) -> float:
        """Return what one position costs, in searches of the table. `auto` divides its budget by it."""
        return 50.0


class Sender(Protocol):
    """A wire, as an attacker uses it. Its class is in a higher layer."""

    defense: Any
    model: Model
    layer: int | None
    key_scope: KeyScope

    @property
    def dtype(self) -> torch.dtype: ...

    @property
    def reads(self) -> Reads: ...

    def apply(self, texts: Sequence[str], keys: Sequence[Key]) -> list[Message]: ...

    def own_traffic(self, texts: Sequence[str]) -> list[Message]: ...

    def perturb(self, sequences: Sequence[Sequence[int]], keys: Sequence[Key]) -> list[Tensor]: ...

    def likelihoods(self, received: str) -> Mapping[str, float] | None: ...

    def message(self, text: str, output: Any) -> Message: ...

    def as_text(self, transcribe: Transcriber) -> Sender: ...


class AttackContext(Context):
    """An attack's context offers only what the attack's access allows.

    Its generator does not follow from the run's seed, as the victim's keys do.
    """

    def __init__(
        self,
        access: Access,
        wire: Sender,
        traffic: Callable[[], Iterator[View]],
        public_text: Callable[[], list[str]],
        known: Callable[[], list[Message]] = list,
    ) -> None:
        super().__init__(wire.model, seeded_generator("attack"))
        self.access = access
        self.kind = wire.defense.kind
        """What arrives: `embedding`, `text`, any number of vectors (`resized`), or `states`."""
        self.layer: int | None = wire.layer
        """The block whose states arrive."""
        self.key_scope = wire.key_scope
        """With `user`, all of `traffic` is under one secret."""
        self._wire, self._traffic, self._public_text, self._known = wire, traffic, public_text, known

    @property
    def wire_dtype(self) -> torch.dtype:
        """The precision in which vectors are sent."""
        return self._wire.dtype

    @property
    def model(self) -> Model:
        self._require("weights", "the model")
        return self._model

    @property
    def reads(self) -> Reads:
        """What one position of the defense's output depends on."""
        self._require("defense", "the defense")
        return self._wire.reads

    @property
    def slow(self) -> bool:
        """Whether the defense is slow. Run it on a smaller sample then, and give the size in `details`."""
        self._require("defense", "the defense")
        return self._wire.defense.slow

    def traffic(self) -> Iterator[View]:
        """Yield a view of each prompt that the server received in this run."""
        return self._traffic()

    def public_text(self) -> list[str]:
        """List short texts in no meaningful order, none of which is an evaluated prompt."""
        return list(self._public_text())

    def new_key(self) -> Key:
        """Draw a key of the attacker's own."""
        return Key.draw(self.generator)

    def defend(self, texts: Sequence[str], keys: Sequence[Key]) -> list[Message]:
        """Run the defense, of any kind, on the attacker's texts."""
        self._require("defense", "the defense")
        return self._wire.apply(texts, keys)

    def own_traffic(self, count: int) -> list[Message]:
        """Return what the defense sends for the beginnings of up to `count` public texts, under the attacker's keys.

        All the attacks of a run share this sample, so prefer it if the defense is `slow`. A larger count extends it.
        """
        self._require("defense", "the defense")
        public = self._public_text()
        texts = (public[-OWN_FIRST:] + public[:-OWN_FIRST])[:count]
        return self._wire.own_traffic([self.tokenizer.cut(text, OWN_TOKENS) for text in texts])

    def known_traffic(self) -> list[Message]:
        """Return public texts as the victim's client sent them under its long-lived key, each with its true text.

        It is empty unless the key scope is `user`. The attacker chooses neither the texts nor their number.
        """
        self._require("defense", "known prompts")
        return self._known()

    def perturb(self, sequences: Sequence[Sequence[int]], keys: Sequence[Key]) -> list[Tensor]:
        """Run an embedding defense on token ids: `[tokens, width]` for each sequence, as the wire rounds it."""
        self._require("defense", "the defense")
        return self._wire.perturb(sequences, keys)

    def likelihoods(self, received: str) -> Mapping[str, float] | None:
        """Return P(`received` arrives | word) for each word that may cause it, as a text defense states it.

        It is None for every word if the defense states none or one that its own sampler contradicts.
        """
        self._require("defense", "the defense")
        return self._wire.likelihoods(received)

    def as_text(self, transcribe: Transcriber) -> AttackContext:
        """Return the context in which an attack on text meets a defense of vectors, and `transcribe`, as one defense.

        `transcribe` takes the vectors `[positions, width]` of several prompts, and returns a text for each.
        """
        wire = self._wire.as_text(transcribe)

        def traffic() -> Iterator[View]:
            return (View.of_text(self, text) for view in self._traffic() if (text := transcribe([view.embeddings])[0]))

        def known() -> list[Message]:
            messages = self._known()
            texts = transcribe([message.embeddings for message in messages]) if messages else []
            return list(map(wire.message, (self.tokenizer.decode(message.tokens.ids) for message in messages), texts))

        return AttackContext(self.access, wire, traffic, self._public_text, known)

    def _require(self, access: Access, what: str) -> None:
        if ACCESS_LEVELS.index(self.access) < ACCESS_LEVELS.index(access):
            raise PluginError(
                f"An attack with the access '{self.access}' asked for {what}. Declare access = '{access}'."
            )
