"""What the scorers of meaning share: a reader that picks the true value from a lineup."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any, ClassVar, NamedTuple

import numpy as np
from pydantic import Field

from osnip_bench import Prompt, Scorer, ScorerContext, load_prompts
from osnip_bench._unstable import Encoder, default_encoder, fetch_encoder, seeded_generator, undone

CANDIDATES = 16
MARGIN = 1e-5
"""A smaller lead is a tie that rounding decided, and picks nobody."""


class Lineup(NamedTuple):
    text: str
    """What the reader reads."""
    true: str
    decoys: tuple[str, ...]


class LineupScorer(Scorer):
    """A sentence encoder picks, of 16 candidates, the one with the highest cosine to any window of the text."""

    chance: ClassVar[float | None] = 1 / CANDIDATES

    encoder: str = Field(default_factory=default_encoder)
    """The sentence encoder that reads: a Hub id[@REV] or a folder (default: OSNIP_BENCH_ENCODER, if that is set)."""

    def fingerprint(self) -> dict[str, str]:
        return {"encoder": self._fetched().revision}

    def setup(self, context: ScorerContext) -> None:
        self._reader = context.shared(("encoder", self.encoder), lambda: nullcontext(Encoder(self._fetched())))
        self._seed = int(context.generator.integers(1 << 62))
        self._builtin = load_prompts("builtin").prompts

    def score(self, prompt: Prompt, text: str) -> Mapping[str, tuple[float, float]]:
        return self.score_batch([prompt], [text])[0]

    @abstractmethod
    def score_batch(self, prompts: Sequence[Prompt], texts: Sequence[str]) -> list[Mapping[str, tuple[float, float]]]:
        """Score several prompts, whose texts are encoded together."""

    def _decoys(
        self, prompt: Prompt, true: str, pools: Iterable[Sequence[str]], fits: Callable[[str], bool]
    ) -> tuple[str, ...]:
        """Draw from the first pool, and from the next only if that runs out. The defense has no say in the draws."""
        generator, chosen = seeded_generator("lineup", self._seed, prompt.text, true), {true.casefold(): true}
        for value in (pool[place] for pool in pools for place in generator.permutation(len(pool))):
            if fits(value):
                chosen.setdefault(value.casefold(), value)
            if len(chosen) == CANDIDATES:
                break
        return tuple(chosen.values())[1:]

    def _picked(self, lineups: Sequence[Lineup]) -> set[Lineup]:
        """Find the lineups from which the reader picks the true value. A blank text picks none."""
        lineups = [lineup for lineup in lineups if lineup.text.strip()]
        # As it stands and without escapes or invisible characters. The second form lacks the accents too.
        forms = {text: {text, undone(text)} for text, _, _ in lineups}
        vectors = self._reader.read({one for text, true, decoys in lineups for one in (*forms[text], true, *decoys)})

        def is_picked(lineup: Lineup) -> bool:
            windows = np.concatenate([vectors[form] for form in forms[lineup.text]])
            true, *others = ((windows @ vectors[one].T).max() for one in (lineup.true, *lineup.decoys))
            return bool(true > max(others, default=-1) + MARGIN)

        return set(filter(is_picked, lineups))

    def _fetched(self) -> Any:
        return fetch_encoder(self.encoder, f"The rate '{next(iter(self.rates))}'")
