"""The attack on defenses that merge tokens."""

import math
from collections.abc import Sequence
from itertools import islice
from typing import Self

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import normalize

from osnip_bench import Attack, AttackContext, Decoder, Evidence, View

from ._shared.regression import whitening
from ._shared.traffic import public_counts

POSITIONS_AT_ONCE, WIDTH = 256, 4
ROUNDING = 1e-4
"""The share of a vector's energy that is never taken for a token."""


def least_squares(vectors: Tensor, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Fit `vectors` [m, width] by `rows` [m, k, width] of length 1.

    Returns the residuals [m, width], the weights [m, k], and the energy [m, k] that each row alone accounts for.
    """
    rows = rows.double()
    inverse = torch.linalg.inv(rows @ rows.mT + 1e-9 * torch.eye(rows.shape[1]))
    weights = (inverse @ rows @ vectors.double()[..., None])[..., 0]
    residuals = vectors - (weights[..., None] * rows).sum(1).float()
    return residuals, weights, weights.square() / inverse.diagonal(dim1=1, dim2=2)


def pursue(vectors: Tensor, atoms: Tensor, parts: int) -> list[list[int]]:
    """For each of `vectors` [m, width], up to `parts` of `atoms` [tokens, width] of which it is a positive sum."""
    ids, residuals, rows = torch.zeros(len(vectors), 0, dtype=torch.long), vectors, torch.arange(len(vectors))
    for step in range(parts + 2):
        chosen = (residuals @ atoms.T).scatter_(1, ids, -torch.inf).argmax(1)
        ids = torch.cat([ids, chosen[:, None]], dim=1)
        if step >= parts:  # an early pick may be a mere neighbour of two true ones
            _, weights, energies = least_squares(vectors, atoms[ids])
            ids = ids[rows[:, None], (energies * weights.sign()).topk(parts).indices]
        residuals, weights, energies = least_squares(vectors, atoms[ids])
    # The best of so many atoms explains 2 ln(tokens) variances of pure noise.
    variance = residuals.square().sum(1) / max(1, vectors.shape[1] - parts)
    least = (3 * math.log(len(atoms)) * variance).maximum(ROUNDING * vectors.square().sum(1))
    energies = energies * weights.sign()
    kept = energies > least[:, None]
    kept[rows, energies.argmax(1)] = True
    return [row[keep].tolist() for row, keep in zip(ids, kept, strict=True)]


class Pursuit(Attack):
    """Split each vector into the few embeddings that it is a sum of, and let the language model put them in order.

    This is orthogonal matching pursuit over the whitened table.
    """

    result_version = 1
    access = "weights"
    kinds = ("resized",)

    parts: int = Field(default=4, ge=1, le=16)
    """The most tokens in one vector."""
    decoys: bool = False
    """Set tokens that public text lacks apart, as a random decoy would spoil the word that it follows."""

    def setup(self, context: AttackContext) -> None:
        table = context.table[: len(context.tokenizer)]
        self.whiten = whitening(table)
        self.atoms = normalize(table @ self.whiten)
        self.decoder = Decoder(context, WIDTH)
        self.seen = (public_counts(context) > 0).tolist() if self.decoys else []

    def recover_batch(self, views: Sequence[View]) -> Sequence[str]:
        # Prompt by prompt, since a product's last bits depend on the size of its batch.
        found = [
            [
                group
                for piece in view.embeddings.split(POSITIONS_AT_ONCE)
                for group in pursue(normalize(piece.double()).float() @ self.whiten, self.atoms, self.parts)
            ]
            for view in views
        ]
        paths = self.decoder.decode([_any_order(groups) for groups in found])
        return [self._text(_ordered(groups, path[:, 0].tolist())) for groups, path in zip(found, paths, strict=True)]

    def _text(self, ids: list[int]) -> str:
        decode = self.context.tokenizer.decode
        if not self.decoys:
            return decode(ids)
        pieces = [(token, decode([token])) for token in ids]
        strays = {token for token, piece in pieces if not self.seen[token] and not piece[:1].isspace()}
        return " ".join(
            [decode([token for token in ids if token not in strays]), *(decode([t]) for t in sorted(strays))]
        )

    @classmethod
    def trials(cls) -> list[Self]:
        return [cls(), cls(decoys=True)]

    def work(self) -> float:
        return self.parts + 2 + 3.0 * WIDTH


def _any_order(groups: Sequence[Sequence[int]]) -> Evidence:
    """A position for each token, which any token of its group may fill, once."""
    shape = sum(map(len, groups)), max(map(len, groups))
    ids, sources = torch.zeros(shape, dtype=torch.long), torch.zeros(shape, dtype=torch.long)
    scores, start = torch.full(shape, -torch.inf), 0
    for group in groups:
        block = slice(start, start + len(group)), slice(len(group))
        ids[block], sources[block], scores[block] = torch.tensor(group), torch.arange(start, start + len(group)), 0
        start += len(group)
    return Evidence(ids, scores, sources)


def _ordered(groups: Sequence[Sequence[int]], path: Sequence[int]) -> list[int]:
    """Each group in the order of the decoder's `path`, with any token that it passed over at the end."""
    chosen = iter(path)
    return [token for group in groups for token in dict.fromkeys([*islice(chosen, len(group)), *group])]
