"""Calls into a plug-in. Whatever goes wrong there names the plug-in and the prompt."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any
from weakref import finalize

from .._internal.errors import InputError, NotApplicable, OsnipBenchError, PluginError, is_own
from .._internal.memory import ADVICE, Halving, is_out_of_memory, release
from .._internal.quoting import WithheldText, comes_from_stored_prompts, must_withhold, withheld
from ..keys import Key
from ..plugins.attack import View
from ..plugins.base import Plugin
from .loading import label

_halvings: dict[int, Halving] = {}


@contextmanager
def blaming(who: str, when: str, before_prompts: bool = False) -> Iterator[None]:
    """Blame a plug-in for any error inside. The message names only the error's type, as its text may quote a prompt.

    On public data the error stays as the cause. On any other, the cause tells only where it was raised.

    Our own errors keep their text, as do those of a plug-in that is called `before_prompts`.
    """
    try:
        yield
    except (Exception, SystemExit) as error:
        if is_out_of_memory(error):  # first, as reading a frame's variables keeps its tensors alive
            release(error)
        before_prompts = before_prompts and not comes_from_stored_prompts(error)
        is_withheld = not before_prompts and must_withhold(has_text=True)
        cause = withheld(error) if is_withheld else error
        if not isinstance(error, OsnipBenchError):
            if is_out_of_memory(error):
                raise _out_of_memory(who, when) from cause
            raise PluginError(f"{who} raised {type(error).__name__} {when}.") from cause
        error.before_prompts |= before_prompts
        if is_own(error) or error.before_prompts:
            if is_withheld and error.__cause__ and not isinstance(error.__cause__, WithheldText):
                error.__cause__ = withheld(error.__cause__)
            raise
        if isinstance(error, InputError):  # which stops the run, with no record
            if is_withheld:
                raise InputError(f"{who} refused its input {when}: {cause}") from None
            raise
        kind = NotApplicable if isinstance(error, NotApplicable) else PluginError
        raise kind(f"{who} raised {kind.__name__} {when}.") from cause


def ask(plugin: Plugin, method: str, *arguments: Any) -> Any:
    """Call a plug-in's method while planning. With no answer there are no cells to fail, so a fault stops the run."""
    with blaming(f"The plug-in '{label(plugin)}'", f"in {method}", before_prompts=True):
        return getattr(plugin, method)(*arguments)


def call_batch(who: str, numbers: Sequence[int], method: Callable[..., Any], *columns: Sequence[Any]) -> list[Any]:
    """Return one result of `method` for each row of `columns`.

    Out of memory halves the batch, for later calls too. After another failure it runs row by row, to name the prompt.
    """
    parts = _halving(who, method).map(partial(_attempt, who, numbers, method, columns), len(numbers), len(numbers))
    return [result for part in parts for result in part]


def _attempt(
    who: str, numbers: Sequence[int], method: Callable[..., Any], columns: Sequence[Sequence[Any]], rows: slice
) -> list[Any]:
    """Not a closure: one that calls itself is a cycle, which would keep the plug-in's tables alive after its cell."""
    here = numbers[rows]
    when = f"on prompt {here[0]}" if len(here) == 1 else f"on the batch that begins with prompt {here[0]}"
    try:
        results = _call(who, when, method, [column[rows] for column in columns])
    except PluginError as error:
        if is_out_of_memory(error):  # perhaps in a call within this one, which numbers its own prompts
            raise _out_of_memory(who, when) from error.__cause__
        for row in range(rows.start, rows.stop) if len(here) > 1 else ():
            _attempt(who, numbers, method, columns, slice(row, row + 1))
        raise
    if len(results) != len(here):
        raise PluginError(f"{who} returned {len(results)} results for {len(here)} prompts, {when}.")
    return results


def _call(who: str, when: str, method: Callable[..., Any], columns: Sequence[Sequence[Any]]) -> list[Any]:
    """A call that fails leaves its inputs as they were, so that the next gives what this one would have."""
    keys = (value.key if isinstance(value, View) else value for column in columns for value in column)
    streams = [key.generator().bit_generator for key in keys if isinstance(key, Key)]
    states = [stream.state for stream in streams]
    try:
        with blaming(who, when):
            return list(method(*([_own_copy(value) for value in column] for column in columns)))
    except PluginError:
        for stream, state in zip(streams, states, strict=True):
            stream.state = state
        raise


def _own_copy(value: Any) -> Any:
    """An attack may write to its view."""
    if isinstance(value, View) and value.embeddings is not None:
        return replace(value, embeddings=value.embeddings.clone(), ids=None if value.ids is None else list(value.ids))
    return value


def _halving(who: str, method: Callable[..., Any]) -> Halving:
    """That of the object whose method this is, for as long as it lives. Plug-ins cannot be hashed."""
    function = getattr(method, "func", method)
    owner = getattr(function, "__self__", function)
    if id(owner) not in _halvings:
        finalize(owner, _halvings.pop, id(owner), None)
        _halvings[id(owner)] = Halving(who)
    return _halvings[id(owner)]


def _out_of_memory(who: str, when: str) -> PluginError:
    return PluginError(f"{who} ran out of memory {when}. {ADVICE}")
