"""`audit`: the suite of that name on a defense, with points to compare it with, and the verdict."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

from ._internal.errors import InputError, Interrupted
from ._internal.settings import DEFAULT_MODEL, Settings, split_revision
from ._internal.storage import write_text
from .api import run
from .assessment.assess import Assessment, assess, judged
from .assessment.deleting import way_of, ways_of_deleting
from .assessment.measured import MIN_KEPT, Measured
from .assessment.reference import comparable_points
from .document import render
from .gate.limits import Limits, with_evidence
from .plugins.attack import Attack
from .plugins.defense import Defense, Kind, answers_alone
from .records.schema import DROP, Record
from .registry import loading
from .registry.arguments import Auto, thorough
from .report.formats.terminal import as_text
from .report.results import Results
from .report.splitting import split_by
from .report.tables.decision import conclusion
from .report.tables.table import Table
from .report.tables.verdict import WIDTH, verdicts
from .runner.auto import contestants, is_broken
from .runner.plan import distinct, listed
from .suites.suite import Part, Suite, load_suite

DELETING = {"random": ((0.15, 0.3, 0.5, 0.7), 1), "rarity": ((0.15, 0.3, 0.5), 2)}
"""For each way of deleting: the shares that are measured, and roughly how many times that share of usefulness goes."""
DELETING_PROMPTS = BREAKS_PROMPTS = 100
SENDS, RESENT_PROMPTS, RESENT_IF_SLOW = 10, 32, 8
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
    resent: Sequence[Record] = ()
    """The attacks on ten sends of each prompt. No limit judges them."""

    @property
    def failed(self) -> bool:
        """Tell whether any cell failed."""
        return any(record.status == "failed" for record in (*self.records, *self.others, *self.resent))

    @property
    def assessments(self) -> list[Assessment]:
        """Return the assessments of the audited defenses."""
        return judged(assess(self.shown))

    def tables(self) -> list[Table]:
        """Return the verdict on each audited defense, as a table."""
        return verdicts(self.shown, self.page and self.page.parent)

    @property
    def conclusion(self) -> list[Table]:
        """Return what it prints: the verdict on a sole defense, or one table of several."""
        return conclusion(self.shown, self.page and self.page.parent)

    @property
    def shown(self) -> Sequence[Record]:
        """Return all the records behind the verdicts."""
        records = [*self.records, *self.others, *self.resent]
        return split_by(records, self.by) if self.by else records

    def __str__(self) -> str:
        return as_text(self.conclusion, WIDTH)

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

    The keywords are those of `run`, and `attack`, `benchmark` and `scorer` add to the audit's own. `limit` caps each
    sample. With `all_prompts`, the strongest attacks run on all the data and not on 100 prompts, as `over_limits`
    needs. `min_kept` is that of `render`, for the page, which shows your own prompts only with `save_samples`.
    """
    if not listed(defense):
        raise InputError("Name the defense to audit, such as osnip or ./mine.py:Mine.")
    if "suite" in keywords:
        raise InputError("An audit has its own suite. Add to it with --attack and --benchmark, or use `run`.")
    limit = Settings(limit=keywords.pop("limit", None)).limit
    suite = _capped(load_suite("audit"), limit, all_prompts).scored_by(listed(keywords.pop("scorer", None)))
    models = [split_revision(model)[0] if isinstance(model, str) else model for model in listed(keywords.get("model"))]
    if models in ([], [DEFAULT_MODEL]):
        keywords.setdefault("dtype", "float32")  # that of the reference points
    defenses = list(distinct(plugin for argument in listed(defense) for plugin in loading.create("defense", argument)))
    whole = _suited(suite, defenses, bool(keywords.get("server"))).extended(listed(attack), listed(benchmark))
    records = run(defense, suite=with_evidence(whole, limits) if limits else whole, **keywords)
    subjects = [subject for subject in assess(records) if subject.role == "defense"]
    if not subjects:
        raise InputError("The controls none, drop and random-tokens get no verdict. Measure them with `run`.")
    others = comparable_points(records)
    resent: Sequence[Record] = ()
    try:
        if not any(point.labels.role == "deleting" for point in others):
            others = _deleting_lines(suite, subjects, records, keywords | {"force": False}) or others
        if "sends" not in keywords and (resending := _resending(defenses, subjects, limit)).parts:
            resent = run(suite=resending, **keywords)
    except Interrupted as interrupt:
        raise Interrupted(records + interrupt.records) from interrupt
    settings = Settings(**{name: keywords[name] for name in keywords.keys() & {"out", "by", "save_samples"}})
    found = Audit(records, others, settings.out and settings.out / PAGE, settings.by, resent)
    if found.page:
        page = render(
            [*records, *others, *resent], "html", min_kept=min_kept, by=settings.by, show_prompts=settings.save_samples
        )
        write_text(found.page, page, any(record.is_private for record in records))
    return found


def _capped(suite: Suite, limit: int | None, all_prompts: bool) -> Suite:
    def capped(part: Part) -> Part:
        limits = [int(cap) for cap in (part.settings.get("limit"), limit) if cap]
        attacks = list(map(thorough, part.attacks)) if all_prompts else part.attacks
        return replace(part, attacks=attacks, settings=part.settings | {"limit": min(limits, default=None)})

    return replace(suite, parts=list(map(capped, suite.parts)), settings=suite.settings | {"limit": limit})


def _suited(suite: Suite, defenses: Sequence[Defense], has_server: bool) -> Suite:
    """Measure `agree` where `kept` cannot stand for usefulness, and what each sanitizer breaks."""
    attacks, utility, latency = suite.parts
    # Whether a program restores its stand-ins shows only in its replies, so it gets both.
    may_finish = any(type(defense).finish is not Defense.finish for defense in defenses)
    needs_no_kept = all(defense.finishes() and not answers_alone(defense) for defense in defenses)
    omitted = "kept" if needs_no_kept else "" if may_finish or has_server else "agree"
    parts = [attacks, replace(utility, benchmarks=[name for name in utility.benchmarks if name != omitted])]
    if sanitizers := [defense for defense in defenses if defense.kind == "text" and defense.aim == "secrets"]:
        limit = min(attacks.settings.get("limit") or BREAKS_PROMPTS, BREAKS_PROMPTS)
        parts.append(Part("what it breaks", [*sanitizers], [], ["breaks"], {"limit": limit}))
    return replace(suite, parts=[*parts, latency])


def _resending(defenses: Sequence[Defense], subjects: Sequence[Assessment], limit: int | None) -> Suite:
    """Make the suite that sends each prompt ten times, through each defense that could give more away by it."""
    parts = []
    for defense in defenses:
        own = [subject for subject in subjects if subject.argument == loading.label(defense)]
        finalists = [record for subject in own if not subject.conditions.known for record in subject.finalists]
        repeats = any(subject.ignores_key for subject in own if not subject.conditions.known)
        if finalists and defense.takes_new_text and not repeats and not is_broken(finalists):
            combining = _combining(defense.kind)
            named = set(map(loading.name_of, combining))
            specs = [spec for record in finalists if (spec := record.spec.attack) and spec.name not in named]
            winners = [loading.build("attack", spec.name, spec.options) for spec in specs]
            count = min(RESENT_IF_SLOW if defense.slow else RESENT_PROMPTS, limit or RESENT_PROMPTS)
            parts.append(Part("ten sends", [defense], [*winners, *combining], [], {"limit": count, "sends": SENDS}))
    return Suite(parts)


def _combining(kind: Kind) -> list[Attack]:
    """List the attacks that gain most from copies, whether or not they won on a single one."""
    voting = [attack for attack in contestants(Auto()).attacks if attack.needs == "copies"]
    summing = loading.create("attack", "context:prior=0" if kind == "text" else "knn")
    return [attack for attack in (*voting, *summing) if kind in attack.kinds]


def _deleting_lines(
    suite: Suite, subjects: Sequence[Assessment], records: Sequence[Record], keywords: dict[str, Any]
) -> list[Record]:
    """Measure `drop` until each of its lines is less useful than the defenses may be, as no more is compared."""
    useful = [subject.usefulness for subject in subjects if subject.usefulness]
    measures = sorted({found.measure for found in useful})
    lowest = min((found.share.low or 0 for found in useful), default=0)
    if not measures:
        return []
    likely = drops(lowest)
    found = [*run(suite=deleting(suite, measures, likely, "sends" in keywords), **keywords)]
    lines = ways_of_deleting([drop for drop in assess(found) if drop.role == "deleting"])
    short = [way_of(line[0]) for line in lines if not all(_reaches(line, measure, lowest) for measure in measures)]
    if rest := [drop for drop in drops(ways=short) if drop not in likely]:
        found += run(suite=deleting(suite, measures, rest, "sends" in keywords), **keywords)
    known = {record.id for record in records}
    return list({record.id: record for record in found if record.id not in known}.values())


def _reaches(line: Sequence[Measured], measure: str, usefulness: float) -> bool:
    return any((share := drop.share(measure)) and (share.value or 0) <= usefulness for drop in line)


def drops(lowest: float = 0, ways: Collection[str] = DELETING.keys()) -> list[str]:
    """List the settings of `drop`: for each way of deleting, up to the first that should leave that usefulness."""
    return [
        f"{DROP}:share={share},by={way}"
        for way, (shares, loss) in DELETING.items()
        for before, share in pairwise((0, *shares))
        if way in ways and (not before or 1 - loss * before > lowest)
    ]


def deleting(suite: Suite, measures: Sequence[str], settings: Sequence[str], resent: bool = False) -> Suite:
    """Make the suite that measures `drop` on the audit's samples. It sends text in the clear, so knn reads it all."""
    attacks, utility, _ = suite.parts
    limit = min(attacks.settings.get("limit") or DELETING_PROMPTS, DELETING_PROMPTS)
    scored = {"limit": limit, "scorer": attacks.settings["scorer"]}
    parts = [
        Part("deleting words", [*settings], ["knn", *(["vote"] if resent else [])], [], scored),
        replace(utility, name="", defenses=[*settings], benchmarks=list(measures)),
    ]
    return Suite(parts)
