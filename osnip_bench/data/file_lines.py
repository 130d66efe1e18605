"""Formats with one prompt on each line: plain text and JSON Lines."""

import json
from collections.abc import Iterator
from typing import Any

from osnip_bench.data.file_columns import folded, prompt_column, prompt_columns, secrets_column
from osnip_bench.data.file_records import PromptFile, Record
from osnip_bench.errors import InputError


def text_records(file: PromptFile) -> Iterator[Record]:
    if file.column is not None:
        raise InputError(f"{file.path} is plain text and has no columns. Drop --column, or rename it to .csv or .tsv.")
    for number, line in _lines(file):
        yield Record(number, line.rstrip())


def json_lines_records(file: PromptFile) -> Iterator[Record]:
    # The first object settles the field, so that the prompts of one file never come from different fields.
    column = file.column
    for number, line in _lines(file):
        try:
            if line.lstrip().startswith("[") or line.strip() == "{":
                raise InputError("a JSON list or indented JSON. Write one whole string or object on each line.")
            value = parse_json(line)
            if isinstance(value, dict):
                names, values = list(value), list(value.values())
                if column is not None and file.column is None and not prompt_columns(names, column):
                    raise InputError(f"no field {folded(column)!r}, as in the lines above. Add it, or remove the line.")
                text, secrets = prompt_column(names, column), secrets_column(names)
                column = names[text]
                yield Record(number, values[text], None if secrets is None else values[secrets])
            elif not isinstance(value, str):
                raise InputError(f"a JSON {type(value).__name__}. Write one string or one object on each line.")
            elif file.column is not None:
                raise InputError(f"a string, which has no field '{file.column}'. Drop --column, or write an object.")
            else:
                yield Record(number, value)
        except InputError as error:
            raise file.error(number, str(error)) from None


def parse_json(source: str) -> object:
    """One JSON value. The error gives a position, and never the text."""
    try:
        return json.loads(source, object_pairs_hook=_without_repeats)
    except InputError:
        raise
    except json.JSONDecodeError as error:
        raise InputError(
            f"not valid JSON ({error.msg.removesuffix(' at')} at character {error.pos + 1}). "
            "Write one whole value, with strings in double quotes."
        ) from None
    except (RecursionError, ValueError):
        raise InputError("the JSON is nested too deeply, or has a number too long to read. Simplify it.") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        raise InputError("a JSON object has the same field twice. Keep one of them.")
    return fields


def _lines(file: PromptFile) -> Iterator[tuple[int, str]]:
    # Not `splitlines`, which also breaks at U+2028 and form feeds. Files joined by `cat` keep their byte-order marks.
    for number, line in enumerate(file.text().replace("\n\ufeff", "\n").split("\n"), start=1):
        if line.strip():
            yield number, line
