"""The errors that osnip-bench raises on purpose. Their messages never quote a prompt or a key."""

import traceback
from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any


class OsnipBenchError(Exception):
    """A failure whose message is complete without a traceback."""

    before_prompts = False
    """A plug-in raised it before it had any prompt, so its text is safe to print."""


class InputError(OsnipBenchError, ValueError):
    """Bad usage or input. It stops the run, and the command exits with 2."""


class PluginError(OsnipBenchError):
    """A plug-in broke its contract. Its cell fails, the others go on, and the command exits with 3."""


class NotApplicable(OsnipBenchError):
    """Raised by an attack or a benchmark that cannot judge this defense. The cell reads "n/a", with the reason."""


class SharedWrite(PluginError):
    """A plug-in wrote to the table or the weights. Nothing that was computed meanwhile can be kept."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C stopped a run. `records` is the `Results` of the cells that had finished."""

    def __init__(self, records: Any) -> None:
        super().__init__()
        self.records = records


def is_own(error: BaseException) -> bool:
    """Whether the harness or a built-in raised it. The text of any other may quote a prompt."""
    modules = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)]
    return not modules or modules[-1].startswith("osnip_bench.")


def suggest(name: str, known: Iterable[str]) -> str:
    """The sentence that follows an unknown name: the nearest known one, and the full list."""
    names = sorted(known)
    if not names:
        return "There are none."
    nearest = get_close_matches(name.lower(), names, n=1, cutoff=0.5)
    return (f"Did you mean '{nearest[0]}'? " if nearest else "") + f"Choose from: {', '.join(names)}."
