"""What an attack may use: only what its access allows."""

from collections.abc import Callable, Iterator

import torch

from ..errors import PluginError
from ..keys import seeded_generator
from ..model.served import Model
from ..serving.channel import Channel
from .attack import ACCESS_LEVELS, Access, View
from .context import Context


class AttackContext(Context):
    """Its generator does not follow from the run's seed, as the victim's keys do."""

    def __init__(self, access: Access, channel: Channel, traffic: Callable[[], Iterator[View]]) -> None:
        super().__init__(channel.model, seeded_generator("attack"))
        self.access = access
        self.kind = channel.defense.kind
        """Whether vectors or text arrive."""
        self.wire_dtype: torch.dtype = channel.wire_dtype
        self._traffic = traffic

    @property
    def model(self) -> Model:
        self._require("weights", "the model")
        return self._model

    def traffic(self) -> Iterator[View]:
        """One pass over all that the server received in this run."""
        return self._traffic()

    def _require(self, access: Access, what: str) -> None:
        if ACCESS_LEVELS.index(self.access) < ACCESS_LEVELS.index(access):
            raise PluginError(
                f"An attack with the access '{self.access}' asked for {what}. Declare access = '{access}'."
            )
