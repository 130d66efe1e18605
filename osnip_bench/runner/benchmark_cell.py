"""Runs a benchmark through a defense, and pairs its numbers with the non-private ones."""

import math
import re
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from numbers import Real
from typing import Any

from .._internal.errors import NotApplicable, PluginError, is_own
from .._internal.plugin_process import GlobalDraws
from .._internal.private_data import is_private
from .._internal.progress import progress_bar
from .._internal.storage import digest
from ..data.corpora import seeded_sample
from ..data.prompt_sets import PromptSet
from ..data.prompts import Prompt
from ..plugins.base import attach
from ..plugins.benchmark import Benchmark, BenchmarkContext
from ..plugins.client import Client
from ..plugins.defense import Defense
from ..records.schema import Flag, Labels, Record, Sample
from ..registry.calls import blaming, call_batch
from ..registry.loading import label
from ..scoring.intervals import summarize
from ..serving.text_client import TextClient
from ..serving.text_wire import TextWire
from .cell import Cell
from .context import RunContext


class BenchmarkData:
    """A benchmark that is set up, with its samples. All defenses share it."""

    def __init__(self, context: RunContext, benchmark: Benchmark) -> None:
        settings, name = context.settings, label(benchmark)
        self.benchmark = benchmark
        self.pristine = benchmark.model_copy()
        """As it was before its set-up."""
        self.samples: list[Any] = []
        self.fault: PluginError | NotApplicable | None = None
        self.control: Record | None = None
        """The non-private run, once it is done."""
        self.prompt_set: PromptSet | None = None
        """The run's prompts, if the benchmark read them."""

        def read_prompts() -> PromptSet:
            self.prompt_set = context.texts.prompt_set
            return self.prompt_set

        model = context.benchmark_model if benchmark.uses_model else context.model
        allowed = BenchmarkContext(model, settings, read_prompts, context.hardware)
        content, who = None, f"The benchmark '{name}'"
        self.draws = GlobalDraws(benchmark)
        try:
            with (
                progress_bar(f"Setting up {name}", None),
                context.model.unwritten(who),
                self.draws.watching(),
                blaming(who, "in setup"),
            ):
                attach(benchmark, allowed)
                self.samples = seeded_sample(benchmark.samples(), settings.limit, settings.seed, lambda sample: sample)
                content = digest(self.samples)
            if not self.samples:
                raise PluginError(f"The benchmark '{name}' has no samples.")
        except (PluginError, NotApplicable) as error:
            self.samples, self.fault = [], error
        self.description = {
            "name": ", ".join(dict.fromkeys(split.dataset for split in benchmark.datasets())) or str(settings.data),
            "partial": allowed.partial,
            "limit": settings.limit,
            "count": len(self.samples),
            "content": content,
        }
        if not benchmark.datasets():
            self.description |= {name: value for name, value in settings.file_options().items() if name != "roles"}
        if self.prompt_set and "roles" in self.prompt_set.description:
            self.description |= {name: self.prompt_set.description[name] for name in ("roles", "conversations")}
        self.stop_words = None if allowed.stop_list is None else context.texts.stop_words_digest
        if self.stop_words:
            self.description["stopwords"] = str(settings.stopwords)

    @cached_property
    def prompts(self) -> list[Prompt | None]:
        """Each sample's prompt, or the first of its conversation. Equal samples take the equal prompts in turn."""
        waiting: dict[str, deque[Prompt]] = defaultdict(deque)
        for unit in self.prompt_set.units if self.prompt_set else ():
            for prompt in unit:
                waiting[prompt.text].append(prompt)
            if unit[0].conversation:
                waiting[unit[0].conversation.digest].append(unit[0])
        prompts = []
        for sample in self.samples:
            equal = waiting[_conversation_of(sample) or _text_of(sample) or ""]
            prompts.append(equal[0] if equal else None)
            equal.rotate(-1)
        return prompts


def _conversation_of(sample: Any) -> str | None:
    conversation = sample.get("conversation") if isinstance(sample, Mapping) else None
    return conversation if isinstance(conversation, str) else None


def _text_of(sample: Any) -> str | None:
    text = sample.get("text") if isinstance(sample, Mapping) else sample
    return text if isinstance(text, str) else None


class BenchmarkCell(Cell):
    role = "benchmark"
    task: Benchmark

    def __init__(self, context: RunContext, defense: Defense, benchmark_data: BenchmarkData) -> None:
        super().__init__(context, defense, benchmark_data.benchmark)
        self.benchmark_data = benchmark_data
        self.draws.seen = benchmark_data.draws.seen

    def data(self) -> dict[str, Any]:
        return self.benchmark_data.description

    def labels(self) -> Labels:
        return super().labels().model_copy(update={"has_floor": self.task.needs_floor})

    def batch_size(self) -> int:
        return max(self.task.batch_size, self.context.settings.server_requests if self.spec.server else 1)

    def contents(self) -> list[Any]:
        return self.benchmark_data.samples

    def units(self) -> list[Any]:
        """The turns of one conversation are drawn together."""
        prompts = self.benchmark_data.prompt_set.prompts if self.benchmark_data.prompt_set else []
        ordered = sorted((prompt.text, prompt.conversation.digest) for prompt in prompts if prompt.conversation)
        conversation_of = dict(ordered)
        return [
            _conversation_of(sample) or conversation_of.get(_text_of(sample) or "", sample)
            for sample in self.contents()
        ]

    def prepare(self) -> None:
        if self.benchmark_data.fault:
            raise self.benchmark_data.fault
        control = self.benchmark_data.control
        if not self.is_control and (control is None or control.status == "failed"):
            raise PluginError(f"{self.who} failed with no defense, so there is nothing to compare with.")

    def evaluate(self, indices: Sequence[int], key: int) -> list[Sample]:
        client = self._client(key, cached=self.is_control and self._is_public)
        results = call_batch(self.who, [index + 1 for index in indices], partial(self._measure, client), indices)
        return [self._sample(index, key, result) for index, result in zip(indices, results, strict=True)]

    def conclude(self, record: Record) -> None:
        control = None if self.is_control else self.benchmark_data.control
        _fill_breakdowns(record.samples, [name for name, measure in self.task.metrics().items() if measure.divided])
        record.metrics = summarize(record.samples, self.task.metrics(), control.samples if control else None)
        record.flags = [*self.defense.flags([]), *self.task.flags(self._client())]
        record.flags += self._data_flags()
        if server := self.spec.server:
            message = f"A server gave these answers: {server['model']} at {server['url']}. No hash covers its weights."
            record.flags.append(Flag("server", message))

    def origin(self, index: int) -> dict[str, Any]:
        prompt = self.benchmark_data.prompts[index]
        origin: dict[str, Any] = {"fields": prompt.fields if prompt else None}
        return origin | {"id": prompt.id, "place": prompt.place} if prompt and not self.task.uses_model else origin

    def inputs(self) -> dict[str, Any]:
        names = [flag.name for flag in self._data_flags()]
        inputs = {"data_flags": names, "stopwords": self.benchmark_data.stop_words}
        return {name: value for name, value in inputs.items() if value}

    def _client(self, key: int = 0, cached: bool = False) -> Client:
        if self.task.uses_model:
            return self.context.client(self.defense, key, cached)
        wire = (
            TextWire(TextWire.undefended(), self.context.model) if self.is_control else self.context.wire(self.defense)
        )
        return TextClient(wire, key)

    def _sample(self, index: int, key: int, result: Any) -> Sample:
        saved = None
        if self.task.saves_text and isinstance(result, Mapping):
            result = dict(result)
            saved = result.pop("saved", None)
        values, keeps = self._values(result, index + 1), self.context.settings.save_samples or self._is_public
        return Sample(index=index, key=key, group=self.groups[index], values=values, saved=saved if keeps else None)

    @property
    def _is_public(self) -> bool:
        """Whether anyone may read all the text that the cell works on."""
        prompt_set = self.benchmark_data.prompt_set
        return not is_private(*self.sources, *([prompt_set.description["name"]] if prompt_set else []))

    def _data_flags(self) -> list[Flag]:
        """A run without attacks must say what was not read, too."""
        prompt_set = self.benchmark_data.prompt_set
        return prompt_set.flags if prompt_set else []

    def _measure(self, client: Client, indices: Sequence[int]) -> Any:
        try:
            return self.task.evaluate(client, [self.benchmark_data.samples[index] for index in indices])
        except PluginError as error:
            if not is_own(error):
                raise
            # The wire counts texts within one call of the client. Only the cell knows which sample they belong to.
            where = f"sample {indices[0] + 1}" + (" or a later one of its batch" if len(indices) > 1 else "")
            raise PluginError(re.sub(r"prompt \d+\.$", f"{where}.", str(error))) from error.__cause__

    def _values(self, result: Any, number: int) -> dict[str, tuple[float, float]]:
        if not isinstance(result, Mapping):
            raise PluginError(f"{self.who} returned a {type(result).__name__}, not a dict, on sample {number}.")
        values = {}
        for name, value in result.items():
            if value is None:
                continue
            pair: Any = value if isinstance(value, tuple) else (value, 1)
            if len(pair) != 2 or not all(isinstance(part, Real) and math.isfinite(part) for part in pair):
                raise PluginError(f"{self.who} returned no finite number for '{name}' on sample {number}.")
            values[str(name)] = float(pair[0]), float(pair[1])
        return values


def _fill_breakdowns(samples: Sequence[Sample], divided: Sequence[str]) -> None:
    """Give each sample every entry of the divided measures, so that all entries are shares of the same whole."""
    for name in divided:
        entries = sorted({entry for sample in samples for entry in sample.values if entry.startswith(f"{name}/")})
        for sample in samples:
            if name in sample.values:
                sample.values |= {entry: (0, sample.values[name][1]) for entry in entries if entry not in sample.values}
