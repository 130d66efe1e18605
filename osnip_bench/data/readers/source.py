"""What all readers share: the file, its decoding, JSON parsing, and the raw prompts that they yield."""

import ast
import codecs
import json
import logging
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..._internal.errors import InputError
from .. import limits
from .doubts import Doubts

logger = logging.getLogger(__name__)

# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
# With more to choose from, charset_normalizer takes cp1252 for other code pages.
_MOST_CHAOS = 0.2  # charset_normalizer's own default
_DETECTED = ["utf_8", "utf_16_le", "utf_16_be", "utf_32_le", "utf_32_be", "cp1252"]
_UNDECODABLE = (
    "so the file is damaged, or in another encoding. Save it as UTF-8, or name its encoding with --encoding, such as "
    "cp1252, cp1250, cp1251, mac-roman, shift-jis or utf-16-le."
)


@dataclass(frozen=True)
class RawPrompt:
    """One prompt or conversation as the file has it, not yet checked, and the place where it starts."""

    place: str
    text: object
    fields: dict[str, object] = field(default_factory=dict)
    """What lies beside the text, by dotted name. `with_marks` takes `secrets` from it."""
    literal: bool = False
    """The text is a prompt even if it looks like a conversation."""
    id: object = None
    secrets: object = None
    written: str | None = None
    """A cell's text with its CRLF, which the offsets of marks count."""
    system: object = None
    """A system prompt that lies beside the conversation."""
    lenient: bool = False
    """The marks are another tool's, whose lists may hold a value that is not in the prompt."""
    by: dict[str, str] | None = None
    """The column that `--by` names, with this row's value."""


@dataclass(frozen=True)
class PromptFile:
    """A file's bytes, and the user's choices about how to read them. `unit` is what its messages count."""

    path: Path | str
    content: bytes = field(repr=False)
    column: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    delimiter: str | None = None
    unit: str = "line"
    id_column: str | None = None
    doubts: Doubts = field(default_factory=Doubts, repr=False, compare=False)

    def place(self, number: int) -> str:
        return f"{self.path}, {self.unit} {number}"

    def error(self, number: int, problem: str) -> InputError:
        return InputError(f"{self.place(number)}: {problem}")

    def text(self, keep_crlf: bool = False) -> str:
        """The decoded content, without a byte-order mark and with every line break as LF, or else CRLF."""
        marked = next((name for mark, name in _MARKS.items() if self.content.startswith(mark)), None)
        encoding = marked or self.encoding or self._detected_encoding()
        try:
            text = self.content.decode(encoding)
        except UnicodeDecodeError as error:
            line = with_lf(self.content[: error.start].decode(encoding, errors="replace")).count("\n") + 1
            raise self.error(line, f"the bytes are not valid {encoding}, {_UNDECODABLE}") from None
        except (LookupError, UnicodeError):
            raise InputError(f"--encoding '{encoding}' is not a text encoding. Try utf-8, utf-16 or cp1252.") from None
        text = with_lf(text.removeprefix("\ufeff"), keep_crlf)
        if "\0" in text:
            raise self.error(
                text.count("\n", 0, text.index("\0")) + 1,
                f"a NUL character, so this is damaged or is not {encoding} text. If it is UTF-16 or UTF-32, pass "
                "--encoding utf-16-le, utf-16-be or utf-32-le.",
            )
        return text

    def _detected_encoding(self) -> str:
        from charset_normalizer import from_bytes

        # Not preemptive, as a "charset=" inside a prompt says nothing about the file.
        # Its ranking may put cp1252 above valid UTF-8, and its threshold may refuse odd text, so neither binds UTF-8.
        matches = from_bytes(self.content, cp_isolation=_DETECTED, threshold=math.inf, preemptive_behaviour=False)
        match = next((each for each in matches if each.chaos < _MOST_CHAOS or each.bom), None)
        if any("utf_8" in each.could_be_from_charset for each in matches) and not (match and b"\0" in self.content):
            return "utf-8"
        if match is None:
            raise InputError(f"{self.path}: the bytes do not read as Unicode or Windows-1252, {_UNDECODABLE}")
        if match.encoding != "utf_8":
            name = "Windows-1252" if match.encoding == "cp1252" else match.encoding.upper().replace("_", "-")
            logger.warning("%s is read as %s, which is a guess. If it is not, pass --encoding.", self.path, name)
        return match.encoding.replace("_", "-")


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
