"""The options of `--attack auto`. It is no plug-in, since choosing among attacks needs their scores."""

from typing import Literal

from pydantic import PositiveInt

from ..options import Options


class Auto(Options):
    access: Literal["table", "weights", "defense"] = "defense"
    """The most that the attacker has: the embedding table, the model's weights, or the defense without the key."""
    prompts: PositiveInt = 16
    """How many prompts each attack is tried on."""
    budget: PositiveInt = 30_000
    """The work for each winner, in searches of the table. One search is what knn spends on one token."""
