"""Cape (Wu et al., 2025, "Cape: Context-Aware Prompt Perturbation Mechanism with Differential Privacy")."""

import string
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from osnip_bench import STOP_WORDS, Context, Edit, Key, Model, TextDefense

from ._shared.masked_model import shared_masked_model

Vector = NDArray[np.float64]
KEPT = STOP_WORDS | set(string.punctuation)


class Cape(TextDefense):
    """Replace tokens by ones that fit the context and lie near, through a bucketized exponential mechanism."""

    result_version = 1

    epsilon: PositiveFloat = 14.0
    """The budget for each token."""
    context: PositiveInt = 512  # type: ignore[assignment]
    """The most tokens that the local model reads for one mask."""
    buckets: PositiveInt = 50
    """How many buckets of equal width the range of utilities is cut into."""
    clip: PositiveFloat = 10.0
    """Logits are clipped to plus or minus this bound (B)."""
    logit_exponent: NonNegativeFloat = 0.5
    """The weight of the context in the utility."""
    distance_exponent: NonNegativeFloat = 1.0
    """The weight of nearness to the original token in the utility."""
    local_model: str = "google-bert/bert-base-uncased"
    """The BERT on the client, by Hub id or folder."""

    def fingerprint(self) -> dict[str, str]:
        return {**super().fingerprint(), "local_model": Model(self.local_model, "cpu", "float32").revision}

    def setup(self, context: Context) -> None:
        self.bert = shared_masked_model(self.local_model, context.device)

    def forget(self) -> None:
        self.bert.final_states.cache_clear()

    def rewrite(self, text: str, key: Key) -> list[Edit]:
        bert, tokens = self.bert, self.bert.tokenizer.split(text)
        original = [bert.spellings[token] for token in tokens.ids]
        sensitive = [position for position, token in enumerate(original) if token not in KEPT]
        sampled = original.copy()
        scores = bert.scores(tokens.ids, sensitive, self.context)
        for position, (logits, distances) in zip(sensitive, scores, strict=True):
            fit = contextual_fit(logits.double().numpy(), self.clip)
            utilities = fit**self.logit_exponent * nearness(distances.double().numpy()) ** self.distance_exponent
            choice = sample(utilities, self.epsilon, self.buckets, key.generator())
            sampled[position] = bert.spellings[bert.candidates[choice]]
        return piece_edits(text, tokens.spans, original, sampled)


def contextual_fit(logits: Vector, clip: float) -> Vector:
    """Logits `[candidates]`, clipped to ±`clip` and mapped to [0, 1]."""
    return (logits.clip(-clip, clip) / clip + 1) / 2


def nearness(distances: Vector) -> Vector:
    """exp(-d), with the distances `[candidates]` scaled to [0, 1] first."""
    return np.exp(-min_max(distances))


def min_max(values: Vector) -> Vector:
    """`values` stretched over [0, 1], or zeros if they are all equal."""
    return (values - values.min()) / (np.ptp(values) or 1.0)


def probabilities(utilities: Vector, epsilon: float, buckets: int) -> Vector:
    """Each candidate's chance: a non-empty bucket has weight exp(ε · mean utility / 2), which its tokens share."""
    bucket = np.minimum((min_max(utilities) * buckets).astype(np.int64), buckets - 1)
    sizes = np.bincount(bucket)[bucket]
    means = np.bincount(bucket, weights=utilities)[bucket] / sizes
    weights = np.exp(epsilon * (means - means.max()) / 2) / sizes
    return weights / weights.sum()


def sample(utilities: Vector, epsilon: float, buckets: int, generator: np.random.Generator) -> int:
    """The number of one candidate."""
    return int(generator.choice(len(utilities), p=probabilities(utilities, epsilon, buckets)))


def piece_edits(text: str, spans: Sequence[tuple[int, int]], original: list[str], sampled: list[str]) -> list[Edit]:
    """Write each sampled WordPiece token over its original's span. One that stayed keeps the user's characters.

    A `##` piece loses its mark and takes no space away. Any other token gets a space where it would run into the
    word before it.
    """
    edits: list[Edit] = []
    written_to, last = 0, ""
    for start, end, group in _groups(spans):
        changed = original[group] != sampled[group]
        new = " ".join(sampled[group]).replace(" ##", "").removeprefix("##") if changed else text[start:end]
        touches = start == written_to and last.isalnum() and new[:1].isalnum()
        after_edit = bool(edits) and edits[-1].end == start
        space = " " if touches and (changed or after_edit) and not sampled[group.start].startswith("##") else ""
        if changed or space:
            edits.append(Edit(start, end, space + new) if changed else Edit(start, start, space))
        written_to, last = end, new[-1:]
    return edits


def _groups(spans: Sequence[tuple[int, int]]) -> list[tuple[int, int, slice]]:
    """Spans that do not overlap, each with its tokens. One character can be several tokens, as a Hangul syllable is."""
    groups: list[tuple[int, int, slice]] = []
    for position, (start, end) in enumerate(spans):
        first = position
        if groups and start < groups[-1][1]:
            start, reached, earlier = groups.pop()
            first, end = earlier.start, max(end, reached)
        groups.append((start, end, slice(first, position + 1)))
    return groups
