"""`osnip-bench data`."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import click

from .._internal.errors import InputError, OsnipBenchError, suggest
from .._internal.printable import counted, printable
from .._internal.settings import FILE_OPTIONS, Settings, default_data_dir
from .._internal.storage import require_writable
from ..data import hub
from ..data.conversations import POSITIONS
from ..data.corpora import ALPACA, ARC, SCIQ, WIKITEXT_103
from ..data.hub import Split, is_hub_name, split_named
from ..data.prompt_sets import load_prompts
from ..data.readers.rows import FORMATS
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


@click.command("data", short_help="Show how a file is read, list the datasets, or write a mirror.")
@click.argument("names", nargs=-1, metavar="[NAME]...")
@click.option("--write", metavar="DIR", help="Write a mirror there, from the Hub or from --data-dir.")
@flags_of(Settings, only=("data_dir", *FILE_OPTIONS))
@reporting_failures
def command(names: tuple[str, ...], write: str | None, data_dir: str | None, **reading: Any) -> None:
    """Show which datasets are needed and whether they are there, or write a mirror for use offline.

    A NAME is a benchmark, with any options, or alpaca, composite, train or hf:OWNER/NAME. Without one, it
    covers all that are built in. For a prompt file, builtin or builtin-chats, it counts what is read.

    \b
    osnip-bench data --write mirror closed latency
    osnip-bench data requests.jsonl
    """
    if files := [name for name in names if _is_prompts(name)]:
        if write or len(files) < len(names):
            raise InputError(f"{files[0]} holds prompts, and needs no mirror. Name it without --write or a dataset.")
        return print_tables([_read(name, reading) for name in files], plain_console())
    if flag := next((name for name, value in reading.items() if value), None):
        raise InputError(f"--{flag.replace('_', '-')} describes a prompt file, and none is named. Drop it.")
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


def _is_prompts(name: str) -> bool:
    suffix = Path(name.lower().removesuffix(".gz")).suffix
    is_file = any(suffix in suffixes for suffixes in FORMATS) and not is_hub_name(name) and "=" not in name
    return is_file or name in ("builtin", "builtin-chats")


def _read(name: str, reading: dict[str, Any]) -> Table:
    """Count the texts and the marks in each position. The table quotes nothing."""
    data = load_prompts(name, warn=False, **reading)
    conversations = data.description.get("conversations")
    held = counted(len(data.prompts), "text") + f" in {counted(conversations, 'conversation')}" if conversations else ""
    notes = [f"[{flag.name}] {flag.message}" for flag in data.flags]
    columns = ["Position", "Texts", "Characters", "Marks"]
    table = Table(name, held or counted(len(data.prompts), "prompt"), columns, labels=1, notes=notes)
    for position in POSITIONS if conversations else ["user"]:
        found = [prompt for prompt in data.prompts if prompt.position == position]
        marks = sum(len({(secret.start, secret.end) for secret in prompt.secrets}) for prompt in found)
        counts = len(found), sum(len(prompt.text) for prompt in found), marks
        table.rows.append([Entry(position), *(Entry(f"{count:,}") for count in counts)])
    return table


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
