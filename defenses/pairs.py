"""A file of originals and what a sanitizer made of them, as a defense."""

import logging
import re
import unicodedata
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from osnip_bench import Context, Flag, InputError, Key, NotApplicable, Turn, file_digest, read_rows
from osnip_bench._unstable import request_texts

from ._shared.sanitizer import Sanitizer

logger = logging.getLogger(__name__)

SHORTEST_CUT = 32
"""A text of fewer characters is not taken for the beginning of an original."""
_ORIGINAL = ("original", "prompt", "text", "input")
_SANITIZED = ("sanitized", "sanitised", "rewritten", "redacted", "anonymized", "output")
_LIKE_REWRITE = re.compile(
    r"saniti|rewrit|redact|anonym|pseudonym|masked|scrub|clean|filtered|protected|obfusc|de.?ident|output"
    r"|(?<![a-z])(sent|after|safe)(?![a-z])"
)
_NO_REWRITE = re.compile(r"(.*[ _])?id|secrets?|pii|spans|entities|labels?|lang(uage)?|category|date|column_1")
_OPTIONS = {"--column": "original=", "--data": "file="} | {
    f"--{name}": f"{name}=" for name in ("encoding", "sheet", "delimiter")
}


def _plain(text: str) -> str:
    """Return the text without what a spreadsheet or an editor may change."""
    return unicodedata.normalize("NFC", re.sub(r"\r\n?", "\n", text).strip())


def _folded(name: str) -> str:
    return _plain(name).casefold()


def _column(names: Sequence[str], option: str, wanted: Sequence[str]) -> str:
    """Return the column that has the first of the `wanted` names."""
    for name in wanted:
        found = [name] if name in names else [other for other in names if _folded(other) == _folded(name)]
        if len(found) > 1:
            raise InputError(f"{len(found)} columns are named '{name}'. Rename all but one.")
        if found:
            return found[0]
    raise InputError(f"no column '{wanted[0]}'. Name it with {option}=.")


def _aligned(original: object, sanitized: object) -> list[tuple[str, str, str]] | None:
    """Give each text of a request with its position and its rewrite, if both are requests with the same texts."""
    try:
        before, after = request_texts(original), request_texts(sanitized)
    except InputError:
        return None
    if before is None or after is None or [part.path for part in before] != [part.path for part in after]:
        return None
    return [(part.position, _plain(part.text), sent.text) for part, sent in zip(before, after, strict=True)]


class Pairs(Sanitizer):
    """A file of prompts and what your sanitizer made of them. It cannot run on new text."""

    result_version = 2
    takes_new_text = False

    file: Path
    """A table with a header, or JSON objects, in any format that --data reads."""
    original: str | None = None
    """The column of the prompts. Default: original, prompt, text or input."""
    sanitized: str | None = None
    """The column of the rewrites. Default: sanitized, rewritten, redacted, anonymized or output, if no other may be."""
    encoding: str | None = None
    """The file's encoding, as for --encoding."""
    sheet: str | None = None
    """The workbook's sheet, as for --sheet."""
    delimiter: str | None = None
    """The table's delimiter, as for --delimiter."""

    def fingerprint(self) -> dict[str, str]:
        if not self.file.expanduser().is_file():
            raise InputError(f"There is no file of pairs {self.file}.")
        return {"file": file_digest(self.file.expanduser())}

    def setup(self, context: Context) -> None:
        self.pairs: dict[str, str] = {}
        rewrites: dict[tuple[str, str], dict[str, None]] = {}
        columns: list[str] = []
        for place, row in self._rows():
            if list(row) != (columns := columns or list(row)):
                raise InputError(f"{place}: other columns than above hold the pair. Name them alike in every row.")
            aligned = _aligned(*row.values())
            for position, text, sent in aligned or ():
                for where in (position, ""):
                    rewrites.setdefault((where, text), {})[sent] = None
            if not all(isinstance(cell, str) for cell in row.values()):
                if aligned is not None:
                    continue
                raise InputError(
                    f"{place}: the prompt or its rewrite is no text. Write both as strings, or as two requests with "
                    "the same messages, parts and fields."
                )
            original, sanitized = _plain(row[columns[0]]), row[columns[1]]
            if not unicodedata.is_normalized("NFC", row[columns[0]]):  # so it is the file's form, not the sanitizer's
                sanitized = unicodedata.normalize("NFC", sanitized)
            if original and not sanitized.strip() and not self.allow_empty:
                raise InputError(f"{place}: the rewrite is empty. If the prompt was deleted, add allow_empty=true.")
            if self.pairs.setdefault(original, sanitized) != sanitized and aligned is None:
                raise InputError(f"{place}: an earlier line gives this prompt another rewrite. Keep one of them.")
        # A text with several rewrites is scored by all of them, as the file cannot say which conversation asks.
        self.by_position = {key: "\n".join(sent) for key, sent in rewrites.items()}
        self.pairs = {text: sent for (where, text), sent in self.by_position.items() if not where} | self.pairs
        if several := sum(len(sent) > 1 for (where, _), sent in rewrites.items() if where):
            logger.warning("%s: texts with several rewrites in one position are scored by all: %d.", self.file, several)
        self.originals = sorted(self.pairs)
        if columns and not (self.original and self.sanitized):
            logger.warning("%s: the prompts are the column %r, and what was sent is %r.", self.file, *columns)

    def require(self, prompts: Sequence[str]) -> None:
        if lacking := [number for number, text in enumerate(prompts, start=1) if _plain(text) not in self.pairs]:
            raise InputError(
                f"{self.file} lacks {len(lacking)} of the {len(prompts)} prompts, first prompt {lacking[0]}. "
                "Add them, or give --data the prompts that it was made from."
            )

    def rewrite(self, text: str, key: Key) -> str:
        """Return the whole rewrite, also of a prompt that `kept` or `fidelity` cut to fit the model."""
        if not (wanted := _plain(text)):
            return text
        place = bisect_left(self.originals, wanted)
        original = "".join(self.originals[place : place + 1])
        if original != wanted and not (len(wanted) >= SHORTEST_CUT and original.startswith(wanted)):
            raise NotApplicable("It needs a text that the file of pairs lacks, and a file cannot run on new text.")
        is_decomposed = not unicodedata.is_normalized("NFC", text) and unicodedata.is_normalized("NFD", text)
        return unicodedata.normalize("NFD", self.pairs[original]) if is_decomposed else self.pairs[original]

    def rewrite_turn(self, text: str, key: Key, turn: Turn) -> str:
        return self.by_position.get((turn.position, _plain(text))) or self.rewrite(text, key)

    def flags(self, prompts: Sequence[str]) -> list[Flag]:
        message = (
            "No attack could run this sanitizer, so a cipher passes for hidden. To rule that out, attack it through "
            "`command` or `http`."
        )
        return [Flag("no-new-text", message)] if prompts else []

    def _rows(self) -> Iterator[tuple[str, dict[str, Any]]]:
        header = [self.original] if self.original else _ORIGINAL
        try:
            yield from read_rows(
                self.file,
                self._columns,
                header=header,
                encoding=self.encoding,
                sheet=self.sheet,
                delimiter=self.delimiter,
            )
        except InputError as error:
            raise InputError(re.sub("|".join(_OPTIONS), lambda flag: _OPTIONS[flag[0]], str(error))) from None

    def _columns(self, names: list[str]) -> list[str]:
        """Return the columns of the prompt and of the rewrite. A model's answer, taken for the rewrite, would pass."""
        original = _column(names, "original", [self.original] if self.original else _ORIGINAL)
        sanitized = _column(names, "sanitized", [self.sanitized] if self.sanitized else _SANITIZED)
        if original == sanitized:
            raise InputError("original= and sanitized= name the same column.")
        others = [_folded(name) for name in names if name not in (original, sanitized)]
        if _folded(sanitized) == "output":  # which is as often the model's
            has_rival = not all(map(_NO_REWRITE.fullmatch, others))
        else:
            has_rival = any(map(_LIKE_REWRITE.search, others))
        if has_rival and not self.sanitized:
            raise InputError("several columns could be the rewrite. Name the one that was sent with sanitized=.")
        return [original, sanitized]
