"""Turns errors into a message and an exit code, and sends the log to stderr."""

import functools
import io
import logging
import os
import sys
from collections.abc import Callable
from typing import Any

import click

from .._internal.errors import InputError, OsnipBenchError, PluginError
from .._internal.printable import printable

GATE_FAILED, BAD_INPUT, FAILED, INTERRUPTED = 1, 2, 3, 130


class _ToStderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from .._internal.progress import stderr

        if record.levelno == logging.DEBUG:
            line = self.format(record)
        else:
            line = ("Warning: " if record.levelno == logging.WARNING else "") + record.getMessage()
        stderr.print(printable(line, keep="\n"), soft_wrap=True)


def reporting_failures(command: Callable[..., None]) -> Callable[..., None]:
    """Adds `--debug`, without which the user sees no traceback."""

    @click.option("--debug", is_flag=True, help="Show tracebacks.")
    @functools.wraps(command)
    def guarded(debug: bool, **arguments: Any) -> None:
        if isinstance(sys.stdout, io.TextIOWrapper):  # a stand-in for a character, and no error after an hour's work
            sys.stdout.reconfigure(errors="replace")
        logger, handler = logging.getLogger("osnip_bench"), _ToStderr()
        earlier = logger.level, logger.propagate
        logger.setLevel(logging.DEBUG if debug else logging.INFO)
        logger.propagate = False
        logger.addHandler(handler)
        try:
            command(**arguments)
        except click.ClickException:
            raise
        except KeyboardInterrupt:
            click.echo("Interrupted. Finished work is kept, and the same command resumes.", err=True)
            sys.exit(INTERRUPTED)
        except BrokenPipeError:  # the reader, such as `head`, has seen enough
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        except Exception as error:
            logger.debug("", exc_info=True)
            known = isinstance(error, OsnipBenchError)
            message = str(error) if known else f"{type(error).__name__}: {error}. --debug shows where."
            if isinstance(error, PluginError) and error.__cause__:
                message += f" It said: {error.__cause__}"
            click.echo("Error: " + printable(message, keep="\n"), err=True)
            sys.exit(BAD_INPUT if isinstance(error, InputError) else FAILED)
        finally:
            logger.removeHandler(handler)
            logger.setLevel(earlier[0])
            logger.propagate = earlier[1]

    return guarded
