"""`osnip-bench check`."""

from pathlib import Path
from typing import Any

import click

from .._internal.settings import DEFAULT_MODEL, Settings
from .ci import ReportingCommand
from .failures import end_gate, reporting_failures
from .flags import flags_of, given
from .gating import PLUGIN

_SETTINGS = Settings.model_fields.keys() - {"out", "force", "save_samples", "dtype", "aim", "by"}


@click.command("check", cls=ReportingCommand)
@click.argument("baseline")
@click.option("--only-worse", is_flag=True, help="Pass a fall in a leak or a rise in utility, if the controls hold.")
@click.option("--junit", metavar="FILE", help="Also write the result as JUnit XML.")
@click.option("--summary", metavar="FILE", help="Also append the result as Markdown, as to $GITHUB_STEP_SUMMARY.")
@click.option(
    "--update", "updating", is_flag=True, help="Write the baseline. Alone, it refreshes the file's own cells."
)
@click.option("--suite", metavar="NAME|FILE", help="With --update: take the cells of a suite.")
@click.option("--records", metavar="DIR", help="With --update: take the records in a folder, and run nothing.")
@click.option(
    "--defense", multiple=True, metavar=PLUGIN, help="With --update: a defense to run, or whose records count."
)
@click.option("--attack", multiple=True, metavar=PLUGIN, help="With --update: an attack on each defense.")
@click.option("--benchmark", multiple=True, metavar=PLUGIN, help="With --update: a measure of what each defense costs.")
@click.option("--model", multiple=True, metavar="NAME", help=f"With --update: the model.  [default: {DEFAULT_MODEL}]")
@click.option("--dtype", metavar="float32|bfloat16|float16", help="With --update: its precision.  [default: float32]")
@flags_of(Settings, _SETTINGS)
@reporting_failures
def command(
    baseline: str, only_worse: bool, junit: str | None, summary: str | None, updating: bool, **flags: Any
) -> None:
    """Rerun the cells of a baseline, and fail if a result moved.

    Exits with 1 if an attack's success or a benchmark's score got worse or better, if a secret is newly out, if data,
    a checkpoint or a model changed, or if a cell is missing, failed or null. The baseline decides every setting but
    --device, --batch-size, --data-dir and how --server is reached.

    \b
    osnip-bench check baseline.json --update --defense osnip --attack knn --benchmark fidelity --limit 24
    osnip-bench check baseline.json
    """
    from ..gate.checking import check
    from ..gate.outputs import ci_reports
    from ..gate.updating import update_baseline
    from ..report.formats.terminal import plain_console, print_tables

    arguments = {name: value for name, value in given(flags).items() if value != ()}
    path = Path(baseline)
    with ci_reports(f"osnip-bench check {path}", junit, summary, path) as reports:
        if updating:
            if junit or summary or only_worse:
                raise click.UsageError("--junit, --summary and --only-worse belong to a check. Drop them or --update.")
            click.echo(str(update_baseline(path, **arguments)))
            return
        verdict = check(path, only_worse=only_worse, **arguments)
        reports.write(verdict.cases(), verdict.tables())
        print_tables(verdict.tables(), plain_console())
        end_gate(verdict.passed)
