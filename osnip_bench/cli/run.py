"""`osnip-bench run`."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import click

from .ci import ReportingCommand
from .failures import reporting_failures
from .flags import given
from .gating import PLUGIN, Gate, gating, run_flags


@click.command("run", cls=ReportingCommand)
@click.option("--defense", multiple=True, metavar=PLUGIN, help="A defense, or FILE.py:Class. `none` is always added.")
@click.option("--suite", metavar="NAME", help="quick, audit, reference, paper, or a YAML file. Other flags win.")
@run_flags
@click.option("--dry-run", is_flag=True, help="List the cells and which are done, and run none.")
@click.option("--verbose", is_flag=True, help="Print every note, and the secrets by type even if none got out.")
@click.option("--json", "as_json", is_flag=True, help="Print the records, and no table.")
@reporting_failures
def command(dry_run: bool, verbose: bool, as_json: bool, min_kept: float, **flags: Any) -> None:
    """Attack defenses and measure what they cost.

    Repeat --defense, --attack, --benchmark or --model for a matrix, and join numbers with + to sweep them. Finished
    cells are reused. `osnip-bench list` shows the names.

    \b
    osnip-bench run --defense osnip --attack knn
    osnip-bench run --defense gaussian:scale=1+4 --attack knn --benchmark wikitext --limit 20
    osnip-bench run --suite quick --defense ./mine.py
    osnip-bench run --defense presidio --data prompts.csv --max secret=0
    osnip-bench run --defense presidio --data builtin-chats --max removed=0.05 --min restored=1
    """
    if dry_run and (flags["junit"] or flags["summary"] or flags["assessment"]):
        raise click.UsageError("--dry-run has no result for --junit, --summary or --assessment. Drop one of them.")
    with gating("run", flags, as_json) as gate:
        arguments = _with_evidence(given(flags), gate)
        if dry_run:
            _preview(arguments, as_json)
            return
        from ..api import run
        from ..report.splitting import split_by

        records = run(**arguments)
        shown = split_by(records, flags["by"]) if flags["by"] else records
        tables = _tables(shown, bool(flags["suite"]), verbose, min_kept)
        if not as_json:
            _print(tables)
        gate.end(records, shown, tables)


def _with_evidence(arguments: dict[str, Any], gate: Gate) -> dict[str, Any]:
    if not gate.limits:
        return arguments
    from ..gate.limits import with_evidence
    from ..suites.suite import Suite, load_suite

    suite = load_suite(arguments["suite"]) if "suite" in arguments else Suite()
    suite = suite.scored_by(arguments.pop("scorer", ()))
    suite = suite.extended(list(arguments.pop("attack")), list(arguments.pop("benchmark")))
    return arguments | {"suite": with_evidence(suite, gate.limits)}


def _tables(records: Sequence[Any], is_suite: bool, verbose: bool, min_kept: float) -> list[Any]:
    if is_suite:
        from ..document import report_tables

        return report_tables(records, min_kept)
    from ..report.tables.leaderboard import leaderboards
    from ..report.tables.summary import summary

    return summary(records, verbose) + [table for table in leaderboards(records, min_kept) if "Kept" in table.columns]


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
