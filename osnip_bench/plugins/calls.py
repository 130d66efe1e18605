"""Calls into a plug-in. Whatever goes wrong there names the plug-in and the prompt."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ..errors import OsnipBenchError, PluginError
from .registry import label


@contextmanager
def blaming(who: str, when: str) -> Iterator[None]:
    """The message names only the error's type, as its text may quote a prompt. The error stays as the cause."""
    try:
        yield
    except OsnipBenchError:
        raise
    except (Exception, SystemExit) as error:
        raise PluginError(f"{who} raised {type(error).__name__} {when}.") from error


def ask(plugin: Any, method: str, *arguments: Any) -> Any:
    """For planning. With no answer there are no cells to fail, so a fault stops the run."""
    with blaming(f"The plug-in '{label(plugin)}'", f"in {method}"):
        return getattr(plugin, method)(*arguments)


def call_batch(who: str, numbers: Sequence[int], method: Callable[..., Any], *columns: Sequence[Any]) -> list[Any]:
    """One result of `method` for each row of `columns`. After a failure it runs row by row, to name the prompt."""
    if not numbers:
        return []
    when = f"on prompt {numbers[0]}" if len(numbers) == 1 else f"on the batch that begins with prompt {numbers[0]}"
    try:
        with blaming(who, when):
            results = list(method(*columns))
    except PluginError:
        for row, number in enumerate(numbers if len(numbers) > 1 else []):
            call_batch(who, [number], method, *([column[row]] for column in columns))
        raise
    if len(results) != len(numbers):
        raise PluginError(f"{who} returned {len(results)} results for {len(numbers)} prompts, {when}.")
    return results
