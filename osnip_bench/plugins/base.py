"""What all plug-ins have in common: options, identity, and the context that they are set up with."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar

import numpy as np

from .._internal.consent import is_loopback
from .._internal.options import Options
from .._internal.resources import Resource, shared
from .._internal.storage import cache_folder, file_digest
from ..keys import seeded_generator

if TYPE_CHECKING:
    import torch

    from ..model.served import Model
    from ..model.tokenizer import Tokenizer

_T = TypeVar("_T")


class Context:
    """A context gives a plug-in the served model and the run. Each part loads on first use."""

    def __init__(self, model: Model, generator: np.random.Generator | None = None) -> None:
        self._model = model
        self._resources: list[Resource] = []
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

    def shared(self, key: Hashable, start: Callable[[], AbstractContextManager[_T]]) -> _T:
        """Open something, such as a process, once in a run for each `key`. It is closed when the run ends.

        If closing it raises an error, or it sets its attribute `fault` to a sentence, every cell that used it fails.
        """
        resource = shared(key, start, self)
        if resource not in self._resources:
            self._resources.append(resource)
        return resource.value


class Plugin(Options):
    """A plug-in's typed fields are its options. Any other attribute is its own state, and is not recorded."""

    result_version: ClassVar[int | None] = None
    """Declare it, and raise it whenever a result may move, by an edit of the source or of anything that it reads.

    Without it or an `outside_state`, every command runs the plug-in afresh. A subclass does not inherit it.
    """
    uses_model: ClassVar[bool] = True
    """False for a text defense, or an attack on text, that needs no part of the model, not even its tokenizer.

    The views of such an attack hold only `text`. A run of such plug-ins alone loads no model, unless one is named.
    """

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("_") or name in type(self).model_fields:
            super().__setattr__(name, value)
        else:
            object.__setattr__(self, name, value)

    def setup(self, context: Any) -> None:
        """Load or build what the plug-in needs. Called once, before any work; `self.context` is already set."""

    def fingerprint(self) -> dict[str, str]:
        """Return what decides the result besides the options and the source, by content, for a record's id.

        The default covers every option that is a path. Add the revision of any other model that the plug-in loads.
        Called before `setup`.
        """
        values = {name: getattr(self, name) for name in type(self).model_fields}
        return {name: file_digest(value) for name, value in values.items() if isinstance(value, Path)}

    def fingerprint_on(self, model: Model) -> dict[str, str]:
        """Override this in place of `fingerprint` if the served model decides which files the plug-in loads."""
        return self.fingerprint()

    def as_recorded(self, fingerprint: Mapping[str, str]) -> Self:
        """Return the plug-in that reruns a baseline's cell, which had that `fingerprint`.

        Override this if the same options have since come to stand for a newer file, and the recorded one is at hand.
        """
        return self

    def outside_state(self) -> str | None:
        """Name the version of state that no fingerprint covers, such as a service's. With None, nothing is reused."""
        return ""

    def sends_to(self) -> Sequence[str]:
        """List the URLs to which the plug-in sends text. Called before `setup`.

        The user's own text reaches a plug-in with one that is not loopback only under `--allow-cleartext`.
        """
        return []

    def sends_elsewhere(self) -> bool:
        """Say whether any URL of `sends_to` is not loopback."""
        return not all(map(is_loopback, self.sends_to()))

    def details(self) -> dict[str, Any]:
        """Return facts for the record that the options do not give, such as a derived budget. Called after `setup`."""
        return {}

    def variant(self) -> str:
        """Return a few words that every table shows beside the name. Called after `setup`."""
        return ""


def attach(plugin: Plugin, context: Context) -> None:
    """Hand a plug-in its context and set it up. An option named `context` keeps its value."""
    if "context" not in type(plugin).model_fields:
        object.__setattr__(plugin, "context", context)
    vars(plugin)["_shared_resources"] = context._resources
    plugin.setup(context)


def resources_of(plugin: Plugin) -> list[Resource]:
    """List what the plug-in has opened through `context.shared`."""
    return vars(plugin).get("_shared_resources", [])
