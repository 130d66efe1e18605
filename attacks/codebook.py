"""The adaptive attack of the OSNIP paper's Table 7."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any, Literal, Self

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor

from osnip_bench import Attack, AttackContext, Index, Key, View
from osnip_bench._unstable import seeded_generator

from ._shared import GUESSES
from ._shared.alignments import AlignedSearch, aligned_search
from ._shared.known import Pairs, is_clear_gain, known_pairs

PROMPT_TOKENS = 32
TOKENS_AT_ONCE = 2048
MISTAKEN = 0.02
"""The share of other tokens whose vectors may come near enough to a known one to be taken for it."""
MOST_JUDGED = 1024


def defended_vocabulary(context: AttackContext, key: Key, generator: np.random.Generator) -> Tensor:
    """What the defense sends for each token under the secret of `key`: `[tokens, width]`, on the CPU."""
    size = TOKENS_AT_ONCE if context.reads == "token" else PROMPT_TOKENS
    rows = torch.empty_like(context.table)
    # Shuffled, so that a defense that reads the context meets a token among others in each pass.
    for ids in torch.from_numpy(generator.permutation(len(rows))).split(TOKENS_AT_ONCE):
        sequences = [sequence.tolist() for sequence in ids.split(size)]
        rows[ids] = torch.cat(context.perturb(sequences, [key.renewed(generator) for _ in sequences]))
    return rows


class KnownEntries:
    """The part of the victim's codebook that the known prompts show: one sent vector for each of their tokens."""

    def __init__(self, pairs: Pairs) -> None:
        self.entries = pairs[pairs.firsts()]
        self.index, sent = Index(self.entries.sent), self.entries.sent
        gaps = (sent.double() - sent[self.index.search(sent, min(2, len(sent)))[:, -1]]).norm(dim=1)
        self.reach = float(gaps[gaps > 0].quantile(MISTAKEN)) if gaps.any() else 0.0

    def first(self, received: Tensor, guesses: Tensor) -> Tensor:
        """Put a known token before the `guesses` [positions, k] of each vector that lies at its entry."""
        nearest = self.entries[self.index.search(received, 1)[:, 0]]
        is_known = (received.double() - nearest.sent).norm(dim=1) < self.reach
        ranked = torch.cat([nearest.ids[:, None], guesses[:, :-1]], dim=1)
        return ranked.where((is_known & (nearest.ids != guesses[:, 0]))[:, None], guesses)


class Codebook(Attack):
    """Pass the vocabulary through the defense, and rank its rows by distance to each received vector.

    With key=mean, the known prompts fit the codebook to the victim's key, and give their own tokens' true entries.
    """

    result_version = 1
    access = "defense"
    kinds = ("embedding",)
    batch_size = 512

    key: Literal["wrong", "mean", "oracle"] = "mean"
    """One key of the attacker's, the mean over several, or the victim's own (meant for --key-scope user)."""
    keys: PositiveInt | None = None
    """With key=mean, the passes over the vocabulary (default: 4, or 2 if the defense reads the full prompt)."""

    def required_access(self) -> Literal["defense", "key"]:
        return "key" if self.key == "oracle" else "defense"

    def setup(self, context: AttackContext) -> None:
        self.passes = (self.keys or (2 if context.reads == "full" else 4)) if self.key == "mean" else 1
        self.secret: str | None = None
        self.aligned: AlignedSearch | None = None
        self.entries: KnownEntries | None = None
        if self.key != "oracle":
            rows = torch.zeros_like(context.table)
            for _ in range(self.passes):
                rows += defended_vocabulary(context, context.new_key(), context.generator)
            self.index = Index(rows.div_(self.passes), device=context.device)
            if self.key == "mean" and (known := known_pairs(context)):
                self.learn(rows, known)

    def learn(self, rows: Tensor, known: Pairs) -> None:
        """Keep each use of the `known` pairs that clearly finds more tokens in those of them that it has not met."""
        self.aligned = aligned_search(rows, known, lambda sent: self.index.search(sent, 1), self.context.device)
        fitted, judged = map(known.__getitem__, torch.arange(len(known)).tensor_split([len(known) * 3 // 4]))
        judged = judged[judged.firsts()[:MOST_JUDGED]]
        before = self.search(judged.sent, judged.places)
        after = KnownEntries(fitted).first(judged.sent, before)
        if is_clear_gain((after[:, 0] == judged.ids).int() - (before[:, 0] == judged.ids).int()):
            self.entries = KnownEntries(known)

    def search(self, received: Tensor, places: Tensor | None = None) -> Tensor:
        guesses = self.aligned.search(received, places) if self.aligned else self.index.search(received, GUESSES)
        return self.entries.first(received, guesses) if self.entries else guesses

    def recover_batch(self, views: Sequence[View]) -> Sequence[Tensor]:
        if self.aligned or self.entries:
            return [self.search(view.embeddings) for view in views]
        guesses: list[Tensor] = []
        for _, same_secret in groupby(views, lambda view: view.key and view.key.fingerprint):
            group = list(same_secret)
            received = torch.cat([view.embeddings for view in group])
            guesses += self.codebook(group[0].key).search(received, GUESSES).split([len(view) for view in group])
        return guesses

    def codebook(self, key: Key | None) -> Index:
        """Only the oracle is given a key. It keeps the last secret's codebook alone, as each is the table's size."""
        if key is not None and key.fingerprint != self.secret:
            # A generator of its own, so that the codebook does not depend on which prompts came before.
            rows = defended_vocabulary(self.context, key, seeded_generator("codebook"))
            self.index, self.secret = Index(rows, device=self.context.device), key.fingerprint
        return self.index

    @classmethod
    def trials(cls) -> list[Self]:
        return [cls(), cls(key="oracle")]

    def loads_model(self) -> bool:
        return False

    def setup_work(self) -> float:
        return 20_000.0  # several passes of the vocabulary through the defense

    def work(self) -> float:
        return 1.0

    def details(self) -> dict[str, Any]:
        details: dict[str, Any] = {"keys": self.passes, "training_tokens": self.passes * len(self.context.table)}
        if self.entries:
            method = "Look each vector up among those of the known prompts."
            details |= {"method": method, "known_entries": len(self.entries.entries)}
        return details | (self.aligned.details() if self.aligned else {})
