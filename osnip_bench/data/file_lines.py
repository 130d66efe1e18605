"""Formats with one prompt on each line: plain text and JSON Lines."""

from collections.abc import Iterator

from osnip_bench.data import file_limits
from osnip_bench.data.file_chats import spells_chat
from osnip_bench.data.file_objects import object_records
from osnip_bench.data.file_records import PromptFile, Record, at
from osnip_bench.data.file_values import parse_json
from osnip_bench._internal.errors import InputError


def text_records(file: PromptFile) -> Iterator[Record]:
    if file.column is not None:
        raise InputError(f"{file.path} is plain text and has no columns. Drop --column, or rename it to .csv or .tsv.")
    for number, line in _lines(file, file.text()):
        yield Record(file.place(number), line.rstrip(), literal=True)


def json_lines_records(file: PromptFile) -> Iterator[Record]:
    return object_records(file, json_lines(file, file.text()))


def json_lines(file: PromptFile, text: str) -> Iterator[tuple[int, object]]:
    for number, line in _lines(file, text):
        with at(file.place(number)):
            if (line.lstrip().startswith("[") and not spells_chat(line)) or line.strip() == "{":
                raise InputError("a JSON list or indented JSON. Name the file .json, or write one value on each line.")
            value = parse_json(line)
        yield number, value


def _lines(file: PromptFile, text: str) -> Iterator[tuple[int, str]]:
    file_limits.require_within(file.path, rows=text.count("\n"))
    # Not `splitlines`, which also breaks at U+2028 and form feeds. Files joined by `cat` keep their byte-order marks.
    for number, line in enumerate(text.replace("\n\ufeff", "\n").split("\n"), start=1):
        if line.strip():
            yield number, line
