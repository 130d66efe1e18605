"""The records for a new baseline, with portable paths: from a run, or from a folder."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .._internal.errors import InputError
from ..registry import loading
from ..registry.arguments import parse
from ..records.schema import Record
from ..report.results import load_records
from ..api import run
from ..runner.plan import listed
from .._internal.settings import READING_OPTIONS
from .baseline import is_timed
from .paths import file_fields, plugins_of, portable
from .rerun import build_plugin
from .verdict import title


def from_run(
    defense: Any,
    attack: Any,
    benchmark: Any,
    suite: str | Path | None,
    model: Any,
    folder: Path,
    progress: bool,
    settings: dict[str, Any],
) -> list[Record]:
    """In float32 unless told otherwise: `auto` would pick another precision on the next machine."""
    arguments: dict[str, Any] = {"dtype": "float32"} | settings | {"out": None, "progress": progress}
    arguments |= {name: value for name, value in (("suite", suite), ("model", model)) if value}
    return _prepared(run(defense, attack, benchmark, **arguments), folder)


def from_folder(source: Path, defenses: Any, folder: Path) -> list[Record]:
    """With `defenses`, only their cells and the controls of those."""
    records: list[Record] = load_records(source)
    if not records:
        raise InputError(f"{source} holds no records. Make some with `osnip-bench run --out {source}`.")
    if defenses:
        kept = [record for argument in listed(defenses) for record in _of_defense(records, argument, source)]
        tasks = [_task(record) for record in kept]
        records = kept + [record for record in records if record.is_control and _task(record) in tasks]
    return _prepared(records, folder)


def _of_defense(records: Sequence[Record], argument: str, source: Path) -> list[Record]:
    """A bare name takes all its settings."""
    found = []
    for choice in parse(argument):
        defense = loading.build("defense", choice.name, choice.options)
        wanted = {name: defense.options()[name] for name in choice.options}
        found += [
            record
            for record in records
            if Path(record.spec.defense.name).absolute() == Path(loading.name_of(defense)).absolute()
            and wanted.items() <= record.spec.defense.options.items()
        ]
    if not found:
        known = ", ".join(sorted({record.labels.defense for record in records}))
        raise InputError(f"{source} has no record of the defense '{argument}'. It has: {known}.")
    return found


def _task(record: Record) -> tuple[Any, ...]:
    return record.spec.model, record.spec.attack, record.spec.benchmark, record.spec.data, record.spec.seed


def _prepared(records: Sequence[Record], folder: Path) -> list[Record]:
    """Refuses a cell that a check could not run, such as one of a class that no name leads to."""
    prepared = []
    for record in records:
        moved = portable(record, folder)
        try:
            for field in file_fields(record):
                if not Path(record.spec.data[field]).expanduser().exists():
                    raise InputError(f"There is no file {record.spec.data[field]}. Work from the run's directory.")
            for role in [] if is_timed(record) else plugins_of(record):
                build_plugin(moved, role, folder)
        except InputError as error:
            raise InputError(f"A check could not run {title(record)} again. {error}") from None
        if record.spec.benchmark and file_fields(record):
            # A benchmark's record of an earlier release does not say how its file was read. Its attacks do.
            attacked = (other.spec.data for other in records if other.spec.attack)
            known = next((data for data in attacked if data["name"] == record.spec.data["name"]), {})
            moved.spec.data = {name: known[name] for name in READING_OPTIONS if known.get(name)} | moved.spec.data
        prepared.append(moved)
    return prepared
