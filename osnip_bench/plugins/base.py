"""What defenses, attacks and benchmarks have in common."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..options import Options
from ..storage import file_digest

if TYPE_CHECKING:
    from .context import Context


class Plugin(Options):
    """A plug-in's typed fields are its options. Any other attribute is its own state, and is not recorded."""

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("_") or name in type(self).model_fields:
            super().__setattr__(name, value)
        else:
            object.__setattr__(self, name, value)

    def setup(self, context: Any) -> None:
        """Load or build what the plug-in needs. Called once, before any work; `self.context` is already set."""

    def fingerprint(self) -> dict[str, str]:
        """What decides the result besides the options and the source, by content. It goes into a record's id.

        The default covers every option that is a path. Add the revision of any other model that the plug-in loads.
        Called before `setup`.
        """
        values = {name: getattr(self, name) for name in type(self).model_fields}
        return {name: file_digest(value) for name, value in values.items() if isinstance(value, Path)}

    def details(self) -> dict[str, Any]:
        """Facts for the record that the options do not give, such as a derived budget. Called after `setup`."""
        return {}

    def variant(self) -> str:
        """A few words that every table shows beside the name. Called after `setup`."""
        return ""


def attach(plugin: Plugin, context: Context) -> None:
    """Hand a plug-in its context and set it up. An option named `context` keeps its value."""
    if "context" not in type(plugin).model_fields:
        object.__setattr__(plugin, "context", context)
    plugin.setup(context)
