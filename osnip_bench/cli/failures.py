"""Turns errors into a message and an exit code, and sends the log to stderr."""

import functools
import io
import logging
import os
import sys
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from typing import Any, TextIO, cast

import click

from .._internal.errors import InputError, OsnipBenchError, is_own
from .._internal.printable import printable
from .._internal.quoting import discreet_errors, message_of, must_withhold, note_reading

GATE_FAILED, BAD_INPUT, FAILED, INTERRUPTED = 1, 2, 3, 130


class _ToStderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from .._internal.progress import stderr

        if record.levelno == logging.DEBUG:
            line = self.format(record)
        else:
            line = ("Warning: " if record.levelno == logging.WARNING else "") + record.getMessage()
        stderr.print(printable(line, keep="\n"), soft_wrap=True)


class _Pipe:
    """A stream whose reader, such as `head`, may leave. The command then goes on to its own exit code."""

    def __init__(self, stream: TextIO) -> None:
        self._stream, self.reader_left = stream, False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        self._attempt(self._stream.write, text)
        return len(text)

    def flush(self) -> None:
        self._attempt(self._stream.flush)

    def _attempt(self, method: Callable[..., Any], *arguments: str) -> None:
        try:
            method(*arguments)
        except BrokenPipeError:
            self.reader_left = True
            with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
                os.dup2(nowhere.fileno(), self._stream.fileno())


def end_gate(passed: bool) -> None:
    """Call it once the verdict is printed. It returns only from a pass that reached its reader."""
    if not passed:
        sys.exit(GATE_FAILED)
    sys.stdout.flush()
    if any(isinstance(stream, _Pipe) and stream.reader_left for stream in (sys.stdout, sys.stderr)):
        raise OsnipBenchError("The pipe was closed before the verdict was written. Send the output to a file.")


def reporting_failures(command: Callable[..., None]) -> Callable[..., None]:
    """Turn a command's errors into a message and an exit code. Only with `--debug` is there a traceback."""

    @click.option("--debug", is_flag=True, help="Show tracebacks, and the text of errors, which may quote a prompt.")
    @functools.wraps(command)
    def guarded(debug: bool, **arguments: Any) -> None:
        if isinstance(sys.stdout, io.TextIOWrapper):  # a stand-in for a character, and no error after an hour's work
            sys.stdout.reconfigure(errors="replace")
        out, err = (cast(TextIO, stream and _Pipe(stream)) for stream in (sys.stdout, sys.stderr))
        with redirect_stdout(out), redirect_stderr(err), discreet_errors():
            try:
                reported(debug, arguments)
            finally:
                if out:
                    out.flush()

    def reported(debug: bool, arguments: dict[str, Any]) -> None:
        logger, handler = logging.getLogger("osnip_bench"), _ToStderr()
        earlier = logger.level, logger.propagate
        logger.setLevel(logging.DEBUG if debug else logging.INFO)
        logger.propagate = False
        logger.addHandler(handler)
        if arguments.get("data"):
            note_reading(arguments["data"])
        try:
            command(**arguments)
        except KeyboardInterrupt:
            click.echo("Interrupted. Finished work is kept, and the same command resumes.", err=True)
            sys.exit(INTERRUPTED)
        except SystemExit as error:
            if is_own(error):
                raise
            logger.debug("", exc_info=True)
            click.echo("Error: A plug-in called sys.exit(), so the work is not finished.", err=True)
            sys.exit(FAILED)
        except BaseException as error:
            if isinstance(error, click.ClickException) and (is_own(error) or not must_withhold()):
                raise
            logger.debug("", exc_info=True)
            click.echo("Error: " + printable(message_of(error), keep="\n"), err=True)
            sys.exit(BAD_INPUT if isinstance(error, InputError) else FAILED)
        finally:
            logger.removeHandler(handler)
            logger.setLevel(earlier[0])
            logger.propagate = earlier[1]

    return guarded
