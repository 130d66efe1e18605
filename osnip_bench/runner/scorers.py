"""Runs the scorers on the reconstructions of finished attacks, and adds their rates to the attacks' records.

No scorer is part of a record's id. Each has an entry of its own in `scores`, which says when it must run again.
"""

import logging
import math
import re
import time
from collections.abc import Mapping, Sequence
from functools import cached_property
from numbers import Real
from typing import Any

from .._internal.errors import InputError, NotApplicable, PluginError
from .._internal.progress import progress_bar
from .._internal.quoting import discreet_errors, note_reading, said
from .._internal.settings import Settings
from .._internal.storage import digest
from ..data.prompts import Prompt
from ..keys import seeded_generator
from ..plugins.base import attach, resources_of
from ..plugins.benchmark import Measure
from ..plugins.scorer import Scorer, ScorerContext
from ..records.schema import Record, Sample, Score
from ..registry import loading
from ..registry.calls import ask, blaming, call_batch
from ..registry.source import code_identity, is_versioned
from ..scoring.conversations import joined
from ..scoring.intervals import summarize
from ..scoring.recovery import Ratio
from .attack_cell import RESERVED
from .cell import Cell, plugin_spec
from .context import Texts

DECOY_PROMPTS, BATCH = 1000, 32
_TAKEN = {*RESERVED, "identified", "deleted", "rewritten", "rouge_l", "untouched", "untouched_content", "same_length"}
Values = dict[str, Ratio]
log = logging.getLogger(__name__)


def create_scorers(arguments: Sequence[Any]) -> list[Scorer]:
    """Build the scorers that `--scorer` names, each once, and check what they declare."""
    scorers = {loading.label(scorer): scorer for given in arguments for scorer in loading.create("scorer", given)}
    for label, scorer in scorers.items():
        rates = scorer.rates
        if not isinstance(rates, Mapping) or not any(rates.values()) or {*map(type, rates.values())} != {str}:
            raise InputError(
                f"The scorer '{label}' must declare its rates, each with its row in the verdict, as in "
                'rates = {"topic": "Topics it can tell"}.'
            )
        for rate in rates:
            if not re.fullmatch(r"[a-z][a-z0-9_]*", str(rate)):
                raise InputError(f"The scorer '{label}' has the rate '{rate}'. Name it with a to z, digits and _.")
            if rate in _TAKEN:
                raise InputError(f"The scorer '{label}' has the rate '{rate}', which is the harness's. Rename it.")
    return list(scorers.values())


def text_of(sample: Sample) -> str | None:
    """Return what the server could read, unless the sample was stored without it."""
    return sample.read if sample.read is not None else (sample.saved or {}).get("recovered")


class Scorers:
    """The scorers of one part of a run. Each is set up on first use, and scores equal texts once."""

    def __init__(self, settings: Settings, run: str) -> None:
        """An unversioned scorer's results serve only the `run` that made them."""
        self._settings, self._run = settings, run
        self._scorers = {loading.label(scorer): scorer for scorer in create_scorers(settings.scorer)}
        self._set_up: dict[str, PluginError | None] = {}
        self._known: dict[tuple[str, Prompt, str], Values] = {}

    def __bool__(self) -> bool:
        return bool(self._scorers)

    def pending(self, cell: Cell, record: Record) -> dict[str, Score]:
        """Give the entries that a record still lacks, by the scorer's label.

        A record holds only the highest value of a rate that several scorers give, so those run again together.
        """
        if not (record.spec.attack and record.metrics) or record.identifies or cell.is_trial:
            return {}
        wanted = {
            label: self._entry(scorer, cell)
            for label, scorer in self._scorers.items()
            if ask(scorer, "applies", record.metrics)
        }
        stale = {label for label, score in wanted.items() if _sharing(score, record.scores) != _sharing(score, wanted)}
        return {label: score for label, score in wanted.items() if stale & _sharing(score, wanted).keys()}

    def lack_text(self, cell: Cell, record: Record) -> bool:
        """Tell whether the attack must run again, as a scorer needs reconstructions that were not stored."""
        return any(text_of(sample) is None for sample in record.samples) and bool(self.pending(cell, record))

    def score(self, cell: Cell, record: Record, pending: Mapping[str, Score]) -> list[Record]:
        """Add the `pending` entries and their rates to a record. Return a failed record for each scorer at fault."""
        for score in pending.values():
            for label in _sharing(score, record.scores):
                _remove(record, record.scores.pop(label))
        failures = []
        for label, score in pending.items():
            started = time.perf_counter()
            try:
                _add(record, label, score, self._values(label, cell, record), self._scorers[label].chance)
            except NotApplicable as error:
                log.warning("%s%s", error, said(error))
            except PluginError as error:
                log.warning("%s%s", error, said(error))
                log.debug("", exc_info=True)
                failures.append(_failure(record, label, score, str(error)))
            record.timing["score_seconds"] = round(
                record.timing.get("score_seconds", 0) + time.perf_counter() - started, 3
            )
        return failures

    @cached_property
    def _decoys(self) -> list[Prompt]:
        return Texts(self._settings.model_copy(update={"limit": DECOY_PROMPTS})).prompt_set.prompts

    @cached_property
    def _decoys_digest(self) -> str:
        return digest(
            sorted(digest(prompt.text, prompt.facts, list(map(vars, prompt.secrets))) for prompt in self._decoys)
        )

    def _entry(self, scorer: Scorer, cell: Cell) -> Score:
        contents = {"source": code_identity(scorer), **ask(scorer, "fingerprint_on", cell.context.model)}
        facts = sorted(digest(prompt.text, prompt.facts) for prompt in cell.context.prompts if prompt.facts)
        inputs = digest(self._decoys_digest, facts, "" if is_versioned(scorer) else self._run)[:20]
        return Score(scorer=plugin_spec(scorer), rates=dict(scorer.rates), contents=contents, inputs=inputs)

    def _values(self, label: str, cell: Cell, record: Record) -> list[Values]:
        scorer, who, model = self._scorers[label], f"The scorer '{label}'", cell.context.model
        asked = {row: (label, *pair) for row, pair in _questions(cell.context.prompts, record.samples).items()}
        numbers = {question: record.samples[row].index + 1 for row, question in asked.items()}
        fresh = [question for question in numbers if question not in self._known]
        with discreet_errors(), model.unwritten(who), progress_bar(f"{label} of {cell.title}", len(fresh)) as advance:
            note_reading(*cell.sources)
            self._prepare(label, cell)
            for start in range(0, len(fresh), BATCH):
                batch = fresh[start : start + BATCH]
                _, prompts, texts = zip(*batch, strict=True)
                results = call_batch(who, [numbers[question] for question in batch], scorer.score_batch, prompts, texts)
                for question, result in zip(batch, results, strict=True):
                    try:
                        self._known[question] = checked_values(result, scorer)
                    except ValueError as error:
                        raise PluginError(f"{who} returned {error}, on prompt {numbers[question]}.") from None
                advance(len(batch))
        for resource in resources_of(scorer):
            resource.cells.add(record.id)
        return [self._known[asked[row]] if row in asked else {} for row in range(len(record.samples))]

    def _prepare(self, label: str, cell: Cell) -> None:
        """Set a scorer up once. A fault is raised again on each call."""
        if label not in self._set_up:
            context = ScorerContext(cell.context.model, seeded_generator("scorer", self._settings.seed), self._decoys)
            try:
                with blaming(f"The scorer '{label}'", "in setup"):
                    attach(self._scorers[label], context)
                self._set_up[label] = None
            except PluginError as fault:
                self._set_up[label] = fault
        if fault_of_setup := self._set_up[label]:
            raise fault_of_setup


def _questions(prompts: Sequence[Prompt], samples: Sequence[Sample]) -> dict[int, tuple[Prompt, str]]:
    """Pair prompts with their reconstructions, by sample. A conversation is read whole, under its first sample."""
    together: dict[object, list[int]] = {}
    for row, sample in enumerate(samples):
        conversation = prompts[sample.index].conversation
        together.setdefault((id(conversation), sample.key) if conversation else row, []).append(row)
    questions = {}
    for first, *others in together.values():
        own = [samples[row] for row in (first, *others)]
        prompt = joined([prompts[sample.index] for sample in own]) if others else prompts[own[0].index]
        questions[first] = prompt, "\n".join(text_of(sample) or "" for sample in own)
    return questions


def checked_values(values: Any, scorer: Scorer) -> Values:
    """Check a scorer's answer for one prompt. The message quotes nothing of it, as it may hold the prompt's text."""
    if not isinstance(values, Mapping) or not all(isinstance(name, str) for name in values):
        raise ValueError(f"a {type(values).__name__} that is no dict from names to (part, whole)")
    for name, pair in values.items():
        if (rate := name.partition("/")[0]) not in scorer.rates:
            raise ValueError(f"a rate that it does not declare (it declares {', '.join(scorer.rates)})")
        if not (isinstance(pair, tuple | list) and len(pair) == 2 and all(map(_is_number, pair))):
            raise ValueError(f"a value of '{rate}' that is not two finite numbers, a part and a whole")
        if not 0 <= pair[0] <= pair[1]:
            raise ValueError(f"a part of '{rate}' that is {'below 0' if pair[0] < 0 else 'above its whole'}")
        if rate not in values:
            raise ValueError(f"an entry of the breakdown of '{rate}', and not '{rate}' itself")
    return {name: (float(part), float(whole)) for name, (part, whole) in values.items()}


def carry_over(earlier: Record, record: Record) -> None:
    """Give the record of an attack that ran again the scores of its earlier record, whose samples are the same."""
    if len(earlier.samples) != len(record.samples):
        return
    rates = {rate for score in earlier.scores.values() for rate in score.rates}
    record.scores = earlier.scores
    record.metrics |= {rate: metric for rate, metric in earlier.metrics.items() if rate in rates}
    for old, new in zip(earlier.samples, record.samples, strict=True):
        new.values |= {name: pair for name, pair in old.values.items() if name.partition("/")[0] in rates}


def failure_id(record: Record, label: str) -> str:
    """Give the id that the cell of a scorer on this attack has if it fails."""
    return digest(record.id, label)[:20]


def _is_number(value: object) -> bool:
    is_real = isinstance(value, Real) or type(value).__name__ in ("bool", "bool_")  # a comparison of numpy's
    return is_real and math.isfinite(value)  # type: ignore[arg-type]


def _sharing(score: Score, scores: Mapping[str, Score]) -> dict[str, Score]:
    return {label: other for label, other in scores.items() if other.rates.keys() & score.rates.keys()}


def _add(record: Record, label: str, score: Score, values: Sequence[Values], chance: float | None) -> None:
    """Of two scorers that give one rate, the higher counts, as of two attacks."""
    scored = {rate for other in record.scores.values() for rate in other.rates}
    if clash := sorted(score.rates.keys() & record.metrics.keys() - scored):
        raise PluginError(f"The scorer '{label}' has the rate '{clash[0]}', which the attack gives too. Rename it.")
    samples = [sample.model_copy(update={"values": new}) for sample, new in zip(record.samples, values, strict=True)]
    for rate, metric in summarize(samples, dict.fromkeys(score.rates, Measure())).items():
        if (earlier := record.value(rate)) is not None and earlier >= (metric.value or 0):
            continue
        record.metrics[rate] = metric.model_copy(update={"floor": chance})
        for sample, new in zip(record.samples, values, strict=True):
            sample.values = _without(sample.values, [rate])
            sample.values |= {name: pair for name, pair in new.items() if name.partition("/")[0] == rate}
    record.scores[label] = score


def _remove(record: Record, score: Score) -> None:
    record.metrics = _without(record.metrics, list(score.rates))
    for sample in record.samples:
        sample.values = _without(sample.values, list(score.rates))


def _without(values: Mapping[str, Any], rates: Sequence[str]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if name.partition("/")[0] not in rates}


def _failure(record: Record, label: str, score: Score, reason: str) -> Record:
    """The attack's own record stands, with its rates and those of the other scorers."""
    return Record(
        schema=record.schema_version,
        id=failure_id(record, label),
        status="failed",
        reason=reason,
        spec=record.spec.model_copy(update={"scorer": score.scorer}),
        labels=record.labels.model_copy(update={"task": label, "task_variant": f"after {record.labels.task}"}),
        contents={name: value for name, value in record.contents.items() if name != "auto"},
        environment=record.environment,
        command=record.command,
    )
