"""The Bayesian attack on text defenses, after Tong et al. 2025, "On the Vulnerability of Text Sanitization"."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from osnip_bench import Attack, AttackContext, Index, View

from .observations import token_pairs

GUESSES = 10
NEIGHBOURS = 64
RANKED_PAIRS = 1024
UNSEEN_COUNT = 0.1  # for a token that the public text lacks


def absolute_discount(counts: Iterable[int]) -> float:
    """How much of each count is luck (Ney et al. 1994): nearly 1 if pairs never recur, nearly 0 if all do."""
    times = Counter(counts)
    return times[1] / (times[1] + 2 * times[2] + 1)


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
    neighbours in the table, as often as the samples landed on such a neighbour.
    """

    access = "defense"
    kinds = ("text",)
    batch_size = 512

    tokens: PositiveInt | None = None
    """The sampling budget (default: 65,536, or 768 if the defense reads the full prompt)."""
    random_share: float = Field(default=0.2, ge=0, le=1)
    """The share of the public text that is replaced by random words, so that rare ones occur."""

    def setup(self, context: AttackContext) -> None:
        self.frequency = Counter(v for text in context.tokenizer.split_all(context.public_text()) for v in text.ids)
        self.rows = context.table - context.table.mean(0)
        self.index = Index(self.rows, "cosine", device=context.device)

        self.budget = self.tokens or (768 if context.reads == "full" else 65536)
        self.sampled, pairs = token_pairs(context, self.budget, self.random_share)
        counts = Counter(pairs)
        self.sources: dict[int, dict[int, int]] = defaultdict(dict)
        for (v, received), count in counts.items():
            self.sources[received][v] = count
        self.outcomes = Counter(v for v, _ in counts)
        self.discount = absolute_discount(counts.values())

        some = torch.tensor(context.generator.permutation(pairs)[:RANKED_PAIRS], dtype=torch.long).view(-1, 2)
        self.shares = rank_shares(self.neighbours(some[:, 1]) == some[:, :1])

    def neighbours(self, ids: Tensor) -> Tensor:
        """The tokens `[n, 64]` nearest to each of `ids` [n], by centred cosine."""
        return self.index.search(self.rows[ids], min(NEIGHBOURS, len(self.rows)))

    def rank(self, received: int, neighbours: list[int]) -> list[int]:
        """The guesses for one received token."""
        counts, back_off = self.sources.get(received, {}), dict(zip(neighbours, self.shares, strict=True))

        def posterior(v: int) -> float:
            seen = max(counts.get(v, 0) - self.discount, 0)
            freed = 1 + self.discount * self.outcomes[v]
            likelihood = (seen + freed * back_off.get(v, 0)) / (1 + self.sampled[v])
            return likelihood * (self.frequency[v] + UNSEEN_COUNT)

        ranked = sorted(back_off | counts, key=lambda v: (-posterior(v), v))
        if not counts:  # the defense never made this token, so it most likely let it through
            ranked = [received, *(v for v in ranked if v != received)]
        return ranked[:GUESSES]

    def recover(self, view: View) -> Tensor:
        return self.recover_batch([view])[0]

    def recover_batch(self, views: Sequence[View]) -> Sequence[Tensor]:
        distinct, places = torch.tensor([token for view in views for token in view.ids or ()]).unique(
            return_inverse=True
        )
        guesses = torch.tensor(list(map(self.rank, distinct.tolist(), self.neighbours(distinct).tolist())))
        return guesses[places].split([len(view) for view in views])

    def work(self) -> float:
        return 1.0

    def details(self) -> dict[str, Any]:
        return {"training_tokens": self.budget, "received_tokens_seen": len(self.sources)}
