"""`osnip-bench cache`."""

import click

from .._internal.cache_contents import STALE_AFTER_DAYS, Entry, entries
from .._internal.printable import counted, in_bytes, printable
from .._internal.storage import cache_folder
from .failures import reporting_failures


@click.command("cache", short_help="Show what the cache holds, or clear it.")
@click.option(
    "--clear",
    type=click.Choice(["stale", "all"]),
    help=f"Delete what no run has used for {STALE_AFTER_DAYS} days, or all that no run may be using.",
)
@reporting_failures
def command(clear: str | None) -> None:
    """Show what osnip-bench keeps in OSNIP_BENCH_CACHE, or clear it.

    Models, records and files that osnip-bench did not write are never deleted. Runs may go on meanwhile.
    """
    click.echo(printable(str(cache_folder())))
    if clear:
        chosen = [entry for entry in entries() if entry.is_stale or (clear == "all" and not entry.may_be_in_use)]
        for entry in chosen:
            entry.delete()
        click.echo(f"Deleted {_total(chosen)}.")
    held = entries()
    for kind in dict.fromkeys(entry.kind for entry in held):
        group = [entry for entry in held if entry.kind == kind]
        click.echo(f"  {kind}: {_total(group)}; stale: {_total([entry for entry in group if entry.is_stale])}")
    if not held:
        click.echo("It holds nothing of osnip-bench's.")
    elif clear == "all":
        click.echo("These stay, as a run used them in the last day and may still need them.")


def _total(group: list[Entry]) -> str:
    return f"{counted(len(group), 'item')}, {in_bytes(sum(entry.size for entry in group))}"
