"""What all readers share: the file with its options and doubts, its decoding, JSON parsing, and rows."""

import ast
import codecs
import json
import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

from ..._internal.errors import InputError
from ..._internal.flag import Flag
from .. import limits
from ..prompts import is_unicode

logger = logging.getLogger(__name__)

Doubt = Literal["unread-marks", "absent-marks", "unread-text", "joined-rows", "mixed-roles"]
Fields = dict[str, Any]
_CAUSES_SHOWN = 4


class Cells(dict[str, Any]):
    """A table's row, by the names in its header."""

    written: dict[str, str]
    """For each cell that had CRLF, its text as the file has it, which the offsets of marks count."""


def readable(cell: Any) -> Any:
    """Return a cell that is needed. One that has no single value holds an error, which is raised only now."""
    if isinstance(cell, InputError):
        raise InputError(str(cell))
    return cell


class Row(NamedTuple):
    """A line of text, a JSON value or a table's `Cells`. `origin` is the row from which `--reader` made it."""

    place: str
    value: Any
    origin: Any = None


@dataclass
class PromptFile:
    """A file, with the flags of docs/prompt-files.md that say how to read it. `unit` is what its messages count."""

    path: Path | str
    column: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    delimiter: str | None = None
    roles: str | None = None
    reader: str | None = None
    secrets_column: str | None = None
    id_column: str | None = None
    by: str | None = None
    data_dir: Path | None = None
    patterns: bool = False
    """Whether secrets will be marked by pattern, so that a text which holds one must be read."""
    header: tuple[str, ...] = ()
    """Names that show a table's header, in place of `column` and the customary ones."""
    unit: str = "line"
    content: bytes = field(default=b"", repr=False)
    lines: Iterator[str] | None = field(default=None, repr=False)
    """In place of the content, for a file that is read line by line."""
    _doubts: dict[tuple[Doubt, str, str], list[str]] = field(default_factory=dict, init=False)
    warnings: dict[str, list[str]] = field(default_factory=dict, init=False)
    """The places of each problem that blocks no pass."""
    _kept: int = field(default=0, init=False)

    def warn(self, place: str, problem: str) -> None:
        """Count a problem. Its last word is a plural such as "Rows", for what is counted."""
        self.warnings.setdefault(problem, []).append(place)

    def keep(self, size: int) -> None:
        """Count text that stays in memory. A log may be far larger than that, as it repeats itself."""
        self._kept += size
        limits.require_within("the text so far, without repeated messages,", size=self._kept)

    def doubt_shifted(self, place: str, count: int) -> None:
        remedy = 'Count characters from 0, end excluded, and not UTF-16 units or bytes. Or add each mark\'s "text".'
        self.doubt("unread-marks", place, "Marks that cut a word or are shifted", remedy, count)

    def doubt(self, name: Doubt, place: str, cause: str, remedy: str, count: int = 1) -> None:
        """Count what was not read. `cause` is a plural such as "Rows with an image", and may not quote the data."""
        if count:
            self._doubts.setdefault((name, cause, remedy), []).extend([place] * count)

    def flags(self) -> Iterator[Flag]:
        """Yield a flag for each kind of doubt, with the count and the first place of each cause."""
        for name in get_args(Doubt):
            causes = [
                f"{cause}: {len(places):,} (first: {places[0].rpartition(', ')[2]}). {remedy}"
                for (kind, cause, remedy), places in self._doubts.items()
                if kind == name
            ]
            if hidden := causes[_CAUSES_SHOWN:]:
                causes[_CAUSES_SHOWN:] = [f"Further causes: {len(hidden):,}."]
            if causes:
                yield Flag(name, " ".join(causes))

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


def checked(text: object) -> str:
    """Return the prompt, if it is text that a model can take."""
    if isinstance(text, bytes):  # as older programs write Parquet's strings
        with suppress(UnicodeDecodeError):
            text = text.decode()
    if text is None or (isinstance(text, str) and not text.strip()):
        raise InputError("the prompt is empty or missing. Fill it in, or remove the row.")
    if not isinstance(text, str):
        raise InputError(f"the prompt is {type(text).__name__}, not text. Quote it, or pick another with --column.")
    if len(text) > limits.PROMPT_CHARACTERS:
        raise InputError(f"the prompt is over the limit of {limits.PROMPT_CHARACTERS:,} characters. Shorten it.")
    if not is_unicode(text):
        raise InputError("the prompt holds a lone surrogate (\\ud800 to \\udfff), often half of an emoji. Remove it.")
    return text


@contextmanager
def at(place: str) -> Iterator[None]:
    """Put the place in front of any complaint about the input."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def with_lf(text: str, keep_crlf: bool = False) -> str:
    if keep_crlf:
        return re.sub("\r(?!\n)", "\n", text)
    return text.replace("\r\n", "\n").replace("\r", "\n")


def parse_json(source: str) -> Any:
    """Parse JSON within the limits. Only an error of syntax has a cause, which knows its line."""
    too_deep = f"the JSON is nested too deeply, past the limit of {limits.NESTING} levels. Flatten it."
    limits.require_parsable("the text", limits.json_weight(source), len(source))
    try:
        value = json.loads(source, object_pairs_hook=_without_repeats)
    except InputError:
        raise
    except json.JSONDecodeError as error:
        raise InputError(
            f"not valid JSON ({error.msg.removesuffix(' at')} at character {error.colno}). "
            "Write one whole value, with strings in double quotes."
        ) from error
    except RecursionError:
        raise InputError(too_deep) from None
    except ValueError:
        raise InputError("the JSON has a number too long to read. Put it in quotes.") from None
    if source.count("{") + source.count("[") > limits.NESTING and _depth(value) > limits.NESTING:
        raise InputError(too_deep)
    return value


def parse_cell(source: str) -> Any:
    """Parse JSON, or the Python literal that pandas writes for a list or a dict."""
    try:
        return parse_json(source)
    except InputError as error:
        if error.__cause__ and source.lstrip().startswith(("[", "{")) and len(source) <= limits.PROMPT_CHARACTERS:
            with suppress(SyntaxError, ValueError, TypeError, MemoryError, RecursionError):
                return ast.literal_eval(source.strip())
        raise


def parsed(value: Any) -> Any:
    """Return the list or the object that a cell spells, however often it was encoded, or else the cell."""
    inner = value
    while isinstance(inner, str) and inner.lstrip().startswith(("[", "{", '"')):
        try:
            inner = parse_cell(inner)
        except InputError:
            return value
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
