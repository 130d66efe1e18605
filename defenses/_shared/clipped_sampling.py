"""The base of the defenses that draw tokens from a local model's clipped logits."""

import re
from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, ClassVar, Self, TypeVar, cast

import numpy as np
import torch
from pydantic import PositiveFloat, model_validator
from torch import Tensor

from osnip_bench import Edit, InputError, Key, Model, TextDefense

T = TypeVar("T")
NEAR_TIE = 5e-4
"""Over ten times the rounding by which a logit of the default models was seen to depend on its batch."""
SENTENCE_BREAK = re.compile(r"""[.!?]["'”’)]*\s|[\n。！？]""")
"""A sentence ends with a match."""


class ClippedSampling(TextDefense):
    """Draws each token by the exponential mechanism, with its clipped logit as the utility."""

    slow = True
    unit: ClassVar[str]
    """What one draw writes."""

    epsilon: PositiveFloat = 100.0
    """The budget for each draw. A prompt spends it once for each."""
    low: float
    high: float
    local_model: str

    @model_validator(mode="after")
    def _has_a_temperature(self) -> Self:
        if self.low >= self.high:
            raise ValueError(f"low={self.low:g} is refused: it must be less than high={self.high:g}")
        if not 0 < self.temperature < 1e300:
            raise ValueError(f"epsilon={self.epsilon:g} is refused: with this clip, its temperature is out of range")
        return self

    @property
    def temperature(self) -> float:
        return 2 * (self.high - self.low) / self.epsilon

    @abstractmethod
    def most_draws(self, text: str) -> int:
        """Count the draws that `text` can take."""

    @abstractmethod
    def rewrite_batch(self, texts: Sequence[str], keys: Sequence[Key]) -> list[str | Sequence[Edit]]: ...

    def rewrite(self, text: str, key: Key) -> str | Sequence[Edit]:
        return self.rewrite_batch([text], [key])[0]

    def epsilon_spent(self, prompt: str) -> float:
        """Return the budget of a whole prompt: that of its draws, summed."""
        return self.epsilon * self.most_draws(prompt)

    def fingerprint(self) -> dict[str, str]:
        return {**super().fingerprint(), "local_model": Model(self.local_model, "cpu", "float32").revision}

    def details(self) -> dict[str, Any]:
        return {f"epsilon_per_{self.unit}": self.epsilon, "temperature": self.temperature}

    def variant(self) -> str:
        return f"ε={self.epsilon:g} for each {self.unit}"

    def draw(
        self, logits: Tensor, barred: np.ndarray, generator: np.random.Generator, alone: Callable[[], Tensor]
    ) -> int:
        """Draw a token that is not `barred` from softmax(clip(logits) / temperature), by the Gumbel-max trick.

        `logits` `[tokens]` come from a batch. Where its rounding could decide the draw, those of `alone` decide.
        """
        noise = self.temperature * generator.gumbel(size=len(logits))
        noise[barred] = -np.inf
        scores = self._clipped(logits) + noise
        if np.count_nonzero(scores > scores.max() - NEAR_TIE) > 1:
            scores = self._clipped(alone()) + noise
        return int(scores.argmax())

    def _clipped(self, logits: Tensor) -> np.ndarray:
        values = logits.cpu().numpy()
        if not np.isfinite(values).all():
            raise InputError(
                f"The local model {self.local_model} gave NaN or infinite logits. Fetch its weights again."
            )
        return values.clip(self.low, self.high)


def require_type(model: Model, model_type: str, example: str) -> None:
    if model.config.model_type != model_type:
        raise InputError(
            f"The local model {model.name} is of type {model.config.model_type}. "
            f"Give one of type {model_type}, such as {example}."
        )


def shared_model(kind: Callable[[Model], T], name: str, device: torch.device) -> T:
    """Load one model for all the defenses of a sweep."""
    return cast("T", _load(kind, name, Model(name, device, "float32").revision, device))


@lru_cache(maxsize=2)
def _load(kind: Callable[[Model], object], name: str, revision: str, device: torch.device) -> object:
    """`revision` only keys the cache: a folder's contents may change."""
    return kind(Model(name, device, "float32"))


def padded(rows: Sequence[Sequence[int]], pad: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Return ids `[rows, longest]`, padded on the right, and which of them are real."""
    longest = max(map(len, rows))
    ids = torch.tensor([[*row, *[pad] * (longest - len(row))] for row in rows], device=device)
    return ids, torch.arange(longest, device=device) < ids.new_tensor([len(row) for row in rows])[:, None]
