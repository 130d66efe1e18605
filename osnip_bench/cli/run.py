"""`osnip-bench run`."""

import json
import sys
from typing import Any

import click

from ..settings import DEFAULT_MODEL, Settings
from .failures import FAILED, reporting_failures
from .settings_flags import flags_of, given

PLUGIN = "NAME[:option=value,...]"


@click.command("run")
@click.option("--defense", multiple=True, metavar=PLUGIN, help="A defense, or FILE.py:Class. `none` is always added.")
@click.option("--attack", multiple=True, metavar=PLUGIN, help="An attack on each defense.")
@click.option("--benchmark", multiple=True, metavar=PLUGIN, help="A measure of what each defense costs.")
@click.option("--model", multiple=True, metavar="NAME", help=f"A Hub id or a folder.  [default: {DEFAULT_MODEL}]")
@flags_of(Settings)
@click.option("--json", "as_json", is_flag=True, help="Print the records, and no table.")
@reporting_failures
def command(
    defense: tuple[str, ...],
    attack: tuple[str, ...],
    benchmark: tuple[str, ...],
    model: tuple[str, ...],
    as_json: bool,
    **settings: Any,
) -> None:
    """Attack defenses and measure what they cost.

    Repeat --defense, --attack, --benchmark or --model for a matrix, and join numbers with + to sweep them. Finished
    cells are reused. `osnip-bench list` shows the names.

    \b
    osnip-bench run --defense osnip --attack knn
    osnip-bench run --defense gaussian:scale=1+4 --attack knn --benchmark wikitext --limit 20
    """
    from ..report.summary import summary
    from ..report.terminal import plain_console, print_tables
    from ..runner.matrix import run

    records = run(defense, attack, benchmark, model=model, **given(settings))
    if as_json:
        click.echo(json.dumps([record.to_dict() for record in records]))
    else:
        print_tables(summary(records), plain_console())
    if any(record.status == "failed" for record in records):
        sys.exit(FAILED)
