"""Read a user's prompt file. A format is a function in `READERS` that turns the file into records."""

from collections.abc import Callable, Iterable
from pathlib import Path

from osnip_bench.data.file_lines import json_lines_records, text_records
from osnip_bench.data.file_records import PromptFile, Record, is_unicode
from osnip_bench.data.file_secrets import marked_secrets
from osnip_bench.data.file_tables import csv_records, tsv_records
from osnip_bench.data.prompts import Prompt
from osnip_bench.errors import InputError, suggest

READERS: dict[str, Callable[[PromptFile], Iterable[Record]]] = {
    ".txt": text_records,
    ".text": text_records,
    ".jsonl": json_lines_records,
    ".ndjson": json_lines_records,
    ".csv": csv_records,
    ".tsv": tsv_records,
    ".tab": tsv_records,
}


def read_prompts(path: Path, column: str | None = None, encoding: str | None = None) -> list[Prompt]:
    """The prompts of a file, in order, with their marked secrets. The suffix gives the format.

    `column` names the column or field that holds the text. `encoding` applies to a file with no byte-order mark.
    """
    file = _load(path, column, encoding)
    prompts = [_prompt(file, record) for record in READERS[path.suffix.lower()](file)]
    if not prompts:
        raise InputError(f"{path} holds no prompts. Give --data a file with at least one.")
    return prompts


def _load(path: Path, column: str | None, encoding: str | None) -> PromptFile:
    try:
        if path.is_dir():
            raise InputError(f"{path} is a folder. Give --data one of the prompt files in it.")
        with path.open("rb") as stream:
            if path.suffix.lower() not in READERS:
                raise InputError(f"{path}: unknown suffix '{path.suffix}'. {suggest(path.suffix, READERS)}")
            content = stream.read()
    except FileNotFoundError:
        raise InputError(f"{path} does not exist. Check the path given to --data.") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check the path given to --data.") from None
    if content.startswith(b"version https://git-lfs.github.com/spec/"):
        raise InputError(f"{path} is a Git LFS pointer, not the data. Run `git lfs pull` in its repository.")
    return PromptFile(path, content, column, encoding)


def _prompt(file: PromptFile, record: Record) -> Prompt:
    text = record.text
    if text is None or (isinstance(text, str) and not text.strip()):
        raise file.error(record.line, "the prompt is empty or missing. Fill it in, or remove the row.")
    if not isinstance(text, str):
        raise file.error(
            record.line,
            f"the prompt is of type {type(text).__name__}, not text. Quote it, or pick another field with --column.",
        )
    if not is_unicode(text):
        raise file.error(
            record.line, "the prompt holds a lone surrogate (\\ud800 to \\udfff), often half of an emoji. Remove it."
        )
    try:
        return Prompt(text, marked_secrets(text, record.secrets))
    except InputError as error:
        raise file.error(record.line, str(error)) from None
