"""A prompt, and the secrets marked in it."""

import re
from dataclasses import dataclass, field

from .conversations import Conversation


@dataclass(frozen=True, order=True)
class Secret:
    """Marks the characters `text[start:end]` of a prompt as a secret of some type."""

    start: int
    end: int
    type: str = "secret"


@dataclass(frozen=True)
class Prompt:
    """Holds one text that a user would send, with its secrets. In a mix, `source` names the text's corpus."""

    text: str
    secrets: tuple[Secret, ...] = ()
    source: str = ""
    id: str | None = None
    """The user's own, from `--id-column`."""
    place: str | None = field(default=None, compare=False)
    """Where it stands in its file, such as "line 17" or "row 3, turn 2"."""
    unplaced: tuple[tuple[str, str], ...] = ()
    """The value and the type of each mark that was listed for the row, but has no place in this prompt."""
    fields: dict[str, str] | None = field(default=None, compare=False)
    """Its value in the column that `--by` names, as {column: value}."""
    facts: tuple[str, ...] = ()
    """Secrets with no span: sentences that the writer would not want known."""
    conversation: Conversation | None = None
    """The conversation that it is a text of, unless it is a plain prompt."""
    part: int = 0
    """Its index in `conversation.parts`."""

    @property
    def position(self) -> str:
        """Name its position in its conversation. A plain prompt is the user's."""
        return self.conversation.parts[self.part].position if self.conversation else "user"


def at_position(position: str) -> str:
    """Name a position in the breakdown of a rate, where it stands beside the types. No type holds an @."""
    return f"@{position}"


def position_in(entry: str) -> str | None:
    """Return the position that an entry of a breakdown names, or None for a type."""
    return entry[1:] if entry.startswith("@") else None


def type_key(kind: str) -> str:
    """Give the form in which types are compared: without letter case or outer spaces."""
    return kind.strip().casefold()


def is_unicode(text: str) -> bool:
    """Tell whether a string is free of lone surrogates, which JSON can spell and no tokenizer accepts."""
    return re.search("[\ud800-\udfff]", text) is None
