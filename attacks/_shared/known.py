"""Pairs of a token and the vector that was sent for it, and how to judge what is learnt from the known ones."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from osnip_bench import AttackContext, Message

from .traffic import levelled

FOLDS, MOST_JUDGED = 5, 256


@dataclass(frozen=True)
class Pairs:
    """Token `ids` [pairs], the vectors that were `sent` for them [pairs, width], and their `places` in a message."""

    ids: Tensor
    sent: Tensor
    places: Tensor

    @classmethod
    def of(cls, context: AttackContext, messages: Sequence[Message]) -> Pairs:
        """Pair each token with the positions that stand for it. A token that has none is left out."""
        ids, places, sent = [], [], [context.table[:0]]
        for message in messages:
            found = [(token, at) for token, ats in zip(message.tokens.ids, message.targets, strict=True) for at in ats]
            ids += [token for token, _ in found]
            places += [place for _, place in found]
            sent.append(levelled(context, message.embeddings)[[place for _, place in found]])
        return cls(torch.tensor(ids, dtype=torch.long), torch.cat(sent), torch.tensor(places, dtype=torch.long))

    def __getitem__(self, chosen: Tensor) -> Pairs:
        return Pairs(self.ids[chosen], self.sent[chosen], self.places[chosen])

    def __len__(self) -> int:
        return len(self.ids)

    def firsts(self) -> Tensor:
        """Give the number of each token's first pair."""
        tokens, kinds = self.ids.unique(return_inverse=True)
        return torch.full_like(tokens, len(self)).scatter_reduce(0, kinds, torch.arange(len(self)), "amin")

    def split(self) -> tuple[Tensor, Tensor]:
        """Give the numbers of the pairs to fit on, and of those to judge the fit by: one for each of other tokens.

        What matters in a prompt is its rare words, so a fit must earn its place on tokens that it has not met.
        """
        firsts = self.firsts()
        judged = firsts[:: max(FOLDS, -(-len(firsts) // MOST_JUDGED))]
        return torch.isin(self.ids, self.ids[judged], invert=True).nonzero()[:, 0], judged


def known_pairs(context: AttackContext) -> Pairs | None:
    """Return the pairs of the known prompts, or None if there are too few to fit on some and judge by others."""
    pairs = Pairs.of(context, context.known_traffic())
    return pairs if len(pairs.ids.unique()) >= FOLDS else None


def is_clear_gain(gains: Tensor) -> bool:
    """Tell whether paired `gains` add up to over twice what they would with random signs."""
    return bool(gains.sum() > 2 * gains.double().norm())
