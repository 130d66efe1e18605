"""`osnip-bench report`."""

import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from .._internal.settings import DEFAULT_OUT
from .failures import reporting_failures
from .output import SUFFIXES, chosen_format, output_flags, output_tables, output_text

log = logging.getLogger(__name__)

TABLES = ("leaderboard", "secrets", "identified", *"1234567", "attacks", "benchmarks")
min_kept_flag = click.option(
    "--min-kept",
    default=0.5,
    show_default=True,
    type=click.FloatRange(0, 1),
    metavar="SHARE",
    help="Where kept was measured, rank only the settings that keep this much. 0 ranks all.",
)
assessment_flag = click.option(
    "--assessment",
    metavar="FILE",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Also write each defense's worst rates, utility and doubts as JSON.",
)


def write_assessments(path: Path | None, records: Sequence[Any]) -> None:
    """Write the file of `--assessment`, if it was asked for."""
    if path:
        from .._internal.storage import write_text
        from ..assessment.assess import assess

        text = json.dumps([assessment.to_dict() for assessment in assess(records)], indent=2) + "\n"
        write_text(path, text, any(record.is_private for record in records))


@click.command("report")
@click.argument("folders", nargs=-1, metavar="[DIR]...", type=click.Path(path_type=Path))
@output_flags(SUFFIXES)
@click.option("--table", "tables", multiple=True, type=click.Choice(TABLES), help="Only this table. Repeat for more.")
@click.option("--leaks", is_flag=True, help="List each prompt that leaked, worst first, with its id and the types.")
@click.option("--removed", is_flag=True, help="List the harmless words that each defense removed most.")
@click.option("--show-prompts", is_flag=True, help="Show your own prompts, where the run had --save-samples.")
@click.option(
    "--figures",
    metavar="DIR",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="PNG files for the HTML page.  [default: DIR/figures]",
)
@click.option("--by", metavar="FIELD", help="Split the tables by the column that `run --by` kept.")
@assessment_flag
@min_kept_flag
@reporting_failures
def command(
    folders: tuple[Path, ...],
    format: str | None,
    out: Path | None,
    tables: tuple[str, ...],
    leaks: bool,
    removed: bool,
    show_prompts: bool,
    figures: Path | None,
    by: str | None,
    bare: bool,
    assessment: Path | None,
    min_kept: float,
) -> None:
    """Turn records into a leaderboard, tables and a page.

    DIR is a folder that `run` wrote, by default results/runs. Nothing is run again, and no model is loaded.

    \b
    osnip-bench report
    osnip-bench report --out report.html
    osnip-bench report --leaks
    osnip-bench report results/paper --table 1 --table 5 --format latex
    """
    from ..document import render, report_tables, shown_records
    from ..report.results import load_folders

    format, folders = chosen_format(format, out, bare, SUFFIXES), folders or (DEFAULT_OUT,)
    records = shown_records(load_folders(folders), by, show_prompts)
    write_assessments(assessment, records)
    if format == "html":
        sources = [figures] if figures else [folder / "figures" for folder in folders]
        files = [path for source in sources for path in sorted(source.glob("*.png"))]
        page = render(
            records, format, files, tables, leaks=leaks, removed=removed, min_kept=min_kept, show_prompts=show_prompts
        )
        output_text(page, out)
        return
    if figures:
        log.warning("Only the HTML page holds figures, so --figures is not used.")
    output_tables(report_tables(records, min_kept, tables, leaks, removed), format, out, bare)
