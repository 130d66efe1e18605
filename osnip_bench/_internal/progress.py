"""Progress on stderr: bars on a terminal, and lines in a file."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn, TimeRemainingColumn

from .printable import printable

QUIET_SECONDS = 30
"""A run that ends sooner logs no progress."""
log = logging.getLogger(__name__)
stderr = Console(stderr=True, markup=False, highlight=False, emoji=False)
_display: ContextVar[Progress | None] = ContextVar("display", default=None)
_lines: ContextVar[tuple[float, list[str]] | None] = ContextVar("lines", default=None)
"""When the run began, and the lines that are held back."""


@contextmanager
def showing_progress(enabled: bool = True, *, logs: bool = True) -> Iterator[None]:
    """Draw the bars that are opened inside, if stderr is a terminal or a notebook. Otherwise log lines, if `logs`."""
    if not enabled or _display.get() is not None or _lines.get() is not None:
        yield
        return
    if not (stderr.is_terminal or stderr.is_jupyter):
        lines = _lines.set((time.monotonic(), []) if logs else None)
        try:
            yield
        finally:
            _lines.reset(lines)
        return
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
    clocks = TimeElapsedColumn(), TimeRemainingColumn()
    with Progress(*columns, *clocks, console=stderr, transient=True, redirect_stdout=False) as display:
        token = _display.set(display)
        try:
            yield
        finally:
            _display.reset(token)


def log_progress(line: str) -> None:
    """Log a finished step where no bar is drawn. Lines are held back until the run has proved to be long."""
    if (state := _lines.get()) is None:
        return
    started, waiting = state
    waiting.append(line)
    if time.monotonic() - started >= QUIET_SECONDS:
        for text in waiting:
            log.info("%s", printable(text))
        waiting.clear()


@contextmanager
def progress_bar(description: str, total: float | None, done: float = 0) -> Iterator[Callable[[float], None]]:
    """Show a bar, and yield the function that advances it. With no `total`, it only shows that work goes on."""
    display = _display.get()
    if display is None:
        yield lambda _: None
        return
    task = display.add_task(printable(description), total=total)
    display.update(task, completed=done)
    try:
        yield lambda amount: display.advance(task, amount)
    finally:
        display.remove_task(task)
