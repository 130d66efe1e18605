"""The command line. A command's module loads only when that command is used."""

from importlib import import_module

import click

from .. import __version__

COMMANDS = (
    "audit",
    "run",
    "report",
    "compare",
    "check",
    "reproduce",
    "analyze",
    "show",
    "train",
    "new",
    "list",
    "data",
    "cache",
    "doctor",
)


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*COMMANDS]  # once imported, the submodule `list` hides the built-in here

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            from .._internal.errors import suggest

            ctx.fail(f"Unknown command '{cmd_name}'. {suggest(cmd_name, COMMANDS)}")
        return import_module(f".{cmd_name}", __name__).command


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(__version__, prog_name="osnip-bench")
def main() -> None:
    """What does an LLM server still learn through a privacy defense, what do you lose, and what does it cost?

    Start with: osnip-bench audit osnip

    Exit codes: 0 done, 1 a gate failed, 2 bad usage or input, 3 a cell failed, 130 interrupted.
    """
