"""The records of the two defenses that a comparison names."""

import json
from collections.abc import Sequence
from pathlib import Path

from .._internal.errors import InputError, suggest
from ..assessment.naming import argument
from ..assessment.selection import current
from ..records.schema import CONTROL, FLOOR, Record
from ..records.store import read_record
from .results import load_folders

Source = str | Path | Record | Sequence[Record]
DEFAULT_FOLDER = Path("results/runs")


def sides(a: Source, b: Source, records: Source | None) -> tuple[list[Record], list[Record]]:
    """A name is looked up in `records`. Anything else holds the records of one defense itself."""
    names = [each for each in (a, b) if isinstance(each, str) and not _is_path(each)]
    if records is None and (names or (DEFAULT_FOLDER.is_dir() and any(_is_bare(each) for each in (a, b)))):
        records = DEFAULT_FOLDER
    pool = [] if records is None else _loaded(records)
    labels = {record.labels.defense for record in pool}
    first, second = (
        _named(each, pool) if isinstance(each, str) and (each in names or each in labels) else _only(each)
        for each in (a, b)
    )
    if first == second:
        raise InputError(f"A and B are the same records, of {first[0].labels.defense}. Name two defenses.")
    return first, second


def _is_path(text: str) -> bool:
    try:
        return bool(text) and (Path(text).is_dir() or (text.endswith(".json") and "=" not in text))
    except OSError:
        return False


def _is_bare(source: Source) -> bool:
    """It may be a label as well as a folder."""
    return isinstance(source, str) and Path(source).name == source and not source.endswith(".json")


def _loaded(source: Source) -> list[Record]:
    if isinstance(source, str | Path):
        path = Path(source)
        if path.suffix == ".json" and not path.exists():
            raise InputError(f"There is no file {path}.")
        return current([read_record(path)] if path.is_file() else load_folders([path]))[0]
    return current([source] if isinstance(source, Record) else source)[0]


def _only(source: Source) -> list[Record]:
    """The controls that every run adds do not count, unless they are all there is."""
    records = _loaded(source)
    own = [record for record in records if record.spec.defense.name not in (CONTROL, FLOOR)]
    own = own or [record for record in records if not record.is_control] or records
    if len(labels := _labels(own)) != 1:
        where = f"in {source}" if isinstance(source, str | Path) else "given as one side"
        raise InputError(
            f"The records {where} are of {len(labels)} defenses, not of one ({', '.join(labels) or 'empty'}). "
            "Name two defenses, and then the folders: osnip-bench compare A B DIR"
        )
    return own


def _named(name: str, pool: Sequence[Record]) -> list[Record]:
    labels = _labels(pool)
    found = [name] if name in labels else _labels([record for record in pool if argument(record) == name])
    found = found or _labels([record for record in pool if _answers_to(record, name)])
    if not found:
        raise InputError(f"No record is of the defense '{name}'. {suggest(name, labels)}")
    if len(found) > 1:
        raise InputError(f"'{name}' fits {len(found)} settings. Name one of: {'  '.join(found)}")
    return [record for record in pool if record.labels.defense == found[0]]


def _labels(records: Sequence[Record]) -> list[str]:
    return list(dict.fromkeys(record.labels.defense for record in records))


def _answers_to(record: Record, given: str) -> bool:
    """Whether `given`, as `--defense` takes it, names this defense and some of its options. Nothing is loaded."""
    from ..registry.arguments import parse

    choices, defense = parse(given), record.spec.defense
    return any(
        defense.name in (choice.name, choice.name.rpartition(":")[2])
        and all(
            name in defense.options and _same(value, defense.options[name]) for name, value in choice.options.items()
        )
        for choice in choices
    )


def _same(given: object, stored: object) -> bool:
    try:
        return given == stored or json.loads(str(given).lower()) == stored
    except ValueError:
        return False
