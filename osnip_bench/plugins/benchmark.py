"""The base class of benchmarks, which measure what the user loses or pays through a defense, and its context."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from .._internal.private_data import is_private
from .._internal.settings import Settings
from ..data.corpora import Corpora
from ..data.hub import Split
from ..data.languages import stop_words_for
from ..data.prompt_sets import PromptSet
from ..data.prompts import Prompt
from ..data.words import load_stop_words
from ..keys import seeded_generator
from .base import Context, Plugin

if TYPE_CHECKING:
    from ..model.served import Model
    from ..records.schema import Flag
    from .client import Client


Value = float | tuple[float, float] | None
"""A sample's number, or (part, whole) if samples differ in weight, or None if it is undefined."""


@dataclass(frozen=True)
class Measure:
    """A measure says how the samples' values become a metric, and how tables show it."""

    aggregate: Literal["mean", "exp", "median", "p95", "sum"] = "mean"
    """`mean` is the sum of the parts over the sum of the wholes, and `exp` is e to that, as for a perplexity."""
    unit: Literal["rate", "number", "count"] = "rate"
    """A rate is a fraction in records and a percentage in tables. A count is shown only if it is not zero."""
    relative: bool = False
    """Also give it as a share of the non-private value."""
    divided: bool = False
    """The entries of its breakdown add up to it. One that a sample does not give is then 0 of that sample's whole."""


class Benchmark(Plugin):
    """A benchmark turns samples into numbers, which the harness pairs with the non-private ones and aggregates."""

    measures: ClassVar[Mapping[str, Measure]] = {}
    """The metrics in the order of the table, headline first. One that is not listed is a plain mean."""
    batch_size: ClassVar[int] = 8
    needs_floor: ClassVar[bool] = False
    """For an accuracy: also run it on random tokens, since choices alone can beat chance."""
    saves_text: ClassVar[bool] = False
    """Whether `evaluate` adds a dict under "saved" to each sample. Of private text, only `--save-samples` stores it."""

    if TYPE_CHECKING:

        @property
        def context(self) -> BenchmarkContext: ...

    def expand(self) -> Sequence[Benchmark]:
        """List the benchmarks that this one stands for. A group returns its members."""
        return [self]

    def metrics(self) -> Mapping[str, Measure]:
        """Return `measures`. Override this if the options decide them."""
        return self.measures

    def datasets(self) -> Sequence[Split]:
        """List what it reads with `context.rows`, so that a missing dataset is named before any model loads."""
        return []

    @abstractmethod
    def samples(self) -> Sequence[Any]:
        """List all the samples, as values that JSON can hold. `--limit` takes a seeded sample of them.

        `--by` can split the samples if each is one of the run's prompts, or a dict that has one as its "text".
        A dict that stands for a whole conversation has that conversation's digest as its "conversation".
        """

    @abstractmethod
    def evaluate(self, client: Client, batch: Sequence[Any]) -> Sequence[Mapping[str, Value | dict[str, Any]]]:
        """Return the numbers of each sample. `client` scores and generates through the defense.

        With `uses_model = False`, it has only `rewrites` and `exchange`, and the control sends its text unchanged.
        """

    def flags(self, client: Client) -> list[Flag]:
        """List the reasons why its numbers through this client may mislead."""
        return []


class BenchmarkContext(Context):
    """A benchmark's context adds the datasets and the run's prompts to what every plug-in gets."""

    def __init__(
        self, model: Model, settings: Settings, prompts: Callable[[], PromptSet], hardware: str | None = None
    ) -> None:
        super().__init__(model, seeded_generator("benchmark", settings.seed))
        self.data_dir, self._prompts, self._hardware = settings.data_dir, prompts, hardware
        self._data, self._stop_list = settings.data, settings.stopwords
        self.stop_list: frozenset[str] | None = None
        """The run's stop words, once the benchmark has asked for them. The record then names them."""
        self.partial: dict[str, str] = {}
        """The datasets read so far that are only part of their official split. The record lists them."""

    def rows(self, split: Split) -> list[dict[str, Any]]:
        """Read a dataset's rows from the run's mirror or else the Hub."""
        rows = split.read(self.data_dir)
        self.partial |= split.shortfall(len(rows))
        return rows

    def prompts(self) -> list[str]:
        """List the run's prompts. Of conversations, those are the user's turns."""
        return [prompt.text for prompt in self.marked_prompts()]

    def marked_prompts(self) -> list[Prompt]:
        """List the same prompts with their secrets."""
        prompts = self._prompts().prompts
        return [prompt for prompt in prompts if prompt.position == "user"] or list(prompts)

    def conversations(self) -> list[list[Prompt]]:
        """List all the texts that the run's attacks get, by conversation. A plain prompt is a list of one."""
        return list(map(list, self._prompts().units))

    def stop_words(self) -> Callable[[str], Collection[str]]:
        """Return the function that gives a text's stop words, as attacks are scored. Ask for it in `setup`."""
        self.stop_list = load_stop_words(self._stop_list)
        return partial(stop_words_for, stop_words=self.stop_list)

    @property
    def prompts_are_public(self) -> bool:
        """Tell whether anyone may read the run's prompts. If not, keep nothing that follows from them on disk."""
        return not is_private(self._data, self._prompts().description["name"])

    def alpaca(self) -> list[str]:
        """List Alpaca's held-out prompts."""
        corpora = Corpora(self.data_dir)
        prompts = [passage.prompt for passage in corpora.alpaca("evaluation")]
        self.partial |= corpora.partial
        return prompts

    @property
    def hardware(self) -> str:
        """The processor or accelerator. Put it in the `fingerprint` of a benchmark that measures time."""
        from .._internal.hardware import describe

        return self._hardware or describe(self.device)
