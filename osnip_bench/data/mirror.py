"""What a mirror holds, and adding to it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from .._internal.errors import InputError
from .hub import Split


@dataclass(frozen=True)
class Holding:
    """A split in a mirror. One whose official size is unknown counts as complete."""

    state: Literal["complete", "partial", "missing", "damaged"]
    rows: int = 0


def holding(split: Split, data_dir: Path) -> Holding:
    if not split.mirror_path(data_dir).is_file():
        return Holding("missing")
    try:
        return _of_size(split, split.count(data_dir))
    except InputError:
        return Holding("damaged")


def add(split: Split, target: Path, source: Path | None) -> tuple[Holding, bool]:
    """Copy a split from the mirror `source` or the Hub, if that adds rows. Returns the result, and whether it wrote."""
    before = holding(split, target)
    if before.state == "complete":
        return before, False
    rows = split.read(source)
    if len(rows) <= before.rows:
        return before, False
    split.write(target, rows)
    return _of_size(split, len(rows)), True


def _of_size(split: Split, rows: int) -> Holding:
    return Holding("partial" if split.shortfall(rows) else "complete", rows)
