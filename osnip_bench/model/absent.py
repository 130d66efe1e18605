"""What stands in the model's place in a run that needs none. This module does not import torch."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from .._internal.errors import PluginError


class NoModel:
    """It loads and downloads nothing. A plug-in that asks for any part of a model fails."""

    name = source = "no model"
    layers = 0

    @contextmanager
    def unwritten(self, who: str) -> Iterator[None]:
        yield

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise PluginError(
            f"The model's {name} was asked for in a run without a model. Name one with --model, or do not declare "
            "uses_model = False."
        )
