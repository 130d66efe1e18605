"""Run the function that `--reader FILE.py:NAME` names, from a row to its prompts."""

import runpy
import traceback
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from pathlib import Path

from ..._internal.errors import InputError
from ..prompts import Prompt
from .chats import chat_in
from .mark_fields import has_marks
from .source import PromptFile, Row


def reader_hint(condition: str = '"FIELD" in row', result: str = '{"text": row["FIELD"], "secrets": []}') -> str:
    """Return the end of an error: the lines that would read the file."""
    lines = f"def prompts(row):\n    if {condition}:\n        yield {result}"
    return f"Or save this as reader.py, and pass --reader reader.py:prompts\n{lines}"


def through_reader(reader: str, file: PromptFile, rows: Iterable[Row]) -> Iterator[Row]:
    """Yield what the user's function makes of each row. Its errors are told by type and line, and never in words."""
    name, _, function_name = reader.rpartition(":")
    if not (path := Path(name).expanduser()).is_file():
        raise InputError(f"--reader {reader} names no file. Write FILE.py:NAME, with the name of a function in it.")
    try:
        function = runpy.run_path(str(path)).get(function_name)
    except (Exception, SystemExit) as error:
        raise InputError(f"--reader: {_fault(error, path)}. Run the file with Python to see why.") from None
    if not callable(function):
        raise InputError(f"--reader: {path} has no function '{function_name}'. Define it, or name another.")
    for row in rows:
        is_marked = has_marks(row.value)
        try:
            result = function(row.value)
            items = [result] if isinstance(result, str | dict | Prompt) or chat_in(result) else list(result or ())
        except (Exception, SystemExit) as error:
            raise InputError(f"{row.place}: {_fault(error, path)}. Correct the function for this row.") from None
        items = [asdict(item) if isinstance(item, Prompt) else item for item in items]
        if is_marked and items and all(isinstance(item, str) for item in items):
            remedy = 'Yield {"text": ..., "secrets": [...]} in place of the text.'
            file.doubt("unread-marks", row.place, "Rows whose marks --reader leaves out", remedy)
        yield from (Row(row.place, item, row.value) for item in items)


def _fault(error: BaseException, path: Path) -> str:
    lines = [line for frame, line in traceback.walk_tb(error.__traceback__) if frame.f_code.co_filename == str(path)]
    return f"{path}{f', line {lines[-1]},' if lines else ''} raised {type(error).__name__}"
