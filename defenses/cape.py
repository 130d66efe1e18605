"""Cape (Wu et al., 2025, "Cape: Context-Aware Prompt Perturbation Mechanism with Differential Privacy")."""

import re
import string
from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from osnip_bench import STOP_WORDS, Context, Edit, InputError, Key, Model, TextDefense

BATCH_TOKENS, BATCH_COPIES = 2048, 32
"""Limits on one batch of masked copies, so that memory does not grow with the text."""
REMEMBERED_BATCHES = 2048
"""At most 200 MB of final states for bert-base. A sweep over budgets meets the same batches again."""


class MaskedModel:
    """`candidates` are the ids that may stand in a text, and `spellings` gives the token of each id."""

    def __init__(self, model: Model) -> None:
        if model.config.model_type != "bert":
            raise InputError(
                f"The local model {model.name} is of type {model.config.model_type}. "
                "Give a BERT, such as google-bert/bert-base-uncased."
            )
        self.tokenizer, self.device = model.tokenizer, model.device
        self.network = model.load("AutoModelForMaskedLM")
        hf = self.tokenizer.hf
        self.spellings: list[str] = hf.convert_ids_to_tokens(list(range(len(self.tokenizer))))
        special = set(hf.all_special_ids)
        self.candidates = [
            token
            for token, spelling in enumerate(self.spellings)
            if token not in special and not re.fullmatch(r"\[unused\d+\]", spelling)
        ]
        self.longest: int = model.context_length - 2  # [CLS] and [SEP] take a position each
        self._cls, self._mask, self._sep = hf.cls_token_id, hf.mask_token_id, hf.sep_token_id
        self._columns = torch.tensor(self.candidates, device=self.device)
        self._table: Tensor = self.network.get_input_embeddings().weight
        self._squares = self._table.square().sum(dim=1)
        self.final_states = lru_cache(REMEMBERED_BATCHES)(self._final_states)

    def masked_copy(self, ids: Sequence[int], position: int, window: int) -> tuple[int, ...]:
        """BERT's input for one position: a mask there, amid `window` tokens at most, itself included."""
        width = min(window, self.longest, len(ids))
        start = min(max(position - width // 2, 0), len(ids) - width)
        return (self._cls, *ids[start:position], self._mask, *ids[position + 1 : start + width], self._sep)

    def scores(self, ids: Sequence[int], positions: Sequence[int], window: int) -> Iterator[tuple[Tensor, Tensor]]:
        """For each position: the logits with it masked, and the distances from its token. Both are `[candidates]`.

        A batch holds copies of one text alone. They need no padding, and their rounding depends on no other prompt.
        """
        size = max(1, min(BATCH_COPIES, BATCH_TOKENS // max(1, min(window, self.longest, len(ids)))))
        for first in range(0, len(positions), size):
            batch = positions[first : first + size]
            states = self.final_states(tuple(self.masked_copy(ids, position, window) for position in batch))
            logits = self.network.cls(states)[:, self._columns]
            if not logits.isfinite().all():
                raise InputError("The local model gave NaN or infinite logits. Its weights are damaged: fetch them.")
            yield from zip(logits.cpu(), self._distances([ids[position] for position in batch]).cpu(), strict=True)

    def _final_states(self, copies: tuple[tuple[int, ...], ...]) -> Tensor:
        """The last block's output at each copy's mask: `[copies, width]`."""
        ids = torch.tensor(copies, device=self.device)
        *blocks, last = self.network.bert.encoder.layer
        hidden = self.network.bert.embeddings(input_ids=ids)
        for block in blocks:
            hidden = block(hidden)
        # Nothing mixes positions after the last attention, so the others can stop there.
        return last.feed_forward_chunk(last.attention(hidden)[0][ids == self._mask])

    def _distances(self, tokens: list[int]) -> Tensor:
        """Euclidean distances between input embeddings: `[tokens, candidates]`. `cdist` would copy the table."""
        squares = self._squares[tokens, None] + self._squares - 2 * self._table[tokens] @ self._table.T
        squares[range(len(tokens)), tokens] = 0  # the root would magnify the rounding here
        return squares[:, self._columns].clamp(min=0).sqrt()


def shared_masked_model(name: str, device: torch.device) -> MaskedModel:
    """One loaded model for all the defenses of a sweep."""
    return _load(name, Model(name, device, "float32").revision, device)


@lru_cache(maxsize=1)
def _load(name: str, revision: str, device: torch.device) -> MaskedModel:
    """`revision` only keys the cache: a folder's contents may change."""
    return MaskedModel(Model(name, device, "float32"))


Vector = NDArray[np.float64]
KEPT = STOP_WORDS | set(string.punctuation)


class Cape(TextDefense):
    """Replace tokens by ones that fit the context and lie near, through a bucketized exponential mechanism."""

    result_version = 1
    slow = True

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
    """Return the number of one candidate."""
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
