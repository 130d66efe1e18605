"""A file of originals and what a sanitizer made of them, as a defense."""

import csv
import io
import json
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from osnip_bench import Context, Flag, InputError, Key, NotApplicable, file_digest

from ._shared.sanitizer import Sanitizer

_USUAL = {
    "original": ("original", "prompt", "text", "input"),
    "sanitized": ("sanitized", "sanitised", "rewritten", "redacted", "anonymized", "output"),
}
SHORTEST_CUT = 32
"""A text of fewer characters is not taken for the beginning of an original."""
Rows = Iterator[tuple[int, Any]]


def _plain(text: str) -> str:
    """Without what a spreadsheet or an editor may change."""
    return text.replace("\r\n", "\n").strip()


def _table_rows(file: Path, content: str) -> Rows:
    csv.field_size_limit(max(csv.field_size_limit(), len(content)))
    delimiter = max(",;\t" if file.suffix.lower() == ".csv" else "\t", key=content.partition("\n")[0].count)
    reader = csv.DictReader(io.StringIO(content, newline=""), delimiter=delimiter, strict=True)
    try:
        for row in reader:
            if None in row or None in row.values():
                raise csv.Error("it has more or fewer fields than the header")
            yield reader.line_num, row
    except csv.Error as error:
        raise InputError(f"{file}, line {reader.reader.line_num}: {error}. Check the quotes.") from None


def _json_rows(file: Path, content: str) -> Rows:
    for number, line in enumerate(content.split("\n"), start=1):
        try:
            if line.strip():
                yield number, json.loads(line)
        except ValueError:
            raise InputError(f"{file}, line {number} is not JSON. Write one object on each line.") from None


_READERS = {".csv": _table_rows, ".tsv": _table_rows, ".jsonl": _json_rows, ".ndjson": _json_rows}


class Pairs(Sanitizer):
    """A file of prompts and what your sanitizer made of them. It cannot run on new text."""

    result_version = 1
    takes_new_text = False

    file: Path
    """CSV or TSV with a header, or JSON Lines."""
    original: str | None = None
    """The column of the prompts. Default: original, prompt, text or input."""
    sanitized: str | None = None
    """The column of the rewrites. Default: sanitized, rewritten, redacted, anonymized or output."""
    encoding: str = "utf-8-sig"
    """The file's encoding."""

    def fingerprint(self) -> dict[str, str]:
        if not self.file.expanduser().is_file():
            raise InputError(f"There is no file of pairs {self.file}.")
        return {"file": file_digest(self.file.expanduser())}

    def setup(self, context: Context) -> None:
        self.pairs: dict[str, str] = {}
        for number, row in self._rows():
            place = f"{self.file}, line {number}"
            original, sanitized = _plain(self._field(row, "original", place)), self._field(row, "sanitized", place)
            if self._column(row, "original") == self._column(row, "sanitized"):
                raise InputError(f"{self.file}: original= and sanitized= name the same column.")
            if original and not sanitized.strip() and not self.allow_empty:
                raise InputError(f"{place}: the rewrite is empty. If the prompt was deleted, add allow_empty=true.")
            if self.pairs.setdefault(original, sanitized) != sanitized:
                raise InputError(f"{place}: an earlier line gives this prompt another rewrite. Keep one of them.")
        self.originals = sorted(self.pairs)

    def require(self, prompts: Sequence[str]) -> None:
        if lacking := [number for number, text in enumerate(prompts, start=1) if _plain(text) not in self.pairs]:
            raise InputError(
                f"{self.file} lacks {len(lacking)} of the {len(prompts)} prompts, first prompt {lacking[0]}. "
                "Add them, or give --data the prompts that it was made from."
            )

    def rewrite(self, text: str, key: Key) -> str:
        """A prompt that was cut to fit the model gets its whole rewrite, so that no leak is cut off."""
        if not (wanted := _plain(text)):
            return text
        place = bisect_left(self.originals, wanted)
        for original in self.originals[place : place + 1]:
            if original == wanted or (len(wanted) >= SHORTEST_CUT and original.startswith(wanted)):
                return self.pairs[original]
        raise NotApplicable("It needs a text that the file of pairs lacks, and a file cannot run on new text.")

    def flags(self, prompts: Sequence[str]) -> list[Flag]:
        message = (
            "No attack could run this sanitizer, so a cipher passes for hidden. To rule that out, attack it through "
            "`command` or `http`."
        )
        return [Flag("no-new-text", message)] if prompts else []

    def _rows(self) -> Rows:
        if (read := _READERS.get(self.file.suffix.lower())) is None:
            raise InputError(f"{self.file}: a file of pairs ends in one of {', '.join(_READERS)}.")
        try:
            return read(self.file, self.file.expanduser().read_bytes().decode(self.encoding))
        except OSError as error:
            raise InputError(f"{self.file} cannot be read: {error.strerror}.") from None
        except (UnicodeError, LookupError):
            raise InputError(f"{self.file} is not text in {self.encoding}. Name its encoding with encoding=.") from None

    def _column(self, row: dict[str, Any], option: str) -> str | None:
        if given := getattr(self, option):
            return given if given in row else None
        names = {name.strip().lower(): name for name in row}
        return next((names[name] for name in _USUAL[option] if name in names), None)

    def _field(self, row: Any, option: str, place: str) -> str:
        if not isinstance(row, dict):
            raise InputError(f"{place} is no JSON object.")
        if (column := self._column(row, option)) is None:
            names = ", ".join(filter(str.isidentifier, row))  # with no header, the others are prompts
            raise InputError(
                f"{place} has no column '{getattr(self, option) or option}'. Name it with {option}=."
                + f" It has: {names}." * bool(names)
            )
        if not isinstance(row[column], str):
            raise InputError(f"{place}: '{column}' holds no text.")
        return str(row[column])
