"""A whole report: every table that the records give, in one of the formats."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from ._internal.errors import InputError
from .assessment.assess import assess
from .assessment.measured import MIN_KEPT
from .assessment.pooling import pool_seeds
from .assessment.selection import comparable, current, grouped, is_reference, samples
from .paper.tables import MAKERS, absent_note, follows_paper, paper_tables
from .records.schema import Record
from .report.formats.files import as_format, check_bare
from .report.splitting import split_by
from .report.tables.breaks import REMOVED, removed_tables
from .report.tables.costs import hardware
from .report.tables.identified import IDENTIFIED, identified_tables
from .report.tables.leaderboard import leaderboards
from .report.tables.leaks import TYPES, leak_tables, type_tables
from .report.tables.summary import summary
from .report.tables.table import Table

FORMATS = ("table", "markdown", "csv", "latex", "html")


def report_tables(
    records: Sequence[Record],
    min_kept: float = MIN_KEPT,
    names: Sequence[str] = (),
    leaks: bool = False,
    removed: bool = False,
) -> list[Table]:
    """Build the tables in `names` and the lists of `leaks` and `removed` words, or else all that the records give.

    The paper's tables come only for records of its protocol, or by name. Reference points are only ranked. A last
    table without columns says what was left out or renamed.
    """
    ranked, notes = current(records)
    measured = [record for record in ranked if not is_reference(record)]
    has_paper = follows_paper(measured) or any(name in MAKERS for name in names)
    paper = paper_tables(pool_seeds([record for record in measured if not record.identifies])) if has_paper else []
    tables = leaderboards(ranked, min_kept) + type_tables(assess(measured)) + identified_tables(pool_seeds(measured))
    tables += paper + _other_tables(measured, paper)
    known = dict.fromkeys(table.name for table in tables)
    if absent := [name for name in names if name not in known]:
        advice = absent_note([name for name in absent if name in MAKERS])
        raise InputError(f"These records give no table {', '.join(absent)}, only {', '.join(known)}. {advice}".strip())
    if names or leaks or removed:
        tables = [table for table in tables if table.name in names] + (leak_tables(measured) if leaks else [])
        tables += removed_tables(pool_seeds(measured)) if removed else []
    elif has_paper and (advice := absent_note([name for name in MAKERS if name not in known])):
        notes.append(advice)
    return [*tables, Table("About these records", "", [], 0, notes=notes, name="notes")] if notes else tables


def shown_records(records: Sequence[Record], by: str | None, show_prompts: bool) -> Sequence[Record]:
    """Take the saved text of private data out of the records, unless `show_prompts`, and split them `by` a column."""
    if not show_prompts:
        records = [_without_text(record) if record.holds_prompts else record for record in records]
    return split_by(records, by) if by else records


def _without_text(record: Record) -> Record:
    samples = [sample.model_copy(update={"saved": None}) for sample in record.samples]
    return record.model_copy(update={"samples": samples})


def render(
    records: Sequence[Record],
    format: str,
    figures: Sequence[Path] = (),
    tables: Sequence[str] = (),
    *,
    leaks: bool = False,
    removed: bool = False,
    min_kept: float = MIN_KEPT,
    by: str | None = None,
    bare: bool = False,
    show_prompts: bool = False,
) -> str:
    """Return the report as `table`, `markdown`, `csv`, `latex` or `html`.

    `tables` names the tables to keep. Only HTML holds `figures`, which are PNG files.
    `leaks` lists the prompts that leaked: on the page beside the tables, and elsewhere in place of those not named.
    `removed` does the same for the harmless words that each defense removed most.
    Where `kept` was measured, the leaderboard ranks only the settings that keep `min_kept`, a share from 0 to 1.
    `by` splits every table by a column that the run kept. `bare` gives LaTeX as tabulars alone, for a paper.
    The saved text of your own prompts, and a figure that shows your text, enter the report only with `show_prompts`.
    """
    if format not in FORMATS:
        raise InputError(f"Unknown format '{format}'. Choose from {', '.join(FORMATS)}.")
    if not records:
        raise InputError("There are no records to report. `osnip-bench run` makes them.")
    check_bare(format, bare)
    records = shown_records(records, by, show_prompts)
    if format != "html":
        return as_format(report_tables(records, min_kept, tables, leaks, removed), format, bare)
    if tables:
        raise InputError("The HTML page holds every table. Leave out --table, or choose another format.")
    from .report.html.page import render_page

    words = [table for table in report_tables(records, removed=True) if table.name == REMOVED] if removed else []
    return render_page(records, report_tables(records, min_kept) + words, figures, leaks, show_prompts)


def _other_tables(records: Sequence[Record], paper: Sequence[Table]) -> list[Table]:
    """Build the tables of `run` for the records that the paper's tables do not show.

    Their peers come along, as a contest that lacked an attack would name a wrong winner.
    """
    shown = {record.id for table in paper for record in table.shown} | {r.id for r in records if r.identifies}
    peers = {
        "attacks": comparable(record for record in records if record.spec.attack),
        "benchmarks": grouped((r for r in records if r.spec.benchmark), lambda r: (samples(r), r.labels.task)),
    }
    tables: list[Table] = []
    for name, groups in peers.items():
        wanted = {cell for ids in ({record.id for record in group} for group in groups) if ids - shown for cell in ids}
        tables += _summaries([record for record in records if record.id in wanted], name)
    return tables


def _summaries(records: Sequence[Record], name: str) -> Iterator[Table]:
    """Yield the tables of `run`, which name the precision and the machine, as a folder may hold several."""
    has_several = len({record.spec.model["dtype"] for record in records}) > 1
    for group in grouped(records, lambda record: (record.spec.model["dtype"], hardware(record))):
        for table in summary(group, verbose=True):
            dtype = f"served in {group[0].spec.model['dtype']}" if has_several else ""
            parts = [table.subtitle, "" if "served in" in table.subtitle else dtype, hardware(group[0])]
            if table.name not in (TYPES, IDENTIFIED):
                yield replace(table, subtitle=" · ".join(filter(None, parts)), name=name)
