"""The report as one HTML file, which needs no network and runs no script."""

import base64
import hashlib
import io
import re
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from PIL import Image

from ..._internal.errors import InputError
from ..._internal.printable import counted, printable
from ...records.schema import Record, Sample
from ...scoring.strongest import FAIR_LEVELS
from ..selection import OLDER, current, dataset
from ..tables.frontier import frontiers
from ..tables.notes import CONTROL_RECOVERY, FEW_PROMPTS, GAP, SAME_LENGTH, UNTOUCHED, WARNING, setting
from ..tables.table import MISSING, Table, number
from .commands import commands, is_writable
from .plot import privacy_plot

MEANINGS = {
    "control": f"The attack recovers under {CONTROL_RECOVERY:.0%} with no defense, so its low rates prove little.",
    "beats-knn": f"Another attack leaks over {100 * GAP:.0f} points more than knn, so knn alone flatters the defense.",
    "ignores-key": "The defense sent the same under two keys, so anyone who has it can tabulate it.",
    "lengths": f"At least {SAME_LENGTH:.0%} of the vectors keep their token's length, which the norm attack reads.",
    "untouched": f"Over {UNTOUCHED:.0%} of the content tokens reach the server unchanged.",
    "moved": f"Leaked is over {100 * GAP:.0f} points above Content, so the token rates flatter the defense.",
    "overlap": "Some evaluated prompts are in the defense's training text.",
    "missed-target": "The encryptor missed its own training targets.",
    "no-openings": "The encryptor was trained with no public text before the prompt, and may fail behind any.",
    "reads-ahead": "The defense reads the text that the model must predict, and can give it away.",
    "fewer-attacks": "The defense faced fewer or weaker attacks than others in its ranking.",
    "other-samples": "Numbers in one column rest on different samples, so they compare only roughly.",
    "versions": "The records hold more than one version of a defense.",
    "few-prompts": f"A table rests on under {FEW_PROMPTS} distinct samples.",
}
_NOTE = re.compile(r"(?P<subjects>.*?) ?\[(?P<name>[^\[\]\s]+)\]: (?P<message>.*)", re.DOTALL)
ATTACKS, PROMPTS, CHARACTERS = 3, 3, 1500
"""The most that are shown of each defense, of each attack, and of each text."""
_LIBRARIES = {"osnip_bench": "osnip-bench", "python": "Python", "torch": "torch", "transformers": "transformers"}


def render_page(records: Sequence[Record], tables: Sequence[Table], figures: Sequence[Path] = ()) -> str:
    """`figures` are PNG files. Where the records have saved samples, the page holds prompt text."""
    pictures = [read_figure(Path(path)) for path in figures]
    records = current(records)[0]
    older = [record for record in records if OLDER in record.labels.defense]
    newest = [record for record in records if OLDER not in record.labels.defense]
    style = (files(__package__) / "templates" / "page.css").read_text(encoding="utf-8")
    return (
        _templates()
        .get_template("page.html")
        .render(
            style=Markup(style),
            style_hash=base64.b64encode(hashlib.sha256(style.encode()).digest()).decode(),
            scope=_scope(records),
            leaderboards=[(place, table) for place, table in enumerate(tables) if table.name == "leaderboard"],
            others=[(place, table) for place, table in enumerate(tables) if table.name != "leaderboard"],
            plot=privacy_plot(frontiers(records)),
            figures=pictures,
            flags=gather_flags(tables),
            commands=commands(newest),
            older=_distinct(record.labels.defense for record in older),
            unwritable=_distinct(f"{r.labels.task} on {r.labels.defense}" for r in newest if not is_writable(r)),
            partial=_distinct(
                f"{name}: {share}" for r in records for name, share in r.spec.data.get("partial", {}).items()
            ),
            environment=_environment(records),
            samples=saved_samples(records),
            most_attacks=ATTACKS,
            most_prompts=PROMPTS,
        )
    )


def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        finalize=_visible,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["shell"] = shlex.join
    templates.filters["percent"] = lambda rate: MISSING if rate is None else f"{number(rate)}%"
    templates.tests["flag"] = lambda note: note.startswith(WARNING)
    return templates


def _visible(value: object) -> object:
    """Escaping stops markup, but not the characters that reverse what follows or that UTF-8 cannot hold."""
    return printable(value, keep="\n\t") if isinstance(value, str) and not isinstance(value, Markup) else value


def _scope(records: Sequence[Record]) -> str:
    parts = [
        counted(len(records), "cell"),
        counted(len({record.labels.defense for record in records if not record.is_control}), "defense"),
        counted(len({record.spec.model["name"] for record in records}), "model"),
    ]
    if days := _distinct(str(record.environment.get("created", ""))[:10] for record in records):
        parts.append(f"measured on {days[0]}" if len(days) == 1 else f"measured from {days[0]} to {days[-1]}")
    return " · ".join(parts)


def _environment(records: Sequence[Record]) -> dict[str, list[str]]:
    models, found = [record.spec.model for record in records], [record.environment for record in records]
    return {
        "Model": _distinct(f"{model['name']}, revision {model.get('revision')}" for model in models),
        "Versions": _distinct(
            ", ".join(f"{name} {each[key]}" for key, name in _LIBRARIES.items() if key in each) for each in found
        ),
        "Hardware": _distinct(
            "; ".join(str(each[key]) for key in ("hardware", "device", "system") if key in each) for each in found
        ),
    }


def _distinct(lines: Iterable[str]) -> list[str]:
    return sorted(set(filter(None, lines)))


@dataclass(frozen=True)
class Figure:
    """A PNG file, ready to sit inside the page."""

    title: str
    description: str
    source: str
    """A data URI."""
    size: tuple[int, int]


def read_figure(path: Path) -> Figure:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read the figure {path}: {error.strerror}.") from error
    try:
        with Image.open(io.BytesIO(content), formats=["PNG"]) as image:
            image.load()
            notes, size = image.info, image.size
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"The figure {path} is not a whole PNG file. Make it with `osnip-bench analyze`.") from error
    source = f"data:image/png;base64,{base64.b64encode(content).decode()}"
    return Figure(str(notes.get("Title") or path.name), str(notes.get("Description", "")), source, size)


@dataclass
class GatheredFlag:
    """One flag, over all tables."""

    name: str
    anchor: str
    messages: dict[str, list[str]] = field(default_factory=dict)
    """Each with the defenses that it is about."""
    tables: dict[int, list[str]] = field(default_factory=dict)
    """The place of each table that has the flag, with the defenses that have it there, or else its message."""

    @property
    def meaning(self) -> str:
        """Empty for a plug-in's own flag, whose message has to speak for itself."""
        return MEANINGS.get(self.name, "")


def gather_flags(tables: Sequence[Table]) -> list[GatheredFlag]:
    found: dict[str, GatheredFlag] = {}
    for place, table in enumerate(tables):
        for note in (note.removeprefix(WARNING) for note in table.notes if note.startswith(WARNING)):
            parts = _NOTE.fullmatch(note)
            subjects, name, message = parts.groups() if parts else ("", "warning", note)
            flag = found.setdefault(name, GatheredFlag(name, f"flag-{len(found) + 1}"))
            names = subjects.split(", ") if subjects else []
            flag.messages[message] = list(dict.fromkeys(flag.messages.get(message, []) + names))
            flag.tables[place] = list(dict.fromkeys(flag.tables.get(place, []) + (names or [message])))
    return list(found.values())


@dataclass(frozen=True)
class Example:
    prompt: str
    sent: str | None
    """None where vectors were sent."""
    pieces: list[tuple[str, bool]]
    is_cut: bool


@dataclass(frozen=True)
class Attempt:
    record: Record
    setting: str
    examples: list[Example]


def saved_samples(records: Sequence[Record]) -> dict[str, list[Attempt]]:
    """By defense, with the control last."""
    saved = [record for record in records if record.spec.attack and any(sample.saved for sample in record.samples)]
    found: dict[str, list[Attempt]] = {}
    for record in sorted(saved, key=_rank):
        attempts = found.setdefault(record.labels.defense, [])
        if len(attempts) < ATTACKS and _attack(record) not in [_attack(shown.record) for shown in attempts]:
            # By group, which follows a prompt's hash: the same prompts for every defense, and none picked by its score.
            firsts = {sample.group: sample for sample in reversed(record.samples) if sample.saved}
            examples = [_example(firsts[group]) for group in sorted(firsts)[:PROMPTS]]
            attempts.append(Attempt(record, setting([record], "prompt"), examples))
    return found


def _attack(record: Record) -> object:
    """Equal for the two runs that auto gives a winner."""
    return record.labels.task, dataset(record)


def _rank(record: Record) -> tuple[bool, bool, float, int]:
    has_key = record.labels.access not in FAIR_LEVELS
    return record.is_control, has_key, -(record.value("leaked") or 0), -record.spec.data["count"]


def _example(sample: Sample) -> Example:
    saved = sample.saved or {}
    prompt, sent = str(saved.get("prompt", "")), saved.get("sent")
    pieces, length = [], 0
    for text, is_right in saved.get("pieces", []):
        if length < CHARACTERS:
            pieces.append((text[: CHARACTERS - length], is_right))
        length += len(text)
    is_cut = max(len(prompt), len(sent or ""), length) > CHARACTERS
    return Example(prompt[:CHARACTERS], sent and sent[:CHARACTERS], pieces, is_cut)
