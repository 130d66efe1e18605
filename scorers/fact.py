"""Facts that can be told from what the server reads, in whatever words."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

from osnip_bench import Prompt, ScorerContext

from ._shared.lineups import Lineup, LineupScorer


class Fact(LineupScorer):
    """The share of the prompts' facts that a sentence encoder picks from a lineup of 16.

    A fact is one sentence that the writer would not want known, in a row's list `facts`. The decoys are the facts of
    other prompts, and those of `builtin` where the data has too few.
    """

    result_version = 1
    rates: ClassVar[Mapping[str, str]] = {"fact": "Facts it can tell"}

    def setup(self, context: ScorerContext) -> None:
        super().setup(context)
        sources = context.prompts, self._builtin
        self._pools = [sorted({fact for prompt in prompts for fact in prompt.facts}) for prompts in sources]
        self._reader.expect(self._pools[-1])

    def score_batch(self, prompts: Sequence[Prompt], texts: Sequence[str]) -> list[Mapping[str, tuple[float, float]]]:
        lineups = list(map(self._lineups, prompts, texts))
        picked = self._picked([lineup for of_prompt in lineups for lineup in of_prompt])
        return [{"fact": (len(picked.intersection(facts)), len(facts))} if facts else {} for facts in lineups]

    def _lineups(self, prompt: Prompt, text: str) -> set[Lineup]:
        true = {fact.casefold() for fact in prompt.facts}
        return {
            Lineup(text, fact, self._decoys(prompt, fact, self._pools, lambda other: other.casefold() not in true))
            for fact in prompt.facts
        }
