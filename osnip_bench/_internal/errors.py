"""The errors that osnip-bench raises on purpose. Their messages never quote a prompt or a key."""

import traceback
from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any


class OsnipBenchError(Exception):
    """Is the base of the errors whose message is complete without a traceback."""

    before_prompts = False
    """A plug-in raised it before it had any prompt, so its text is safe to print."""


class InputError(OsnipBenchError, ValueError):
    """Reports bad usage or input. It stops the run, and the command exits with 2."""


class PluginError(OsnipBenchError):
    """Reports that a plug-in broke its contract. Its cell fails, the others go on, and the command exits with 3."""


class NotApplicable(OsnipBenchError):
    """Says that an attack or a benchmark cannot judge this defense. The cell reads "n/a", with the reason."""


class SharedWrite(PluginError):
    """A plug-in wrote to the table or the weights. Nothing that was computed meanwhile can be kept."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C stopped a run. `records` is the `Results` of the cells that had finished."""

    def __init__(self, records: Any) -> None:
        super().__init__()
        self.records = records


def is_own(error: BaseException) -> bool:
    """Tell whether the harness or a built-in raised it. The text of any other may quote a prompt."""
    modules = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)]
    return not modules or modules[-1].startswith("osnip_bench.")


def first_line(error: BaseException) -> str:
    """Return the first line of a library's error, or its type if it has no text."""
    return (str(error).strip() or type(error).__name__).splitlines()[0]


def suggest(name: str, known: Iterable[str]) -> str:
    """Return the sentence that follows an unknown name in an error: the nearest known name, and the full list."""
    names = sorted(known)
    if not names:
        return "There are none."
    nearest = get_close_matches(name.lower(), names, n=1, cutoff=0.5)
    return (f"Did you mean '{nearest[0]}'? " if nearest else "") + f"Choose from: {', '.join(names)}."
