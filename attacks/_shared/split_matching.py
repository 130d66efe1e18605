"""The search of `vocab-match` on a split: the states themselves arrive, so a match can be verified exactly."""

from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import normalize
from torch.nn.utils.rnn import pad_sequence

from osnip_bench import AttackContext

from . import GUESSES
from .matching import CLEAR_LEAD, ROWS_AT_ONCE, Match, best
from .regression import whitening
from .states import Prefixes, token_states, wire_table
from .traffic import public_counts

FIRST_SIZE, WIDEN, LARGEST_STEP = 12, 4, 4096
NOISY_SIZE = 192
"""The longest shortlist where no exact match is expected."""
FOR_EACH_POSITION = 1024
"""A sequence may verify this many candidates for each position, and one vocabulary more."""
OPENERS = (512, 4096)
"""How many likely first tokens are tried, in turn, before the table of all."""


def gaps(states: Tensor, targets: Tensor, wire: torch.dtype) -> Tensor:
    """Relative L1 distances `[...]` between `states` `[..., width]`, as the wire rounds them, and `targets`.

    A huge coordinate counts by its relative error: those of the first position would drown all others.
    """
    sizes = targets.abs()
    weights = 1 / sizes.maximum(8 * sizes.mean(-1, keepdim=True)).clamp(min=1e-30)
    limit = torch.finfo(wire).max
    errors = (states.float().clamp(-limit, limit).to(wire).float() - targets).abs_()
    return errors.mul_(weights).sum(-1) / (sizes * weights).sum(-1).clamp(min=1e-6)


class SplitMatcher:
    """Greedy matching at the wire's layer. After an exact match, the next shortlist widens until it has one too."""

    def __init__(self, context: AttackContext, scan: bool) -> None:
        assert context.layer is not None
        self.context, self.layer, self.scan, self.network = context, context.layer, scan, context.model.network
        self.tolerance = max(2**-12, 2 * torch.finfo(self.network.dtype).eps)
        self.vocabulary = torch.arange(len(context.table), device=self.network.device)
        self.counts = public_counts(context)
        self.frequency_ranks = self.counts.argsort(descending=True, stable=True).argsort()
        self._openings: dict[int, Tensor] = {}

    @torch.no_grad()
    def match(self, sequences: Sequence[Tensor], audits: Sequence[Sequence[int]], audit: int) -> list[Match]:
        """As `Matcher.match`."""
        device, lengths = self.network.device, [len(sequence) for sequence in sequences]
        targets = pad_sequence(list(sequences), batch_first=True).to(device)
        ranked = torch.zeros(*targets.shape[:2], GUESSES, dtype=torch.long, device=device)
        budgets = len(self.vocabulary) + FOR_EACH_POSITION * torch.tensor(lengths, device=device)
        exact = torch.zeros(len(sequences), dtype=torch.bool, device=device)
        checked, agreed = [[i for i in order if i][:audit] for order in audits], [0] * len(sequences)
        for row, sequence in enumerate(targets):
            ranked[row, 0], exact[row] = self._first(sequence[0])
        unproven = torch.zeros_like(budgets)
        prefixes = Prefixes(self.network, self.layer, self.context.tokenizer.prefix, len(sequences))
        for i in range(1, lengths[0]):
            count = sum(length > i for length in lengths)
            prefixes.extend(ranked[:count, i - 1, 0])
            ranked[:count, i], distances = self._search(prefixes, targets[:count, i], exact[:count], budgets[:count])
            exact[:count] = distances[:, 0] <= self.tolerance
            if not self.scan:
                unproven[:count] += ~exact[:count]
            for row in (row for row, positions in enumerate(checked) if i in positions):
                rows = torch.tensor([row], device=device)
                found = prefixes.distances(rows, self.vocabulary[None], targets[rows, i], self._gaps)
                agreed[row] += int(found.argmin() == ranked[row, i, 0])
        return [
            Match(
                ranked[row, :length].cpu(), len(checked[row]), agreed[row], bool(budgets[row] < 0), int(unproven[row])
            )
            for row, length in enumerate(lengths)
        ]

    def _gaps(self, states: Tensor, targets: Tensor) -> Tensor:
        return gaps(states, targets, self.context.wire_dtype)

    def _search(self, prefixes: Prefixes, targets: Tensor, exact: Tensor, budgets: Tensor) -> tuple[Tensor, Tensor]:
        """The best ids and distances [m, 10] for `targets` [m, width]. It spends from `budgets` [m]."""
        rows = torch.arange(len(targets), device=targets.device)
        if self.scan:
            everything = self.vocabulary.expand(len(rows), -1)
            return best(everything, prefixes.distances(rows, everything, targets, self._gaps))
        order, end = self._order(targets), FIRST_SIZE
        ids, distances = best(order[:, :end], prefixes.distances(rows, order[:, :end], targets, self._gaps))
        while end < order.shape[1]:
            poor = distances[:, 0] > CLEAR_LEAD * distances[:, -1]
            wanted = (distances[:, 0] > self.tolerance) & ((exact & (budgets >= 0)) | (poor & (end < NOISY_SIZE)))
            if not len(pending := rows[wanted]):
                break
            more = order[pending, end : min(WIDEN * end, end + LARGEST_STEP)]
            found = prefixes.distances(pending, more, targets[pending], self._gaps)
            ids[pending], distances[pending] = best(
                torch.cat([ids[pending], more], 1), torch.cat([distances[pending], found], 1)
            )
            budgets[pending] -= more.shape[1]
            end += more.shape[1]
        return ids, distances

    def _order(self, targets: Tensor) -> Tensor:
        """All ids [m, tokens], by their best rank in three lists: by cosine, by whitened cosine, and by frequency."""
        mean, whiten, plain, white = self._tables
        centred = normalize(targets.cpu()) - mean
        ranks = 4 * self.frequency_ranks.expand(len(targets), -1)
        places = torch.arange(len(plain)).expand(len(targets), -1)
        for scores, weight in ((centred @ whiten @ white.T, 1), (centred @ plain.T, 2)):
            ranks = ranks.scatter_reduce(1, scores.argsort(descending=True), weight * places, "amin")
        return ranks.argsort(stable=True).to(targets.device)

    @cached_property
    def _tables(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        rows = normalize(wire_table(self.context))
        mean = rows.mean(0)
        whiten = whitening(rows.sub_(mean))
        return mean, whiten, normalize(rows), normalize(rows @ whiten)

    def _first(self, target: Tensor) -> tuple[Tensor, bool]:
        """The best ids [10] for the first state [width], and whether the best is exact."""
        context, everything = self.context, len(self.vocabulary)
        for size in [*(size for size in OPENERS if size < everything and not self.scan), everything]:
            ids = self.vocabulary if size == everything else self._openers[:size].to(target.device)
            if size not in self._openings:
                self._openings[size] = (
                    token_states(context.model, self.layer, context.tokenizer.prefix)
                    if size == everything
                    else Prefixes(self.network, self.layer, context.tokenizer.prefix).states(context.table[ids.cpu()])
                )
            parts = self._openings[size].split(ROWS_AT_ONCE)
            found, distances = best(
                ids[None], torch.cat([self._gaps(part.to(target.device), target) for part in parts])[None]
            )
            # Deep first states of different tokens are nearly the same, so a small distance alone proves nothing.
            if exact := float(distances[0, 0]) <= min(self.tolerance, float(distances[0, -1]) / 4):
                break
        return found[0], exact

    @cached_property
    def _openers(self) -> Tensor:
        """All ids: capitalised pieces with no space before them first, by how common their word is."""
        tokenizer, totals = self.context.tokenizer, dict[str, int]()
        pieces = [tokenizer.decode([token]) for token in range(len(tokenizer))]
        for piece, count in zip(pieces, self.counts.tolist(), strict=False):
            totals[piece.strip().lower()] = totals.get(piece.strip().lower(), 0) + count
        scores = [
            (totals[piece.strip().lower()] + 0.5) * (1 if piece[:1].isupper() else 0 if piece[:1].isspace() else 0.02)
            for piece in pieces
        ]
        return torch.tensor(scores).argsort(descending=True, stable=True)
