"""`osnip-bench compare`."""

import json
import logging
from pathlib import Path

import click

from .._internal.errors import InputError
from .._internal.quoting import reads_private_text
from .failures import reporting_failures
from .report import SUFFIXES

log = logging.getLogger(__name__)

FORMATS = SUFFIXES | {".json": "json"}


@click.command("compare")
@click.argument("a")
@click.argument("b")
@click.argument("folders", nargs=-1, metavar="[DIR]...", type=click.Path(path_type=Path))
@click.option(
    "--format",
    type=click.Choice(list(dict.fromkeys(FORMATS.values()))),
    help="[default: by the suffix of --out, or else table]",
)
@click.option("--json", "as_json", is_flag=True, help="The same as --format json.")
@click.option("--out", type=click.Path(dir_okay=False, path_type=Path), help="Write this file, and print nothing.")
@click.option("--bare", is_flag=True, help="LaTeX without preamble, caption or notes, for a paper's own float.")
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
    from .._internal.storage import write_text
    from ..document import WRITERS
    from ..report.comparison import compare
    from ..report.formats.files import as_latex
    from ..report.formats.notebook import as_html
    from ..report.formats.terminal import plain_console, print_tables
    from ..report.results import load_folders

    if as_json and format not in (None, "json"):
        raise InputError(f"--json and --format {format} ask for two formats. Give one.")
    format = "json" if as_json else format or (FORMATS.get(out.suffix.lower()) if out else "latex" if bare else "table")
    if format is None:
        raise InputError(f"The name {out} tells no format. End it in one of {', '.join(FORMATS)}, or give --format.")
    if bare and format != "latex":
        raise InputError(f"--bare is for LaTeX, and the format is {format}. Give --format latex, or drop --bare.")
    found = compare(a, b, load_folders(folders) if folders else None)
    if format == "table" and out is None:
        print_tables(found.tables(), plain_console())
        return
    if format == "json":
        text = json.dumps(found.to_dict(), indent=2) + "\n"
    elif format == "html":
        text = f'<!doctype html>\n<meta charset="utf-8">\n<title>Comparison</title>\n{as_html(found.tables())}\n'
    elif bare:
        text = as_latex(found.tables(), bare=True)
    else:
        text = WRITERS[format](found.tables())
    if out is None:
        click.echo(text.encode(), nl=False)  # a file format is UTF-8, whatever the terminal is
    else:
        write_text(out, text, reads_private_text())
        log.info("Wrote %s.", out)
