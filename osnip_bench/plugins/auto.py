"""The options of `--attack auto`. It is no plug-in, since choosing among attacks needs their scores."""

from typing import Any, Literal

from pydantic import PositiveInt

from ..errors import InputError
from ..options import Options
from .arguments import parse


class Auto(Options):
    access: Literal["table", "weights", "defense"] = "defense"
    """The most that the attacker has: the embedding table, the model's weights, or the defense without the key."""
    prompts: PositiveInt = 16
    """How many prompts each attack is tried on."""
    budget: PositiveInt = 30_000
    """The work for each winner, in searches of the table. One search is what knn spends on one token."""


def is_auto(attack: Any) -> bool:
    return isinstance(attack, str) and attack.strip().partition(":")[0] == "auto"


def auto_options(argument: str) -> list[Auto]:
    try:
        return [Auto(**dict[str, Any](choice.options)) for choice in parse(argument)]
    except InputError as error:
        raise InputError(f"The attack 'auto': {error}") from None
