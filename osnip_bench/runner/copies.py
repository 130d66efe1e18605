"""What the harness does with a prompt's copies for an attack that reads only one: sum evidence, and average vectors."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from ..alignment import matching_blocks
from ..data.words import STOP_WORDS, is_stop_word
from ..model.tokenizer import Tokenizer
from ..plugins.attack import View
from ..plugins.evidence import Evidence

POSITIONS_AT_ONCE = 256
BY_CHANCE = 2
"""So many more tokens may be common to two guesses by chance."""
LOST_BY_CHANCE = 0.05
"""Or this share of a long prompt's tokens."""
MOVED_BY_CHANCE = 0.1
"""The share of a poor guess's tokens that another may happen to have in other places."""


class _Watched(View):
    """A later copy, which notes whether anything has read it."""

    was_read = False

    def __getattribute__(self, name: str) -> Any:
        if name in ("embeddings", "ids", "text"):
            object.__setattr__(self, "was_read", True)
        return super().__getattribute__(name)


def watched(view: View) -> View:
    """Return the view to show an attack, so that `is_unread` can tell afterwards what the attack did with it."""
    return replace(view, later=tuple(_Watched(**vars(copy)) for copy in view.later)) if view.later else view


def is_unread(view: View) -> bool:
    """Tell whether a `watched` view has later copies, and the attack has read none of them."""
    return bool(view.later) and not any(isinstance(copy, _Watched) and copy.was_read for copy in view.later)


def averaged(view: View) -> View | None:
    """Return the view with the mean of its copies' vectors, or None unless all the copies are equally long."""
    if view.text is not None or not view.later or any(len(copy) != len(view) for copy in view.later):
        return None
    total = sum((copy.embeddings.double() for copy in view.later), view.embeddings.double())
    return replace(view, embeddings=(total / len(view.copies)).float(), later=())


def spoilt(of_mean: Sequence[int], of_first: Sequence[int], of_second: Sequence[int], tokenizer: Tokenizer) -> bool:
    """Tell whether averaging lost tokens, from the tokens guessed for the mean and for two copies alone.

    What two copies give independently is nearly sure to be true. The mean loses it where it stands in different places,
    where the copies differ by a sign or a mask, or where the attack reads what averaging changes, such as a length.
    Stop words and signs do not count, as a language model puts them into any text that it invents.
    """
    pieces = {token: tokenizer.decode([token]).strip() for token in set(of_second)}
    second = {token for token, piece in pieces.items() if piece.isalnum() and not is_stop_word(piece, STOP_WORDS)}
    lost = len(second.intersection(of_first)) - len(second.intersection(of_mean))
    if lost > max(BY_CHANCE, LOST_BY_CHANCE * len(of_second)):
        return True
    telling = [token if token in second else -1 for token in of_second]
    return len(of_first) == len(of_second) and not _line_up(of_first, telling)


def _line_up(ours: Sequence[int], theirs: Sequence[int]) -> bool:
    """Two equally long guesses line up, unless the tokens that they share mostly stand in different places."""
    in_place = {one for one, other in zip(ours, theirs, strict=True) if one == other}
    return len((set(ours) & set(theirs)) - in_place) <= max(len(in_place), BY_CHANCE, MOVED_BY_CHANCE * len(ours))


def summed(copies: Sequence[Evidence], tokens: int) -> Evidence:
    """Add up the checked evidence of a prompt's copies, at the positions of the first. The table has `tokens` rows.

    A copy that does not list a candidate counts against it, and never rules it out, since lists are cut short.
    """
    first, *later = copies
    if not later or any(copy.sources is not None for copy in copies):  # no position is known to match another
        return first
    placed = [(first, torch.arange(len(first))), *((copy, _partners(first, copy)) for copy in later)]
    width = min(tokens, sum(copy.ids.shape[1] for copy in copies), max(1024, first.ids.shape[1]))
    parts = []
    for rows in torch.arange(len(first)).split(POSITIONS_AT_ONCE):
        total, counted = torch.zeros(len(rows), tokens), torch.zeros(len(rows), 1)
        is_unanimous = torch.ones(len(rows), 1, dtype=torch.bool)
        for copy, partners in placed:
            at, is_paired = partners[rows], partners[rows, None] >= 0
            ids, scores = copy.ids[at], copy.log_likelihoods[at]
            total.scatter_add_(1, ids, _above_the_unlisted(scores, tokens) * is_paired)
            counted += is_paired
            is_unanimous &= ~is_paired | _is_same(first, rows, copy, at)[:, None]
        # The very same evidence each time comes from noise that was drawn once, and says no more than one copy.
        best = (total / counted.where(is_unanimous, 1)).topk(width)
        parts.append((best.indices, best.values.masked_fill(best.values == 0, -math.inf)))
    return Evidence(*map(torch.cat, zip(*parts, strict=True)))


def _above_the_unlisted(scores: torch.Tensor, tokens: int) -> torch.Tensor:
    """Give the lead of each candidate `[positions, candidates]` over a token that is not listed, or is ruled out.

    All such tokens together are taken to be as likely as the list would be if it held only its worst candidate's like.
    """
    listed = scores.isfinite()
    worst = scores.where(listed, 0).amin(1, keepdim=True)
    return (scores - worst + (tokens / listed.sum(1, keepdim=True)).log1p()).where(listed, 0)


def _is_same(first: Evidence, rows: torch.Tensor, copy: Evidence, at: torch.Tensor) -> torch.Tensor:
    shared = min(first.ids.shape[1], copy.ids.shape[1])
    same_ids = first.ids[rows, :shared] == copy.ids[at, :shared]
    return (same_ids & (first.log_likelihoods[rows, :shared] == copy.log_likelihoods[at, :shared])).all(1)


def _partners(first: Evidence, copy: Evidence) -> torch.Tensor:
    """For each position of `first`, give the position of `copy` that stands for the same token, or -1.

    Equally long copies line up, unless their best candidates show otherwise. In others, equal best candidates are the
    anchors, and if those are the rule, equally long stretches between them pair up.
    """
    ours, theirs = first.ids[:, 0].tolist(), copy.ids[:, 0].tolist()
    if len(ours) == len(theirs) and _line_up(ours, theirs):
        return torch.arange(len(ours))
    partners, blocks = torch.full((len(ours),), -1), list(matching_blocks(ours, theirs))
    is_anchored = 2 * sum(block.size for block in blocks) > max(len(ours), len(theirs))
    here = there = 0
    for block in blocks:
        start = here if is_anchored and block.a - here == block.b - there else block.a
        here, there = block.a + block.size, block.b + block.size
        partners[start:here] = torch.arange(start, here) + block.b - block.a
    return partners
