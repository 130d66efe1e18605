"""`audit`: the suite of that name on a defense, with points to compare it with, and the verdict."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ._internal.errors import InputError
from ._internal.settings import DEFAULT_MODEL, Settings, split_revision
from ._internal.storage import write_text
from .api import run
from .assessment.selection import grouped, source, strongest, task_name
from .records.schema import Record
from .registry.arguments import on_all_prompts
from .report.document import render
from .report.formats.terminal import as_text
from .report.results import Results
from .report.tables.leaderboard import MIN_KEPT
from .report.tables.verdict import DROP, verdicts
from .runner.plan import listed
from .suites.suite import Part, Suite, load_suite

POINTS = Path(__file__).parent / "suites" / "reference_points.json"
DELETING = f"{DROP}:share=0.15+0.3+0.5+0.7"
DELETING_PROMPTS = 100
PAGE = "audit.html"


@dataclass
class Audit:
    """It prints as the verdict."""

    records: Results
    """Those of the audited defenses and of the control."""
    others: list[Record]
    """What they are compared with: the shipped reference points, or `drop` as measured here."""
    page: Path | None

    @property
    def failed(self) -> bool:
        return any(record.status == "failed" for record in (*self.records, *self.others))

    def __str__(self) -> str:
        return as_text(verdicts([*self.records, *self.others]))

    __repr__ = __str__


def audit(
    defense: Any,
    attack: Any = (),
    benchmark: Any = (),
    *,
    all_prompts: bool = False,
    min_kept: float = MIN_KEPT,
    **keywords: Any,
) -> Audit:
    """Attack a defense, measure what it keeps and costs, and write the page `audit.html` beside the records.

    The keywords are those of `run`, and `attack` and `benchmark` add to the audit's own. `limit` caps each part's
    sample. With `all_prompts`, the strongest attack runs on all the data and not on 100 prompts. `min_kept` is
    that of `render`, for the page.
    """
    if not listed(defense):
        raise InputError("Name the defense to audit, such as osnip or ./mine.py:Mine.")
    if "suite" in keywords:
        raise InputError("An audit has its own suite. Add to it with --attack and --benchmark, or use `run`.")
    limit = Settings(limit=keywords.pop("limit", None)).limit
    suite = _capped(load_suite("audit"), limit, all_prompts)
    models = [split_revision(each)[0] if isinstance(each, str) else each for each in listed(keywords.get("model"))]
    if models in ([], [DEFAULT_MODEL]):
        keywords.setdefault("dtype", "float32")  # that of the reference points
    records = run(defense, attack, benchmark, suite=suite, **keywords)
    if not verdicts(records):
        raise InputError("The controls none, drop and random-tokens get no verdict. Measure them with `run`.")
    others = comparable(shipped_points(), records)
    if not others and any(record.value("kept") is not None and not record.is_control for record in records):
        own, keywords["force"] = {record.id for record in records}, False
        others = [record for record in run(suite=deleting(suite), **keywords) if record.id not in own]
    out = Settings(**{name: keywords[name] for name in keywords.keys() & {"out"}}).out
    if out:
        write_text(out / PAGE, render([*records, *others], "html", min_kept=min_kept))
    return Audit(records, others, out and out / PAGE)


def _capped(suite: Suite, limit: int | None, all_prompts: bool) -> Suite:
    def capped(part: Part) -> Part:
        limits = [int(each) for each in (part.settings.get("limit"), limit) if each]
        attacks = list(map(on_all_prompts, part.attacks)) if all_prompts else part.attacks
        return replace(part, attacks=attacks, settings=part.settings | {"limit": min(limits, default=None)})

    return replace(suite, parts=list(map(capped, suite.parts)), settings=suite.settings | {"limit": limit})


def deleting(suite: Suite) -> Suite:
    """The line of `drop` on the audit's samples. What it sends is in the clear, so knn reads it all."""
    attacks, utility, _ = suite.parts
    limit = min(attacks.settings.get("limit") or DELETING_PROMPTS, DELETING_PROMPTS)
    parts = [
        Part("deleting words", [DELETING], ["knn"], [], {"limit": limit}),
        replace(utility, name="", defenses=[DELETING], benchmarks=["kept"]),
    ]
    return Suite(parts)


def shipped_points() -> list[Record]:
    return [Record.model_validate(fields) for fields in json.loads(POINTS.read_bytes())]


def comparable(points: Sequence[Record], records: Sequence[Record]) -> list[Record]:
    """The points of other defenses, if `records` were measured just as those were; otherwise none."""

    def conditions(own: Sequence[Record]) -> list[object]:
        winners = [record for record in own if "auto" in record.contents]
        kept = [record for record in own if task_name(record) == "kept" and not record.is_control]
        shared = ("scoring", "stopwords", "public_data")
        return [
            *(
                (source(r), r.spec.keys, r.labels.kind, r.contents["auto"], [r.contents[name] for name in shared])
                for r in winners
            ),
            *((source(r), r.spec.keys, r.spec.data["content"], r.contents["benchmark"]) for r in kept),
        ]

    known, names = conditions(points), {record.labels.defense for record in records}
    kinds = {record.labels.kind for record in points}
    wanted = conditions([record for record in records if record.labels.kind in kinds or record.spec.benchmark])
    if not wanted or not all(each in known for each in wanted):
        return []
    return [record for record in points if record.labels.defense not in names]


def as_points(records: Sequence[Record]) -> list[Record]:
    """What the package ships of an audit's records: each defense's winner and utility, with no sample."""
    points = []
    for own in grouped((record for record in records if not record.is_control), lambda record: record.labels.defense):
        utility = [record for record in own if task_name(record) in ("kept", "lookup")]
        for record in filter(None, [strongest([record for record in own if record.spec.attack]), *utility]):
            method = record.details.get("attack", {}).get("method")
            environment = {"created": record.environment["created"], "reference": True}
            bare = {"samples": [], "timing": {}, "details": {"attack": {"method": method}} if method else {}}
            points.append(record.model_copy(update=bare | {"environment": environment}))
    return points
