"""The baseline file: how far each metric may move, and records cut down to what the gate compares."""

import json
import re
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, NonNegativeFloat, ValidationError

from .._internal.errors import InputError
from .._internal.settings import FILE_OPTIONS, Settings
from .._internal.storage import digest, refuse_lfs_pointer, write_text
from ..assessment.measured import ATTACK_RATES
from ..records.schema import NO_MODEL, SCHEMA, Metric, Record, flattened, measures_time, scored_rates
from ..registry.arguments import Auto
from .breaks import is_of_breaks
from .paths import local_path, plugins_of
from .searches import fold_searches, is_search
from .secrets import is_listing

MOST_BY_FLIPS = 0.05
"""Without this cap, a rate over two secrets could never fail."""


class Tolerance(BaseModel):
    """Says how far a metric may move. The largest of the three allowances counts."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, frozen=True)

    absolute: NonNegativeFloat = 0
    relative: NonNegativeFloat = 0
    """A share of the expected value."""
    flips: NonNegativeFloat = 0
    """How many of the metric's n tokens, words, secrets or prompts may come out differently."""

    def around(self, expected: Metric) -> float:
        size = abs(expected.value or 0)
        by_flips = min(self.flips / max(expected.n, 1), MOST_BY_FLIPS) * (1 if expected.unit == "rate" else size)
        return max(self.absolute, self.relative * size, by_flips)


Tolerances = dict[str, dict[str, Tolerance]]
"""By the model's dtype, and then by metric."""

_TOKENS = Tolerance(absolute=0.002, flips=3)
_FLOAT32 = {
    **dict.fromkeys(("top1", "top5", "top10", "content", "leaked"), _TOKENS),
    # A near tie gives one prompt another continuation or another replaced word, which moves part of its score.
    "agreement": Tolerance(absolute=0.002, flips=0.5),
    "kl": Tolerance(absolute=0.0001, relative=0.005, flips=0.5),
}
_FLOAT32_BY_UNIT = {
    "rate": Tolerance(absolute=0.002, flips=1),
    "number": Tolerance(absolute=0.0001, relative=0.005, flips=0.5),
    "count": Tolerance(),
}


def default_tolerance(dtype: str, name: str, metric: Metric) -> Tolerance:
    if is_of_breaks(name):  # no model runs, so nothing is rounded
        return Tolerance()
    tight = _FLOAT32.get(name, _FLOAT32_BY_UNIT[metric.unit])
    if dtype in ("float32", NO_MODEL["dtype"]):
        return tight
    # In 16 bits, each processor rounds the sums inside the model in its own way, and near ties are common.
    return Tolerance(absolute=round(10 * tight.absolute, 6), relative=10 * tight.relative, flips=2 * tight.flips)


FORMAT = 2
"""Format 1 held the trials and the winner of `auto` as ordinary cells, and listed no secrets."""
_TIMING = re.compile(r"(_s|(^|_)(ms|seconds))(_p95)?$")
_DIGITS = 6


class Baseline(BaseModel):
    model_config = ConfigDict(extra="forbid")

    format: int = FORMAT
    tolerances: Tolerances = {}
    records: list[Record] = []

    def tolerance(self, record: Record, name: str) -> Tolerance:
        dtype = record.spec.model["dtype"]
        return self.tolerances.get(dtype, {}).get(name) or default_tolerance(dtype, name, record.metrics[name])


def is_timed(record: Record) -> bool:
    return measures_time(record.contents)


def gated_metrics(record: Record) -> dict[str, Metric]:
    """Give what a check compares: an attack's rates, or a benchmark's metrics but for timings, where defined."""
    names = [*ATTACK_RATES, *scored_rates([record])]
    if not record.spec.attack:
        names = [name for name in record.metrics if not _TIMING.search(name)]
        # Where one form of the answer is never restored, `restored` stays 0 whatever becomes of the others.
        names += [name for name in flattened(record.metrics) if name.startswith("restored/")]
    return {name: metric for name in names if (metric := record.metric(name)) and metric.value is not None}


def trimmed(record: Record) -> Record:
    """Copy a record without what changes from run to run, or could quote a prompt."""
    metrics = {
        name: Metric(
            value=rounded(metric.value),
            low=rounded(metric.low),
            high=rounded(metric.high),
            n=metric.n,
            unit=metric.unit,
        )
        for name, metric in gated_metrics(record).items()
    }
    return Record(
        schema=SCHEMA,
        id=digest(record.spec.model_dump(mode="json"), record.contents)[:20],
        status=record.status,
        spec=record.spec.model_copy(update={"data": dict(sorted(record.spec.data.items()))}),
        labels=record.labels,
        metrics=metrics,
        scores={label: score.model_copy(update={"inputs": ""}) for label, score in record.scores.items()},
        details={name: record.details[name] for name in ("finalists", "out") if name in record.details},
        contents=record.contents,
    )


def settings_of(record: Record, folder: Path) -> dict[str, Any]:
    """Give the settings of `run` that measure a record's cell again."""
    spec = record.spec
    files = {name: spec.data.get(name) for name in ("stopwords", "public_data", "reader")}
    files["data"] = spec.data["name"]
    return {
        **{name: spec.data.get(name) for name in ("limit", *FILE_OPTIONS)},
        **{name: local_path(str(value), folder) for name, value in files.items() if value is not None},
        "roles": spec.data.get("roles") or "user",  # a record that names none holds only what users said
        "secrets": spec.data.get("secrets") or "none",  # a record that names none ran without patterns
        **{name: spec.model[name] for name in ("dtype", "wire_dtype") if record.has_model},
        **{name: getattr(spec, name) for name in ("seed", "keys", "key_scope", "known", "sends")},
    }


def read_baseline(path: Path) -> Baseline:
    fields = _read_json(path)
    version = fields.get("format") if isinstance(fields, dict) else None
    if type(version) is not int or version < 1:
        raise _damaged(path, "names no known format")
    _refuse_newer(path, version, FORMAT)
    for record in fields["records"] if isinstance(fields.get("records"), list) else []:
        _refuse_newer(path, record.get("schema") if isinstance(record, dict) else None, SCHEMA)
    try:
        baseline = Baseline.model_validate(fields)
    except ValidationError as error:
        fault = error.errors()[0]
        raise _damaged(path, f"is damaged ({'.'.join(map(str, fault['loc']))}: {fault['msg']})") from None
    if not baseline.records:
        raise _damaged(path, "holds no cells")
    for place, record in enumerate(baseline.records):
        if reason := _fault(record, path.parent):
            raise _damaged(path, f"is damaged (records.{place}: {reason})")
    try:
        return Baseline(tolerances=baseline.tolerances, records=fold_searches(baseline.records))
    except (KeyError, TypeError, AttributeError):
        raise _damaged(path, "is damaged (a record of auto lacks its trials)") from None


def write_baseline(path: Path, baseline: Baseline) -> None:
    tolerances = {
        dtype: {name: rule.model_dump(exclude_defaults=True) for name, rule in sorted(rules.items())}
        for dtype, rules in sorted(baseline.tolerances.items())
    }
    records = [
        {name: value for name, value in record.to_dict().items() if value not in (None, {}, [])}
        for record in baseline.records
    ]
    write_text(path, json.dumps({"format": FORMAT, "tolerances": tolerances, "records": records}, indent=2) + "\n")


def rounded(value: float | None) -> float | None:
    """Round to the digits that a baseline stores. Whole numbers stay exact, as counts have no tolerance."""
    return value if value is None or value == round(value) else float(f"{value:.{_DIGITS}g}")


def _read_json(path: Path) -> Any:
    try:
        content = path.read_bytes()
    except FileNotFoundError:
        raise InputError(f"There is no baseline {path}. Write one with --update and the cells to hold.") from None
    except OSError as error:
        raise InputError(f"Cannot read the baseline {path}: {error.strerror}.") from error
    refuse_lfs_pointer(path, content)
    if not content.strip():
        raise _damaged(path, "is empty")
    try:
        return json.loads(content)
    except (ValueError, RecursionError) as error:
        raise _damaged(path, f"is cut short or is not JSON ({error})") from error


def _fault(record: Record, folder: Path) -> str | None:
    """What the record's schema leaves open, and the gate needs."""
    if len(plugins_of(record)) != 2:
        return "it needs either an attack or a benchmark"
    for part, names in {"model": ("name", "revision", "dtype", "wire_dtype"), "data": ("name", "content")}.items():
        for name in names:
            if not isinstance(getattr(record.spec, part).get(name), str) and (name != "content" or record.metrics):
                return f"spec.{part} has no {name}"
    if not all(isinstance(record.contents.get(role), dict) for role in plugins_of(record)):
        return "its contents lack the hashes of its plug-ins"
    if "out" in record.details and not is_listing(record.details["out"]):
        return "its list of the secrets that got out cannot be read"
    try:
        Settings(**settings_of(record, folder))
        if is_search(record):
            Auto(**plugins_of(record)["attack"].options)
    except InputError as error:
        return str(error).rstrip(".")
    return None


def _refuse_newer(path: Path, version: Any, known: int) -> None:
    if isinstance(version, int) and version > known:
        raise InputError(f"{path} has format {version}, and this release reads up to {known}. Upgrade osnip-bench.")


def _damaged(path: Path, fault: str) -> InputError:
    return InputError(f"The baseline {path} {fault}. Restore it, or delete it and write a new one with --update.")
