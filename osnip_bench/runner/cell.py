"""A cell: one model and one defense, under one attack or benchmark."""

import logging
import platform
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import cached_property
from importlib.metadata import version
from typing import Any, ClassVar, Literal

from .. import __version__
from .._internal.errors import NotApplicable, PluginError, SharedWrite
from .._internal.plugin_process import GlobalDraws
from .._internal.private_data import is_private
from .._internal.progress import log_progress, progress_bar
from .._internal.quoting import discreet_errors, note_reading, said
from .._internal.settings import Settings
from .._internal.storage import digest
from ..plugins.attack import Attack
from ..plugins.base import Plugin, resources_of
from ..plugins.benchmark import Benchmark
from ..plugins.defense import Defense, answers_alone
from ..records.journal import Journal
from ..records.schema import CONTROL, ROLES, SCHEMA, Flag, Labels, PluginSpec, Record, Sample, Spec, measures_time
from ..registry.calls import blaming
from ..registry.loading import label, name_of
from ..registry.source import code_identity, is_versioned, outlasts_run, source_digest
from ..scoring.recovery import VERSION
from .context import RunContext
from .routes import has_own_samples

Shard = tuple[list[int], int]
"""A batch: the indices of its samples, and the key's number."""
_GLOBAL_RANDOMNESS = Flag(
    "global-randomness",
    "A plug-in used the global generator of random, numpy or torch, so the result may not repeat. "
    "Draw from the key, or from context.generator.",
)
log = logging.getLogger(__name__)


def sources_of(settings: Settings, *plugins: Plugin) -> list[object]:
    """List where the text comes from. A plug-in that may bring text of its own is a source that nobody knows."""
    unknown = [
        plugin
        for plugin in plugins
        if (isinstance(plugin, Defense) and not plugin.takes_new_text)
        or (isinstance(plugin, Benchmark) and has_own_samples(plugin))
    ]
    return [settings.data, settings.public_data, *unknown]


class Cell(ABC):
    role: ClassVar[Literal["attack", "benchmark"]]
    is_trial = False
    """A trial keeps its set-up and its answers when it is done, for a cell that goes on from it. No scorer reads it,
    unless it is asked for again as a plain cell."""

    def __init__(self, context: RunContext, defense: Defense, task: Attack | Benchmark) -> None:
        self.context, self.defense, self.task = context, defense, task
        self.is_control = name_of(defense) == CONTROL
        self.names = label(defense), label(task)
        self.short: str = getattr(defense, "short_label", "")
        self._setup: float | PluginError | NotApplicable | None = None
        """Its seconds, or its fault."""
        self.draws = GlobalDraws(task)
        self.sources = sources_of(context.settings, defense, task)

    @property
    def title(self) -> str:
        return f"{self.names[1]} on {self.names[0]}"

    @property
    def who(self) -> str:
        return f"The {self.role} '{self.names[1]}'"

    @abstractmethod
    def data(self) -> dict[str, Any]:
        """Describe the data for the record's spec."""

    @abstractmethod
    def contents(self) -> Sequence[Any]:
        """List the samples as values that JSON can hold."""

    def units(self) -> Sequence[Any]:
        """Give a value for each sample. Those with equal ones are one group in the bootstrap."""
        return self.contents()

    @abstractmethod
    def prepare(self) -> None:
        """Set up the plug-ins."""

    @abstractmethod
    def evaluate(self, indices: Sequence[int], key: int) -> list[Sample]:
        """Measure one batch of samples under one key."""

    @abstractmethod
    def conclude(self, record: Record) -> None:
        """Add the metrics and flags to a record that holds all the samples."""

    @abstractmethod
    def origin(self, index: int) -> dict[str, Any]:
        """Return the fields of a sample that say which row of the user's file it is. No id covers them."""

    def locate(self, samples: Sequence[Sample]) -> bool:
        """Give each sample its origin, and return whether any changed, as rows can move under one id."""
        changed = False
        for sample in samples:
            for name, value in self.origin(sample.index).items():
                changed |= getattr(sample, name) != value
                setattr(sample, name, value)
        return changed

    def default_keys(self) -> int:
        return 1

    def labels(self) -> Labels:
        return Labels(
            defense=self.names[0],
            task=self.names[1],
            kind=self.defense.kind,
            role=ROLES.get(name_of(self.defense), "defense"),
            aim=self.context.settings.aim or self.defense.aim,
            finishes=self.defense.finishes(),
            answers_alone=answers_alone(self.defense),
            short=self.short,
        )

    def batch_size(self) -> int:
        return self.task.batch_size

    def release(self) -> None:  # noqa: B027
        """Free what the cell's plug-in built, once it is done."""

    def inputs(self) -> dict[str, Any]:
        """Return whatever else decides the result, by content."""
        return {}

    @cached_property
    def spec(self) -> Spec:
        settings, task = self.context.settings, plugin_spec(self.task)
        return Spec(
            model=self.context.description,
            defense=plugin_spec(self.defense),
            attack=task if self.role == "attack" else None,
            benchmark=task if self.role == "benchmark" else None,
            data=self.data(),
            seed=settings.seed,
            keys=1 if self.is_control else settings.keys or self.default_keys(),
            key_scope=settings.key_scope,
            known=settings.known if self.role == "attack" and settings.key_scope == "user" else 0,
            sends=settings.sends if self.role == "attack" else 1,
            server=self.context.server if self.role == "benchmark" and self.task.uses_model else None,
        )

    @property
    def _plugins(self) -> dict[str, Plugin]:
        return {"defense": self.defense, self.role: self.task}

    @cached_property
    def hashes(self) -> dict[str, Any]:
        hashes: dict[str, Any] = {
            role: {"source": code_identity(plugin), **plugin.fingerprint_on(self.context.model)}
            for role, plugin in self._plugins.items()
        }
        return hashes | self.inputs() | {"scoring": VERSION}

    @cached_property
    def id(self) -> str:
        return digest(self.spec.model_dump(mode="json"), self.hashes)[:20]

    @cached_property
    def unversioned(self) -> str:
        """The name of what may have changed with no change of the id, or nothing."""
        if self.spec.server and "version" not in self.spec.server:
            return "the server"
        for (role, plugin), name in zip(self._plugins.items(), self.names, strict=True):
            if not is_versioned(plugin):
                return f"the {role} '{name}'"
        return ""

    @cached_property
    def can_resume(self) -> bool:
        """Whether the next command gives the cell the same id."""
        return all(map(outlasts_run, self._plugins.values()))

    @cached_property
    def groups(self) -> list[int]:
        """Each sample's rank by hash. That ignores their order, and unlike the hash it tells nothing of the text."""
        hashes = [digest(content) for content in self.units()]
        ranks = {value: rank for rank, value in enumerate(sorted(set(hashes)))}
        return [ranks[value] for value in hashes]

    @property
    def is_timed(self) -> bool:
        """It measures time, and so must not run beside other work."""
        return measures_time(self.hashes)

    def stand_for(self, blank: Record) -> None:
        """Take the identity of the same cell on another machine, where its files have other paths."""
        vars(self).update(spec=blank.spec, id=blank.id, hashes=blank.contents)
        self.names = blank.labels.defense, blank.labels.task
        self.short = blank.labels.short

    def set_up(self) -> float:
        """Set the cell up once, and return the seconds that it took. A fault is raised again on each call."""
        if self._setup is None:
            started = time.perf_counter()
            try:
                self.context.wire(self.defense)
                self.prepare()
                self._setup = time.perf_counter() - started
            except (PluginError, NotApplicable) as fault:
                self._setup = fault
        if isinstance(self._setup, Exception):
            raise self._setup
        return self._setup

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """Guard the cell's work, so that a write to what all cells share fails this one for good, and no other."""
        self.context.wire(self.defense)
        who = f"A plug-in of the cell '{self.title}'"
        try:
            with discreet_errors(), self.context.model.unwritten(who), self.draws.watching():
                note_reading(*self.sources)  # a worker of a cluster is inside no command
                yield
        except SharedWrite as fault:
            self._setup = fault
            self.context.reset(self.defense)
            raise
        finally:
            for resource in (*resources_of(self.defense), *resources_of(self.task)):
                resource.cells.add(self.id)

    @property
    def drew_globally(self) -> bool:
        return self.draws.seen or self.context.wire(self.defense).draws.seen

    def shard_size(self) -> int:
        return self.context.settings.batch_size or self.batch_size()

    def shards(self, journal: Journal, size: int) -> list[Shard]:
        """List the batches that the journal lacks."""
        count, shards = len(self.groups), []
        if journal.samples and len(journal.samples) < count * self.spec.keys:
            log.info("Resuming %s after %d of %d samples.", self.title, len(journal.samples), count * self.spec.keys)
        for key in range(self.spec.keys):
            pending = [index for index in range(count) if (key, index) not in journal.samples]
            shards += [(pending[start : start + size], key) for start in range(0, len(pending), size)]
        return shards

    def blank(self) -> Record:
        """Return the cell's record as it is before anything is measured."""
        sources = {role: source_digest(plugin) for role, plugin in self._plugins.items()}
        private = {"private": True} if is_private(*self.sources) else {}
        return Record(
            schema=SCHEMA,
            id=self.id,
            status="ok",
            spec=self.spec,
            labels=self.labels(),
            contents=self.hashes,
            environment=environment(self.context) | {"sources": sources} | private,
        )

    def run(self, journal: Journal, drew_elsewhere: bool = False) -> Record:
        """Measure the cell. A plug-in's fault gives a failed record. Bad input and interruptions are raised."""
        record = self.blank()
        try:
            with self.guarded():
                with blaming(f"The defense '{record.labels.defense}'", "in naming its variant"):
                    record.labels.variant = self.defense.variant()
                record.timing["setup_seconds"] = round(self.set_up(), 3)
                self._fill(journal)
                record.samples = [journal.samples[place] for place in sorted(journal.samples)]
                with blaming(f"The cell '{self.title}'", "in summing up"):
                    record.labels.task_variant = self.task.variant()
                    record.details = {"defense": self.defense.details(), self.role: self.task.details()}
                    self.conclude(record)
                    self.locate(record.samples)
                    record.to_json()
            if drew_elsewhere or self.drew_globally:
                record.flags.append(_GLOBAL_RANDOMNESS)
            if self.role == "attack":
                record.flags += self.context.wire(self.defense).attack_flags
        except NotApplicable as error:
            record.status, record.reason = "not_applicable", str(error)
            if error.__cause__:
                log.warning("%s%s", error, said(error))
        except PluginError as error:
            record.status, record.reason = "failed", str(error)
            record.samples, record.metrics, record.details = [], {}, {}
            log.warning("%s%s", error, said(error))
            log.debug("", exc_info=True)
            if isinstance(error, SharedWrite):
                journal.discard()
        finally:
            journal.flush()
        record.timing["seconds"] = round(journal.seconds + record.timing.get("setup_seconds", 0), 3)
        log_finished(record)
        return record

    def _fill(self, journal: Journal) -> None:
        with progress_bar(self.title, len(self.groups) * self.spec.keys, len(journal.samples)) as advance:
            for batch, key in self.shards(journal, self.shard_size()):
                started = time.perf_counter()
                journal.add(self.evaluate(batch, key), time.perf_counter() - started)
                advance(len(batch))


def log_finished(record: Record) -> None:
    labels, status, seconds = record.labels, record.status.replace("_", " "), record.timing.get("seconds", 0)
    log_progress(f"{labels.task} on {labels.defense}: {status}, {len(record.samples)} samples in {seconds:.0f} s")


def plugin_spec(plugin: Plugin) -> PluginSpec:
    return PluginSpec(name=name_of(plugin), options=plugin.options(), chosen=list(plugin.changed_options()))


def environment(context: RunContext) -> dict[str, Any]:
    """Describe where and when a record was made. It names no user, host or path."""
    facts = {
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "osnip_bench": __version__,
        "python": platform.python_version(),
        "system": platform.system(),
    }
    if not context.has_model:
        return facts
    import torch

    from .._internal.hardware import describe

    device = context.model.device
    return facts | {
        "torch": str(torch.__version__),
        "transformers": version("transformers"),
        "device": device.type,
        "hardware": describe(device),
    }
