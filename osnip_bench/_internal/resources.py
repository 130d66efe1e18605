"""What plug-ins keep open for the length of a run, such as a process, and the cells that depend on each."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any
from weakref import finalize

from .errors import PluginError, is_own


class Resource:
    """One open context manager."""

    def __init__(self, manager: AbstractContextManager[Any]) -> None:
        self.stack = ExitStack()
        self.value = self.stack.enter_context(manager)
        self.cells: set[str] = set()
        """The ids of the cells that used it."""
        self.closing_fault = ""

    @property
    def fault(self) -> str:
        """Why nothing that it gave can be trusted. It says so in its own attribute `fault`, or by failing to close."""
        declared = getattr(self.value, "fault", "")
        return declared if declared and isinstance(declared, str) else self.closing_fault


class Resources:
    """The resources of one run, or of one worker."""

    def __init__(self) -> None:
        self.opened: dict[Hashable, Resource] = {}

    @contextmanager
    def current(self) -> Iterator[None]:
        """Plug-ins open their resources here inside the block."""
        token = _run.set(self)
        try:
            yield
        finally:
            _run.reset(token)

    def spoiled(self) -> dict[str, str]:
        """Give the fault for the id of each cell that used a faulty resource."""
        return {cell: resource.fault for resource in self.opened.values() if resource.fault for cell in resource.cells}

    def close(self, cause: BaseException | None = None) -> list[Exception]:
        """Close those that are still open, and return their errors. `cause` is what ends the run early."""
        errors = []
        for resource in reversed(self.opened.values()):
            try:
                resource.stack.__exit__(type(cause) if cause else None, cause, cause.__traceback__ if cause else None)
            except Exception as error:
                errors.append(error)
                resource.closing_fault = f"What a plug-in kept open raised {type(error).__name__} as it closed."
                if isinstance(error, PluginError) and is_own(error):
                    resource.closing_fault = str(error)
        return errors


_run: ContextVar[Resources | None] = ContextVar("resources", default=None)


def run_resources() -> Resources:
    """Give the resources of the run that is under way. Outside a run there are none."""
    return _run.get() or Resources()


@contextmanager
def closing_resources() -> Iterator[None]:
    """Close at the end what the block left open. A fault that shows only then is raised."""
    resources = Resources()
    with resources.current():
        try:
            yield
        except BaseException as cause:
            resources.close(cause)
            raise
        if errors := resources.close():
            raise errors[0]


def shared(key: Hashable, start: Callable[[], AbstractContextManager[Any]], owner: object) -> Resource:
    """Outside a run nothing is shared, and the resource lasts as long as `owner`."""
    opened = run_resources().opened
    if key not in opened:
        opened[key] = Resource(start())
    if _run.get() is None:
        finalize(owner, opened[key].stack.close)
    return opened[key]
