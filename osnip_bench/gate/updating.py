"""`update_baseline`: write or refresh a baseline, with as small a diff as the results allow."""

import json
import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .._internal.errors import InputError, PluginError
from .._internal.printable import counted, printable
from .._internal.settings import FILE_OPTIONS
from .._internal.storage import require_writable
from ..assessment.selection import age
from ..data.readers.chats import roles_in_effect
from ..records.schema import Record, missing_reading_options
from ..registry import loading
from ..registry.arguments import parse
from ..report.results import load_records
from ..runner.plan import listed
from ..scoring.worst import is_finalist
from ..suites.suite import Suite, load_suite
from .baseline import Baseline, gated_metrics, is_timed, read_baseline, trimmed, write_baseline
from .checking import timed_note
from .comparison import Comparison, compare, is_noisy
from .measuring import measure, prompts_of
from .paths import chosen_options, file_fields, plugins_of, portable, reader_file
from .rerun import build_plugin, rerun
from .searches import asked_for, conditions, fold_searches, is_search
from .secrets import with_secrets
from .verdict import contexts, figure, figures, title

Names = str | Sequence[str]
_FEW_PROMPTS = 10
log = logging.getLogger(__name__)


@dataclass
class Update:
    """Lists by title the cells that `update_baseline` added, changed and removed. It prints as their rates."""

    path: Path
    cells: int
    added: list[str] = field(default_factory=list)
    changed: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)
    """What is printed before the tally: each of those cells with its metrics, and then any notes."""

    def __str__(self) -> str:
        tally = f"{len(self.added)} added, {len(self.changed)} changed, {len(self.removed)} removed"
        return "\n".join(map(printable, [*self.lines, f"{self.path} holds {counted(self.cells, 'cell')}: {tally}."]))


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

    machine = settings
    if records:
        fresh = _from_folder(Path(records), defense, path.parent)
    elif is_run:
        # float32 unless told otherwise: `auto` would pick another precision on the next machine.
        arguments = {"dtype": "float32"} | settings | {"model": model or (), "progress": progress}
        whole = (load_suite(suite) if suite else Suite()).extended(listed(attack), listed(benchmark))
        fresh = _prepared(measure(defense, whole, arguments), path.parent)
        machine = {name: value for name, value in settings.items() if name in ("device", "batch_size", "data_dir")}
    else:
        fresh = _run_again([record for record in old.records if not is_timed(record)], path, progress, machine)
    if not records and (controls := _lacking_controls(fresh, path.parent)):
        fresh += _run_again(controls, path, progress, machine)
    timed = sum(map(is_timed, _newest(fresh) if records or is_run else old.records))
    fresh = _newest([record for record in fresh if not (is_timed(record) or record.spec.data.get("shortest"))])
    _require_sound(fresh, path)

    new = Baseline(tolerances=old.tolerances, records=sorted(map(trimmed, fresh), key=_order))
    outcome = _keep_old_numbers(old, new, fresh, path)
    for record in new.records:
        for name in record.metrics:
            new.tolerances.setdefault(record.spec.model["dtype"], {})[name] = new.tolerance(record, name)
    write_baseline(path, new)
    outcome.lines += timed_note(timed)
    if any(record.has_model and record.spec.model["dtype"] != "float32" for record in new.records):
        outcome.lines.append("Cells that are not in float32 differ more between machines, and get wider tolerances.")
    # A baseline is made to be shared, and no salt would help: a check has to repeat its hash and its rates.
    if any(record.is_private and record.spec.data["count"] < _FEW_PROMPTS for record in new.records):
        log.warning(
            "%s rests on fewer than %d of your prompts. Its hash and its rates confirm a guess at them, so share it "
            "only with those who may read them.",
            path,
            _FEW_PROMPTS,
        )
    return outcome


def _lacking_controls(records: Sequence[Record], folder: Path) -> list[Record]:
    """Describe the controls that the searches among `records` need, and that `records` do not hold."""
    searches = filter(is_search, records)
    needed = [portable(control, folder) for search in searches for control in search.details["controls"]]
    lacking = {(conditions(control), control.labels.task): control for control in needed}
    held = {(conditions(record), record.labels.task) for record in records if record.is_control}
    return [control for cell, control in lacking.items() if cell not in held]


def _run_again(records: list[Record], path: Path, progress: bool, machine: dict[str, Any]) -> list[Record]:
    fresh = []
    for before, after in zip(records, rerun(records, path.parent, progress, machine), strict=True):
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


def _keep_old_numbers(old: Baseline, new: Baseline, fresh: Sequence[Record], path: Path) -> Update:
    """A cell that would pass the check keeps its numbers, so that small moves can neither show nor add up."""
    untrimmed = {_identity(record): record for record in fresh}
    earlier = {_identity(record): (record, name) for record, name in zip(old.records, _titles(old), strict=True)}
    update = Update(path, len(new.records))
    for record, name in zip(new.records, _titles(new), strict=True):
        before, _ = earlier.pop(_identity(record), (None, ""))
        if before is None:
            update.added.append(name)
            update.lines += [f"Added: {name}", *_values(record)]
            continue
        comparison = compare(before, untrimmed[_identity(record)], old)
        # A secret that a text defense no longer lets out leaves the list, so that its return fails the check.
        has_list = is_noisy(record) or before.details.get("out") == record.details.get("out")
        if comparison.passed and has_list and not comparison.rescored:
            record.metrics |= gated_metrics(before)
            record.details |= {key: before.details[key] for key in before.details.keys() & {"out"}}
        else:
            update.changed.append(name)
            update.lines += [f"Changed: {name}", *(f"  {line}" for line in _moves(comparison, record))]
    for record, name in earlier.values():
        update.removed.append(name)
        update.lines += [f"Removed: {name}", *_values(record)]
    return update


def _values(record: Record, but: Collection[str] = ()) -> list[str]:
    metrics = {name: metric for name, metric in gated_metrics(record).items() if name not in but}
    line = ", ".join(f"{name} {figure(metric.value, metric.unit)}" for name, metric in metrics.items())
    return [f"  {line}"] if line else []


def _moves(comparison: Comparison, record: Record) -> list[str]:
    lines = []
    for reading in comparison.readings:
        before, after, _ = figures(reading)
        lines.append(f"{reading.name} {before} -> {after}" + ("" if reading.passed else f" ({reading.result})"))
    added = _values(record, but=gated_metrics(comparison.expected))
    return [*lines, *(f"new: {line.strip()}" for line in added), *comparison.changes, *comparison.secrets]


def _titles(baseline: Baseline) -> list[str]:
    return list(map(title, baseline.records, contexts(baseline.records)[1]))


def _newest(records: Sequence[Record]) -> list[Record]:
    """One record of each cell. A folder also holds those of earlier code and data."""
    return list({_identity(record): record for record in sorted(records, key=age)}.values())


def _identity(record: Record) -> str:
    """What the user chose. Contents and defaults may change while the cell stays the same."""
    spec = record.spec
    plugins = {role: [plugin.name, chosen_options(record, role)] for role, plugin in plugins_of(record).items()}
    data = {name: spec.data.get(name) for name in ("name", "limit", *FILE_OPTIONS, "stopwords")}
    data["secrets"] = spec.data.get("secrets") or "none"
    data["roles"] = roles_in_effect(spec.data.get("roles") or "user")
    data["public_data"] = spec.data.get("public_data", "public")
    model = [spec.model[name] for name in ("name", "dtype", "wire_dtype")]
    model += [spec.server.get("model")] if spec.server else []
    search = asked_for(record) if is_finalist(record) else None
    sample = spec.data.get("shortest")
    keys = [spec.seed, spec.keys, spec.key_scope, spec.sends]
    return json.dumps([model, data, plugins, *keys, search, sample], sort_keys=True)


def _order(record: Record) -> tuple[Any, ...]:
    labels = record.labels
    return not record.is_control, labels.defense, record.spec.attack is None, labels.task, _identity(record)


def _from_folder(source: Path, defenses: Any, folder: Path) -> list[Record]:
    """With `defenses`, only their cells and the controls of those."""
    records = _newest(load_records(source))
    if not records:
        raise InputError(f"{source} holds no records. Make some with `osnip-bench run --out {source}`.")
    if not defenses:
        return _prepared(fold_searches(records, prompts_of), folder)
    chosen = [record for argument in listed(defenses) for record in _of_defense(records, argument, source)]
    ids = {record.id for record in chosen}
    controls = [record for record in records if record.is_control and record.id not in ids and not is_finalist(record)]
    folded = fold_searches(chosen + controls, prompts_of)
    kept = [record for record in folded if record.id in ids]
    tasks = [_task(record) for record in kept]
    searched = {(conditions(record), task) for record in kept for task in record.details.get("finalists", ())}
    kept += [
        record
        for record in folded
        if record.id not in ids and (_task(record) in tasks or (conditions(record), record.labels.task) in searched)
    ]
    return _prepared(kept, folder)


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
        moved = portable(with_secrets(record), folder)
        try:
            for file in (*(record.spec.data[name] for name in file_fields(record)), reader_file(record)):
                if file and not Path(file).expanduser().exists():
                    raise InputError(f"There is no file {file}. Work from the run's directory.")
            for role in [] if is_timed(record) else plugins_of(record):
                if role == "defense" or not is_search(record):
                    build_plugin(moved, role, folder)
        except InputError as error:
            raise InputError(f"A check could not run {title(record)} again. {error}") from None
        if record.spec.benchmark and file_fields(record):
            moved.spec.data |= missing_reading_options(record, records)
        prepared.append(moved)
    return prepared
