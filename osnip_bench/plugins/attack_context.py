"""What an attack may use: only what its access allows."""

from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from ..errors import PluginError
from ..keys import Key, seeded_generator
from ..model.served import Model
from ..serving.channel import Channel, Message
from .attack import ACCESS_LEVELS, Access, View
from .context import Context
from .defense import Reads


class AttackContext(Context):
    """Its generator does not follow from the run's seed, as the victim's keys do."""

    def __init__(
        self,
        access: Access,
        channel: Channel,
        traffic: Callable[[], Iterator[View]],
        public_text: Callable[[], list[str]],
    ) -> None:
        super().__init__(channel.model, seeded_generator("attack"))
        self.access = access
        self.kind = channel.defense.kind
        """Whether vectors or text arrive."""
        self.wire_dtype: torch.dtype = channel.wire_dtype
        self._channel, self._traffic, self._public_text = channel, traffic, public_text

    @property
    def model(self) -> Model:
        self._require("weights", "the model")
        return self._model

    @property
    def reads(self) -> Reads:
        """What one position of the defense's output depends on."""
        self._require("defense", "the defense")
        return self._channel.defense.reads

    def traffic(self) -> Iterator[View]:
        """One pass over all that the server received in this run."""
        return self._traffic()

    def public_text(self) -> list[str]:
        """Short texts in no meaningful order, none of which is an evaluated prompt."""
        return list(self._public_text())

    def new_key(self) -> Key:
        """A key of the attacker's own."""
        return Key.draw(self.generator)

    def defend(self, texts: Sequence[str], keys: Sequence[Key]) -> list[Message]:
        """Run the defense, of either kind, on the attacker's texts."""
        self._require("defense", "the defense")
        return self._channel.apply(texts, keys)

    def perturb(self, sequences: Sequence[Sequence[int]], keys: Sequence[Key]) -> list[Tensor]:
        """Run an embedding defense on token ids: `[tokens, width]` for each sequence, as the wire rounds it."""
        self._require("defense", "the defense")
        if self.kind != "embedding":
            raise PluginError("An attack called `perturb` on a text defense. `defend` takes texts.")
        return self._channel.perturb(sequences, keys)

    def _require(self, access: Access, what: str) -> None:
        if ACCESS_LEVELS.index(self.access) < ACCESS_LEVELS.index(access):
            raise PluginError(
                f"An attack with the access '{self.access}' asked for {what}. Declare access = '{access}'."
            )
