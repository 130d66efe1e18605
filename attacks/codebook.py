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

PROMPT_TOKENS = 32
TOKENS_AT_ONCE = 2048


def defended_vocabulary(context: AttackContext, key: Key, generator: np.random.Generator) -> Tensor:
    """What the defense sends for each token under the secret of `key`: `[tokens, width]`, on the CPU."""
    size = TOKENS_AT_ONCE if context.reads == "token" else PROMPT_TOKENS
    rows = torch.empty_like(context.table)
    # Shuffled, so that a defense that reads the context meets a token among others in each pass.
    for ids in torch.from_numpy(generator.permutation(len(rows))).split(TOKENS_AT_ONCE):
        sequences = [sequence.tolist() for sequence in ids.split(size)]
        rows[ids] = torch.cat(context.perturb(sequences, [key.renewed(generator) for _ in sequences]))
    return rows


class Codebook(Attack):
    """Pass the vocabulary through the defense, and rank its rows by distance to each received vector."""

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
        if self.key != "oracle":
            rows = torch.zeros_like(context.table)
            for _ in range(self.passes):
                rows += defended_vocabulary(context, context.new_key(), context.generator)
            self.index = Index(rows.div_(self.passes), device=context.device)

    def recover_batch(self, views: Sequence[View]) -> Sequence[Tensor]:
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
        return {"keys": self.passes, "training_tokens": self.passes * len(self.context.table)}
