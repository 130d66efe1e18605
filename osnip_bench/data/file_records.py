"""What the readers of all formats share: the file that they get and the records that they give."""

import codecs
import re
from dataclasses import dataclass, field
from pathlib import Path

from osnip_bench.errors import InputError

# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}


@dataclass(frozen=True)
class Record:
    """One prompt as the file has it, not yet checked, and the line on which it starts."""

    line: int
    text: object
    secrets: object = None


@dataclass(frozen=True)
class PromptFile:
    """A file's bytes, and the user's choices about how to read them."""

    path: Path
    content: bytes = field(repr=False)
    column: str | None = None
    encoding: str | None = None

    def error(self, line: int, problem: str) -> InputError:
        return InputError(f"{self.path}, line {line}: {problem}")

    def text(self) -> str:
        """The decoded content, without a byte-order mark and with every line break as LF."""
        marked = (name for mark, name in _MARKS.items() if self.content.startswith(mark))
        encoding = next(marked, self.encoding or "utf-8")
        try:
            text = _with_lf(self.content.decode(encoding).removeprefix("\ufeff"))
        except UnicodeDecodeError as error:
            before = _with_lf(self.content[: error.start].decode(encoding, errors="replace"))
            raise self.error(
                before.count("\n") + 1,
                f"the bytes are not valid {encoding}. Save the file as UTF-8, or name its encoding with --encoding "
                "(Excel on Western Windows writes cp1252).",
            ) from None
        except (LookupError, UnicodeError):
            raise InputError(f"--encoding '{encoding}' is not a text encoding. Try utf-8, utf-16 or cp1252.") from None
        # UTF-16 with no mark is often valid UTF-8, with a NUL beside each letter.
        if "\0" in text:
            raise self.error(
                text.count("\n", 0, text.index("\0")) + 1,
                f"a NUL character, so this is not {encoding} text. If it is UTF-16, pass --encoding utf-16-le "
                "or utf-16-be.",
            )
        return text


def is_unicode(text: str) -> bool:
    """False for a string with a lone surrogate, which JSON can spell and no tokenizer accepts."""
    return re.search("[\ud800-\udfff]", text) is None


def _with_lf(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")
