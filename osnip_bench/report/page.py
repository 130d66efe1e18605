"""The report as one HTML file, which needs no network and runs no script."""

import base64
import hashlib
import shlex
from collections.abc import Iterable, Sequence
from importlib.resources import files
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from .._internal.printable import printable
from ..records.schema import Record
from .captions import counted
from .document import report_tables
from .page_commands import commands, is_writable
from .page_figures import read_figure
from .page_flags import MARK, gather_flags
from .page_plot import privacy_plot
from .page_samples import ATTACKS, PROMPTS, saved_samples
from .selection import OLDER, current
from .table import MISSING, number

_LIBRARIES = {"osnip_bench": "osnip-bench", "python": "Python", "torch": "torch", "transformers": "transformers"}


def render_page(records: Sequence[Record], figures: Sequence[Path] = ()) -> str:
    """`figures` are PNG files. Where the records have saved samples, the page holds prompt text."""
    pictures = [read_figure(Path(path)) for path in figures]
    tables = report_tables(records)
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
            plot=privacy_plot([table for table in tables if table.name == "leaderboard"]),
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
    templates.tests["flag"] = lambda note: note.startswith(MARK)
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
