"""Each defense's utility and latency, as columns for the leaderboard and the paper's Tables 1 and 4."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

from ..._internal.printable import counted
from ...assessment.selection import CLOSED_TASKS, age, by_defense, grouped, samples, task_name
from ...records.schema import CONTROL, FLOOR, Estimate, Record
from ...scoring.retention import Retention, retention
from .notes import conditions, flag_notes, metric_entry, serving, status_entry, status_notes
from .table import MISSING, Entry, number, share

POSTPROCESS_MS = 1.0
"""Handing back an answer unchanged takes some hundredths of this."""
DRIFT = 0.15
"""The server does the same work under every defense. If it is faster by this share, the machine's speed has changed."""
SERVER_TIMES = ("generate_ms", "generate_ms_p95", "perturb_share")
_AGAIN = "Run it again with --force on a quiet machine."


@dataclass
class ClosedGrid:
    """A grid holds the records of closed-ended tasks under one set of conditions."""

    cells: dict[str, dict[str, Record]]
    """By task and defense. The records of a task share their samples."""
    defenses: dict[str, Record]
    """Any one record of each."""

    @property
    def records(self) -> list[Record]:
        return [record for run in self.cells.values() for record in run.values()]

    @property
    def conditions(self) -> str:
        counts = sorted({record.spec.data["count"] for record in self.records})
        size = f"{counts[0]:,} to " * (len(counts) > 1) + counted(counts[-1], "sample")
        options = {record.labels.task.partition(":")[2] for record in self.records} - {""}
        return " · ".join([f"{size} a task", *sorted(options), serving(self.records[0])])

    def retention(self, defense: str, tasks: Sequence[str] = ()) -> Retention | None:
        """Average over `tasks`, or all that ran. Return None if one lacks, as a mean of the rest would not compare."""
        defended, control, floor = (self._scored(name, tasks or list(self.cells)) for name in (defense, CONTROL, FLOOR))
        return retention(defended, control, floor or None) if defended and control else None

    def _scored(self, defense: str, tasks: Sequence[str]) -> list[Record]:
        found = [self.cells.get(task, {}).get(defense) for task in tasks]
        scored = [record for record in found if record and record.metrics and record.samples]
        return scored if len(scored) == len(tasks) else []


def closed_grids(records: Sequence[Record]) -> list[ClosedGrid]:
    closed = [record for record in records if record.spec.benchmark and task_name(record) in CLOSED_TASKS]
    grids = []
    for group in grouped(closed, _grid_key):
        cells = {}
        for task in CLOSED_TASKS:
            runs = grouped((r for r in group if task_name(r) == task), lambda r: (samples(r), r.labels.task))
            if runs:
                cells[task] = by_defense(max(runs, key=lambda run: (len(run), max(map(age, run)))))
        used = [record for record in group if cells[task_name(record)].get(record.labels.defense) is record]
        if any(record.spec.defense.name != FLOOR for record in used):
            grids.append(ClosedGrid(cells, by_defense(used)))
    return grids


def _grid_key(record: Record) -> object:
    spec = record.spec
    scope = spec.benchmark.options.get("scope") if spec.benchmark else None
    return spec.model, spec.data.get("limit"), spec.seed, spec.key_scope, scope


@dataclass
class Run:
    """A run is one benchmark on one set of samples."""

    setting: str
    entries: dict[str, Entry]
    """By defense."""
    records: list[Record]


@dataclass
class Column:
    heading: str
    entries: dict[str, Entry] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    records: dict[str, Record] = field(default_factory=dict)
    """By defense, a record that its entry rests on."""

    def entry(self, defense: str) -> Entry:
        return self.entries.get(defense, Entry(MISSING))


def column(heading: str, meaning: str, runs: Sequence[Run], defenses: Collection[str]) -> Column:
    """Fill a column from the run that holds the most of `defenses`. The rest come from others, with a warning."""

    def worth(run: Run) -> tuple[bool, int, int]:
        is_void = all(record.spec.server and not record.metrics for record in run.records)  # hides no local result
        return not is_void, sum(name in run.entries for name in defenses), run.records[0].spec.data["count"]

    found = Column(heading)
    for run in sorted(runs, key=worth, reverse=True):
        added = [name for name in defenses if name in run.entries and name not in found.entries]
        if not set(added) - {CONTROL}:
            continue
        if found.entries:
            found.notes.append(f"! {', '.join(added)} [other-samples]: {heading} is from another run: {run.setting}.")
        else:
            found.notes.append(f"{heading}: {meaning} ({run.setting}).")
        found.entries |= {name: run.entries[name] for name in added}
        used = [record for record in run.records if record.labels.defense in added]
        found.records |= {record.labels.defense: record for record in used}
        found.notes += status_notes(used) + flag_notes(used) + busy_notes(used)
    return found


def benchmark_runs(records: Sequence[Record], name: str) -> list[list[Record]]:
    """List the runs of a benchmark, with one record for each defense. Times from two machines are two runs."""
    named = [record for record in records if record.spec.benchmark and task_name(record) == name]
    return [[*by_defense(run).values()] for run in grouped(named, lambda r: (samples(r), r.labels.task, hardware(r)))]


def run_setting(run: Sequence[Record]) -> str:
    """Word the options, the conditions and the machine of a benchmark's run."""
    return " · ".join(filter(None, [run[0].labels.task.partition(":")[2], conditions(run), hardware(run[0])]))


def runs_of(records: Sequence[Record], name: str, entry: Callable[[Record], Entry]) -> list[Run]:
    """List the runs of a benchmark, with the `entry` of each record that has a result."""
    return [
        Run(run_setting(run), {r.labels.defense: entry(r) if r.metrics else status_entry(r) for r in run}, run)
        for run in benchmark_runs(records, name)
    ]


def hardware(record: Record) -> str:
    """Name the machine, if the result depends on it."""
    return str(record.contents.get("benchmark", {}).get("hardware", ""))


def busy_notes(records: Sequence[Record]) -> list[str]:
    """Warn of each `latency` record whose client was held up by other programs."""
    return [
        f"! {record.labels.defense} [busy]: Other programs held up {count:.0f} of "
        f"{counted(len(record.samples), 'timed prompt')}, so its times may be too high. {_AGAIN}"
        for record in records
        if task_name(record) == "latency" and (count := record.value("busy"))
    ]


def has_drifted(record: Record) -> bool:
    """Tell whether the server seems to generate clearly faster under the record's defense than under none."""
    metric = record.metrics.get("generate_ms") if task_name(record) == "latency" else None
    return bool(metric and metric.value and metric.baseline and metric.value < (1 - DRIFT) * metric.baseline)


def withheld_notes(records: Sequence[Record]) -> list[str]:
    """Say why the times of generation are missing from a run of `latency`, if any are."""
    if faster := [record.labels.defense for record in records if has_drifted(record)]:
        return [
            f"! [busy]: The times of generation are withheld. The same work ran faster under {', '.join(faster)} than "
            f"under none, so the machine's speed changed during the run. {_AGAIN}"
        ]
    return [
        f"! {record.labels.defense} [busy]: The time of generation is withheld for {counted(round(count), 'prompt')}, "
        f"as other programs held up every try. {_AGAIN}"
        for record in records
        if task_name(record) == "latency" and (count := record.value("withheld"))
    ]


def change(record: Record, name: str) -> Entry:
    """Show the change from the non-private value on the same samples, in %."""
    metric = record.metrics.get(name)
    if metric and record.is_control:
        return share(Estimate(value=0))
    if metric is None or metric.value is None or not metric.baseline:
        return Entry(MISSING)
    bounds = (metric.difference.low, metric.difference.high) if metric.difference else (None, None)
    low, high = (None if bound is None else bound / metric.baseline for bound in bounds)
    return share(Estimate(value=metric.value / metric.baseline - 1, low=low, high=high), signed=True)


def _lookup_notes(lookup: Column) -> list[str]:
    """Where the client's own work makes a difference."""
    notes = []
    for defense, record in lookup.records.items():
        by = (record.metrics["lookup"].by if "lookup" in record.metrics else None) or {}
        if "alone" in by or ("raw" in by and by["raw"].value != record.value("lookup")):
            meanings = {"raw": "in the server's raw answer", "alone": "from its local model alone"}
            parts = [f"{number(by[name].value)}% {meaning}" for name, meaning in meanings.items() if name in by]
            notes.append(f"Lookup of {defense}: {' and '.join(parts)}.")
    return notes


def cost_columns(records: Sequence[Record], defenses: Collection[str]) -> dict[str, Column]:
    """Build a column for each measure that some defense has, by its name. `records` are of one model."""
    retained = []
    for grid in closed_grids(records):
        results = {name: grid.retention(name) for name in defenses}
        entries = {name: share(result.retained) for name, result in results.items() if result}
        entries |= {CONTROL: share(Estimate(value=1))} if CONTROL in entries else {}
        setting = f"{counted(len(grid.cells), 'task')}, {grid.conditions}"
        if (floor := grid.retention(FLOOR)) and floor.retained.value is not None:
            setting += f"; random tokens retain {100 * floor.retained.value:.0f}%"
        retained.append(Run(setting, entries, grid.records))
    agreement = runs_of(records, "fidelity", lambda record: metric_entry(record, "agreement"))
    perplexity = runs_of(records, "wikitext", lambda record: change(record, "ppl"))
    perturbing = runs_of(records, "latency", lambda record: metric_entry(record, "perturb_ms"))
    kept = runs_of(records, "kept", lambda record: metric_entry(record, "kept"))
    agree = runs_of(records, "agree", lambda record: metric_entry(record, "agree"))
    lookup = runs_of(records, "lookup", lambda record: metric_entry(record, "lookup"))
    columns = {
        "kept": column("Kept", "% of the prompt's effect on the answer that survives", kept, defenses),
        "agree": column("Agree", "% of the finished answer's meaning that survives", agree, defenses),
        "lookup": column("Lookup", "% of questions for a secret that the user gets answered", lookup, defenses),
        "agreement": column("Agreement", "% of next tokens that match the non-private ones", agreement, defenses),
        "ppl_change": column("PPL Δ%", "change in perplexity", perplexity, defenses),
        "retained": column("RP", "% of the closed-task accuracy retained", retained, defenses),
        "perturb_ms": column("Perturb ms", "median time to protect a prompt", perturbing, defenses),
    }
    columns["lookup"].notes += _lookup_notes(columns["lookup"])
    if any(r.labels.defense in defenses and (r.value("postprocess_ms") or 0) > POSTPROCESS_MS for r in records):
        after = runs_of(records, "latency", lambda record: metric_entry(record, "postprocess_ms"))
        columns["postprocess_ms"] = column("Post ms", "median time to post-process an answer", after, defenses)
    return {name: found for name, found in columns.items() if found.entries}
