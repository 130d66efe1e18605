"""The record of one cell. docs/reference.md describes the format."""

import json
import re
from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from .._internal.flag import Flag as Flag
from .._internal.private_data import is_private
from .._internal.settings import FILE_OPTIONS, READING_OPTIONS

SCHEMA = 1
CONTROL, FLOOR = "none", "random-tokens"
"""The defenses that the harness adds to a run."""
DROP = "drop"
READ = "read"
"""The attack on a text defense when none is named."""
NO_MODEL = {"name": "no model", "revision": "none", "dtype": "none", "wire_dtype": "text"}
"""The model in the spec of a run that loaded none."""
Role = Literal["defense", "control", "floor", "deleting"]
ROLES: dict[str, Role] = {CONTROL: "control", FLOOR: "floor", DROP: "deleting"}
"""The defenses that are measured only to compare others with."""
Aim = Literal["prompt", "secrets"]
SAMPLING = ("limit", "count", "conversations", "content", "mix", "shortest")
"""The fields of a spec's data that say which sample of it was taken."""
Status = Literal["ok", "partial", "not_applicable", "failed"]
HUB_DATASETS = re.compile(r"\w[\w.-]*/[\w-]+(, .+)?")
"""How the spec of a benchmark names datasets of its own."""
_IF_SET = Field(exclude_if=lambda value: value is None)
"""Marks a field that is stored only if it is set. Any other None is stored as null."""


class _Part(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, populate_by_name=True, protected_namespaces=())


class Estimate(_Part):
    """An estimate is a value with its 95% interval. What is undefined is None, never 0."""

    value: float | None
    low: float | None = None
    high: float | None = None


class Metric(Estimate):
    """A metric is one measured value of a cell, with its 95% interval from `low` to `high`."""

    n: int
    """How many tokens, words, secrets or samples the value rests on."""
    unit: Literal["rate", "number", "count"] = "rate"
    floor: Annotated[float | None, _IF_SET] = None
    """What guessing the most frequent tokens scores."""
    baseline: Annotated[float | None, _IF_SET] = None
    """The non-private value on the same samples."""
    difference: Annotated[Estimate | None, _IF_SET] = None
    ratio: Annotated[float | None, _IF_SET] = None
    """The value over the baseline, for a measure that asks for it."""
    by: Annotated[dict[str, "Metric"] | None, _IF_SET] = None
    seeds: list[float] | None = Field(default=None, exclude=True)
    """Never stored. Where a report has pooled several seeds, the value under each."""


class Sample(_Part):
    """A sample holds the numbers of one prompt under one key."""

    index: int
    key: int = 0
    group: int
    """Equal for equal prompts, and for the texts of one conversation, which the bootstrap draws together."""
    values: dict[str, tuple[float, float]]
    """Each as (part, whole)."""
    id: Annotated[str | None, _IF_SET] = None
    """The user's own id of the prompt. Only with `id_column`."""
    place: Annotated[str | None, _IF_SET] = None
    """Where the prompt stands in its file, such as "line 17"."""
    position: Annotated[str | None, _IF_SET] = None
    """Its position in its conversation, such as `tool-call`."""
    fields: Annotated[dict[str, str] | None, _IF_SET] = None
    """The prompt's value in the column that `by` named."""
    saved: Annotated[dict[str, Any] | None, _IF_SET] = None
    """The prompt, what was sent and what was recovered. Only with `save_samples`."""
    read: str | None = Field(default=None, exclude=True, repr=False)
    """Never stored. The reconstruction, from the attack until the scorers have read it."""


class PluginSpec(_Part):
    name: str
    options: dict[str, Any] = {}
    chosen: list[str] = []
    """The options that were not at their defaults."""


class Score(_Part):
    """A score says which scorer gave some of a record's rates. The record's id does not cover it."""

    scorer: PluginSpec
    rates: dict[str, str]
    """Each rate's name, and its row in the verdict."""
    contents: dict[str, Any] = {}
    """Hashes of the scorer's version and of what it loads."""
    inputs: str = ""
    """A hash of the facts and decoys that it saw."""


class Spec(_Part):
    """A spec holds all that the user chose, with the defaults resolved."""

    model: dict[str, Any]
    defense: PluginSpec
    attack: Annotated[PluginSpec | None, _IF_SET] = None
    benchmark: Annotated[PluginSpec | None, _IF_SET] = None
    scorer: Annotated[PluginSpec | None, _IF_SET] = None
    """Only in the record of a scorer that failed on the attack's reconstructions."""
    data: dict[str, Any]
    seed: int
    keys: int = 1
    key_scope: Literal["prompt", "user"] = "prompt"
    known: Annotated[int, Field(exclude_if=lambda count: count == 0)] = 0
    """How many public texts an attack may know as they were sent under the user's key."""
    sends: Annotated[int, Field(exclude_if=lambda count: count == 1)] = 1
    """How often an attack's prompts were sent."""
    server: Annotated[dict[str, str] | None, _IF_SET] = None
    """The `url` and `model` of the remote server that answered a benchmark."""


class Labels(_Part):
    """The labels say how tables name the cell."""

    defense: str
    task: str
    """The attack or the benchmark."""
    variant: str = ""
    task_variant: str = ""
    kind: Literal["embedding", "text", "resized", "states"] = "embedding"
    role: Role = "defense"
    aim: Aim = "prompt"
    """What the defense sets out to hide: the whole prompt, or the marked secrets."""
    finishes: bool = False
    """Whether the defense has a `finish` of its own."""
    answers_alone: bool = False
    """Whether that step has a local model which reads the raw prompt."""
    access: str | None = None
    has_floor: bool = False
    """A benchmark that is judged against random tokens, and so belongs in the table of closed-ended tasks."""
    short: str = ""
    """The user's own label of the defense, which tables show in place of `defense`."""
    argument: str = Field(default="", exclude=True)
    """Never stored. Where a report has put the name to show in `defense`, what stood there."""

    @property
    def sends_vectors(self) -> bool:
        return self.kind != "text"


class Record(_Part):
    """A record is the stored result of one cell: one model and one defense, under one attack or benchmark."""

    schema_version: int = Field(SCHEMA, alias="schema")
    id: str
    status: Status
    reason: str | None = None
    spec: Spec
    labels: Labels
    metrics: dict[str, Metric] = {}
    scores: dict[str, Score] = Field(default={}, exclude_if=lambda scores: not scores)
    """By label, the scorers that gave some of the metrics."""
    flags: list[Flag] = []
    details: dict[str, Any] = {}
    contents: dict[str, Any] = {}
    """Hashes of what decides the result besides the spec: sources, checkpoints, other models."""
    timing: dict[str, float] = {}
    environment: dict[str, Any] = {}
    command: Annotated[list[str] | None, _IF_SET] = None
    """The arguments of `osnip-bench` that run it again, with the other cells of its run. The id ignores them."""
    samples: list[Sample] = []

    @model_validator(mode="after")
    def _migrate(self) -> Self:
        """A record that lacks one of these fields has it in its names and labels."""
        spec, labels = self.spec, self.labels
        if "role" not in labels.model_fields_set:
            labels.role = ROLES.get(spec.defense.name, "defense")
        if "aim" not in labels.model_fields_set:
            labels.aim = "secrets" if spec.defense.name in ("presidio", "command", "http", "pairs") else "prompt"
        if "finishes" not in labels.model_fields_set:
            labels.finishes = spec.defense.name in ("presidio", "inferdpt")
        if "answers_alone" not in labels.model_fields_set:
            labels.answers_alone = spec.defense.name == "inferdpt"
        for plugin, label in ((spec.defense, labels.defense), (spec.attack or spec.benchmark, labels.task)):
            if plugin and "chosen" not in plugin.model_fields_set:
                plugin.chosen = [name for name in plugin.options if re.search(f"[:,]{re.escape(name)}=", label)]
        return self

    @property
    def is_control(self) -> bool:
        """Tell whether the cell ran with no defense."""
        return self.labels.role == "control"

    @property
    def has_model(self) -> bool:
        """Tell whether its run had a model. Without one, the record holds under any."""
        return self.spec.model != NO_MODEL

    @property
    def is_private(self) -> bool:
        """Tell whether it was measured on the user's text. An older record does not say, so its names decide."""
        data = self.spec.data
        if self.environment.get("private") or self.spec.defense.name == "pairs":
            return True
        if self.spec.benchmark and HUB_DATASETS.fullmatch(str(data.get("name"))):
            return False
        return is_private(data.get("name"), data.get("public_data", "public"))

    @property
    def holds_prompts(self) -> bool:
        """Tell whether the record holds saved text of private data."""
        return self.is_private and any(sample.saved for sample in self.samples)

    @property
    def identifies(self) -> bool:
        """Tell whether the attack picked each secret out of candidates, and recovered no text."""
        return "candidates" in self.contents

    def __repr__(self) -> str:
        """Short, as a record holds thousands of samples."""
        first = "leaked" if "leaked" in self.metrics else next(iter(self.metrics), None)
        value = self.value(first) if first else None
        headline = "" if value is None else f", {first!r} {value:.4g}"
        return f"<Record {self.id!r}: {self.labels.task!r} on {self.labels.defense!r}, {self.status}{headline}>"

    @property
    def draws(self) -> tuple[int, str]:
        """Count what its intervals resample, and name it: `conversation` or `prompt`."""
        data = self.spec.data
        return (data["conversations"], "conversation") if "conversations" in data else (data["count"], "prompt")

    def metric(self, name: str) -> Metric | None:
        """Return the metric of that name, or None. `secret/email` is the entry `email` in `secret`'s breakdown."""
        if name in self.metrics:  # a baseline keeps an entry under its whole name
            return self.metrics[name]
        parent, _, entry = name.partition("/")
        return (self.metrics[parent].by or {}).get(entry) if parent in self.metrics else None

    def value(self, metric: str) -> float | None:
        """Return the value of the metric of that name, or None if it is absent or undefined."""
        return found.value if (found := self.metric(metric)) else None

    def to_dict(self) -> dict[str, Any]:
        """Return the record as its file holds it. An unset optional field is left out; an undefined value is None."""
        return self.model_dump(mode="json", by_alias=True)

    def to_json(self) -> str:
        """Return the text of its file, which is indented, except that each sample takes one line."""
        # One at a time: all samples as dicts take several times the memory of their text.
        lines = (json.dumps(sample.model_dump(mode="json"), separators=(",", ":")) for sample in self.samples)
        samples = ",\n".join(f"    {line}" for line in lines)
        head = json.dumps(self.model_dump(mode="json", by_alias=True, exclude={"samples"}), indent=2)
        return head.removesuffix("\n}") + f',\n  "samples": [\n{samples}\n  ]\n}}\n'


def flattened(metrics: dict[str, Metric]) -> dict[str, Metric]:
    """Return the metrics, and after them each entry of their breakdowns under a name such as `secret/email`."""
    return metrics | {f"{name}/{key}": entry for name, top in metrics.items() for key, entry in (top.by or {}).items()}


def scored_rates(records: Iterable[Record]) -> dict[str, str]:
    """Return the rates that scorers gave these records and that are shown, each with its row in the verdict."""
    scores = (score for record in records for score in record.scores.values())
    return dict(sorted((rate, row) for score in scores for rate, row in score.rates.items() if row))


def missing_reading_options(record: Record, others: Iterable[Record]) -> dict[str, Any]:
    """Return how a benchmark's file was read, where its record is too old to say. An attack on the same file says."""
    data = record.spec.data
    if record.spec.attack or data.keys() & set(FILE_OPTIONS):
        return {}
    attacked = (other.spec.data for other in others if other.spec.attack and other.spec.data["name"] == data["name"])
    return {name: value for name, value in next(attacked, {}).items() if name in READING_OPTIONS and value}


def measures_time(contents: dict[str, Any]) -> bool:
    """Tell from a cell's hashes whether it measures time: its benchmark's fingerprint then names the hardware."""
    return "hardware" in contents.get("benchmark", {})
