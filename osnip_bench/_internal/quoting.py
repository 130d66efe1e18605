"""What an error or a warning may quote. Its text may hold a prompt, so on private data only its place is told."""

import logging
import sys
import threading
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

from .errors import OsnipBenchError, PluginError, is_own
from .private_data import is_private

_ADVICE = "--debug shows its text, which may quote a prompt."
_noted: set[bool] | None = None
"""Whether each source of text that the command reads is private. Outside a command, it is None."""
log = logging.getLogger(__name__)


class WithheldText(Exception):
    """This stands in for `original` as the cause of an error, so that no traceback prints the original's text."""

    original: BaseException


@contextmanager
def discreet_errors() -> Iterator[None]:
    """Run one command. Once it has noted private text, warnings and other threads' errors lose their text too."""
    global _noted
    if _noted is not None:
        yield
        return
    show_warning, show_error = warnings.showwarning, threading.excepthook

    def on_warning(message: Warning | str, *place: Any, **options: Any) -> None:
        show_warning(_ADVICE if must_withhold() else message, *place, **options)

    def on_error(event: threading.ExceptHookArgs) -> None:
        if event.exc_value and event.exc_type is not SystemExit and must_withhold():
            log.warning("A thread raised %s", withheld(event.exc_value))
        else:
            show_error(event)

    _noted, warnings.showwarning, threading.excepthook = set(), on_warning, on_error
    try:
        yield
    finally:
        _noted, warnings.showwarning, threading.excepthook = None, show_warning, show_error


def note_reading(*sources: object) -> None:
    """Note the command's sources of text, as `is_private` takes them. One private source decides to the end."""
    if _noted is not None:
        _noted.add(is_private(*sources))


def reads_private_text() -> bool:
    """Tell whether the command has noted a private source."""
    return True in (_noted or ())


def must_withhold(has_text: bool = False) -> bool:
    """Tell whether to hide an error's text. Where the failing code `has_text` and no source was noted, it is hidden."""
    # This logger's own level: a program that debugs everything has not asked for prompts in its log.
    if logging.getLogger("osnip_bench").level == logging.DEBUG:
        return False
    return reads_private_text() or (has_text and not _noted)


def withheld(error: BaseException) -> WithheldText:
    """Describe the error by its type and by the last line that its author wrote, which is not a library's."""
    lines = list(traceback.walk_tb(error.__traceback__))
    authors = {_package(frame) for frame, _ in lines if _plugin(frame) is not None} - {"osnip_bench"}
    lines = (
        [line for line in lines if _package(line[0]) in authors]
        or [line for line in lines if _package(line[0]) == "osnip_bench" or not _is_installed(line[0])]
        or lines
    )
    place = ""
    if lines:
        frame, number = lines[-1]
        place = f" at {frame.f_code.co_filename}:{number}, in {frame.f_code.co_name}"
    stand_in = WithheldText(f"{type(error).__name__}{place}. {_ADVICE}")
    stand_in.original = error
    return stand_in


def said(error: BaseException) -> str:
    """Give the sentence about its cause that follows the message of a `PluginError` or a `NotApplicable`."""
    cause = error.__cause__
    if cause is None:
        return ""
    return f" {cause}" if isinstance(cause, WithheldText) else f" It said: {cause}"


def message_of(error: BaseException) -> str:
    """Give what may be printed of an error that ends a command."""
    if must_withhold() and not (isinstance(error, OsnipBenchError) and (is_own(error) or error.before_prompts)):
        return str(withheld(error))
    if not isinstance(error, OsnipBenchError):
        return f"{type(error).__name__}: {error}. --debug shows where."
    return f"{error}{said(error)}" if isinstance(error, PluginError) else str(error)


def comes_from_stored_prompts(error: BaseException) -> bool:
    """Tell whether a defense that looks its rewrites up raised it. Such a defense reads prompts as it is set up."""
    plugins = (_plugin(frame) for frame, _ in traceback.walk_tb(error.__traceback__))
    return not all(getattr(plugin, "takes_new_text", True) for plugin in plugins)


def _package(frame: FrameType) -> str:
    return frame.f_globals.get("__name__", "").partition(".")[0]


def _is_installed(frame: FrameType) -> bool:
    return _package(frame) in sys.stdlib_module_names or "-packages" in frame.f_code.co_filename


def _plugin(frame: FrameType) -> object:
    """The plug-in whose method the frame runs, or None. This layer cannot import the base class."""
    owner = frame.f_locals.get("self")
    return owner if any(base.__module__ == "osnip_bench.plugins.base" for base in type(owner).__mro__) else None
