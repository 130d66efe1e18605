"""`osnip-bench audit`."""

from typing import Any

import click

from .._internal.printable import printable
from .ci import ReportingCommand
from .failures import reporting_failures
from .flags import given
from .gating import gating, run_flags


@click.command("audit", cls=ReportingCommand, short_help="The verdict on a defense, and one HTML page.")
@click.argument("defenses", nargs=-1, required=True, metavar="DEFENSE...")
@run_flags
@click.option("--json", "as_json", is_flag=True, help="Print the records, and the verdict on stderr.")
@reporting_failures
def command(defenses: tuple[str, ...], as_json: bool, **flags: Any) -> None:
    """What gets out through a defense, what it costs, and what to do next.

    DEFENSE is a name with any options, or FILE.py:Class. The page audit.html goes into --out, beside the records.
    Several defenses get one table. --attack and --benchmark add to the audit's own, and --limit caps its samples.

    \b
    osnip-bench audit ./mine.py:Mine --out audit
    osnip-bench audit presidio --data prompts.csv --max secret=0 --min lookup=0.5
    osnip-bench audit presidio surrogate --data builtin-chats
    """
    with gating("audit", flags, as_json) as gate:
        from ..auditing import audit

        found = audit(defenses, limits=gate.limits, **given(flags))
        click.echo(printable(f"The page with the details: {found.page}\n", keep="\n"), err=True)
        click.echo(str(found), err=as_json)
        gate.end(found.records, found.shown, found.conclusion)
