"""Progress bars on stderr."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn, TimeRemainingColumn

from .printable import printable

stderr = Console(stderr=True, markup=False, highlight=False, emoji=False)
_display: ContextVar[Progress | None] = ContextVar("display", default=None)


@contextmanager
def showing_progress(enabled: bool = True) -> Iterator[None]:
    """Draw the bars that are opened inside, if stderr is a terminal or a notebook."""
    if not enabled or _display.get() is not None or not (stderr.is_terminal or stderr.is_jupyter):
        yield
        return
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
    clocks = TimeElapsedColumn(), TimeRemainingColumn()
    with Progress(*columns, *clocks, console=stderr, transient=True, redirect_stdout=False) as display:
        token = _display.set(display)
        try:
            yield
        finally:
            _display.reset(token)


@contextmanager
def progress_bar(description: str, total: float | None, done: float = 0) -> Iterator[Callable[[float], None]]:
    """A bar, and the function that advances it. With no `total`, it only shows that work goes on."""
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
