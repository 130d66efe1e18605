"""A scorer judges what a text that the server can read gives away of the true prompt."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from ..data.prompts import Prompt
from ..records.schema import Metric
from .base import Context, Plugin

if TYPE_CHECKING:
    from ..model.served import Model


class ScorerContext(Context):
    """Gives a scorer the data, from which it can draw decoys."""

    def __init__(self, model: Model, generator: np.random.Generator, prompts: Sequence[Prompt]) -> None:
        super().__init__(model, generator)
        self.prompts = prompts
        """A seeded sample of up to 1,000 of the data's prompts. It is the same for every defense and `--limit`."""


class Scorer(Plugin):
    """Judges what the server can tell of a prompt, from an attack's reconstruction or the text that a defense sent.

    Declare `rates`, and write `score`. A higher rate must mean that more got out.
    """

    uses_model: ClassVar[bool] = False
    """True for a scorer that needs the served model, as `context.model`."""
    rates: ClassVar[Mapping[str, str]] = {}
    """Each rate's name, and its row in the verdict. One whose row is "" is stored, and is neither shown nor gated."""
    chance: ClassVar[float | None] = None
    """What its rates come to on a text that tells nothing, if that is not 0."""

    @abstractmethod
    def score(self, prompt: Prompt, text: str) -> Mapping[str, tuple[float, float]]:
        """Return a part and a whole for each rate that this prompt has, such as `{"topic": (1, 2)}`.

        `topic/health` is the entry `health` in the breakdown of `topic`. `text` is empty if nothing was sent.
        """

    def score_batch(self, prompts: Sequence[Prompt], texts: Sequence[str]) -> list[Mapping[str, tuple[float, float]]]:
        """Score several prompts. Override it if that is faster, and give what `score` gives."""
        return list(map(self.score, prompts, texts))

    def applies(self, metrics: Mapping[str, Metric]) -> bool:
        """Say whether to score an attack that reached these metrics. Called before `setup`.

        A scorer that declines an empty mapping is not even fingerprinted until it is needed.
        """
        return True
