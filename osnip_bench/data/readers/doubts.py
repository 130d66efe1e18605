"""Collect what the readers did not read, as the flags that block a pass."""

from collections import Counter
from typing import Literal

from ..._internal.flag import Flag

Name = Literal["unread-marks", "absent-marks", "unread-text", "joined-rows", "mixed-roles"]
NAMES: tuple[Name, ...] = ("unread-marks", "absent-marks", "unread-text", "joined-rows", "mixed-roles")
_CAUSES_SHOWN = 4


class Doubts:
    """Each cause of doubt in one file, with its count and its first place. No text given here may quote the data."""

    def __init__(self) -> None:
        self._counts: Counter[tuple[Name, str, str]] = Counter()
        self._places: dict[tuple[Name, str, str], str] = {}

    def add(self, name: Name, place: str, cause: str, remedy: str, count: int = 1) -> None:
        """Count a cause, which is a plural such as "Rows with an image". `place` may begin with the file's path."""
        if count:
            self._counts[name, cause, remedy] += count
            self._places.setdefault((name, cause, remedy), place.rpartition(", ")[2])

    def flags(self) -> list[Flag]:
        """Return one flag for each name that has a cause."""
        sentences: dict[Name, list[str]] = {}
        for (name, cause, remedy), place in self._places.items():
            count = self._counts[name, cause, remedy]
            sentences.setdefault(name, []).append(f"{cause}: {count:,} (first: {place}). {remedy}")
        for causes in sentences.values():
            if hidden := causes[_CAUSES_SHOWN:]:
                causes[_CAUSES_SHOWN:] = [f"Further causes: {len(hidden):,}."]
        return [Flag(name, " ".join(sentences[name])) for name in NAMES if name in sentences]
