"""Tables 1 to 7 of the OSNIP paper in its own layout, from measured records."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from ..assessment.selection import CLOSED_TASKS, by_defense, current, grouped, samples, task_name
from ..records.schema import CONTROL, FLOOR, Estimate, Record
from ..report.tables.attacks import attack_notes
from ..report.tables.benchmarks import truncation_notes
from ..report.tables.costs import (
    POSTPROCESS_MS,
    ClosedGrid,
    Run,
    benchmark_runs,
    change,
    closed_grids,
    column,
    run_setting,
    runs_of,
)
from ..report.tables.notes import (
    conditions,
    data_notes,
    defense_entry,
    flag_notes,
    metric_entry,
    status_notes,
    warnings_last,
)
from ..report.tables.table import MISSING, Entry, Table, figure, number, share
from ..scoring.retention import headline_metric

NAMES = ("Model", "Method", "Conf.")
KNN_DATA, MATCHING_DATA = "alpaca", "composite"  # appendices C.1 and C.2
TICK, CROSS = "✓", "×"
ABLATION = {"knn": "Static Rand", "codebook:key=wrong": "Adaptive Rand", "codebook:key=oracle": "Adaptive Oracle"}
PERPLEXITY = 20
RETAINED = 0.5
CHALLENGING = ("hellaswag", "mmlu")


def _table(number: int, title: str, subtitle: str, columns: Sequence[str], labels: int) -> Table:
    return Table(f"Table {number}: {title}", subtitle, list(columns), labels, name=str(number))


def _names(record: Record, table: Table) -> list[Entry]:
    """Give Model, Method and Conf. for the next row of `table`. The model is named once."""
    owner, _, model = record.spec.model["name"].rpartition("/")
    return [Entry("") if table.rows else Entry(model, owner), _method(record), Entry(_configuration(record))]


def _method(record: Record) -> Entry:
    return Entry("floor", "random tokens") if record.spec.defense.name == FLOOR else defense_entry(record)


def _stacked(tables: Iterable[Table]) -> list[Table]:
    """Join the tables that have a column for the model, and differ in the model alone."""
    stacks: dict[object, list[Table]] = {}
    for place, table in enumerate(tables):
        key: object = table.subtitle, tuple(table.columns), frozenset(r.spec.data.get("content") for r in table.shown)
        if table.columns[:2] != list(NAMES[:2]) or any(t.rows[0][0] == table.rows[0][0] for t in stacks.get(key, [])):
            key = place
        stacks.setdefault(key, []).append(table)
    return [_joined(stack) for stack in stacks.values()]


def _joined(tables: Sequence[Table]) -> Table:
    """Join the tables' rows and notes. A note that does not hold for every model names its model."""
    notes = [
        note if all(note in other.notes for other in tables) else f"{note} ({table.rows[0][0].text})"
        for table in tables
        for note in table.notes
    ]
    return replace(
        tables[0],
        rows=[row for table in tables for row in table.rows],
        notes=list(dict.fromkeys(notes)),
        shown=[record for table in tables for record in table.shown],
    )


def _configuration(record: Record) -> str:
    """Give ε, or else the defense's one number. The label holds any other option that was changed."""
    numbers = {name: value for name, value in record.spec.defense.options.items() if type(value) in (int, float)}
    if "epsilon" in numbers:
        return f"ε={numbers['epsilon']:g}"
    return next(f"{name}={value:g}" for name, value in numbers.items()) if len(numbers) == 1 else "/"


def table_1(records: Sequence[Record]) -> Iterator[Table]:
    return (_main_results(grid, records) for grid in closed_grids(records))


def _main_results(grid: ClosedGrid, records: Sequence[Record]) -> Table:
    title = "privacy and utility (measured; % with 95% interval)"
    table = _table(1, title, grid.conditions, [*NAMES, "ASR", *CLOSED_TASKS.values(), "Avg", "RP"], 3)
    knn = next(iter(knn_runs([r for r in records if r.spec.model == grid.records[0].spec.model])), {})
    for defense, record in grid.defenses.items():
        row = [*_names(record, table), metric_entry(knn.get(defense), "top10")]
        for task in CLOSED_TASKS:
            cell = grid.cells.get(task, {}).get(defense)
            row.append(metric_entry(cell, headline_metric(cell) if cell and cell.metrics else ""))
        if result := grid.retention(defense):
            row += [figure(result.average), share(Estimate(value=1) if defense == CONTROL else result.retained)]
        table.rows.append(row if result else row + [Entry(MISSING)] * 2)
    attacked = conditions(list(knn.values()), "prompt") if knn else "not run"
    table.notes = [
        f"ASR is the top-10 rate of knn ({attacked}). The attack auto tries stronger ones.",
        "RP is Avg over the non-private Avg, with a paired interval. The floor row is ours: what a model scores when "
        "it is sent random tokens. † marks the paper's challenging tasks.",
        *truncation_notes(grid.records),
    ]
    if len(grid.cells) < len(CLOSED_TASKS):
        table.notes.append(f"! [few-tasks]: Avg and RP cover {len(grid.cells)} of the paper's ten tasks.")
    return _with_utility_notes(table, grid.records)


def table_2(records: Sequence[Record]) -> Iterator[Table]:
    for shown in _defended_runs(records, "wikitext"):
        title = "perplexity on WikiText-2 (measured; 95% intervals)"
        table = _table(2, title, run_setting(shown), [*NAMES, "Non-P", "Priv.", "Δ (%)"], 3)
        for record in _defended(shown):
            numbers = [_baseline(record, "ppl"), metric_entry(record, "ppl"), change(record, "ppl")]
            table.rows.append(_names(record, table) + numbers)
        table.notes = ["Non-P is the non-private value on the same text. The interval of Δ is paired."]
        yield _with_utility_notes(table, shown)


def table_3(records: Sequence[Record]) -> Iterator[Table]:
    for shown in _defended_runs(records, "cnn_dailymail"):
        title = "summaries of CNN/DailyMail (measured; 95% intervals)"
        columns = [f"{metric} {side}" for metric in ("ROUGE-L", "BERTScore") for side in ("Non-P", "Priv.")]
        table = _table(3, title, run_setting(shown), [*NAMES[:2], *columns, "RP (%)"], 2)
        for record in _defended(shown):
            row = _names(record, table)[:2]
            for name in ("rouge_l", "bertscore"):
                row += [_baseline(record, name), metric_entry(record, name)]
            score = record.metrics.get("bertscore")
            table.rows.append([*row, share(Estimate(value=score.ratio if score else None))])
        table.notes = [
            "Non-P is the non-private value, and RP the share of its BERTScore. Unrelated texts also get a high "
            "BERTScore, so RP flatters: read ROUGE-L too."
        ]
        yield _with_utility_notes(table, shown)


def _defended_runs(records: Sequence[Record], name: str) -> list[list[Record]]:
    return [run for run in benchmark_runs(records, name) if _defended(run)]


def _defended(records: Sequence[Record]) -> list[Record]:
    return [record for record in records if not record.is_control]


def _baseline(record: Record, name: str) -> Entry:
    metric = record.metrics.get(name)
    return figure(Estimate(value=metric.baseline), metric.unit) if metric else Entry(MISSING)


def _with_utility_notes(table: Table, records: Sequence[Record]) -> Table:
    table.notes += dict.fromkeys(note for record in records for note in data_notes([record]))
    table.notes += status_notes(records) + flag_notes(records, with_size=True)
    table.shown = list(records)
    return table


def table_4(records: Sequence[Record]) -> Iterator[Table]:
    of_models = grouped((record for record in records if record.spec.benchmark), lambda record: record.spec.model)
    return (table for table in map(_overview, of_models) if table.rows)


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
    table = _table(4, "overall comparison (measured)", records[0].spec.model["name"], ["Method", *rules], 1)
    for defense, record in defenses.items():
        if any(defense in found.entries for found in columns):
            table.rows.append([_method(record), *(found.entry(defense) for found in columns)])
    notes = [f"{MISSING} is not measured.", *(note for found in columns for note in found.notes)]
    for found in columns:
        if found.entry(CONTROL).text == CROSS:
            notes.append(f"! [rule]: This model fails {found.heading} with no defense, so a cross there says little.")
        if found.entry(FLOOR).text == TICK:
            notes.append(f"! [rule]: Random tokens pass {found.heading} on this model, so a tick there says little.")
    table.notes = warnings_last(notes)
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


def knn_runs(records: Sequence[Record]) -> list[dict[str, Record]]:
    """List the runs of the paper's knn, each by defense, with the fullest first."""
    knn = [record for record in records if _is_papers_knn(record)]
    return [by_defense(run) for run in _preferred(grouped(knn, samples), KNN_DATA)]


def _is_papers_knn(record: Record) -> bool:
    """More guesses than ten change none of the paper's rates."""
    attack = record.spec.attack
    return bool(attack and attack.name == "knn" and set(attack.chosen) <= {"k"} and attack.options.get("k", 10) >= 10)


def table_5(records: Sequence[Record]) -> Iterator[Table]:
    for run in knn_runs(records):
        shown = list(run.values())
        title = "the KNN attack (measured; ASR in % with 95% interval)"
        table = _table(5, title, conditions(shown, "prompt"), [*NAMES, "Top-1", "Top-5", "Top-10"], 3)
        for record in shown:
            table.rows.append(_names(record, table) + [metric_entry(record, f"top{k}") for k in (1, 5, 10)])
        table.notes = ["knn is a weak attack: a low rate here is not privacy. The attack auto tries stronger ones."]
        yield _with_attack_notes(table, shown)


def table_6(records: Sequence[Record]) -> Iterator[Table]:
    matching = [record for record in records if task_name(record) == "vocab-match" and "layer" in _options(record)]
    for run in _preferred(
        grouped(matching, lambda record: (samples(record), _options(record) | {"layer": None})), MATCHING_DATA
    ):
        layers = sorted({_options(record)["layer"] for record in run})
        cells = [by_defense(record for record in run if _options(record)["layer"] == layer) for layer in layers]
        shown = [record for cell in cells for record in cell.values()]
        variant = next((f" · {record.labels.task_variant}" for record in shown if record.labels.task_variant), "")
        title = "the vocabulary-matching attack by layer (measured; top-1 ASR in % with 95% interval)"
        columns = ["Model", "Method", "Metric", *(f"L{layer}" for layer in layers)]
        table = _table(6, title, conditions(shown, "prompt") + variant, columns, 3)
        for defense, record in by_defense(run).items():
            for name, heading in (("top1", "Total"), ("content", "Clean")):
                labels = _names(record, table)[:2] if name == "top1" else [Entry(""), Entry("")]
                table.rows.append([*labels, Entry(heading), *(metric_entry(cell.get(defense), name) for cell in cells)])
        table.notes = ["Total counts all tokens. Clean leaves out stop words, punctuation and white space."]
        yield _with_attack_notes(table, shown)


def table_7(records: Sequence[Record]) -> Iterator[Table]:
    for run in grouped((record for record in records if record.spec.attack), samples):
        keyed = by_defense(record for record in run if record.labels.task in list(ABLATION)[1:])
        if not keyed:
            continue
        run = [record for record in run if record.labels.defense in keyed]
        headings = ABLATION | ({"inverter": "Inverter (ours)"} if any(r.labels.task == "inverter" for r in run) else {})
        cells = [by_defense(record for record in run if record.labels.task == task) for task in headings]
        shown = [record for cell in cells for record in cell.values()]
        title = "the key ablation (measured; top-1 ASR in % with 95% interval)"
        subtitle = f"{shown[0].spec.model['name']} · {conditions(shown, 'prompt')}"
        table = _table(7, title, subtitle, ["Model", "L_div", *headings.values()], 2)
        for defense, record in keyed.items():
            diversity = _diversity([other for other in shown if other.labels.defense == defense])
            numbers = [metric_entry(cell.get(defense), "top1") for cell in cells]
            table.rows.append([defense_entry(record), diversity, *numbers])
        table.notes = [
            "Static is knn. Adaptive has the encryptor: Rand is codebook:key=wrong, with a key of its own, and Oracle "
            "is codebook:key=oracle, with the user's. L_div is the diversity loss, N/A for an encryptor with no key.",
        ]
        if "inverter" in headings:
            table.notes.append("Inverter is not in the paper: it learns to undo the encryptor, and has no user's key.")
        yield _with_attack_notes(table, shown)


def _preferred(runs: Sequence[list[Record]], data: str) -> list[list[Record]]:
    """Choose each model's runs on the paper's data, or else its fullest. Later tables show the others."""
    ordered = sorted(runs, key=lambda run: (run[0].spec.model["name"], -len(run), -run[0].spec.data["count"]))
    chosen = []
    for model in dict.fromkeys(run[0].spec.model["name"] for run in ordered):
        of_model = [run for run in ordered if run[0].spec.model["name"] == model]
        on_data = [run for run in of_model if (run[0].spec.data["name"], run[0].spec.key_scope) == (data, "prompt")]
        chosen += on_data or of_model[:1]
    return chosen


def _with_attack_notes(table: Table, records: Sequence[Record]) -> Table:
    scored = [record for record in records if record.metrics and not record.is_control]
    if len({record.spec.keys for record in scored}) > 1:
        keys = ", ".join(dict.fromkeys(f"{record.labels.defense} {record.spec.keys}" for record in scored))
        table.notes.append(f"Keys for each prompt: {keys}.")
    table.notes += [note for note in attack_notes(records) if not note.startswith("Secret ")]
    table.shown = list(records)
    return table


def _options(record: Record) -> dict[str, Any]:
    return record.spec.attack.options if record.spec.attack else {}


def _diversity(records: Sequence[Record]) -> Entry:
    for record in records:
        recipe = record.details.get("defense", {}).get("recipe")
        if isinstance(recipe, dict) and "diversity" in recipe:
            return Entry("N/A" if not recipe.get("keyed", True) else TICK if recipe["diversity"] else CROSS)
    return Entry(MISSING)


MAKERS = {
    "1": (table_1, "--benchmark closed --attack knn"),
    "2": (table_2, "--benchmark wikitext"),
    "3": (table_3, "--benchmark cnn_dailymail"),
    "4": (table_4, "--benchmark latency:generate=true"),
    "5": (table_5, "--attack knn"),
    "6": (table_6, "--attack vocab-match"),
    "7": (table_7, "--attack knn --attack codebook:key=wrong --attack codebook:key=oracle --key-scope user"),
}
"""By name: what builds the table, and the flags of `run` that make its records."""


def follows_paper(records: Sequence[Record]) -> bool:
    """Say whether any record is of one of the paper's attacks on its data. Records do not name their suite."""
    protocol = {("knn", KNN_DATA), ("vocab-match", MATCHING_DATA)}
    return any((task_name(record), record.spec.data["name"]) in protocol for record in records)


def paper_tables(records: Sequence[Record]) -> list[Table]:
    """Build the paper's tables, each once for each set of conditions."""
    kept = current(records)[0]
    return [table for build, _ in MAKERS.values() for table in _stacked(build(kept))]


def absent_note(names: Sequence[str]) -> str:
    """Say how to make the records for these tables."""
    needs = "; ".join(f"Table {name}, {MAKERS[name][1]}" for name in names)
    return f"Some of the paper's tables have no records. `osnip-bench run` makes them with: {needs}." if names else ""
