"""`update_baseline`: write or refresh a baseline, with as small a diff as the results allow."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .._internal.errors import InputError, PluginError
from .._internal.printable import counted, printable
from .._internal.settings import FILE_OPTIONS, READING_OPTIONS
from .._internal.storage import require_writable
from ..api import run
from ..records.schema import Record
from ..registry import loading
from ..registry.arguments import parse
from ..report.results import load_records
from ..runner.plan import listed
from .baseline import Baseline, gated_metrics, is_timed, read_baseline, trimmed, write_baseline
from .checking import timed_note
from .comparison import compare
from .paths import chosen_options, file_fields, plugins_of, portable
from .rerun import build_plugin, rerun
from .verdict import contexts, title

Names = str | Sequence[str]


@dataclass
class Update:
    """What an update did. Cells are given by their titles."""

    path: Path
    cells: int
    added: list[str]
    changed: list[str]
    removed: list[str]
    notes: list[str]

    def __str__(self) -> str:
        groups = {"Changed": self.changed, "Removed": self.removed}
        lines = [f"{word}: {name}" for word, names in groups.items() for name in names]
        tally = f"{len(self.added)} added, {len(self.changed)} changed, {len(self.removed)} removed"
        return "\n".join(
            map(printable, [*lines, *self.notes, f"{self.path} holds {counted(self.cells, 'cell')}: {tally}."])
        )


def update_baseline(
    path: str | Path,
    defense: Names = (),
    attack: Names = (),
    benchmark: Names = (),
    *,
    suite: str | Path | None = None,
    records: str | Path | None = None,
    model: Any = (),
    progress: bool = True,
    **settings: Any,
) -> Update:
    """Make the baseline at `path` hold the cells of a run, a suite or a folder of `records`, and no others.

    With none of these, its own cells run again. If a cell fails, PluginError is raised and the file stays as it was.
    """
    path = Path(path)
    is_run = bool(suite or attack or benchmark)
    if records and (is_run or model or settings):
        raise InputError("--records takes the cells as they are. It combines with --defense alone.")
    if not (records or is_run) and (defense or model):
        raise InputError("Nothing to measure. Give --suite, --attack or --benchmark, or --update alone to refresh.")
    is_new = (records or is_run) and not path.exists()
    old = Baseline() if is_new else read_baseline(path)
    require_writable(path.parent)

    if records:
        fresh = _newest(_from_folder(Path(records), defense, path.parent))
    elif is_run:
        # float32 unless told otherwise: `auto` would pick another precision on the next machine.
        arguments: dict[str, Any] = {"dtype": "float32"} | settings | {"out": None, "progress": progress}
        fresh = _prepared(run(defense, attack, benchmark, suite=suite, model=model or (), **arguments), path.parent)
    else:
        fresh = _refreshed(old, path, progress, settings)
    timed = sum(map(is_timed, fresh if records or is_run else old.records))
    fresh = _newest([record for record in fresh if not (is_timed(record) or record.spec.data.get("shortest"))])
    _require_sound(fresh, path)

    new = Baseline(tolerances=old.tolerances, records=sorted(map(trimmed, fresh), key=_order))
    outcome = _keep_old_numbers(old, new, path)
    for record in new.records:
        for name in record.metrics:
            new.tolerances.setdefault(record.spec.model["dtype"], {})[name] = new.tolerance(record, name)
    write_baseline(path, new)
    outcome.notes += timed_note(timed)
    if any(record.spec.model["dtype"] != "float32" for record in new.records):
        outcome.notes.append("Cells that are not in float32 differ more between machines, and get wider tolerances.")
    return outcome


def _refreshed(old: Baseline, path: Path, progress: bool, machine: dict[str, Any]) -> list[Record]:
    gated = [record for record in old.records if not is_timed(record)]
    fresh = []
    for before, after in zip(gated, rerun(gated, path.parent, progress, machine), strict=True):
        if isinstance(after, str):
            raise InputError(f"{path} is unchanged, as {title(before)} cannot run. {after}")
        fresh.append(after)
    return fresh


def _require_sound(records: Sequence[Record], path: Path) -> None:
    for record in records:
        if record.status == "failed" or not (gated_metrics(record) or record.status == "not_applicable"):
            reason = record.reason or "All its metrics are null."
            raise PluginError(f"{path} was not written, as {title(record)} failed. {reason}")
    if not any(map(gated_metrics, records)):
        raise InputError(f"{path} was not written, as no cell has a metric to gate. Add --attack knn, for example.")


def _keep_old_numbers(old: Baseline, new: Baseline, path: Path) -> Update:
    """A cell that would pass the check keeps its numbers, so that small moves can neither show nor add up."""
    earlier = {_identity(record): (record, name) for record, name in zip(old.records, _titles(old), strict=True)}
    added, changed = [], []
    for record, name in zip(new.records, _titles(new), strict=True):
        before, _ = earlier.pop(_identity(record), (None, ""))
        if before is None:
            added.append(name)
        elif (comparison := compare(before, record, old)).passed and not comparison.rescored:
            record.metrics |= gated_metrics(before)
        else:
            changed.append(name)
    return Update(path, len(new.records), added, changed, [name for _, name in earlier.values()], [])


def _titles(baseline: Baseline) -> list[str]:
    return list(map(title, baseline.records, contexts(baseline.records)[1]))


def _newest(records: Sequence[Record]) -> list[Record]:
    """One record of each cell. A folder also holds those of earlier code and data."""
    ordered = sorted(records, key=lambda record: str(record.environment.get("created", "")))
    return list({_identity(record): record for record in ordered}.values())


def _identity(record: Record) -> str:
    """What the user chose. Contents and defaults may change while the cell stays the same."""
    spec = record.spec
    plugins = {role: [plugin.name, chosen_options(record, role)] for role, plugin in plugins_of(record).items()}
    data = {name: spec.data.get(name) for name in ("name", "limit", *FILE_OPTIONS, "stopwords")}
    data["public_data"] = spec.data.get("public_data", "public")
    model = [spec.model[name] for name in ("name", "dtype", "wire_dtype")]
    model += [spec.server.get("model")] if spec.server else []
    return json.dumps([model, data, plugins, spec.seed, spec.keys, spec.key_scope], sort_keys=True)


def _order(record: Record) -> tuple[Any, ...]:
    labels = record.labels
    return not record.is_control, labels.defense, record.spec.attack is None, labels.task, _identity(record)


def _from_folder(source: Path, defenses: Any, folder: Path) -> list[Record]:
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
        wanted = {name: defense.options()[name] for name in choice.options if name in defense.options()}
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
