"""The assessments of the two defenses, or sweeps, that a comparison names."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from .._internal.errors import InputError, suggest
from .._internal.settings import DEFAULT_OUT
from ..assessment.assess import Assessment, assess
from ..assessment.naming import argument, sweeps
from ..assessment.selection import current, under_models
from ..records.schema import Record
from ..records.store import read_record
from .results import load_folders

Source = str | Path | Record | Sequence[Record]


@dataclass(frozen=True)
class Side:
    """A side is A or B: one setting of a defense, a sweep, or a sweep with the setting that bears its name."""

    name: str
    setting: str | None
    """The label of the one setting that was named, if one was."""
    sweep: list[str]
    """The labels of the settings on its curve. A lone setting is a curve of one point."""
    left_out: list[str]
    """The settings that also fit the name, but differ in a second option."""
    records: list[Record]
    """Those of all defenses at its source, as the doubts about one rest on the controls too."""
    assessments: list[Assessment]

    @property
    def setting_name(self) -> str:
        """Return what to call the one setting. The name of a sweep would not say which it is."""
        return self.setting if self.setting and len(self.sweep) > 1 else self.name

    def assessed(self, labels: Sequence[str | None]) -> list[Assessment]:
        """Return the assessments of those settings, under all conditions."""
        return [assessment for assessment in self.assessments if assessment.defense in labels]


def sides(a: Source, b: Source, records: Source | None) -> tuple[Side, Side]:
    """Find the two sides. A name is looked up in `records`, and any other source holds one defense's records."""
    names = [source for source in (a, b) if isinstance(source, str) and not _is_path(source)]
    if records is None and (names or (DEFAULT_OUT.is_dir() and any(map(_is_bare, (a, b))))):
        records = DEFAULT_OUT
    pool = [] if records is None else _loaded(records)
    known, assessments = names + _labels(pool), assess(pool)
    first, second = (
        _named(source, pool, assessments) if isinstance(source, str) and source in known else _only(source)
        for source in (a, b)
    )
    first, second = _beside(first, second), _beside(second, first)
    if _overlap(first, second):  # `gaussian` beside `gaussian:scale=2` means its default setting
        first, second = (
            replace(side, name=side.setting, sweep=[side.setting]) if side.setting else side for side in (first, second)
        )
    if shared := _overlap(first, second):
        raise InputError(f"A and B are the same records, of {shared[0].labels.defense}. Name two defenses.")
    if first.name != second.name:
        return first, second
    first, second = (
        replace(side, name=f"{side.name} ({source if isinstance(source, str | Path) else letter})")
        for side, source, letter in ((first, a, "A"), (second, b, "B"))
    )
    return first, second


def _beside(side: Side, other: Side) -> Side:
    """Records of a run without a model hold under the other side's."""
    if all(record.has_model for record in side.records):
        return side
    records = under_models(side.records, other.records)
    return replace(side, records=records, assessments=assess(records))


def _overlap(first: Side, second: Side) -> list[Record]:
    """Return the records of the side that the other one holds in full."""
    fewer, more = sorted(
        ([record for record in side.records if record.labels.defense in side.sweep] for side in (first, second)),
        key=len,
    )
    return fewer if all(record in more for record in fewer) else []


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


def _only(source: Source) -> Side:
    """The controls that every run adds do not count, unless they are all there is."""
    records = _loaded(source)
    defended = [record for record in records if record.labels.role not in ("control", "floor")]
    defended = defended or [record for record in records if not record.is_control] or records
    if len(labels := _labels(defended)) == 1:
        return Side(labels[0], labels[0], labels, [], records, assess(records))
    if labels and len(sweep := _sweep(defended)) == len(labels):
        return Side(defended[0].spec.defense.name, None, sweep, [], records, assess(records))
    where = f"in {source}" if isinstance(source, str | Path) else "given as one side"
    raise InputError(
        f"The records {where} are of {len(labels)} defenses, not of one ({', '.join(labels) or 'empty'}). "
        "Name two defenses, and then the folders: osnip-bench compare A B DIR"
    )


def _named(name: str, pool: list[Record], assessments: list[Assessment]) -> Side:
    labels = _labels(pool)
    exact = [name] if name in labels else _labels([record for record in pool if argument(record) == name])
    fitting = [] if name in labels else [record for record in pool if _answers_to(record, name)]
    if not (found := exact or _labels(fitting)):
        raise InputError(f"No record is of the defense '{name}'. {suggest(name, labels)}")
    setting, sweep = found[0] if len(found) == 1 else None, _sweep(fitting)
    if sweep and (setting is None or setting in sweep):
        left_out = [label for label in _labels(fitting) if label not in sweep]
        return Side(name, setting, sweep, left_out, pool, assessments)
    if setting is None:
        raise InputError(
            f"'{name}' fits {len(found)} settings, which are no sweep of one number. Name one of: {'  '.join(found)}"
        )
    return Side(setting, setting, found, [], pool, assessments)


def _sweep(records: Sequence[Record]) -> list[str]:
    """Of the sweeps among them, the one that leaves most other options at their defaults, and then the longest."""
    settings = {record.labels.defense: record.spec.defense for record in records}
    lines = sorted(sweeps(settings), key=lambda line: len({*settings[line[1][0]].chosen} - {line[0]}))
    return lines[0][1] if lines else []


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
