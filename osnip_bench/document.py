"""A whole report: every table that the records give, in one of the formats."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from ._internal.errors import InputError
from .assessment.assess import assess
from .assessment.measured import MIN_KEPT
from .assessment.pooling import pool_seeds
from .assessment.selection import comparable, current, grouped, is_reference, samples
from .paper.tables import MAKERS, absent_note, follows_paper, paper_tables
from .records.schema import Record
from .report.formats.files import as_csv, as_latex, as_markdown
from .report.formats.terminal import as_text
from .report.splitting import split_by
from .report.tables.costs import hardware
from .report.tables.identified import IDENTIFIED, identified_tables
from .report.tables.leaderboard import leaderboards
from .report.tables.leaks import LEAKS, TYPES, leak_tables, type_tables
from .report.tables.summary import summary
from .report.tables.table import Table

WRITERS: dict[str, Callable[[Sequence[Table]], str]] = {
    "table": lambda tables: as_text(tables) + "\n",
    "markdown": as_markdown,
    "csv": as_csv,
    "latex": as_latex,
}
NOTES = "notes"
"""The name of the last table, which has no columns: what was left out, and what was not measured."""


def report_tables(records: Sequence[Record], min_kept: float = MIN_KEPT, paper_too: bool = False) -> list[Table]:
    """Build the leaderboards, the secrets by type, the paper's tables, and tables of all other records.

    The paper's tables come only for records of its protocol, or with `paper_too`. Reference points are only ranked.
    """
    every, notes = current(records)
    kept = [record for record in every if not is_reference(record)]
    paper, absent = [], ""
    if paper_too or follows_paper(kept):
        paper = paper_tables(pool_seeds([record for record in kept if not record.identifies]))
        absent = absent_note([name for name in MAKERS if all(table.name != name for table in paper)])
    tables = leaderboards(every, min_kept) + type_tables(assess(kept)) + identified_tables(pool_seeds(kept)) + paper
    rest = _rest(kept, {cell for table in paper for cell in table.shown} | {r.id for r in kept if r.identifies})
    for name, group in (
        ("attacks", [r for r in rest if r.spec.attack]),
        ("benchmarks", [r for r in rest if r.spec.benchmark]),
    ):
        tables += [replace(table, name=name) for table in _summaries(group)]
    if absent:
        notes.append(absent)
    if notes:
        tables.append(Table("About these records", "", [], 0, notes=notes, name=NOTES))
    return tables


def without_prompts(records: Sequence[Record]) -> list[Record]:
    """Give the records without the saved text of private data."""
    return [_without_text(record) if record.holds_prompts else record for record in records]


def _without_text(record: Record) -> Record:
    samples = [sample.model_copy(update={"saved": None}) for sample in record.samples]
    return record.model_copy(update={"samples": samples})


def chosen_tables(
    records: Sequence[Record], names: Sequence[str] = (), leaks: bool = False, min_kept: float = MIN_KEPT
) -> list[Table]:
    """Choose the tables in `names` and the lists of leaks, or else all. Notes say what was left out or renamed."""
    tables = report_tables(records, min_kept, any(name in MAKERS for name in names))
    if not names and not leaks:
        return tables
    known = dict.fromkeys(table.name for table in tables if table.name != NOTES)
    if absent := [name for name in names if name not in known]:
        advice = absent_note([name for name in absent if name in MAKERS])
        raise InputError(f"These records give no table {', '.join(absent)}, only {', '.join(known)}. {advice}".strip())
    notes = current(records)[1]
    chosen = [table for table in tables if table.name in names] + (_leaks(records) if leaks else [])
    if notes:
        chosen.append(replace(tables[-1], notes=notes))
    return chosen


def _leaks(records: Sequence[Record]) -> list[Table]:
    if tables := leak_tables([record for record in current(records)[0] if not is_reference(record)]):
        return tables
    raise InputError("These records hold no attack, so they cannot say what leaked. Run one with --attack auto.")


def render(
    records: Sequence[Record],
    format: str,
    figures: Sequence[Path] = (),
    tables: Sequence[str] = (),
    *,
    leaks: bool = False,
    min_kept: float = MIN_KEPT,
    by: str | None = None,
    bare: bool = False,
    show_prompts: bool = False,
) -> str:
    """Return the report as `table`, `markdown`, `csv`, `latex` or `html`.

    `tables` names the tables to keep. Only HTML holds `figures`, which are PNG files.
    `leaks` lists the prompts that leaked: on the page beside the tables, and elsewhere in place of those not named.
    Where `kept` was measured, the leaderboard ranks only the settings that keep `min_kept`, a share from 0 to 1.
    `by` splits every table by a column that the run kept. `bare` gives LaTeX as tabulars alone, for a paper.
    The saved text of your own prompts enters the report only with `show_prompts`.
    """
    if format != "html" and format not in WRITERS:
        raise InputError(f"Unknown format '{format}'. Choose from {', '.join(WRITERS)} and html.")
    if not records:
        raise InputError("There are no records to report. `osnip-bench run` makes them.")
    if bare and format != "latex":
        raise InputError(f"--bare is a form of LaTeX, and not of {format}. Add --format latex, or end --out in .tex.")
    is_withheld = not show_prompts and any(record.holds_prompts for record in records)
    if is_withheld:
        records = without_prompts(records)
    records = split_by(records, by) if by else records
    if format != "html":
        chosen = chosen_tables(records, tables, leaks, min_kept)
        if format == "csv":  # `row` is then the id alone, to join on
            chosen = [replace(table, labels=1) if table.name == LEAKS else table for table in chosen]
        return as_latex(chosen, bare=True) if bare else WRITERS[format](chosen)
    if tables:
        raise InputError("The HTML page holds every table. Leave out --table, or choose another format.")
    from .report.html.page import render_page

    shown = report_tables(records, min_kept) + (_leaks(records) if leaks else [])
    return render_page(records, shown, figures, is_withheld)


def _rest(records: Sequence[Record], shown: set[str]) -> list[Record]:
    """List the records not yet shown, with their peers: a contest that lacked an attack would name a wrong winner."""
    attacks = comparable(record for record in records if record.spec.attack)
    benchmarks = grouped((r for r in records if r.spec.benchmark), lambda r: (samples(r), r.labels.task))
    groups = [{record.id for record in group} for group in attacks + benchmarks]
    wanted = {cell for group in groups if group - shown for cell in group}
    return [record for record in records if record.id in wanted]


def _summaries(records: Sequence[Record]) -> list[Table]:
    """Build the tables of `run`, and name the precision and the machine, of which a folder may hold several."""
    groups = grouped(records, lambda record: (record.spec.model["dtype"], hardware(record)))
    has_several = len({group[0].spec.model["dtype"] for group in groups}) > 1
    tables = []
    for group in groups:
        for table in summary(group, verbose=True):
            dtype = f"served in {group[0].spec.model['dtype']}" if has_several else ""
            parts = [table.subtitle, "" if "served in" in table.subtitle else dtype, hardware(group[0])]
            if table.name not in (TYPES, IDENTIFIED):
                tables.append(replace(table, subtitle=" · ".join(filter(None, parts))))
    return tables
