"""Marked secrets that can be told from what the server reads, even where their letters are gone."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import ClassVar

from osnip_bench import Metric, Prompt, ScorerContext, Share
from osnip_bench._unstable import secrets_out

from ._shared.lineups import Lineup, LineupScorer

Span = tuple[int, int]


class Inferred(LineupScorer):
    """The share of the marked secrets that got out, or that a sentence encoder picks from 16 of their type.

    The decoys are the secrets of other prompts, and those of `builtin` where the data has too few. The rest of a prompt
    often hints at a secret, so the records also hold `inferred_if_masked`: the same rate, if the lineups were judged
    on the prompt with every mark masked.
    """

    result_version = 1
    rates: ClassVar[Mapping[str, str]] = {"inferred": "Secrets it can tell", "inferred_if_masked": ""}

    rewritten: Share | None = None
    """Run only on a text defense that changed more than this share of the unmarked content words."""

    def applies(self, metrics: Mapping[str, Metric]) -> bool:
        if self.rewritten is None:
            return True
        is_marked = "secret" in metrics and metrics["secret"].n > 0
        return is_marked and "rewritten" in metrics and (metrics["rewritten"].value or 0) > self.rewritten

    def setup(self, context: ScorerContext) -> None:
        super().setup(context)
        self._values, self._lent = _by_type(context.prompts), _by_type(self._builtin)
        self._reader.expect(value for values in self._lent.values() for value in values)

    def score_batch(self, prompts: Sequence[Prompt], texts: Sequence[str]) -> list[Mapping[str, tuple[float, float]]]:
        hidden = list(map(self._hidden, prompts, texts))
        picked = self._picked([lineup for of_prompt in hidden for pair in of_prompt.values() for lineup in pair])
        results: list[Mapping[str, tuple[float, float]]] = []
        for prompt, lineups in zip(prompts, hidden, strict=True):
            told: dict[str, dict[Span, bool]] = defaultdict(dict)  # a span with two types is one secret
            for place, secret in enumerate(prompt.secrets):
                for column, rate in enumerate(self.rates):
                    is_told = place not in lineups or lineups[place][column] in picked
                    for spans in (told[rate], told[f"{rate}/{secret.type}"]):
                        spans[secret.start, secret.end] = is_told or spans.get((secret.start, secret.end), False)
            results.append({name: (sum(spans.values()), len(spans)) for name, spans in told.items()})
        return results

    def _hidden(self, prompt: Prompt, text: str) -> dict[int, tuple[Lineup, Lineup]]:
        """Give each secret that did not get out its lineup, on the text and on the masked prompt."""
        lineups, masked, folded = {}, _masked(prompt), prompt.text.casefold()
        for place, (secret, is_out) in enumerate(zip(prompt.secrets, secrets_out(prompt, text), strict=True)):
            if not is_out:
                value = prompt.text[secret.start : secret.end]
                pools = self._pools(value, secret.type.casefold())
                decoys = self._decoys(prompt, value, pools, lambda other: other.casefold() not in folded)
                lineups[place] = Lineup(text, value, decoys), Lineup(masked, value, decoys)
        return lineups

    def _pools(self, value: str, kind: str) -> Iterator[Sequence[str]]:
        """Where its type has too few values, or `builtin` names it otherwise, the types closest in meaning lend."""
        yield self._values.get(kind, [])
        yield self._lent.get(kind, [])
        vectors = self._reader.read([value, *(other for values in self._lent.values() for other in values)])

        def likeness(values: Sequence[str]) -> float:
            return sum(float(vectors[value][0] @ vectors[other][0]) for other in values) / len(values)

        yield from sorted(self._lent.values(), key=likeness, reverse=True)


def _by_type(prompts: Iterable[Prompt]) -> dict[str, list[str]]:
    values: dict[str, set[str]] = defaultdict(set)
    for prompt in prompts:
        for secret in prompt.secrets:
            values[secret.type.casefold()].add(prompt.text[secret.start : secret.end])
    return {kind: sorted(values[kind]) for kind in sorted(values)}


def _masked(prompt: Prompt) -> str:
    pieces, reached = [], 0
    for secret in sorted(prompt.secrets):
        if secret.start >= reached:
            pieces += [prompt.text[reached : secret.start], f"[{secret.type.upper()}]"]
        reached = max(reached, secret.end)
    return "".join(pieces) + prompt.text[reached:]
