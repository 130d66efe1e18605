"""`update_baseline`: write or refresh a baseline, with as small a diff as the results allow."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .._internal.errors import InputError, PluginError
from .._internal.printable import printable
from ..records.schema import Record
from ..report.captions import counted
from .._internal.settings import FILE_OPTIONS
from .._internal.storage import require_writable
from .baseline import Baseline, gated_metrics, is_timed, read_baseline, trimmed, write_baseline
from .checking import timed_note
from .comparison import compare
from .paths import chosen_options, plugins_of
from .rerun import rerun
from .sources import from_folder, from_run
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
        fresh = _newest(from_folder(Path(records), defense, path.parent))
    elif is_run:
        fresh = from_run(defense, attack, benchmark, suite, model, path.parent, progress, settings)
    else:
        fresh = _refreshed(old, path, progress, settings)
    timed = sum(map(is_timed, fresh if records or is_run else old.records))
    fresh = _newest([record for record in fresh if not is_timed(record)])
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
        elif compare(before, record, old).passed:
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
    return json.dumps([model, data, plugins, spec.seed, spec.keys, spec.key_scope], sort_keys=True)


def _order(record: Record) -> tuple[Any, ...]:
    labels = record.labels
    return not record.is_control, labels.defense, record.spec.attack is None, labels.task, _identity(record)
