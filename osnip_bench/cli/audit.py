"""`osnip-bench audit`."""

import json
import sys
from typing import Any

import click

from .._internal.printable import printable
from .failures import FAILED, end_gate, reporting_failures
from .flags import given
from .report import min_kept_flag
from .run import print_judgement, run_flags


@click.command("audit", short_help="The verdict on a defense, and one HTML page.")
@click.argument("defenses", nargs=-1, required=True, metavar="DEFENSE...")
@run_flags
@min_kept_flag
@click.option("--json", "as_json", is_flag=True, help="Print the records, and the verdict on stderr.")
@reporting_failures
def command(defenses: tuple[str, ...], limits: tuple[str, ...], as_json: bool, **flags: Any) -> None:
    """What the strongest attack recovers, what is left of the answers, what it costs, and how it compares.

    DEFENSE is a name with any options, or FILE.py:Class. The page audit.html goes into --out, beside the records.
    --attack and --benchmark add to the audit's own, and --limit caps each of its samples.

    \b
    osnip-bench audit ./mine.py:Mine --out audit
    osnip-bench audit osnip --data prompts.csv --secrets auto --max secret=0.05
    """
    from ..auditing import audit
    from ..gate.limits import parse_limits

    parsed = parse_limits(limits)
    found = audit(defenses, all_prompts=bool(parsed), **given(flags) | ({"force": True} if parsed else {}))
    if as_json:
        click.echo(json.dumps([record.to_dict() for record in found.records]))
    click.echo(str(found), err=as_json)
    click.echo(printable(f"The page: {found.page}"), err=as_json)
    passed = not parsed or print_judgement(found.records, parsed, as_json)
    if found.failed:
        sys.exit(FAILED)
    if parsed:
        end_gate(passed)
