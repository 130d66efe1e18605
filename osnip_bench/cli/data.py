"""`osnip-bench data`."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import click

from .._internal.errors import InputError, OsnipBenchError, suggest
from .._internal.printable import printable
from .._internal.settings import Settings, default_data_dir
from .._internal.storage import require_writable
from ..data import hub
from ..data.corpora import ALPACA, ARC, SCIQ, WIKITEXT_103
from ..data.hub import Split, is_hub_name, split_named
from ..registry.entry_points import installed
from ..report.formats.terminal import plain_console, print_tables
from ..report.tables.table import Entry, Table
from .failures import reporting_failures
from .flags import flags_of

_STAND_INS = [Split(WIKITEXT_103.dataset, WIKITEXT_103.config, name) for name in ("validation", "test")]
_CORPORA = {"alpaca": [ALPACA], "composite": [ALPACA, *ARC, SCIQ, WIKITEXT_103], "train": [ALPACA, *ARC, SCIQ]}
_LARGE = (
    f"{WIKITEXT_103} is 500 MB, and is written only if you name composite. In a mirror without it, the validation and "
    "test splits stand in."
)
Needs = dict[Split, list[str]]


@click.command("data", short_help="List the datasets that are needed, or write a mirror.")
@click.argument("names", nargs=-1, metavar="[NAME]...")
@click.option("--write", metavar="DIR", help="Write a mirror there, from the Hub or from --data-dir.")
@flags_of(Settings, only=("data_dir",))
@reporting_failures
def command(names: tuple[str, ...], write: str | None, data_dir: str | None) -> None:
    """Show which datasets are needed and whether they are there, or write a mirror for use offline.

    A NAME is a benchmark, with any options, or alpaca, composite, train or hf:OWNER/NAME. Without one, it
    covers all that are built in.

    \b
    osnip-bench data --write mirror closed latency
    """
    source = Path(data_dir).expanduser() if data_dir else default_data_dir()
    target = None if write is None else Path(write).expanduser()
    if source and target and source.resolve() == target.resolve():
        source = None  # a mirror cannot fill its own gaps
    if source and not source.is_dir():
        raise InputError(f"The mirror {source} is not a folder. `osnip-bench data --write {source}` makes one.")
    needs, notes = _needs(names)
    if WIKITEXT_103 in needs and (source or target):
        needs |= {split: ["composite"] for split in _STAND_INS}
        if target and "composite" not in names:
            del needs[WIKITEXT_103]
        notes.append(_LARGE)
    if target:
        _write(list(needs), target, source, notes)
    else:
        print_tables([_table(needs, source, notes)], plain_console())


def _needs(names: Sequence[str]) -> tuple[Needs, list[str]]:
    """Who needs each split, and notes on the rest. A benchmark's fault stops the command only if it was named."""
    known = [*installed("benchmark"), *_CORPORA]
    needs: Needs = {}
    notes = []
    for name in names or known:
        if is_hub_name(name):
            needs.setdefault(split_named(name), []).append(name)
            continue
        if ".py" not in name and name.partition(":")[0] not in known:
            raise InputError(f"Unknown benchmark or text '{name}'. {suggest(name, known)}")
        try:
            found = [(split, name) for split in _CORPORA[name]] if name in _CORPORA else list(_of_benchmark(name))
        except OsnipBenchError as error:
            if names:
                raise
            notes.append(f"Left out: {error}")
            continue
        if not found:
            notes.append(f"{name} needs no dataset of its own.")
        for split, user in found:
            needs[split] = list(dict.fromkeys([*needs.get(split, []), user]))
    return needs, notes


def _of_benchmark(argument: str) -> Iterator[tuple[Split, str]]:
    from ..registry import loading
    from ..registry.calls import ask

    for member in (member for group in loading.create("benchmark", argument) for member in ask(group, "expand")):
        variants: list[Any] = [member]
        if getattr(member, "shots", None) == 0:  # a mirror should serve a few-shot run too
            variants.append(member.model_copy(update={"shots": 5}))
        seen = set()
        for variant in variants:
            for split in ask(variant, "datasets"):
                if split not in seen:
                    seen.add(split)
                    yield split, loading.label(variant)


def _table(needs: Needs, source: Path | None, notes: list[str]) -> Table:
    where = f"In the mirror {source}" if source else "From the Hub, as no mirror is given"
    table = Table("Datasets", where, ["Split", "Needed by", "State"], labels=3, notes=notes)
    for split, users in needs.items():
        if source:
            state = hub.state_in(split, source)
        elif split.is_cached():
            state = "cached"
        else:
            state = "would be downloaded"
        table.rows.append([Entry(str(split)), Entry(", ".join(users)), Entry(state)])
    return table


def _write(splits: Sequence[Split], target: Path, source: Path | None, notes: list[str]) -> None:
    require_writable(target)
    failed = []
    for split in splits:
        try:
            click.echo(printable(hub.add(split, target, source)))
        except InputError as error:
            click.echo(printable(f"Failed: {error}"), err=True)
            failed.append(str(split))
    for note in notes:
        click.echo(printable(note))
    if failed:
        raise InputError(f"Could not write {', '.join(failed)}. The same command tries these again and keeps the rest.")
    click.echo(printable(f"Use the mirror with --data-dir {target}, or set OSNIP_BENCH_DATA."))
