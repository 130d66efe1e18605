"""`osnip-bench reproduce`."""

import sys
from pathlib import Path
from typing import Any

import click

from .._internal.plugin_process import running_plugins
from .._internal.settings import DEFAULT_MODEL, DEFAULT_OUT, READING_OPTIONS, Settings
from .failures import FAILED, reporting_failures
from .flags import flags_of, given
from .gating import PLUGIN
from .output import SUFFIXES, chosen_format, output_tables, output_text

TABLES, FIGURES = tuple("12345678"), tuple("2345678")
FOLDER = DEFAULT_OUT / "paper"
_SETTINGS = ("limit", *READING_OPTIONS, "data_dir", "seed", "device", "dtype", "allow_cleartext", "force")


@click.command("reproduce", short_help="Measure the OSNIP paper's tables and figures, beside what it reports.")
@click.option("--table", "tables", multiple=True, type=click.Choice([*TABLES, "all"]), help="Repeat it for more.")
@click.option(
    "--figure", "figures", multiple=True, type=click.Choice([*FIGURES, "all"]), help="Figure 1 is only a diagram."
)
@click.option("--model", default=DEFAULT_MODEL, show_default=True, metavar="NAME", help="A Hub id[@REV] or folder.")
@click.option("--encryptor", metavar="FILE", help="OSNIP's checkpoint.  [default: the shipped one for the model]")
@click.option("--defense", "defenses", multiple=True, metavar=PLUGIN, help="A row of your own. Repeat it for more.")
@click.option("--data", metavar="NAME", help="Attack these prompts, and not the paper's: builtin, a file or hf:NAME.")
@flags_of(Settings, only=_SETTINGS)
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    help=f"A folder for the records and figures, or a file for the tables, such as paper.tex.  [default: {FOLDER}]",
)
@click.option(
    "--format",
    type=click.Choice(list(dict.fromkeys(SUFFIXES.values()))),
    help="[default: by the suffix of --out, or else table]",
)
@click.option("--bare", is_flag=True, help="LaTeX as tabulars alone, to \\input into a paper's own float.")
@reporting_failures
def command(
    tables: tuple[str, ...],
    figures: tuple[str, ...],
    model: str,
    encryptor: str | None,
    defenses: tuple[str, ...],
    out: Path | None,
    format: str | None,
    bare: bool,
    **settings: Any,
) -> None:
    """Measure the OSNIP paper's tables and figures, and show each beside what the paper reports.

    With no --table or --figure, it makes all. It trains nothing, and says first what it will download and how long it
    will take. The same command resumes. Without --limit, each table takes a sample that suits a CPU.

    \b
    osnip-bench reproduce --table 5
    osnip-bench reproduce --table 5 --table 7 --defense ./mine.py --out tables.tex
    osnip-bench reproduce --out paper.html
    """
    from .._internal.progress import showing_progress
    from .._internal.storage import require_writable
    from ..paper.reproduction import Reproduction
    from ..registry.source import begin_run

    out = out and out.expanduser()
    file = out if out and out.suffix.lower() in SUFFIXES and not out.is_dir() else None
    format = chosen_format(format, file, bare, SUFFIXES)
    if not (tables or figures):
        tables = figures = ("all",)
    if bare and not set(tables) - {"8"}:
        raise click.UsageError("--bare writes tabulars, so give a --table from 1 to 7.")
    if file:
        require_writable(file.parent)
    with showing_progress(), running_plugins():
        begin_run()
        reproduction = Reproduction(model, encryptor, defenses, out if out and not file else FOLDER, given(settings))
        made = reproduction.make(_chosen(tables, TABLES), _chosen(figures, FIGURES))
    if format == "html":
        from ..report.html.page import render_page

        output_text(render_page(reproduction.records, made, reproduction.images, False, False, judge=False), file)
    else:
        output_tables(made, format, file, bare)
    if reproduction.failed:
        sys.exit(FAILED)


def _chosen(numbers: tuple[str, ...], known: tuple[str, ...]) -> list[str]:
    return [number for number in known if number in numbers or "all" in numbers]
