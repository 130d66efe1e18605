"""`osnip-bench doctor`. It imports little, since it must start when a dependency is broken."""

import json
import sys
from dataclasses import asdict

import click

from .._internal.plugin_process import running_plugins
from .._internal.printable import counted, printable
from ..doctor import Finding, examine
from .failures import BAD_INPUT, reporting_failures

_COLOURS = {"warning": "yellow", "problem": "red"}


@click.command("doctor", short_help="Check the installation, and say how to mend it.")
@click.option("--model", "models", multiple=True, metavar="NAME", help="Also check this Hub id or folder.")
@click.option("--data-dir", metavar="DIR", help="The mirror to check.  [default: OSNIP_BENCH_DATA]")
@click.option("--json", "as_json", is_flag=True, help="Print the findings as JSON.")
@reporting_failures
def command(models: tuple[str, ...], data_dir: str | None, as_json: bool) -> None:
    """Check versions, device, caches, data, models and plug-ins.

    It downloads nothing. It exits with 0 if there is no problem, warnings or not, and with 2 otherwise.
    """
    with running_plugins():  # a plug-in may print as it is imported
        sections = examine(models, data_dir)
    states = [finding.status for findings in sections.values() for finding in findings]
    problems, warnings = states.count("problem"), states.count("warning")
    if as_json:
        found = {title: [asdict(finding) for finding in findings] for title, findings in sections.items()}
        click.echo(json.dumps({"ok": not problems, "sections": found}, indent=2))
    else:
        for title, findings in sections.items():
            click.echo("\n".join([title, *map(_lines, findings)]) if findings else f"{title}: ok")
        click.echo(f"{counted(problems, 'problem') if problems else 'No problems'}, {counted(warnings, 'warning')}.")
    if problems:
        sys.exit(BAD_INPUT)


def _lines(finding: Finding) -> str:
    status = click.style(f"{finding.status:8}", fg=_COLOURS[finding.status])
    remedy = f"\n{'':11}-> {printable(finding.remedy)}" if finding.remedy else ""
    return f"  {status} {printable(finding.subject)}: {printable(finding.detail)}{remedy}"
