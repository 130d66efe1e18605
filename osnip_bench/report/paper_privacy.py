"""The paper's tables of attacks: 5, 6 and 7."""

from collections.abc import Sequence
from typing import Any

from ..records.schema import Record
from .attacks import attack_notes
from .captions import conditions, defense_entry, metric_entry
from .layers import ROWS
from .paper_layout import NAMES, names, paper_table, stacked
from .selection import by_defense, grouped, samples, task_name
from .table import MISSING, Entry, Table

KNN_DATA, MATCHING_DATA = "alpaca", "composite"  # appendices C.1 and C.2
TICK, CROSS = "✓", "×"
ABLATION = {"knn": "Static Rand", "codebook:key=wrong": "Adaptive Rand", "codebook:key=oracle": "Adaptive Oracle"}


def knn_runs(records: Sequence[Record]) -> list[dict[str, Record]]:
    """The paper's own knn, each run by defense, with the fullest first."""
    own = [record for record in records if record.spec.attack and record.labels.task == "knn"]
    return [by_defense(run) for run in _preferred(grouped(own, samples), KNN_DATA)]


def table_5(records: Sequence[Record]) -> list[Table]:
    tables = []
    for run in knn_runs(records):
        own = list(run.values())
        title = "the KNN attack (measured; ASR in % with 95% interval)"
        table = paper_table(5, title, conditions(own, "prompt"), [*NAMES, "Top-1", "Top-5", "Top-10"], 3)
        for record in own:
            table.rows.append(names(record, table) + [metric_entry(record, f"top{k}") for k in (1, 5, 10)])
        table.notes = ["knn is a weak attack: a low rate here is not privacy. See the leaderboard."]
        tables.append((_finished(table, own), own))
    return stacked(tables)


def table_6(records: Sequence[Record]) -> list[Table]:
    matching = [record for record in records if task_name(record) == "vocab-match" and "layer" in _options(record)]
    tables = []
    for run in _preferred(
        grouped(matching, lambda record: (samples(record), _options(record) | {"layer": None})), MATCHING_DATA
    ):
        layers = sorted({_options(record)["layer"] for record in run})
        cells = [by_defense(record for record in run if _options(record)["layer"] == layer) for layer in layers]
        own = [record for cell in cells for record in cell.values()]
        variant = next((f" · {record.labels.task_variant}" for record in own if record.labels.task_variant), "")
        title = "the vocabulary-matching attack by layer (measured; top-1 ASR in % with 95% interval)"
        columns = ["Model", "Method", "Metric", *(f"L{layer}" for layer in layers)]
        table = paper_table(6, title, conditions(own, "prompt") + variant, columns, 3)
        for defense, record in by_defense(run).items():
            for name, heading in ROWS.items():
                labels = names(record, table)[:2] if name == "top1" else [Entry(""), Entry("")]
                table.rows.append([*labels, Entry(heading), *(metric_entry(cell.get(defense), name) for cell in cells)])
        table.notes = ["Total counts all tokens. Clean leaves out stop words, punctuation and white space."]
        tables.append((_finished(table, own), own))
    return stacked(tables)


def table_7(records: Sequence[Record]) -> list[Table]:
    tables = []
    for run in grouped((record for record in records if record.spec.attack), samples):
        keyed = by_defense(record for record in run if record.labels.task in list(ABLATION)[1:])
        if not keyed:
            continue
        run = [record for record in run if record.labels.defense in keyed]
        headings = ABLATION | ({"inverter": "Inverter (ours)"} if any(r.labels.task == "inverter" for r in run) else {})
        cells = [by_defense(record for record in run if record.labels.task == task) for task in headings]
        own = [record for cell in cells for record in cell.values()]
        title = "the key ablation (measured; top-1 ASR in % with 95% interval)"
        subtitle = f"{own[0].spec.model['name']} · {conditions(own, 'prompt')}"
        table = paper_table(7, title, subtitle, ["Model", "L_div", *headings.values()], 2)
        for defense, record in keyed.items():
            diversity = _diversity([other for other in own if other.labels.defense == defense])
            numbers = [metric_entry(cell.get(defense), "top1") for cell in cells]
            table.rows.append([defense_entry(record), diversity, *numbers])
        table.notes = [
            "Static is knn. Adaptive has the encryptor: Rand is codebook:key=wrong, with a key of its own, and Oracle "
            "is codebook:key=oracle, with the user's. L_div is the diversity loss, N/A for an encryptor with no key.",
            *["Inverter is not in the paper: it learns to undo the encryptor, and has no user's key."]
            * (len(cells) > 3),
        ]
        tables.append(_finished(table, own))
    return tables


def _preferred(runs: Sequence[list[Record]], data: str) -> list[list[Record]]:
    """For each model, the runs on the paper's data, or else the fullest. The others are left to the later tables."""
    ordered = sorted(runs, key=lambda run: (run[0].spec.model["name"], -len(run), -run[0].spec.data["count"]))
    chosen = []
    for model in dict.fromkeys(run[0].spec.model["name"] for run in ordered):
        own = [run for run in ordered if run[0].spec.model["name"] == model]
        chosen += [run for run in own if (run[0].spec.data["name"], run[0].spec.key_scope) == (data, "prompt")] or own[
            :1
        ]
    return chosen


def _finished(table: Table, records: Sequence[Record]) -> Table:
    scored = [record for record in records if record.metrics and not record.is_control]
    if len({record.spec.keys for record in scored}) > 1:
        keys = ", ".join(dict.fromkeys(f"{record.labels.defense} {record.spec.keys}" for record in scored))
        table.notes.append(f"Keys for each prompt: {keys}.")
    table.notes += [note for note in attack_notes(records) if not note.startswith("Secret ")]
    table.shown = {record.id for record in records}
    return table


def _options(record: Record) -> dict[str, Any]:
    return record.spec.attack.options if record.spec.attack else {}


def _diversity(records: Sequence[Record]) -> Entry:
    for record in records:
        recipe = record.details.get("defense", {}).get("recipe")
        if isinstance(recipe, dict) and "diversity" in recipe:
            return Entry("N/A" if not recipe.get("keyed", True) else TICK if recipe["diversity"] else CROSS)
    return Entry(MISSING)
