"""The Bayesian attack on text defenses, after Tong et al. 2025."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from osnip_bench import Attack, AttackContext, Index, View

from ._shared import GUESSES
from ._shared.traffic import token_pairs

NEIGHBOURS = 64
CHECKED_PAIRS = 1024
DISCOUNTS = (1 << 30, 4, 2, 1, 0.9, 0.5)  # the first ignores the samples, and so guesses as knn does
UNSEEN_COUNT = 0.1  # for a token that the public text lacks


def rank_shares(hits: Tensor) -> list[float]:
    """How often the clean token is the received one's neighbour of each rank, from `hits` [pairs, neighbours].

    The ranks 0, 1, 2 to 3, 4 to 7 and so on are pooled, and each pool starts with one hit.
    """
    pools = torch.tensor([rank.bit_length() for rank in range(hits.shape[1])])
    found = 1 + pools.bincount(hits.sum(0).double())
    return (found / pools.bincount() / (len(hits) + 1))[pools].tolist()


class Bayes(Attack):
    """Guess the token v that maximises P(received | v) times v's frequency in public text.

    P comes from sampling the defense. Its counts are discounted, and what that frees goes to v itself and to its
    neighbours in the table, as often as the samples landed on such a neighbour. The discount is the one that
    guesses the samples best when each is left out in turn.
    """

    result_version = 1
    access = "defense"
    kinds = ("text",)
    batch_size = 512

    tokens: PositiveInt | None = None
    """The sampling budget (default: 65,536, or 768 if the defense reads the full prompt)."""
    random_share: float = Field(default=0.2, ge=0, le=1)
    """The share of the public text that is replaced by random words, so that rare ones occur."""

    def setup(self, context: AttackContext) -> None:
        self.frequency = Counter(v for text in context.tokenizer.split_all(context.public_text()) for v in text.ids)
        self.rows, self.centre = context.table, context.table.mean(0)
        self.index = Index(self.rows, "cosine", device=context.device, origin=self.centre)

        self.budget = self.tokens or (768 if context.reads == "full" else 65536)
        self.sampled, pairs = token_pairs(context, self.budget, self.random_share)
        counts = Counter(pairs)
        self.sources: dict[int, dict[int, int]] = defaultdict(dict)
        for (v, received), count in counts.items():
            self.sources[received][v] = count
        self.outcomes = Counter(v for v, _ in counts)

        some = torch.tensor(context.generator.permutation(pairs)[:CHECKED_PAIRS], dtype=torch.long).view(-1, 2)
        neighbours = self.neighbours(some[:, 1])
        self.shares = rank_shares(neighbours == some[:, :1])
        checks = list(zip(some.tolist(), neighbours.tolist(), strict=True))
        self.discount = max(
            DISCOUNTS, key=lambda discount: sum(self.rank(r, near, discount, v)[0] == v for (v, r), near in checks)
        )

    def neighbours(self, ids: Tensor) -> Tensor:
        """The tokens `[n, 64]` nearest to each of `ids` [n], by centred cosine."""
        return self.index.search(self.rows[ids] - self.centre, min(NEIGHBOURS, len(self.rows)))

    def rank(self, received: int, neighbours: list[int], discount: float, left_out: int | None = None) -> list[int]:
        """The guesses for one received token, as if one sample that turned `left_out` into it had not been drawn."""
        counts = {v: count - (v == left_out) - discount for v, count in self.sources.get(received, {}).items()}
        counts = {v: count for v, count in counts.items() if count > 0}
        back_off = dict(zip(neighbours, self.shares, strict=True))

        def posterior(v: int) -> float:
            freed = 1 + min(discount, 1) * self.outcomes[v]
            likelihood = (counts.get(v, 0) + freed * back_off.get(v, 0)) / (1 + self.sampled[v])
            return likelihood * (max(self.frequency[v] - (v == left_out), 0) + UNSEEN_COUNT)

        ranked = sorted(back_off | counts, key=lambda v: (-posterior(v), v))
        if not counts:  # nothing is known to turn into this token, so it most likely passed untouched
            ranked = [received, *(v for v in ranked if v != received)]
        return ranked[:GUESSES]

    def recover_batch(self, views: Sequence[View]) -> Sequence[Tensor]:
        distinct, places = torch.tensor([token for view in views for token in view.ids or ()]).unique(
            return_inverse=True
        )
        tokens = zip(distinct.tolist(), self.neighbours(distinct).tolist(), strict=True)
        guesses = torch.tensor([self.rank(received, near, self.discount) for received, near in tokens])
        return guesses[places].split([len(view) for view in views])

    def loads_model(self) -> bool:
        return False

    def setup_work(self) -> float:
        return 6_000.0  # sampling the defense

    def work(self) -> float:
        return 1.0

    def details(self) -> dict[str, Any]:
        return {"training_tokens": self.budget, "received_tokens_seen": len(self.sources), "discount": self.discount}
