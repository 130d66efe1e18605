"""The user's program as a defense."""

import json
import os
import shlex
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from queue import Empty, SimpleQueue
from threading import Lock, Thread
from typing import Any, NoReturn, Self

import psutil
from pydantic import SecretStr

from osnip_bench import Context, Edit, InputError, Key, PluginError

from ._shared.asked import AskedSanitizer
from ._shared.dialogue import Dialogue
from ._shared.sanitizer import MOST_BYTES

WHO = "The program of the defense 'command'"
SETTLE, GRACE = 0.05, 5
"""The seconds to wait for a surplus line after a batch, and for the program to end once its input has."""
SETTLED_AFTER = 64
"""With more answers than this, no batch waits: a later surplus line shows by the program's end at the latest."""
LAST_LINES = 1
"""The most seconds to wait for the end of its output."""
_SURPLUS = "wrote more lines than it was sent. Write one line for each prompt, and all else to stderr"


class Program:
    """A process that answers each line with one line.

    Only a clean end shows that each line belonged to its prompt. So a `fault` fails every cell that used the process.
    """

    def __init__(self, words: Sequence[str], show_stderr: bool) -> None:
        try:
            self._process = subprocess.Popen(
                words,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=None if show_stderr else subprocess.DEVNULL,
                env={"PYTHONUNBUFFERED": "1", **os.environ},
            )
        except (OSError, ValueError) as error:
            raise InputError(
                f"{WHO} cannot be started: {getattr(error, 'strerror', 'it holds a null character')}. "
                "Check the first word of run=, which no shell reads."
            ) from None
        self.fault, self._lock = "", Lock()
        self._asked = self._answered = 0
        self._is_settled = False
        self._questions: SimpleQueue[bytes] = SimpleQueue()
        self._answers: SimpleQueue[bytes] = SimpleQueue()
        # In threads, as a full pipe would block with no time-out. An empty item ends either stream.
        self._reader = Thread(target=self._read, daemon=True)
        self._reader.start()
        Thread(target=self._write, daemon=True).start()

    def ask(self, question: Any, timeout: float) -> Any:
        with self._lock:
            self.require_silence(0)
            self._asked += 1
            self._questions.put(json.dumps(question).encode() + b"\n")
            try:
                line = self._answers.get(timeout=timeout)
            except Empty:
                self._fail(f"gave no line within {timeout:g} s. Flush after each line, or raise timeout=")
            if not line:
                self._fail(self._exit_fault() or "ended with fewer lines than it was sent. It must read until the end")
            if len(line) > MOST_BYTES:
                self._fail(f"wrote a line of over {MOST_BYTES >> 20} MB. End each answer with a line break")
            try:
                return json.loads(line)
            except ValueError:
                self._fail("wrote a line that is not JSON in UTF-8. Write all else to stderr")

    def settle(self) -> None:
        """Fail early if the program writes surplus lines."""
        self.require_silence(0 if self._is_settled else SETTLE)
        self._is_settled = self._asked > SETTLED_AFTER

    def require_silence(self, seconds: float) -> None:
        if self.fault:
            raise PluginError(self.fault)
        with suppress(Empty):
            if self._answers.get(timeout=seconds):
                self._fail(_SURPLUS)
            self._fail(self._exit_fault() or "ended before its input did. It must read until the end")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        """Look for a fault that shows only now. After an interruption, the exit code says nothing."""
        try:
            if self.fault:
                return
            self._questions.put(b"")
            if kind is None and (fault := self._exit_fault()):
                self._fail(f"{fault}. That was after its last answer, so none of its answers is trusted")
            self._reader.join(LAST_LINES)
            if self._answered > self._asked:
                self._fail(_SURPLUS)
        finally:
            self._kill()

    def _exit_fault(self) -> str:
        with suppress(subprocess.TimeoutExpired):
            if code := self._process.wait(GRACE):
                return f"exited with code {code}. stderr=true shows what it says"
        return ""

    def _fail(self, fault: str) -> NoReturn:
        self.fault = f"{WHO} {fault}."
        self._kill()
        raise PluginError(self.fault) from None

    def _kill(self) -> None:
        self._questions.put(b"")
        if self._process.poll() is None:
            with suppress(psutil.Error):
                for child in psutil.Process(self._process.pid).children(recursive=True):
                    with suppress(psutil.Error):
                        child.kill()
            self._process.kill()
            self._process.wait()

    def _write(self) -> None:
        assert self._process.stdin
        with suppress(OSError), self._process.stdin as stream:
            for line in iter(self._questions.get, b""):
                stream.write(line)
                stream.flush()

    def _read(self) -> None:
        assert self._process.stdout
        with self._process.stdout as stream:
            while line := stream.readline(MOST_BYTES + 1):
                self._answered += 1
                self._answers.put(line)
                if len(line) > MOST_BYTES:
                    break
        self._answers.put(b"")


class Command(AskedSanitizer):
    """Your program, started once: it reads {"text": ...} on each line, and writes one such line back."""

    result_version = 1
    prefix = "OSNIP_BENCH_COMMAND"
    private = ("run",)
    who = WHO

    run: SecretStr
    """The program and its arguments, quoted as for a shell, though none runs. Default: OSNIP_BENCH_COMMAND_RUN."""
    stderr: bool = False
    """Show what it writes to stderr, which may quote a prompt or its arguments."""

    def outside_state(self) -> str | None:
        return self.state_of(self.run.get_secret_value())

    def setup(self, context: Context) -> None:
        line = self.run.get_secret_value()
        try:
            words = shlex.split(line.replace("\\", "\\\\") if os.name == "nt" else line)
        except ValueError:
            words = []
        if not words:
            raise InputError("The option 'run' of the defense 'command' is empty, or has a quote that is not closed.")
        self.program = context.shared((Program, line, self.stderr), lambda: Program(words, self.stderr))

    def ask(self, text: str, position: str, dialogue: Dialogue) -> Any:
        return self.program.ask(self.question(text, position, dialogue), self.timeout)

    def restores(self, dialogue: Dialogue) -> bool:
        return dialogue.state is not None

    def restore(self, answer: str, dialogue: Dialogue) -> str:
        return self.text_in(self.program.ask(self.restoring_question(answer, dialogue), self.timeout), WHO, "output")

    def rewrite_batch(self, texts: Sequence[str], keys: Sequence[Key]) -> list[str | Sequence[Edit]]:
        """Only a batch waits for surplus lines. After any other line, the next or the program's end shows them."""
        rewrites = super().rewrite_batch(texts, keys)
        if rewrites:
            self.program.settle()
        return rewrites
