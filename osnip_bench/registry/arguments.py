"""The argument `NAME[:option=value,...]`, where NAME may be `path/to/file.py:Class`."""

import itertools
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import PositiveInt

from .._internal.errors import InputError
from .._internal.options import Options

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
    """Return a choice for each combination of swept values: `a=1+2` sweeps, and `+` outside numbers is text."""
    match = _NAME.fullmatch(argument.strip())
    if not match:
        raise InputError(
            f"'{argument.partition('=')[0]}' names no plug-in. Write NAME or NAME:option=value,option=value."
        )
    values: dict[str, list[str]] = {}
    for item in items(match["options"]) if match["options"] else []:
        option, equals, value = (part.strip() for part in item.replace(",,", ",").partition("="))
        option = option.replace("-", "_")
        if not (option.isidentifier() and equals and value):
            # No value is quoted, nor what may be the rest of one: it could be a credential.
            what = f"what follows '{[*values][-1]}'" if values else "the first option"
            raise InputError(
                f"In '{match['name']}', {what} is not option=value. To sweep numbers, join them with +. "
                "Write a comma within a value twice."
            )
        if option in values:
            raise InputError(f"In '{match['name']}', '{option}' is given twice. To sweep numbers, join them with +.")
        values[option] = re.findall(_NUMBER, value) if _SWEEP.fullmatch(value) else [value]
    return [Choice(match["name"], dict(zip(values, row, strict=True))) for row in itertools.product(*values.values())]


def items(options: str) -> list[str]:
    """Return each option=value as it is written. Two commas stand for one within a value, and end no item."""
    return [item.replace("\0", ",,") for item in options.replace(",,", "\0").split(",")]


def unparse(name: str, options: Mapping[str, object]) -> str:
    """Return the argument that gives these options."""
    return name + (":" if options else "") + ",".join(f"{option}={_show(value)}" for option, value in options.items())


def _show(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str):
        return value.replace(",", ",,")
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


LEAST, CONFIRMING = 100, 32
"""The default of `least`, and the prompts for an attack that has broken the defense in its trial."""


class Auto(Options):
    access: Literal["table", "weights", "defense"] = "defense"
    """The most that the attacker has: the embedding table, the model's weights, or the defense without the key."""
    prompts: PositiveInt = 16
    """How many prompts each attack is tried on."""
    budget: PositiveInt = 30_000
    """The work for the winner, in searches of the table. One search is what knn spends on one token."""
    least: PositiveInt | None = None
    """The winner runs on this many prompts, whatever the budget (default: 100, or 32 for a broken defense)."""
    thorough: bool = False
    """Gather what a limit needs: the best attack at each rate on all the prompts, and the swap test."""


def is_auto(attack: Any) -> bool:
    return isinstance(attack, str) and attack.strip().partition(":")[0] == "auto"


def thorough(attack: Any) -> Any:
    """Return the argument of `auto` as a limit needs it, with no option that weakens it. Other attacks stay."""
    if not is_auto(attack):
        return attack
    prompts = max(options.prompts for options in [Auto(), *auto_options(attack)])
    return unparse("auto", Auto(prompts=prompts, thorough=True).changed_options())


def auto_options(argument: str) -> list[Auto]:
    try:
        return [Auto(**dict[str, Any](choice.options)) for choice in parse(argument)]
    except InputError as error:
        raise InputError(f"The attack 'auto': {error}") from None
