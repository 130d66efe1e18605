"""`osnip-bench run`."""

import json
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import click

from .._internal.errors import InputError
from .._internal.printable import printable
from .._internal.settings import DEFAULT_MODEL, Settings
from ..registry.arguments import on_all_prompts
from .failures import FAILED, end_gate, reporting_failures
from .flags import F, flags_of, given
from .report import min_kept_flag

PLUGIN = "NAME[:option=value,...]"


_FLAGS = [
    click.option("--attack", multiple=True, metavar=PLUGIN, help="An attack on each defense."),
    click.option("--benchmark", multiple=True, metavar=PLUGIN, help="A measure of what each defense costs."),
    click.option(
        "--model", multiple=True, metavar="NAME", help=f"A Hub id[@REV] or folder.  [default: {DEFAULT_MODEL}]"
    ),
    flags_of(Settings),
    click.option("--executor", metavar="NAME", help="local, or ray[:workers=N,cpus=N,gpus=N].  [default: local]"),
    click.option("--ray-address", metavar="HOST:PORT", help="The cluster to join, in place of a new local Ray."),
    click.option(
        "--max",
        "limits",
        multiple=True,
        metavar="RATE=LIMIT",
        help="Run afresh, and exit 1 if a rate may be over its limit: secret=0.05, secret/email=0.",
    ),
]


def run_flags(command: F) -> F:
    """The flags that `run` and `audit` share."""
    for flag in reversed(_FLAGS):
        command = flag(command)
    return command


@click.command("run")
@click.option("--defense", multiple=True, metavar=PLUGIN, help="A defense, or FILE.py:Class. `none` is always added.")
@click.option("--suite", metavar="NAME", help="quick, audit, reference, paper, or a YAML file. Other flags win.")
@run_flags
@min_kept_flag
@click.option("--dry-run", is_flag=True, help="List the cells and which are done, and run none.")
@click.option("--json", "as_json", is_flag=True, help="Print the records, and no table.")
@reporting_failures
def command(limits: tuple[str, ...], dry_run: bool, as_json: bool, min_kept: float, **arguments: Any) -> None:
    """Attack defenses and measure what they cost.

    Repeat --defense, --attack, --benchmark or --model for a matrix, and join numbers with + to sweep them. Finished
    cells are reused. `osnip-bench list` shows the names.

    \b
    osnip-bench run --defense osnip --attack knn
    osnip-bench run --defense gaussian:scale=1+4 --attack knn --benchmark wikitext --limit 20
    osnip-bench run --suite quick --defense ./mine.py
    osnip-bench run --defense osnip --attack inverter --max secret=0.05
    """
    from ..gate.limits import parse_limits

    parsed = parse_limits(limits)
    if parsed and not (arguments["attack"] or arguments["suite"]):
        raise InputError("--max limits what attacks recover. Give an --attack.")
    if dry_run:
        _preview(given(arguments), as_json)
    else:
        _run(given(arguments), parsed, as_json, min_kept)


def _run(arguments: Mapping[str, Any], limits: Mapping[str, float], as_json: bool, min_kept: float) -> None:
    from ..api import run
    from ..report.tables.summary import summary

    records = run(**(_for_limits(arguments) if limits else arguments))
    if as_json:
        click.echo(json.dumps([record.to_dict() for record in records]))
    elif "suite" in arguments:
        from ..report.document import report_tables

        _print(report_tables(records, min_kept))
    else:
        from ..report.tables.leaderboard import leaderboards

        ranks = [table for table in leaderboards(records, min_kept) if "Kept" in table.columns]
        _print(summary(records) + ranks)
    if limits:
        end_gate(print_judgement(records, limits, as_json))
    if any(record.status == "failed" for record in records):
        sys.exit(FAILED)


def _for_limits(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Afresh, as a defense may have broken since its record, and with `auto`'s winner on all the prompts."""
    return {**arguments, "attack": list(map(on_all_prompts, arguments["attack"])), "force": True}


def print_judgement(records: Sequence[Any], limits: Mapping[str, float], to_stderr: bool) -> bool:
    """Whether the records are within the limits."""
    from ..gate.limits import judge

    faults, grounds = judge(records, limits)
    for line in [f"Failed: {fault}" for fault in faults] or ["Passed: every rate is within its limit.", *grounds]:
        click.echo(printable(line), err=to_stderr)
    return not faults


def _preview(arguments: Mapping[str, Any], as_json: bool) -> None:
    from ..api import preview
    from ..report.tables.summary import step_tables

    steps = preview(**arguments)
    if as_json:
        click.echo(json.dumps([asdict(step) for step in steps]))
    else:
        _print(step_tables(steps))


def _print(tables: Sequence[Any]) -> None:
    from ..report.formats.terminal import plain_console, print_tables

    print_tables(tables, plain_console())
