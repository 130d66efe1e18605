"""The paper's tables of utility: 1, 2 and 3."""

from collections.abc import Sequence

from ..records.schema import CONTROL, Estimate, Record
from ..scoring.retention import headline_metric
from .accuracy import truncation_notes
from .captions import conditions, data_notes, metric_entry, status_notes
from .closed_grid import ClosedGrid, closed_grids
from .costs import benchmark_runs, change
from .flags import flag_notes
from .paper_layout import NAMES, names, paper_table, stacked
from .paper_privacy import knn_runs
from .selection import CLOSED_TASKS
from .table import MISSING, Entry, Table, figure, share


def table_1(records: Sequence[Record]) -> list[Table]:
    return stacked([(_main_results(grid, records), grid.records) for grid in closed_grids(records)])


def table_2(records: Sequence[Record]) -> list[Table]:
    tables = []
    for own in _runs(records, "wikitext"):
        title = "perplexity on WikiText-2 (measured; 95% intervals)"
        table = paper_table(2, title, _setting(own), [*NAMES, "Non-P", "Priv.", "Δ (%)"], 3)
        for record in _defended(own):
            numbers = [_baseline(record, "ppl"), metric_entry(record, "ppl"), change(record, "ppl")]
            table.rows.append(names(record, table) + numbers)
        table.notes = ["Non-P is the non-private value on the same text. The interval of Δ is paired."]
        tables.append((_finished(table, own), own))
    return stacked(tables)


def table_3(records: Sequence[Record]) -> list[Table]:
    tables = []
    for own in _runs(records, "cnn_dailymail"):
        title = "summaries of CNN/DailyMail (measured; 95% intervals)"
        columns = [f"{metric} {side}" for metric in ("ROUGE-L", "BERTScore") for side in ("Non-P", "Priv.")]
        table = paper_table(3, title, _setting(own), [*NAMES[:2], *columns, "RP (%)"], 2)
        for record in _defended(own):
            row = names(record, table)[:2]
            for name in ("rouge_l", "bertscore"):
                row += [_baseline(record, name), metric_entry(record, name)]
            score = record.metrics.get("bertscore")
            table.rows.append([*row, share(Estimate(value=score.ratio if score else None))])
        table.notes = [
            "Non-P is the non-private value, and RP the share of its BERTScore. Unrelated texts also get a high "
            "BERTScore, so RP flatters: read ROUGE-L too."
        ]
        tables.append((_finished(table, own), own))
    return stacked(tables)


def _main_results(grid: ClosedGrid, records: Sequence[Record]) -> Table:
    title = "privacy and utility (measured; % with 95% interval)"
    table = paper_table(1, title, grid.conditions, [*NAMES, "ASR", *CLOSED_TASKS.values(), "Avg", "RP"], 3)
    knn = next(iter(knn_runs([r for r in records if r.spec.model == grid.records[0].spec.model])), {})
    for defense, record in grid.defenses.items():
        row = [*names(record, table), metric_entry(knn.get(defense), "top10")]
        for task in CLOSED_TASKS:
            cell = grid.cells.get(task, {}).get(defense)
            row.append(metric_entry(cell, headline_metric(cell) if cell and cell.metrics else ""))
        if result := grid.retention(defense):
            row += [figure(result.average), share(Estimate(value=1) if defense == CONTROL else result.retained)]
        table.rows.append(row if result else row + [Entry(MISSING)] * 2)
    attacked = conditions(list(knn.values()), "prompt") if knn else "not run"
    table.notes = [
        f"ASR is the top-10 rate of knn ({attacked}). Stronger attacks are in the leaderboard.",
        "RP is Avg over the non-private Avg, with a paired interval. The floor row is ours: what a model scores when "
        "it is sent random tokens. † marks the paper's challenging tasks.",
        *truncation_notes(grid.records),
    ]
    if len(grid.cells) < len(CLOSED_TASKS):
        table.notes.append(f"! [few-tasks]: Avg and RP cover {len(grid.cells)} of the paper's ten tasks.")
    return _finished(table, grid.records)


def _runs(records: Sequence[Record], name: str) -> list[list[Record]]:
    runs = [list(run.values()) for run in benchmark_runs(records, name)]
    return [run for run in runs if _defended(run)]


def _defended(records: Sequence[Record]) -> list[Record]:
    return [record for record in records if not record.is_control]


def _setting(records: Sequence[Record]) -> str:
    return " · ".join(filter(None, [records[0].labels.task.partition(":")[2], conditions(records)]))


def _baseline(record: Record, name: str) -> Entry:
    metric = record.metrics.get(name)
    return figure(Estimate(value=metric.baseline), metric.unit) if metric else Entry(MISSING)


def _finished(table: Table, records: Sequence[Record]) -> Table:
    table.notes += dict.fromkeys(note for record in records for note in data_notes([record]))
    table.notes += status_notes(records) + flag_notes(records)
    table.shown = {record.id for record in records}
    return table
