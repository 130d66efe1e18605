"""A prompt, and the secrets marked in it."""

import re
from dataclasses import dataclass, field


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


def type_key(kind: str) -> str:
    """Give the form in which types are compared: without letter case or outer spaces."""
    return kind.strip().casefold()


def is_unicode(text: str) -> bool:
    """Tell whether a string is free of lone surrogates, which JSON can spell and no tokenizer accepts."""
    return re.search("[\ud800-\udfff]", text) is None
