"""The flags `--format`, `--out` and `--bare` of `report` and `compare`, and the output that they ask for."""

import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from .._internal.errors import InputError
from .._internal.quoting import reads_private_text
from .flags import F

if TYPE_CHECKING:
    from ..report.tables.table import Table

SUFFIXES = {".txt": "table", ".md": "markdown", ".csv": "csv", ".tex": "latex", ".html": "html", ".htm": "html"}
log = logging.getLogger(__name__)


def output_flags(suffixes: Mapping[str, str]) -> Callable[[F], F]:
    """Add the three flags to a command that writes the formats of these suffixes."""
    formats, file = click.Choice(list(dict.fromkeys(suffixes.values()))), click.Path(dir_okay=False, path_type=Path)
    format = click.option("--format", type=formats, help="[default: by the suffix of --out, or else table]")
    out = click.option("--out", type=file, help="Write this file, and print nothing.")
    bare = click.option("--bare", is_flag=True, help="LaTeX as tabulars alone, to \\input into a paper's own float.")
    return lambda command: format(out(bare(command)))


def chosen_format(format: str | None, out: Path | None, bare: bool, suffixes: Mapping[str, str]) -> str:
    """Return the format that the flags ask for."""
    from ..report.formats.files import check_bare

    format = format or (suffixes.get(out.suffix.lower()) if out else "latex" if bare else "table")
    if format is None:
        raise InputError(f"The name {out} tells no format. End it in one of {', '.join(suffixes)}, or give --format.")
    check_bare(format, bare)
    return format


def output_tables(tables: Sequence["Table"], format: str, out: Path | None, bare: bool) -> None:
    """Print or write the tables. A bare tabular has no room for warnings, so those go to stderr."""
    from ..report.formats.files import as_format
    from ..report.formats.terminal import plain_console, print_tables
    from ..report.tables.notes import WARNING

    if format == "table" and out is None:
        print_tables(tables, plain_console())
        return
    for note in dict.fromkeys(note for table in tables for note in table.notes if bare and note.startswith(WARNING)):
        log.warning("%s", note.removeprefix(WARNING))
    output_text(as_format(tables, format, bare), out)


def output_text(text: str, out: Path | None) -> None:
    """Print or write the text. The file is private if the command has read anything private."""
    from .._internal.storage import write_text

    if out is None:
        click.echo(text.encode(), nl=False)  # a file format is UTF-8, whatever the terminal is
    else:
        write_text(out, text, reads_private_text())
        log.info("Wrote %s.", out)
