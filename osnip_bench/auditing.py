"""`audit`: the suite of that name on a defense, with points to compare it with, and the verdict."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ._internal.errors import InputError, Interrupted
from ._internal.settings import DEFAULT_MODEL, Settings, split_revision
from ._internal.storage import write_text
from .api import run
from .assessment.assess import Assessment, assess
from .assessment.measured import MIN_KEPT
from .assessment.reference import comparable_points
from .document import render
from .gate.limits import Limits, with_evidence
from .records.schema import DROP, Record
from .registry.arguments import thorough
from .report.formats.terminal import as_text
from .report.results import Results
from .report.splitting import split_by
from .report.tables.table import Table
from .report.tables.verdict import WIDTH, verdicts
from .runner.plan import listed
from .suites.suite import Part, Suite, load_suite

DELETING = [f"{DROP}:share=0.15+0.3+0.5+0.7", f"{DROP}:share=0.15+0.3+0.5,by=rarity"]
DELETING_PROMPTS = 100
PAGE = "audit.html"


@dataclass
class Audit:
    """Holds the records of an audit, and prints as its verdict."""

    records: Results
    """Those of the audited defenses and of the control."""
    others: list[Record]
    """What they are compared with: the shipped reference points, or `drop` as measured here."""
    page: Path | None
    by: str | None = None
    """The column of the data whose values each get a verdict of their own."""

    @property
    def failed(self) -> bool:
        """Tell whether any cell failed."""
        return any(record.status == "failed" for record in (*self.records, *self.others))

    @property
    def assessments(self) -> list[Assessment]:
        """Return the assessments of the audited defenses."""
        return [subject for subject in assess(self.shown) if subject.role == "defense" and not subject.is_reference]

    def tables(self) -> list[Table]:
        """Return the verdict on each audited defense, as a table."""
        return verdicts(self.shown, self.page and self.page.parent)

    @property
    def shown(self) -> Sequence[Record]:
        """Return all the records behind the verdicts."""
        records = [*self.records, *self.others]
        return split_by(records, self.by) if self.by else records

    def __str__(self) -> str:
        return as_text(self.tables(), WIDTH)

    __repr__ = __str__


def audit(
    defense: Any,
    attack: Any = (),
    benchmark: Any = (),
    *,
    all_prompts: bool = False,
    limits: Limits | None = None,
    min_kept: float = MIN_KEPT,
    **keywords: Any,
) -> Audit:
    """Attack a defense, measure what it keeps and costs, and write the page `audit.html` beside the records.

    The keywords are those of `run`, and `attack` and `benchmark` add to the audit's own. `limit` caps each part's
    sample. With `all_prompts`, the strongest attacks run on all the data and not on 100 prompts, as `over_limits`
    needs. `min_kept` is that of `render`, for the page, which shows your own prompts only with `save_samples`.
    """
    if not listed(defense):
        raise InputError("Name the defense to audit, such as osnip or ./mine.py:Mine.")
    if "suite" in keywords:
        raise InputError("An audit has its own suite. Add to it with --attack and --benchmark, or use `run`.")
    limit = Settings(limit=keywords.pop("limit", None)).limit
    suite = _capped(load_suite("audit"), limit, all_prompts)
    models = [split_revision(model)[0] if isinstance(model, str) else model for model in listed(keywords.get("model"))]
    if models in ([], [DEFAULT_MODEL]):
        keywords.setdefault("dtype", "float32")  # that of the reference points
    whole = suite.extended(listed(attack), listed(benchmark))
    records = run(defense, suite=with_evidence(whole, limits) if limits else whole, **keywords)
    subjects = [subject for subject in assess(records) if subject.role == "defense"]
    if not subjects:
        raise InputError("The controls none, drop and random-tokens get no verdict. Measure them with `run`.")
    others = comparable_points(records)
    measures = sorted({subject.usefulness.measure for subject in subjects if subject.usefulness})
    if measures and not any(point.labels.role == "deleting" for point in others):
        known, keywords["force"] = {record.id for record in records}, False
        try:
            others = [record for record in run(suite=deleting(suite, measures), **keywords) if record.id not in known]
        except Interrupted as interrupt:
            raise Interrupted(records + interrupt.records) from interrupt
    settings = Settings(**{name: keywords[name] for name in keywords.keys() & {"out", "by", "save_samples"}})
    found = Audit(records, others, settings.out and settings.out / PAGE, settings.by)
    if found.page:
        page = render(
            [*records, *others], "html", min_kept=min_kept, by=settings.by, show_prompts=settings.save_samples
        )
        write_text(found.page, page, any(record.is_private for record in records))
    return found


def _capped(suite: Suite, limit: int | None, all_prompts: bool) -> Suite:
    def capped(part: Part) -> Part:
        limits = [int(cap) for cap in (part.settings.get("limit"), limit) if cap]
        attacks = list(map(thorough, part.attacks)) if all_prompts else part.attacks
        return replace(part, attacks=attacks, settings=part.settings | {"limit": min(limits, default=None)})

    return replace(suite, parts=list(map(capped, suite.parts)), settings=suite.settings | {"limit": limit})


def deleting(suite: Suite, measures: Sequence[str]) -> Suite:
    """Make the suite that measures `drop` on the audit's samples. It sends text in the clear, so knn reads it all."""
    attacks, utility, _ = suite.parts
    limit = min(attacks.settings.get("limit") or DELETING_PROMPTS, DELETING_PROMPTS)
    parts = [
        Part("deleting words", DELETING, ["knn"], [], {"limit": limit}),
        replace(utility, name="", defenses=DELETING, benchmarks=list(measures)),
    ]
    return Suite(parts)
