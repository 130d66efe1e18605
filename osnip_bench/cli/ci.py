"""The commands that write reports for CI."""

from contextlib import suppress
from pathlib import Path

import click

from .._internal.errors import InputError


class ReportingCommand(click.Command):
    """Makes a command's `--junit` and `--summary` report a usage error too, which comes before its code runs."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        arguments = list(args)
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            from ..gate.outputs import ci_reports

            lenient = click.Context(self, resilient_parsing=True, ignore_unknown_options=True)
            found = self.make_parser(lenient).parse_args(arguments)[0]
            junit, summary = (_report_path(found.get(name)) for name in ("junit", "summary"))
            with suppress(InputError), ci_reports(f"osnip-bench {self.name}", junit, summary) as reports:
                reports.fail(error.format_message())
            raise


def _report_path(value: object) -> Path | None:
    """A flag that lacks its value takes the next word, which may be another flag or a baseline."""
    if not isinstance(value, str) or value.startswith("-"):
        return None
    path = Path(value)
    with suppress(OSError):
        if path.is_file() and path.read_bytes().lstrip().startswith(b"{"):
            return None
    return path
