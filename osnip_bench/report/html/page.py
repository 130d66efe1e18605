"""The report as one HTML file, which needs no network and runs no script."""

import base64
import hashlib
import io
import logging
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib.resources import files
from itertools import groupby
from operator import itemgetter
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from markupsafe import Markup
from PIL import Image

from ..._internal.errors import InputError
from ..._internal.printable import counted, printable
from ..._internal.quoting import note_reading
from ...assessment.conditions import Conditions
from ...assessment.measured import AIM_RATES
from ...assessment.naming import OLDER
from ...assessment.selection import current, is_reference
from ...records.schema import Record, Sample
from ...scoring.worst import FAIR_LEVELS
from ..plot import charts
from ..tables.decision import decisions
from ..tables.frontier import Frontier, frontiers
from ..tables.leaks import leak_tables, severity
from ..tables.notes import WARNING, setting
from ..tables.table import MISSING, Table, number
from ..tables.verdict import verdicts
from .plot import panels

ATTACKS, PROMPTS, CHARACTERS = 3, 3, 1500
"""The most that are shown of each defense, of each attack, and of each text."""
SHOWS_PROMPT = "This figure shows a private text."
STATES = ("hidden", "exposed", "leaked")
_LIBRARIES = {"osnip_bench": "osnip-bench", "python": "Python", "torch": "torch", "transformers": "transformers"}
MOST_COLUMNS = 7
"""A table of more defenses than fit in these is left to the leaderboard."""
log = logging.getLogger(__name__)


def render_page(
    records: Sequence[Record],
    tables: list[Table],
    figures: Sequence[Path],
    leaks: bool,
    show_prompts: bool,
    judge: bool = True,
) -> str:
    """Return the page of these records and their tables. Where the records have saved samples, it holds prompt text.

    `figures` are PNG files, and `leaks` adds the lists of the prompts that leaked. Without `judge`, the page has no
    verdict, frontier or leaderboard.
    """
    pictures = [figure for path in figures if (figure := read_figure(Path(path), show_prompts))]
    ranked = current(records)[0]
    contests, records = frontiers(ranked) if judge else [], [record for record in ranked if not is_reference(record)]
    tables = tables + (leak_tables(records) if leaks else [])
    newest = [record for record in records if OLDER not in record.labels.defense]
    style = (files(__package__) / "templates" / "page.css").read_text(encoding="utf-8")
    judged = _judged(ranked, contests) if judge else []
    return _template().render(
        style=Markup(style),
        style_hash=base64.b64encode(hashlib.sha256(style.encode()).digest()).decode(),
        scope=_scope(records),
        tables=tables,
        verdicts=verdicts(judged, Path("DIR")),
        decisions=[table for table in decisions(judged) if len(table.columns) <= MOST_COLUMNS],
        judge=judge,
        charts=charts([view for frontier in contests for view in (frontier, *frontier.of_facts)]),
        figures=pictures,
        commands=dict.fromkeys(tuple(record.command) for record in newest if record.command),
        without_command=_distinct(r.labels.defense for r in records if OLDER in r.labels.defense or not r.command),
        environment=_environment(records),
        samples=saved_samples(records),
        most_attacks=ATTACKS,
        most_prompts=PROMPTS,
    )


def _judged(records: Sequence[Record], ranked: Sequence[Frontier]) -> list[Record]:
    """Without the narrow contests of a defense that faced a broader one: a verdict on knn alone would flatter it."""
    contests = [frontier.points[0].conditions for frontier in ranked]
    unranked = {name for frontier in ranked for name in frontier.left_out}
    return [
        record
        for record in records
        if not record.spec.attack
        or record.labels.role == "control"
        or Conditions.of(record) in contests
        or record.labels.defense in unranked
    ]


def _template() -> Template:
    templates = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        finalize=_visible,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["shell"] = shlex.quote
    templates.filters["panels"] = panels
    templates.filters["percent"] = lambda rate: MISSING if rate is None else f"{number(rate)}%"
    templates.tests["flag"] = lambda note: note.startswith(WARNING)
    return templates.get_template("page.html")


def _visible(value: object) -> object:
    """Escaping stops markup, but not the characters that reverse what follows or that UTF-8 cannot hold."""
    return printable(value, keep="\n\t") if isinstance(value, str) and not isinstance(value, Markup) else value


def _scope(records: Sequence[Record]) -> str:
    parts = [
        counted(len(records), "cell"),
        counted(len({record.labels.defense for record in records if record.labels.role == "defense"}), "defense"),
        counted(len({record.spec.model["name"] for record in records if record.has_model}), "model"),
    ]
    if days := _distinct(str(record.environment.get("created", ""))[:10] for record in records):
        parts.append(f"measured on {days[0]}" if len(days) == 1 else f"measured from {days[0]} to {days[-1]}")
    return " · ".join(parts)


def _environment(records: Sequence[Record]) -> dict[str, list[str]]:
    models, places = [record.spec.model for record in records if record.has_model], [r.environment for r in records]
    return {
        "Model": _distinct(f"{model['name']}, revision {model.get('revision')}" for model in models),
        "Versions": _distinct(
            ", ".join(f"{name} {place[key]}" for key, name in _LIBRARIES.items() if key in place) for place in places
        ),
        "Hardware": _distinct(
            "; ".join(str(place[key]) for key in ("hardware", "device", "system") if key in place) for place in places
        ),
    }


def _distinct(lines: Iterable[str]) -> list[str]:
    return sorted(set(filter(None, lines)))


@dataclass(frozen=True)
class Figure:
    """A figure is a PNG file, ready to sit inside the page."""

    title: str
    description: str
    source: str
    """A data URI."""
    size: tuple[int, int]


def read_figure(path: Path, show_prompts: bool = False) -> Figure | None:
    """Read a PNG file. One in which `analyze` drew a text of the user's gives None, unless `show_prompts`."""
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
    if notes.get("Warning") == SHOWS_PROMPT:
        if not show_prompts:
            log.warning("%s is left out, as it shows your text. --show-prompts adds it.", path)
            return None
        note_reading(path)
    source = f"data:image/png;base64,{base64.b64encode(content).decode()}"
    return Figure(str(notes.get("Title") or path.name), str(notes.get("Description", "")), source, size)


@dataclass(frozen=True)
class Example:
    name: str
    """Its id and its place, where it has them."""
    prompt: list[tuple[str, str, str]]
    """Runs of text, each with its secret's type and state, which are empty outside secrets."""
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
    """Choose the worst saved samples of each defense, with the control last."""
    recovering = [record for record in records if record.spec.attack and not record.identifies]
    saved = [record for record in recovering if any(sample.saved for sample in record.samples)]
    found: dict[str, list[Attempt]] = {}
    for record in sorted(saved, key=_rank):
        attempts = found.setdefault(record.labels.defense, [])
        if len(attempts) < ATTACKS and _attack(record) not in [_attack(shown.record) for shown in attempts]:
            worst: dict[int, Sample] = {}
            for sample in sorted((sample for sample in record.samples if sample.saved), key=severity, reverse=True):
                worst.setdefault(sample.group, sample)
            examples = [_example(sample) for sample in list(worst.values())[:PROMPTS]]
            attempts.append(Attempt(record, setting([record], "prompt"), examples))
    return found


def _attack(record: Record) -> object:
    """Equal for the two runs that auto gives a winner."""
    return record.labels.task, Conditions.of(record)


def _rank(record: Record) -> tuple[object, ...]:
    has_key = record.labels.access not in FAIR_LEVELS
    rates = [-(record.value(name) or 0) for name in (AIM_RATES[record.labels.aim], "exposed", "leaked")]
    return record.is_control, has_key, rates, -record.spec.data["count"]


def _example(sample: Sample) -> Example:
    saved = sample.saved or {}
    prompt, sent = str(saved.get("prompt", "")), saved.get("sent")
    secrets, pieces = saved.get("secrets", []), saved.get("pieces", [])
    shown, length = [], 0
    for text, is_right in pieces:
        if length < CHARACTERS:
            shown.append((text[: CHARACTERS - length], is_right))
        length += len(text)
    is_cut = max(len(prompt), len(sent or ""), length) > CHARACTERS
    name = " · ".join(filter(None, [sample.id, sample.place]))
    return Example(name, _parts(prompt[:CHARACTERS], secrets), sent and sent[:CHARACTERS], shown, is_cut)


def _parts(prompt: str, secrets: Sequence[tuple[int, int, str, str]]) -> list[tuple[str, str, str]]:
    """Where secrets overlap, the one that fared worse shows."""
    marks = [("", "")] * len(prompt)
    for start, end, kind, state in sorted(secrets, key=lambda secret: STATES.index(secret[3])):
        marks[start:end] = [(kind, state)] * len(marks[start:end])
    runs = groupby(zip(prompt, marks, strict=True), itemgetter(1))
    return [("".join(character for character, _ in run), kind, state) for (kind, state), run in runs]
