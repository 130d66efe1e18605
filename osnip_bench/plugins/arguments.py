"""The argument `NAME[:option=value,...]`, where NAME may be `path/to/file.py:Class`."""

import itertools
import re
from collections.abc import Mapping
from dataclasses import dataclass

from ..errors import InputError

_FILE = r"(?:(?!:[\w\s-]+=).)+?\.py"  # an option's value may end in .py too, so a file's name holds no option
_NAME = re.compile(rf"(?P<name>{_FILE}(?::\w+)?(?=:|$)|[^:]+)(?::(?P<options>.*))?", re.DOTALL)
_NUMBER = r"-?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_SWEEP = re.compile(rf"{_NUMBER}(?:\+{_NUMBER})+")


@dataclass(frozen=True)
class Choice:
    """A plug-in's name with one value for each option given."""

    name: str
    options: dict[str, str]


def parse(argument: str) -> list[Choice]:
    """One choice for each combination of swept values: `a=1+2` sweeps, and `+` in anything but numbers is text."""
    match = _NAME.fullmatch(argument.strip())
    if not match:
        raise InputError(f"'{argument}' names no plug-in. Write NAME or NAME:option=value,option=value.")
    values: dict[str, list[str]] = {}
    for item in match["options"].split(",") if match["options"] else []:
        option, equals, value = (part.strip() for part in item.partition("="))
        option = option.replace("-", "_")
        if not (option and equals and value):
            raise InputError(f"In '{argument}', '{item}' is not option=value. To sweep numbers, join them with +.")
        if option in values:
            raise InputError(f"In '{argument}', '{option}' is given twice. To sweep numbers, join them with +.")
        values[option] = re.findall(_NUMBER, value) if _SWEEP.fullmatch(value) else [value]
    return [Choice(match["name"], dict(zip(values, row, strict=True))) for row in itertools.product(*values.values())]


def unparse(name: str, options: Mapping[str, object]) -> str:
    """The argument that gives these options."""
    return name + (":" if options else "") + ",".join(f"{option}={_show(value)}" for option, value in options.items())


def _show(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)
