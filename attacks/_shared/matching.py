"""The search of `vocab-match`: prompts advance together, and a shortlist of tokens is verified at each position."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from osnip_bench import AttackContext, Index

from . import GUESSES
from .states import Prefixes, StateIndex, finite, neutral_opening, token_states
from .traffic import public_counts

FROM_LAYER, FROM_FIRST_LAYER, FREQUENT = 48, 16, 16
SIZE = FROM_LAYER + FROM_FIRST_LAYER + FREQUENT
ROWS_AT_ONCE = 8192


class Shortlist:
    """Tokens whose state after a one-token prefix is like the target. Each table is built on first use."""

    def __init__(self, context: AttackContext, layer: int) -> None:
        self._context, self._layer = context, layer

    def propose(self, targets: Tensor, first_layer: Tensor, factor: int = 1) -> Tensor:
        """Ids [m, about `factor` * SIZE] for the states [m, width] at the layer and at layer 1, on the CPU.

        The layer's own table comes first, best first. An id may occur more than once.
        """
        if self._layer == 1:
            found = [self.indexes[1].search(targets, factor * (FROM_LAYER + FROM_FIRST_LAYER))]
        else:
            found = [
                self.indexes[self._layer].search(targets, factor * FROM_LAYER),
                self.indexes[1].search(first_layer, factor * FROM_FIRST_LAYER),
            ]
        return torch.cat([*found, self.by_frequency[: factor * FREQUENT].expand(len(targets), -1)], dim=1)

    def opening_distances(self, targets: Tensor) -> Tensor:
        """L1 distances [m, tokens] from `targets` [m, width] at the first position, where a table is exact."""
        parts = self.openings.split(ROWS_AT_ONCE)
        return torch.cat([torch.cdist(targets, rows.float(), p=1) for rows in parts], dim=1)

    @cached_property
    def openings(self) -> Tensor:
        context = self._context
        return token_states(context.model, self._layer, context.tokenizer.prefix).to(context.device)

    @cached_property
    def indexes(self) -> dict[int, StateIndex]:
        context = self._context
        opening = neutral_opening(context)
        layers = sorted({1, self._layer})
        return {layer: StateIndex(token_states(context.model, layer, opening), context.device) for layer in layers}

    @cached_property
    def by_frequency(self) -> Tensor:
        return public_counts(self._context).argsort(descending=True, stable=True)


WIDEN = 8
TRUSTED_RANKS, CLEAR_LEAD = 8, 0.8
"""A match is poor if the table did not rank it this high, and its distance is above this share of the tenth best."""


@dataclass
class Match:
    """One sequence's result."""

    ranked: Tensor
    """Ids `[positions, 10]`, best first, on the CPU."""
    audited: int = 0
    agreed: int = 0
    exhausted: bool = False
    shortlisted: int = 0
    """The positions whose token is only the best of a shortlist: a full scan might have found a nearer one."""


@dataclass(frozen=True)
class Targets:
    """What the server computed from a batch, padded on the right."""

    states: Tensor
    """H: `[batch, positions, width]`, float32, on the network's device."""
    first_layer: Tensor
    """The same after block 1."""
    nearest: Tensor
    """The nearest table rows: `[batch, positions, 10]`, on the network's device."""
    settled: list[int]
    """For each sequence, how many leading positions the nearest rows match at a near-zero distance."""


def best(candidates: Tensor, distances: Tensor) -> tuple[Tensor, Tensor]:
    """The 10 nearest distinct `candidates` [m, n] with their `distances`. A tie goes to the lower id."""
    ids, order = candidates.sort(stable=True)
    distances = distances.gather(1, order)
    distances[:, 1:].masked_fill_(ids[:, 1:] == ids[:, :-1], torch.inf)
    distances, order = distances.sort(stable=True)
    return ids.gather(1, order[:, :GUESSES]), distances[:, :GUESSES]


class Matcher:
    """Greedy matching at one layer. Without a `shortlist`, it scans the whole vocabulary."""

    def __init__(self, context: AttackContext, layer: int, shortlist: Shortlist | None) -> None:
        self.context, self.layer, self.shortlist = context, layer, shortlist
        self.network = context.model.network
        self.vocabulary = torch.arange(len(context.table), device=self.network.device)
        self.index = Index(context.table, device=context.device)

    @torch.no_grad()
    def targets(self, sequences: Sequence[Tensor]) -> Targets:
        """Run the received `sequences`, each `[positions, width]`, and try the early exit on them."""
        context, lengths = self.context, [len(sequence) for sequence in sequences]
        nearest = self.index.search(torch.cat(list(sequences)), GUESSES).split(lengths)
        wire = torch.float32 if context.kind == "text" else context.wire_dtype
        first_layer, states = self._run(sequences)
        _, guessed = self._run([context.table[ids[:, 0]].to(wire).float() for ids in nearest])
        # Two passes of one shape round alike, so the bound can be tight. It must be: at the first position, deep
        # states of different tokens are nearly the same.
        tolerance = min(64 * torch.finfo(self.network.dtype).eps, 2**-12)
        close = (guessed - states).abs_().sum(-1) <= tolerance * states.abs().sum(-1)
        # After one miss the prefixes differ, and so do all later states.
        settled = list(map(min, close.long().cumprod(1).sum(1).tolist(), lengths))
        return Targets(states, first_layer, pad_sequence(list(nearest), batch_first=True).to(states.device), settled)

    @torch.no_grad()
    def match(self, sequences: Sequence[Tensor], audits: Sequence[Sequence[int]], audit: int) -> list[Match]:
        """`sequences` come longest first. For each, the first `audit` searched positions in `audits` are checked."""
        lengths, targets = [len(sequence) for sequence in sequences], self.targets(sequences)
        ranked = targets.nearest.clone()
        searched = [range(start, end) for start, end in zip(targets.settled, lengths, strict=True)]
        # The first position's table is exact, so checking it would flatter the rate.
        checked = [[i for i in order if i and i in span][:audit] for order, span in zip(audits, searched, strict=True)]
        agreed = [0] * len(sequences)
        prefixes = Prefixes(self.network, self.layer, self.context.tokenizer.prefix, len(sequences))
        for i in range(max(span.stop if span else 0 for span in searched)):
            if i:
                prefixes.extend(ranked[: sum(length > i for length in lengths), i - 1, 0])
            if pending := [row for row, span in enumerate(searched) if i in span]:
                rows = torch.tensor(pending, device=ranked.device)
                ranked[rows, i] = self._search(prefixes, rows, targets, i)
            if pending := [row for row, positions in enumerate(checked) if i in positions]:
                rows = torch.tensor(pending, device=ranked.device)
                same = self._scan(prefixes, rows, targets.states[rows, i])[:, 0] == ranked[rows, i, 0]
                for row, hit in zip(pending, same.tolist(), strict=True):
                    agreed[row] += hit
        ranked = ranked.cpu()
        unproven = [len(span) - (0 in span) if self.shortlist else 0 for span in searched]
        return [
            Match(ranked[row, :length], len(checked[row]), agreed[row], shortlisted=unproven[row])
            for row, length in enumerate(lengths)
        ]

    def _run(self, sequences: Sequence[Tensor]) -> list[Tensor]:
        """The states `[batch, positions, width]` after block 1 and after the attacked block, without the BOS."""
        opening = self.context.model.embed(self.context.tokenizer.prefix)
        inputs = pad_sequence([torch.cat([opening, sequence]) for sequence in sequences], batch_first=True)
        found = self.network.states_at(inputs, [1, self.layer])
        return [finite(states[:, len(opening) :].float(), self.network) for states in found]

    def _scan(self, prefixes: Prefixes, rows: Tensor, states: Tensor) -> Tensor:
        everything = self.vocabulary.expand(len(rows), -1)
        return best(everything, prefixes.distances(rows, everything, states))[0]

    def _search(self, prefixes: Prefixes, rows: Tensor, targets: Targets, i: int) -> Tensor:
        """The ranked ids [m, 10] at position `i` of the sequences `rows` [m]."""
        shortlist, states = self.shortlist, targets.states[rows, i]
        if shortlist is None:
            return self._scan(prefixes, rows, states)
        if i == 0:
            return best(self.vocabulary.expand(len(rows), -1), shortlist.opening_distances(states))[0]

        def verify(rows: Tensor, factor: int) -> tuple[Tensor, Tensor, Tensor]:
            proposed = shortlist.propose(targets.states[rows, i], targets.first_layer[rows, i], factor)
            candidates = torch.cat([proposed.to(rows.device), targets.nearest[rows, i, :1]], dim=1)
            return candidates, *best(candidates, prefixes.distances(rows, candidates, targets.states[rows, i]))

        candidates, ids, distances = verify(rows, 1)
        foreseen = (candidates[:, :TRUSTED_RANKS] == ids[:, :1]).any(1)
        poor = ~foreseen & (distances[:, 0] > CLEAR_LEAD * distances[:, -1])
        if poor.any():
            ids[poor] = verify(rows[poor], WIDEN)[1]
        return ids
