"""The texts of a run, which do not depend on the model. Each is read on first use."""

from copy import copy
from functools import cached_property

from ..data.prompt_sets import PromptSet, load_prompts
from ..data.public_text import load_public_text, without
from ..scoring.words import load_stop_words
from ..settings import FILE_OPTIONS, Settings
from ..storage import digest


class Texts:
    def __init__(self, settings: Settings, prompts: PromptSet | None = None) -> None:
        self._settings, self._given = settings, prompts
        self.stop_words = load_stop_words(settings.stopwords)

    @cached_property
    def prompt_set(self) -> PromptSet:
        names = ("limit", "seed", "data_dir", *FILE_OPTIONS)
        return self._given or load_prompts(
            self._settings.data, **{name: getattr(self._settings, name) for name in names}
        )

    @cached_property
    def public(self) -> list[str]:
        """What an attacker may learn from."""
        evaluated = [prompt.text for prompt in self.prompt_set.prompts]
        return without(load_public_text(self._settings.public_data, self._settings.data_dir), evaluated)

    @cached_property
    def public_digest(self) -> str:
        return digest(self.public)

    def load(self) -> None:
        """Read what attacks need, so that a bad file is named before a model loads."""
        _ = self.public_digest

    def limited(self, count: int) -> "Texts":
        """With the prompts that `--limit count` would take."""
        smaller = copy(self)
        smaller.prompt_set = self.prompt_set.sample(count, self._settings.seed)
        return smaller
