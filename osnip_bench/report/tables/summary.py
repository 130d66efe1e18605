"""The tables that `run` prints: its results, or the plan of a dry run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from ..._internal.printable import counted
from ...assessment.assess import Assessment, assess, without_control
from ...assessment.conditions import Conditions
from ...assessment.naming import titled
from ...assessment.pooling import pool_seeds
from ...assessment.selection import comparable, grouped, samples, task_name, under_models
from ...records.schema import Record
from .attacks import attack_notes, attack_table, curve_table, headline_table, rewrite_table
from .benchmarks import accuracy_table, benchmark_table
from .identified import identified_tables
from .leaks import type_tables
from .notes import doubt_notes, status_notes
from .table import Entry, Table, number

if TYPE_CHECKING:
    from ...runner.preview import Step


MOST_NOTES = 3
"""Under a quiet table of attacks, besides the doubts that block a pass and the cells that gave no result."""
_STOPPED = {"broken": "as it is broken", "slow": "as it is slow", "budget": "for its budget"}


def summary(records: Sequence[Record], verbose: bool = False) -> list[Table]:
    """Build the tables of `run`. Records of different models or data never share one, and seeds are pooled.

    Unless `verbose`, the notes are few, and the secrets are listed by type only if some got out.
    """
    assessments, records = assess(records), pool_seeds(titled(under_models(records)))
    tables = []
    for family in comparable(record for record in records if record.spec.attack):
        assessed = [subject for subject in assessments if subject.conditions == Conditions.of(family[0])]
        tables += _family_tables(family, [subject for subject in assessed if subject.attacks], verbose)
    closed = [record for record in records if record.labels.has_floor]
    tables += map(accuracy_table, grouped(closed, _conditions))
    others = [record for record in records if record.spec.benchmark and not record.labels.has_floor]
    return tables + [benchmark_table(group) for group in grouped(others, lambda r: (samples(r), r.labels.task))]


def _family_tables(family: Sequence[Record], assessments: Sequence[Assessment], verbose: bool) -> list[Table]:
    recovering = [record for record in family if not record.identifies]
    judged = without_control(assessments)
    contested = [subject for subject in judged if "leaked" in subject.rates and _had_contest(subject)]
    tables = list(_attack_tables(recovering, contested))
    if tables:
        tables[-1].notes += status_notes([record for record in recovering if record.status == "not_applicable"])
        tables[-1].notes += _notes(recovering, assessments, verbose)
    if verbose or any(map(_let_secrets_out, judged)):
        tables += type_tables(judged)
    return tables + identified_tables(family)


def _let_secrets_out(subject: Assessment) -> bool:
    """Where the aim is the whole prompt, a stray half of a secret is not worth a table."""
    return bool(subject.value("exposed_confirmed" if subject.aim == "secrets" else "secret_confirmed"))


def _had_contest(subject: Assessment) -> bool:
    return (
        bool(subject.finalists) or len({task_name(record) for record in subject.attacks if not record.identifies}) > 1
    )


def _notes(records: Sequence[Record], assessments: Sequence[Assessment], verbose: bool) -> list[str]:
    blocking = doubt_notes(assessments, blocking=True)
    defended = [record for record in records if not record.is_control] or records
    largest = max(grouped(defended, samples), key=lambda group: group[0].spec.data["count"])
    others = [*attack_notes(largest), *doubt_notes(assessments, blocking=False)]
    room = max(1, MOST_NOTES - len(blocking))
    if not verbose and len(others) > room:
        others[room - 1 :] = [f"{others[room - 1]} (--verbose has {counted(len(others) - room, 'more note')}.)"]
    with_key = [record for record in records if record.labels.access == "key" and record.status != "not_applicable"]
    return blocking + status_notes(with_key) + others


def _attack_tables(family: Sequence[Record], contested: Sequence[Assessment]) -> Iterator[Table]:
    """The attacks that `auto` went on with stand in the last table alone, and those that it dropped in a note."""
    screened = [record for record in family if record.spec.data.get("shortest") and record.status == "ok"]
    went_on = {(record.labels.defense, record.labels.task) for record in family if record not in screened}
    dropped = [record for record in screened if (record.labels.defense, record.labels.task) not in went_on]
    names = {subject.defense for subject in contested}
    folded = [record for record in family if "auto" in record.contents and record.labels.defense in names]
    hidden = {record.id for record in screened + folded}
    for group in grouped([record for record in family if record.id not in hidden], samples):
        yield attack_table(group)
        yield from filter(None, [curve_table(group), rewrite_table(group)])
    if contested:
        table = headline_table(contested)
        for records in grouped(dropped, lambda record: record.labels.defense):
            rates = ", ".join(f"{record.labels.task} ({number(record.value('leaked'))}%)" for record in records)
            first = records[0]
            table.notes.append(
                f"Dropped on {first.labels.defense} after {first.spec.data['count']} short prompts: {rates}."
            )
        table.notes += [note for subject in contested for note in _left_out(subject)]
        yield table


def _left_out(subject: Assessment) -> Iterator[str]:
    """What `auto` did not run, why, and how to have it run."""
    final = max(subject.finalists, key=lambda record: record.spec.data["count"], default=None)
    if final is None:
        return
    contest, parts = final.contents["auto"], []
    if untried := contest.get("untried"):
        parts.append(f"{counted(len(untried), 'attack')}, as it was broken before their turn")
    if (reason := contest.get("stopped")) in _STOPPED:
        prompts = f"{contest['rest']:,} of {counted(contest['of'], 'prompt')}"
        parts.append(f"{prompts}, {_STOPPED[reason]} (auto:least=N runs more)")
    if parts:
        yield f"On {subject.defense}, auto left out {'; and '.join(parts)}."


def _conditions(record: Record) -> object:
    return record.spec.model, record.spec.data.get("limit"), record.spec.seed, record.spec.key_scope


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
