"""The flags of all tables, gathered by name."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from .flags import CONTROL_RECOVERY, FEW_PROMPTS, GAP, SAME_LENGTH, UNTOUCHED
from .table import Table

MARK = "! "
MEANINGS = {
    "control": f"The attack recovers under {CONTROL_RECOVERY:.0%} with no defense, so its low rates prove little.",
    "beats-knn": f"Another attack leaks over {100 * GAP:.0f} points more than knn, so knn alone flatters the defense.",
    "ignores-key": "The defense sent the same under two keys, so anyone who has it can tabulate it.",
    "lengths": f"At least {SAME_LENGTH:.0%} of the vectors keep their token's length, which the norm attack reads.",
    "untouched": f"Over {UNTOUCHED:.0%} of the content tokens reach the server unchanged.",
    "moved": f"Leaked is over {100 * GAP:.0f} points above Content, so the token rates flatter the defense.",
    "overlap": "Some evaluated prompts are in the defense's training text.",
    "missed-target": "The encryptor missed its own training targets.",
    "no-openings": "The encryptor was trained with no public text before the prompt, and may fail behind any.",
    "reads-ahead": "The defense reads the text that the model must predict, and can give it away.",
    "fewer-attacks": "The defense faced fewer or weaker attacks than others in its ranking.",
    "other-samples": "Numbers in one column rest on different samples, so they compare only roughly.",
    "versions": "The records hold more than one version of a defense.",
    "few-prompts": f"A table rests on under {FEW_PROMPTS} distinct samples.",
}
_NOTE = re.compile(r"(?P<subjects>.*?) ?\[(?P<name>[^\[\]\s]+)\]: (?P<message>.*)", re.DOTALL)


@dataclass
class Gathered:
    name: str
    anchor: str
    messages: dict[str, list[str]] = field(default_factory=dict)
    """Each with the defenses that it is about."""
    tables: dict[int, list[str]] = field(default_factory=dict)
    """The place of each table that has the flag, with the defenses that have it there, or else its message."""

    @property
    def meaning(self) -> str:
        """Empty for a plug-in's own flag, whose message has to speak for itself."""
        return MEANINGS.get(self.name, "")


def gather_flags(tables: Sequence[Table]) -> list[Gathered]:
    found: dict[str, Gathered] = {}
    for place, table in enumerate(tables):
        for note in (note.removeprefix(MARK) for note in table.notes if note.startswith(MARK)):
            parts = _NOTE.fullmatch(note)
            subjects, name, message = parts.groups() if parts else ("", "warning", note)
            flag = found.setdefault(name, Gathered(name, f"flag-{len(found) + 1}"))
            names = subjects.split(", ") if subjects else []
            flag.messages[message] = list(dict.fromkeys(flag.messages.get(message, []) + names))
            flag.tables[place] = list(dict.fromkeys(flag.tables.get(place, []) + (names or [message])))
    return list(found.values())
