"""The tables that `run` prints: its results, or the plan of a dry run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from ...assessment.naming import titled
from ...assessment.selection import grouped, identifies, source
from ...records.schema import Record
from .attacks import (
    LOWER_BOUND,
    attack_notes,
    attack_table,
    headline,
    headline_table,
    layer_sweeps,
    layer_table,
    rewrite_table,
)
from .benchmarks import accuracy_table, benchmark_table
from .doubts import doubt_notes
from .identified import identified_tables
from .leaks import type_tables
from .table import Entry, Table, number

if TYPE_CHECKING:
    from ...runner.preview import Step


def summary(records: Sequence[Record]) -> list[Table]:
    """Records of different models or data never share a table."""
    records = titled(records)
    attacks = [record for record in records if record.spec.attack]
    tables = [table for family in grouped(attacks, source) for table in _family_tables(family, records)]
    closed = [record for record in records if record.labels.has_floor]
    tables += map(accuracy_table, grouped(closed, _conditions))
    others = [record for record in records if record.spec.benchmark and not record.labels.has_floor]
    return tables + [benchmark_table(group) for group in grouped(others, lambda r: (_samples(r), r.labels.task))]


def _family_tables(family: Sequence[Record], utility: Sequence[Record]) -> list[Table]:
    recovering = [record for record in family if not identifies(record)]
    tables = list(_attack_tables(recovering))
    if tables:
        tables[-1].notes += doubt_notes(family, utility)
    return tables + type_tables(recovering) + identified_tables(family)


def _attack_tables(family: Sequence[Record]) -> Iterator[Table]:
    found = headline(family)
    featured = {record.id for levels in found.values() for record in levels.values()}
    only_knn = not found and all(record.spec.attack and record.spec.attack.name == "knn" for record in family)
    folded: list[Record] = []
    finals = {record.labels.defense: record.contents["auto"] for record in family if "auto" in record.contents}
    dropped = [
        record
        for record in family
        if (contest := finals.get(record.labels.defense))
        and record.labels.task in contest["attacks"]
        and record.spec.data["count"] < contest["prompts"]
        and record.status == "ok"
    ]
    for group in grouped([record for record in family if record not in dropped], _samples):
        folded += [record for record in group if record.id in featured and "auto" in record.contents]
        if not (group := [record for record in group if record not in folded]):
            continue
        sweeps = layer_sweeps(group)
        swept = {record.id for sweep in sweeps for record in sweep}
        rest = [record for record in group if record.id not in swept]
        tables = ([attack_table(rest)] if rest else []) + [layer_table(sweep) for sweep in sweeps]
        tables[-1].notes += [LOWER_BOUND] * only_knn + attack_notes(group)
        yield from tables
        if rewrites := rewrite_table(group):
            yield rewrites
    if found:
        printed = {flag for record in family if record not in folded for flag in record.flags}
        table = headline_table(found, [record for record in folded if record.reason or set(record.flags) - printed])
        for own in grouped(dropped, lambda record: record.labels.defense):
            rates = ", ".join(f"{record.labels.task} ({number(record.value('leaked'))}%)" for record in own)
            table.notes.append(
                f"Dropped on {own[0].labels.defense} after {own[0].spec.data['count']} short prompts: {rates}."
            )
        yield table


def _conditions(record: Record) -> object:
    return record.spec.model, record.spec.data.get("limit"), record.spec.seed, record.spec.key_scope


def _samples(record: Record) -> object:
    return source(record), record.spec.data.get("content"), record.spec.server


def step_tables(steps: Sequence[Step]) -> list[Table]:
    tables: dict[tuple[str, str], Table] = {}
    for step in steps:
        if (step.model, step.part) not in tables:
            task = "File" if step.state == "to train" else "Attack or benchmark"
            columns = ["Defense", task, "Data", "State", "Samples"]
            tables[step.model, step.part] = Table(step.part or "Cells", step.model, columns, labels=4)
        table = tables[step.model, step.part]
        samples = "" if step.samples is None else f"{step.samples:,}"
        table.rows.append([Entry(text) for text in (step.defense, step.task, step.data, step.state, samples)])
        if step.reason and step.reason not in table.notes:
            table.notes.append(step.reason)
    counts = Counter(step.state for step in {step.id or step: step for step in steps}.values())
    found = list(tables.values())
    found[-1].notes.append(f"In all: {', '.join(f'{count} {state}' for state, count in counts.items())}. Nothing ran.")
    return found
