"""What all readers share: the file, its decoding, JSON parsing, and the rows that they yield."""

import ast
import codecs
import json
import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..._internal.errors import InputError
from .. import limits
from .doubts import Doubts

logger = logging.getLogger(__name__)


class Cells(dict[str, Any]):
    """A table's row, by the names in its header."""

    written: dict[str, str]
    """For each cell that had CRLF, its text as the file has it, which the offsets of marks count."""


@dataclass(frozen=True)
class Unreadable:
    """Stands for a cell that has no one value. It is a fault only where it is needed."""

    problem: str


def readable(value: Any) -> Any:
    if isinstance(value, Unreadable):
        raise InputError(value.problem)
    return value


@dataclass(frozen=True)
class Row:
    """A line of text, a JSON value or a table's `Cells`. `origin` is the row from which `--reader` made it."""

    place: str
    value: Any
    origin: Any = None


@dataclass
class PromptFile:
    """A file, and the user's choices about how to read it. `unit` is what its messages count."""

    path: Path | str
    column: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    delimiter: str | None = None
    header: tuple[str, ...] = ()
    """Names that show a table's header, in place of `column` and the customary ones."""
    unit: str = "line"
    content: bytes = field(default=b"", repr=False)
    doubts: Doubts = field(default_factory=Doubts, repr=False)

    def place(self, number: int) -> str:
        return f"{self.path}, {self.unit} {number}"

    def error(self, number: int, problem: str) -> InputError:
        return InputError(f"{self.place(number)}: {problem}")

    def numbered(self, values: Iterable[object]) -> Iterator[Row]:
        return (Row(self.place(number), value) for number, value in enumerate(values, start=1))

    def text(self, keep_crlf: bool = False) -> str:
        """Return the decoded content, without a byte-order mark and with every line break as LF, or else CRLF."""
        from bs4 import UnicodeDammit

        try:
            encodings = [codecs.lookup(self.encoding).name] if self.encoding else ["utf-8", "cp1252"]
        except LookupError:
            raise InputError(f"--encoding '{self.encoding}' is no encoding. Try utf-8, utf-16 or cp1252.") from None
        decoded = UnicodeDammit(self.content or b"\n", user_encodings=encodings)
        text, self.content = with_lf(decoded.unicode_markup or "", keep_crlf), b""
        # The library goes on to guess, or to replace characters, where the encodings that are allowed fail.
        allowed = [mark] if (mark := decoded.detector.sniffed_encoding) else encodings
        if text and (decoded.original_encoding not in allowed or decoded.contains_replacement_characters):
            raise InputError(
                f"{self.path} is not {' or '.join(allowed)}, so it is damaged, or in another encoding. Save it as "
                "UTF-8, or name its encoding with --encoding, such as utf-16-le, cp1250, cp1251 or shift-jis."
            )
        if "\0" in text:
            raise self.error(
                text.count("\n", 0, text.index("\0")) + 1,
                "a NUL character, so this is damaged, or is UTF-16 or UTF-32 with no byte-order mark. For those, pass "
                "--encoding utf-16-le, utf-16-be or utf-32-le.",
            )
        if decoded.original_encoding == "cp1252" and not self.encoding:
            logger.warning("%s is not UTF-8, and is read as Windows-1252. If it is not, pass --encoding.", self.path)
        return text


@contextmanager
def at(place: str) -> Iterator[None]:
    """Puts the place in front of any complaint about the input."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def with_lf(text: str, keep_crlf: bool = False) -> str:
    if keep_crlf:
        return re.sub("\r(?!\n)", "\n", text)
    return text.replace("\r\n", "\n").replace("\r", "\n")


class NotJsonError(InputError):
    """The syntax is wrong on `line`."""

    line = 1


def parse_json(source: str) -> Any:
    too_deep = f"the JSON is nested too deeply, past the limit of {limits.NESTING} levels. Flatten it."
    limits.require_parsable("the text", limits.json_weight(source), len(source))
    try:
        value = json.loads(source, object_pairs_hook=_without_repeats)
    except InputError:
        raise
    except json.JSONDecodeError as error:
        fault = NotJsonError(
            f"not valid JSON ({error.msg.removesuffix(' at')} at character {error.colno}). "
            "Write one whole value, with strings in double quotes."
        )
        fault.line = error.lineno
        raise fault from None
    except RecursionError:
        raise InputError(too_deep) from None
    except ValueError:
        raise InputError("the JSON has a number too long to read. Put it in quotes.") from None
    if _depth(value) > limits.NESTING:
        raise InputError(too_deep)
    return value


def parse_cell(source: str) -> Any:
    """JSON, or the Python literal that pandas writes for a list or a dict."""
    try:
        return parse_json(source)
    except NotJsonError:
        if source.lstrip().startswith(("[", "{")) and len(source) <= limits.PROMPT_CHARACTERS:
            with suppress(SyntaxError, ValueError, TypeError, MemoryError, RecursionError):
                return ast.literal_eval(source.strip())
        raise


def parsed(value: Any) -> Any:
    """Return the list or the object that a cell spells, however often it was encoded, or else the cell."""
    inner = value
    with suppress(InputError):
        while isinstance(inner, str) and inner.lstrip().startswith(("[", "{", '"')):
            inner = parse_cell(inner)
    return inner if isinstance(inner, list | dict) else value


def _depth(value: object) -> int:
    depth, level = 0, [value]
    while containers := [item for item in level if isinstance(item, dict | list)]:
        depth += 1
        level = [inner for item in containers for inner in (item.values() if isinstance(item, dict) else item)]
    return depth


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        raise InputError("a JSON object has the same field twice. Keep one of them.")
    return fields
