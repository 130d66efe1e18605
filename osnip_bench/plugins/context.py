"""What a plug-in may use."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ..keys import seeded_generator
from ..storage import cache_folder

if TYPE_CHECKING:
    import torch

    from ..model.served import Model
    from ..model.tokenizer import Tokenizer


class Context:
    """The served model and the run, as a plug-in sees them. Each part loads on first use."""

    def __init__(self, model: Model, generator: np.random.Generator | None = None) -> None:
        self._model = model
        self.generator = generator or seeded_generator("context")
        """For draws that are made once in a run. Draws for a prompt come from its key."""

    @property
    def model(self) -> Model:
        return self._model

    @property
    def tokenizer(self) -> Tokenizer:
        return self._model.tokenizer

    @property
    def table(self) -> torch.Tensor:
        """The embedding of every token: `[tokens, width]`, float32, on the CPU. Do not write to it."""
        return self._model.table

    @property
    def device(self) -> torch.device:
        return self._model.device

    @property
    def cache(self) -> Path:
        """A folder that outlives the run. `cached_tensors` keeps tables in it."""
        folder = cache_folder()
        folder.mkdir(parents=True, exist_ok=True)
        return folder
