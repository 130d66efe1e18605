"""`osnip-bench compare`."""

import json
from pathlib import Path

import click

from .._internal.errors import InputError
from .failures import reporting_failures
from .output import SUFFIXES, chosen_format, output_flags, output_tables, output_text

FORMATS = SUFFIXES | {".json": "json"}


@click.command("compare")
@click.argument("a")
@click.argument("b")
@click.argument("folders", nargs=-1, metavar="[DIR]...", type=click.Path(path_type=Path))
@output_flags(FORMATS)
@click.option("--json", "as_json", is_flag=True, help="The same as --format json.")
@reporting_failures
def command(
    a: str, b: str, folders: tuple[Path, ...], format: str | None, as_json: bool, out: Path | None, bare: bool
) -> None:
    """Test whether two defenses differ, on the same prompts.

    A and B name defenses in the records of DIR, by default results/runs. Either may also be a folder or a record
    file that holds one defense. Each is judged under its own strongest attack. A name that fits a sweep is compared
    as a curve, at equal usefulness. Nothing is run again.

    \b
    osnip-bench compare osnip dyntext
    osnip-bench compare gaussian:scale=1 gaussian:scale=2 results/sweep --json
    osnip-bench compare gaussian drop results/sweep
    osnip-bench compare before/ after/ --out change.tex
    """
    from ..report.comparison import compare
    from ..report.formats.files import as_html
    from ..report.results import load_folders

    if as_json and format not in (None, "json"):
        raise InputError(f"--json and --format {format} ask for two formats. Give one.")
    format = chosen_format("json" if as_json else format, out, bare, FORMATS)
    comparison = compare(a, b, load_folders(folders) if folders else None)
    if format == "json":
        output_text(json.dumps(comparison.to_dict(), indent=2) + "\n", out)
    elif format == "html":
        tables = as_html(comparison.tables())
        output_text(f'<!doctype html>\n<meta charset="utf-8">\n<title>Comparison</title>\n{tables}\n', out)
    else:
        output_tables(comparison.tables(), format, out, bare)
