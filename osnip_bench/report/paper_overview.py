"""The paper's Table 4: a tick or a cross for each kind of task, and the overhead."""

from collections.abc import Sequence

from ..records.schema import CONTROL, FLOOR, Record
from .captions import defense_entry, metric_entry
from .closed_grid import closed_grids
from .costs import POSTPROCESS_MS, Run, column, runs_of
from .paper_layout import paper_table
from .paper_privacy import CROSS, TICK
from .selection import by_defense, grouped
from .table import MISSING, Entry, Table, number

PERPLEXITY = 20
RETAINED = 0.5
CHALLENGING = ("hellaswag", "mmlu")


def table_4(records: Sequence[Record]) -> list[Table]:
    benchmarks = [record for record in records if record.spec.benchmark]
    tables = [_overview(own) for own in grouped(benchmarks, lambda record: record.spec.model)]
    return [table for table in tables if table.rows]


def _overview(records: Sequence[Record]) -> Table:
    defenses = by_defense(records)
    challenging = []
    for grid in closed_grids(records):
        results = {name: grid.retention(name, CHALLENGING) for name in grid.defenses}
        entries = {name: _retains(result.retained.value, "RP") for name, result in results.items() if result}
        challenging.append(
            Run(grid.conditions, entries, [r for r in grid.records if r.labels.task in CHALLENGING] or grid.records)
        )
    rules = {
        "No Post-Proc.": (
            f"our rule, × if post-processing takes over {POSTPROCESS_MS:g} ms, so a cheaper step passes",
            runs_of(records, "latency", _postprocessing),
        ),
        "Cont.": (
            f"the paper's rule, × if perplexity is above {PERPLEXITY}",
            runs_of(records, "wikitext", _continuation),
        ),
        "Summ.": (
            f"our rule, as the paper states none, × if under {RETAINED:.0%} of ROUGE-L is retained",
            runs_of(records, "cnn_dailymail", _summaries),
        ),
        "Chal.": (
            f"the paper's rule on this one model, × if RP over HellaSwag and MMLU is under {RETAINED:.0%}",
            challenging,
        ),
        "Overhead (ms/prompt)": (
            "median time to protect a prompt",
            runs_of(records, "latency", lambda record: metric_entry(record, "perturb_ms")),
        ),
    }
    columns = [column(heading, rule, runs, defenses) for heading, (rule, runs) in rules.items()]
    table = paper_table(4, "overall comparison (measured)", records[0].spec.model["name"], ["Method", *rules], 1)
    for defense, record in defenses.items():
        if any(defense in found.entries for found in columns):
            label = Entry("floor", "random tokens") if defense == FLOOR else defense_entry(record)
            table.rows.append([label, *(found.entry(defense) for found in columns)])
    notes = [f"{MISSING} is not measured.", *(note for found in columns for note in found.notes)]
    for found in columns:
        if found.entry(CONTROL).text == CROSS:
            notes.append(f"! [rule]: This model fails {found.heading} with no defense, so a cross there says little.")
        if found.entry(FLOOR).text == TICK:
            notes.append(f"! [rule]: Random tokens pass {found.heading} on this model, so a tick there says little.")
    table.notes = sorted(dict.fromkeys(notes), key=lambda note: note.startswith("! "))
    return table


def _postprocessing(record: Record) -> Entry:
    time = record.value("postprocess_ms")
    return Entry(MISSING) if time is None else _mark(time <= POSTPROCESS_MS, f"{number(time, 'number')} ms")


def _continuation(record: Record) -> Entry:
    value = record.value("ppl")
    return Entry(MISSING) if value is None else _mark(value <= PERPLEXITY, f"PPL {number(value, 'number')}")


def _summaries(record: Record) -> Entry:
    metric = record.metrics.get("rouge_l")
    return _retains(1 if record.is_control else metric.ratio if metric else None, "ROUGE-L")


def _retains(ratio: float | None, name: str) -> Entry:
    return Entry(MISSING) if ratio is None else _mark(ratio >= RETAINED, f"{name} {100 * ratio:.1f}%")


def _mark(passed: bool, evidence: str) -> Entry:
    return Entry(TICK if passed else CROSS, evidence)
