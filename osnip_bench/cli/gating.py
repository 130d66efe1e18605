"""What `run` and `audit` share: their flags, and how they end."""

import json
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from .._internal.errors import Interrupted
from .._internal.printable import printable
from .._internal.settings import DEFAULT_MODEL, Settings
from .._internal.storage import make_folder
from .failures import FAILED, end_gate
from .flags import F, flags_of
from .report import assessment_flag, min_kept_flag, write_assessments

if TYPE_CHECKING:
    from ..gate.limits import Limits
    from ..gate.outputs import Reports
    from ..records.schema import Record
    from ..report.tables.table import Table

PLUGIN = "NAME[:option=value,...]"
_FLAGS: list[Callable[[Any], Any]] = [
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
        "most",
        multiple=True,
        metavar="RATE=LIMIT",
        help="Run afresh, and exit 1 unless a rate is shown to be within its limit: secret=0, secret/email=0.01, "
        "secret/tool-call=0, removed=0.05.",
    ),
    click.option(
        "--min",
        "least",
        multiple=True,
        metavar="RATE=LIMIT",
        help="The same where more is better: lookup=0.5, restored=1.",
    ),
    click.option("--accept", multiple=True, metavar="DOUBT", help="Let a limit pass in spite of this doubt."),
    click.option("--junit", metavar="FILE", help="Also write the result as JUnit XML."),
    click.option("--summary", metavar="FILE", help="Also append the result as Markdown, as to $GITHUB_STEP_SUMMARY."),
    assessment_flag,
    min_kept_flag,
]


def run_flags(command: F) -> F:
    """Add the flags that `run` and `audit` share."""
    for flag in reversed(_FLAGS):
        command = flag(command)
    return command


@dataclass
class Gate:
    """Holds the limits of a command, and where its result goes."""

    name: str
    limits: "Limits"
    reports: "Reports"
    assessment: Path | None
    as_json: bool

    def end(self, judged: Sequence["Record"], shown: Sequence["Record"], tables: Sequence["Table"]) -> None:
        """Judge the records, write the files, and exit as the result demands. `shown` are those behind the tables."""
        from ..gate.judging import judge
        from ..gate.outputs import Case
        from ..gate.verdict import title

        if self.as_json:
            click.echo(json.dumps([record.to_dict() for record in judged]))
        write_assessments(self.assessment, shown)
        failed = {record.id: record for record in (*judged, *shown) if record.status == "failed"}.values()
        judgement = judge(judged, self.limits) if self.limits else None
        if judgement is None:
            cases = [Case(title(record)) for record in judged if record.status != "failed"]
        else:
            cases, tables = judgement.cases, [*tables, judgement.table()]
        cases = cases + [Case(title(record), record.reason, "failed") for record in failed]
        self.reports.write(cases, tables)
        if judgement is not None:
            lines = judgement.lines()
            if judgement and failed:
                lines = ["Not passed: the limits hold, but a cell failed."]
            click.echo("\n".join(["", *map(printable, lines)]), err=self.as_json)
            if not (failed and self.name == "audit"):  # an incomplete audit exits with 3, whatever its limits say
                end_gate(bool(judgement))
        if failed:
            sys.exit(FAILED)


@contextmanager
def gating(name: str, flags: dict[str, Any], as_json: bool) -> Iterator[Gate]:
    """Take the gate's flags out of `flags`. After Ctrl-C, print what had finished."""
    from ..gate.limits import parse_limits
    from ..gate.outputs import ci_reports

    if flags["summary"]:  # it may lie in the folder of the records, which git is to ignore if this command creates it
        with suppress(OSError):
            make_folder(Path(flags["summary"]).parent)
    with ci_reports(f"osnip-bench {name}", flags.pop("junit"), flags.pop("summary")) as reports:
        assessment = flags.pop("assessment")
        if assessment and assessment.is_file() and not assessment.is_symlink():
            assessment.unlink()  # an earlier run's must not outlive an error
        limits = parse_limits(flags.pop("most"), flags.pop("least"), flags.pop("accept"))
        if limits:
            flags["force"] = True  # a defense may have broken since its record
        try:
            yield Gate(name, limits, reports, assessment, as_json)
        except Interrupted as interrupt:
            if interrupt.records:
                from ..report.formats.terminal import as_text
                from ..report.tables.summary import summary

                click.echo(f"What had finished:\n\n{as_text(summary(interrupt.records))}", err=as_json)
            raise
