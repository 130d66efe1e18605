"""What plug-ins keep open for the length of a run, such as a process."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar
from weakref import finalize

_T = TypeVar("_T")
_run: ContextVar[tuple[ExitStack, dict[Hashable, Any]] | None] = ContextVar("resources", default=None)


@contextmanager
def closing_resources() -> Iterator[None]:
    with ExitStack() as stack:
        token = _run.set((stack, {}))
        try:
            yield
        finally:
            _run.reset(token)


def shared(key: Hashable, start: Callable[[], AbstractContextManager[_T]], owner: object) -> _T:
    """Outside a run nothing is shared, and the resource lasts as long as `owner`."""
    stack, opened = _run.get() or (ExitStack(), {})
    if _run.get() is None:
        finalize(owner, stack.close)
    if key not in opened:
        opened[key] = stack.enter_context(start())
    return opened[key]
