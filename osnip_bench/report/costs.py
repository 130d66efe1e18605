"""What each defense costs, as columns beside its privacy: for the leaderboard and Table 4."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

from ..records.schema import CONTROL, FLOOR, Estimate, Record
from .captions import conditions, counted, metric_entry, status_notes
from .closed_grid import closed_grids
from .flags import flag_notes
from .selection import by_defense, grouped, samples, task_name
from .table import MISSING, Entry, share

POSTPROCESS_MS = 1.0
"""Handing back an answer unchanged takes some hundredths of this."""


@dataclass
class Run:
    """One benchmark on one set of samples."""

    setting: str
    entries: dict[str, Entry]
    """By defense."""
    records: list[Record]


@dataclass
class Column:
    heading: str
    entries: dict[str, Entry] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def entry(self, defense: str) -> Entry:
        return self.entries.get(defense, Entry(MISSING))


def column(heading: str, meaning: str, runs: Sequence[Run], defenses: Collection[str]) -> Column:
    """From the run that holds the most of `defenses`. One that it lacks comes from another, with a warning."""

    def worth(run: Run) -> tuple[int, int]:
        return sum(name in run.entries for name in defenses), run.records[0].spec.data["count"]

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
        found.notes += status_notes(used) + flag_notes(used, stored_only=True)
    return found


def benchmark_runs(records: Sequence[Record], name: str) -> list[dict[str, Record]]:
    """Each by defense. Times from different machines are different runs."""
    own = [record for record in records if record.spec.benchmark and task_name(record) == name]
    return [by_defense(run) for run in grouped(own, lambda r: (samples(r), r.labels.task, hardware(r)))]


def runs_of(records: Sequence[Record], name: str, entry: Callable[[Record], Entry]) -> list[Run]:
    runs = []
    for run in benchmark_runs(records, name):
        own = list(run.values())
        parts = [own[0].labels.task.partition(":")[2], conditions(own), hardware(own[0])]
        entries = {
            label: entry(record) if record.metrics else metric_entry(record, "") for label, record in run.items()
        }
        runs.append(Run(" · ".join(filter(None, parts)), entries, own))
    return runs


def hardware(record: Record) -> str:
    """The machine, if the result depends on it."""
    return str(record.contents.get("benchmark", {}).get("hardware", ""))


def change(record: Record, name: str) -> Entry:
    """From the non-private value on the same samples, in %."""
    metric = record.metrics.get(name)
    if metric and record.is_control:
        return share(Estimate(value=0))
    if metric is None or metric.value is None or not metric.baseline:
        return Entry(MISSING)
    bounds = (metric.difference.low, metric.difference.high) if metric.difference else (None, None)
    low, high = (None if bound is None else bound / metric.baseline for bound in bounds)
    return share(Estimate(value=metric.value / metric.baseline - 1, low=low, high=high), signed=True)


def cost_columns(records: Sequence[Record], defenses: Collection[str]) -> list[Column]:
    """`records` are of one model. A column in which no defense was measured is left out."""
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
    columns = [
        column("Agreement", "% of next tokens that match the non-private ones", agreement, defenses),
        column("PPL Δ%", "change in perplexity", perplexity, defenses),
        column("RP", "% of the closed-task accuracy retained", retained, defenses),
        column("Perturb ms", "median time to protect a prompt", perturbing, defenses),
    ]
    if any(r.labels.defense in defenses and (r.value("postprocess_ms") or 0) > POSTPROCESS_MS for r in records):
        after = runs_of(records, "latency", lambda record: metric_entry(record, "postprocess_ms"))
        columns.append(column("Post ms", "median time to post-process an answer", after, defenses))
    return [found for found in columns if found.entries]
