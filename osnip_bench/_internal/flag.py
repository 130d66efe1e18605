"""A reason why a result may mislead."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Flag:
    """`name` is stable, for programs. `message` is a sentence for the reader of the table."""

    name: str
    message: str
