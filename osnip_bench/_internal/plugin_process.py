"""What a plug-in shares with the harness because they are one process: stdout, the exit code and global randomness."""

import ctypes
import os
import random
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress

from .errors import PluginError, is_own
from .quoting import discreet_errors
from .resources import closing_resources


@contextmanager
def running_plugins() -> Iterator[None]:
    """Wrap all of a command's work but its output. Whatever prints inside, even a child process, prints to stderr.

    A plug-in's `sys.exit` becomes an error.
    """
    with ExitStack() as stack:
        _flush()
        with suppress(OSError):  # a process may have no stdout or no stderr
            saved = os.dup(1)
            stack.callback(os.close, saved)
            os.dup2(2, 1)
            stack.callback(os.dup2, saved, 1)
        stack.callback(_flush)
        stack.enter_context(redirect_stdout(sys.stderr))
        stack.enter_context(discreet_errors())
        stack.enter_context(closing_resources())
        try:
            yield
        except SystemExit as error:
            if is_own(error):
                raise
            raise PluginError("A plug-in called sys.exit(), so the work is not finished.") from error


def _flush() -> None:
    for stream in filter(None, (sys.stdout, sys.__stdout__)):
        with suppress(OSError, ValueError):
            stream.flush()
    with suppress(OSError, TypeError, AttributeError):  # C keeps a buffer of its own
        ctypes.CDLL(None).fflush(None)


class GlobalDraws:
    """Whether the generators of `random`, numpy or torch moved while an outside plug-in ran."""

    def __init__(self, plugin: object) -> None:
        self.seen = False
        self._is_outside = not type(plugin).__module__.startswith("osnip_bench.")

    @contextmanager
    def watching(self) -> Iterator[None]:
        before = _states() if self._is_outside and not self.seen else None
        yield
        if before:  # a GPU that starts in between adds states
            self.seen |= any(old != new for old, new in zip(before, _states(), strict=False))


def _states() -> list[object]:
    import numpy as np

    _, words, *place = np.random.get_state()
    states: list[object] = [random.getstate(), np.asarray(words).tobytes(), place]
    if (torch := sys.modules.get("torch")) is None:  # then nothing has drawn from it
        return states
    on_gpus = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
    on_mps = [torch.mps.get_rng_state()] if torch.backends.mps.is_available() else []
    of_torch = [state.numpy().tobytes() for state in (torch.get_rng_state(), *on_mps, *on_gpus)]
    return [*states, *of_torch]
