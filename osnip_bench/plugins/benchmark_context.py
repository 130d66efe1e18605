"""What a benchmark may use."""

from collections.abc import Callable
from typing import Any

from ..data.corpora import Corpora
from ..data.hub import Split
from ..data.prompt_sets import PromptSet
from ..hardware import describe
from ..keys import seeded_generator
from ..model.served import Model
from ..settings import Settings
from .context import Context


class BenchmarkContext(Context):
    def __init__(
        self, model: Model, settings: Settings, prompts: Callable[[], PromptSet], hardware: str | None = None
    ) -> None:
        super().__init__(model, seeded_generator("benchmark", settings.seed))
        self.data_dir, self._prompts, self._hardware = settings.data_dir, prompts, hardware
        self.partial: dict[str, str] = {}
        """The datasets read so far that are only part of their official split. The record lists them."""

    def rows(self, split: Split) -> list[dict[str, Any]]:
        """A dataset's rows, from the run's mirror or else the Hub."""
        rows = split.read(self.data_dir)
        self.partial |= split.shortfall(len(rows))
        return rows

    def prompts(self) -> list[str]:
        """The prompts that the run's attacks get."""
        return [prompt.text for prompt in self._prompts().prompts]

    def alpaca(self) -> list[str]:
        """Alpaca's held-out prompts."""
        corpora = Corpora(self.data_dir)
        prompts = [passage.prompt for passage in corpora.alpaca("evaluation")]
        self.partial |= corpora.partial
        return prompts

    @property
    def hardware(self) -> str:
        """The processor or accelerator. Put it in the `fingerprint` of a benchmark that measures time."""
        return self._hardware or describe(self.device)
