"""`osnip-bench new`."""

from pathlib import Path

import click

from .._internal.errors import InputError
from .._internal.printable import printable
from ..registry.entry_points import ROLES, Role
from .failures import reporting_failures


@click.command("new", short_help="Start your own defense, attack, benchmark or scorer.")
@click.argument("role", type=click.Choice(ROLES))
@click.argument("name")
@click.option(
    "--kind",
    type=click.Choice(["embedding", "text", "split", "resized"]),
    help="What a defense sends.  [default: embedding]",
)
@click.option("--out", metavar="DIR", help="The package's folder, new or empty.  [default: ./NAME]")
@reporting_failures
def command(role: Role, name: str, kind: str | None, out: str | None) -> None:
    """Write a working plug-in called NAME, as a package with a test.

    \b
    osnip-bench new defense mine
    osnip-bench new defense my-filter --kind text
    osnip-bench new defense my-split --kind split
    osnip-bench new scorer my-judge
    """
    from ..scaffold.package import Package

    if kind and role != "defense":
        raise InputError(f"--kind says what a defense sends. Leave it out for the {role} '{name}'.")
    package, folder = Package(role, name, kind or "embedding"), Path(out).expanduser() if out else Path(name)
    source, *_ = package.write(folder)
    lines = [f"Wrote the {role} '{name}'. Its code is in {folder / source}", "", "Next:"]
    click.echo("\n".join(map(printable, lines + [f"  {line}" for line in package.commands(folder)])))
