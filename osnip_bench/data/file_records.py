"""What the readers of all formats share: the file that they get and the records that they give."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from osnip_bench.data.file_encodings import doubt_about_cp1252, marked_encoding, unmarked_utf16
from osnip_bench._internal.errors import InputError

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Record:
    """One prompt or conversation as the file has it, not yet checked, and the place where it starts."""

    place: str
    text: object
    secrets: object = None
    literal: bool = False
    """The text is a prompt even if it looks like a conversation."""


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

    def place(self, number: int) -> str:
        return f"{self.path}, {self.unit} {number}"

    def error(self, number: int, problem: str) -> InputError:
        return InputError(f"{self.place(number)}: {problem}")

    def text(self) -> str:
        """The decoded content, without a byte-order mark and with every line break as LF."""
        known = marked_encoding(self.content) or self.encoding or unmarked_utf16(self.content)
        encoding = known or "utf-8"
        try:
            text = self.content.decode(encoding)
        except UnicodeDecodeError as error:
            line = with_lf(self.content[: error.start].decode(encoding, errors="replace")).count("\n") + 1
            if doubt := ("the file is damaged, or in another encoding" if known else doubt_about_cp1252(self.content)):
                raise self.error(
                    line,
                    f"the bytes are not valid {encoding}, and {doubt}. Save the file as UTF-8, or name its encoding "
                    "with --encoding, such as cp1252, cp1250, cp1251, mac-roman, shift-jis or utf-16-le.",
                ) from None
            logger.warning(
                "%s is not UTF-8, so the file is read as Windows-1252. If it is not, pass --encoding.", self.place(line)
            )
            text = self.content.decode(encoding := "cp1252")
        except (LookupError, UnicodeError):
            raise InputError(f"--encoding '{encoding}' is not a text encoding. Try utf-8, utf-16 or cp1252.") from None
        text = with_lf(text.removeprefix("\ufeff"))
        if "\0" in text:
            raise self.error(
                text.count("\n", 0, text.index("\0")) + 1,
                f"a NUL character, so this is damaged or is not {encoding} text. If it is UTF-16 or UTF-32, pass "
                "--encoding utf-16-le, utf-16-be or utf-32-le.",
            )
        return text


@contextmanager
def at(place: str) -> Iterator[None]:
    """Puts the place in front of any complaint about the input."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def is_unicode(text: str) -> bool:
    """False for a string with a lone surrogate, which JSON can spell and no tokenizer accepts."""
    return re.search("[\ud800-\udfff]", text) is None


def with_lf(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")
