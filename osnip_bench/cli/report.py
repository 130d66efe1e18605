"""`osnip-bench report`."""

import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from .._internal.errors import InputError
from .._internal.settings import DEFAULT_OUT
from .failures import reporting_failures

log = logging.getLogger(__name__)

SUFFIXES = {".txt": "table", ".md": "markdown", ".csv": "csv", ".tex": "latex", ".html": "html", ".htm": "html"}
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
@click.option(
    "--format",
    type=click.Choice(list(dict.fromkeys(SUFFIXES.values()))),
    help="[default: by the suffix of --out, or else table]",
)
@click.option("--out", type=click.Path(dir_okay=False, path_type=Path), help="Write this file, and print nothing.")
@click.option("--table", "tables", multiple=True, type=click.Choice(TABLES), help="Only this table. Repeat for more.")
@click.option("--leaks", is_flag=True, help="List each prompt that leaked, worst first, with its id and the types.")
@click.option("--show-prompts", is_flag=True, help="Show your own prompts, where the run had --save-samples.")
@click.option(
    "--figures",
    metavar="DIR",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="PNG files for the HTML page.  [default: DIR/figures]",
)
@click.option("--by", metavar="FIELD", help="Split the tables by the column that `run --by` kept.")
@click.option("--bare", is_flag=True, help="LaTeX as tabulars alone, to \\input into a paper.")
@assessment_flag
@min_kept_flag
@reporting_failures
def command(
    folders: tuple[Path, ...],
    format: str | None,
    out: Path | None,
    tables: tuple[str, ...],
    leaks: bool,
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
    osnip-bench report results/reference --table 1 --table 5 --format latex
    """
    from .._internal.storage import write_text
    from ..document import chosen_tables, render, without_prompts
    from ..report.formats.terminal import plain_console, print_tables
    from ..report.results import load_folders
    from ..report.splitting import split_by
    from ..report.tables.notes import WARNING

    format = format or _format_of(out)
    folders = folders or (DEFAULT_OUT,)
    whole = load_folders(folders)
    records = list(whole) if show_prompts else without_prompts(whole)
    if by:
        records = list(split_by(records, by))
    write_assessments(assessment, records)
    if format == "table" and out is None and not bare:
        print_tables(chosen_tables(records, tables, leaks, min_kept), plain_console())
        return
    if figures and format != "html":
        log.warning("Only the HTML page holds figures, so --figures is not used.")
    sources = [figures] if figures else [folder / "figures" for folder in folders]
    pictures = [path for source in sources for path in sorted(source.glob("*.png"))]
    revealing = []
    if format == "html":
        from ..report.html.page import shows_prompt

        revealing = list(filter(shows_prompt, pictures))
    if revealing and not show_prompts:
        log.warning("Left out, as they show your text: %s. --show-prompts adds them.", ", ".join(map(str, revealing)))
        pictures, revealing = [path for path in pictures if path not in revealing], []
    text = render(
        whole, format, pictures, tables, leaks=leaks, min_kept=min_kept, by=by, bare=bare, show_prompts=show_prompts
    )
    if bare:  # a tabular has no room for them
        notes = (note for table in chosen_tables(records, tables, leaks, min_kept) for note in table.notes)
        for note in dict.fromkeys(note for note in notes if note.startswith(WARNING)):
            log.warning("%s", note.removeprefix(WARNING))
    if out is None:
        click.echo(text.encode(), nl=False)  # a file format is UTF-8, whatever the terminal is
    else:
        write_text(out, text, bool(revealing) or any(record.is_private for record in whole))
        log.info("Wrote %s.", out)


def _format_of(out: Path | None) -> str:
    if out is None:
        return "table"
    if out.suffix.lower() not in SUFFIXES:
        raise InputError(f"The name {out} tells no format. End it in one of {', '.join(SUFFIXES)}, or give --format.")
    return SUFFIXES[out.suffix.lower()]
