"""Parse JSON, whether a file, a line or a table's cell holds it. Errors give a position, and never the text."""

import ast
import json
from contextlib import suppress
from typing import Any

from osnip_bench.data import file_limits
from osnip_bench._internal.errors import InputError


class NotJsonError(InputError):
    """The syntax is wrong on `line`."""

    line = 1


def parse_json(source: str) -> Any:
    too_deep = f"the JSON is nested too deeply, past the limit of {file_limits.NESTING} levels. Flatten it."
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
    if _depth(value) > file_limits.NESTING:
        raise InputError(too_deep)
    return value


def parse_cell(source: str) -> Any:
    """JSON, or the Python literal that pandas writes for a list or a dict."""
    try:
        return parse_json(source)
    except NotJsonError:
        if source.lstrip().startswith(("[", "{")) and len(source) <= file_limits.PROMPT_CHARACTERS:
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
