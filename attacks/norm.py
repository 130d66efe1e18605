"""The attack on defenses that keep each vector's length, as equation 17 of the OSNIP paper does."""

from typing import Any

import torch
from pydantic import PositiveFloat
from torch import Tensor
from torch.nn.functional import normalize

from osnip_bench import Attack, AttackContext, View

from ._shared import GUESSES
from ._shared.traffic import traffic_mean


def length_error(received: Tensor, dtype: torch.dtype) -> Tensor:
    """The standard deviation `[positions]` that rounding to `dtype` gave the lengths of `received` [positions, width].

    Coordinate j is off by a uniform share of its spacing s_j, with variance s_j²/12, and moves the length by z_j/|z|
    times that. The errors are independent, so they add in squares, to far less than the worst case.
    """
    limits = torch.finfo(dtype)
    spacing = limits.eps * received.abs().clamp(min=limits.tiny).log2().floor().exp2()
    return (normalize(received, dim=-1) * spacing).norm(dim=-1) / 12**0.5


class Norm(Attack):
    """Rank the vocabulary by the gap between each token's length and that of the received vector.

    Below float32, the tokens within the rounding error come first, in the order of their centred cosine.
    """

    result_version = 1
    kinds = ("embedding", "resized")

    sigmas: PositiveFloat = 3.0
    """Below float32: how many standard deviations of the rounding error a token's length may be off."""

    def setup(self, context: AttackContext) -> None:
        table = context.table
        self.lengths, self.ids = torch.cat([rows.double().norm(dim=1) for rows in table.split(4096)]).sort(stable=True)
        self.coarse = torch.finfo(context.wire_dtype).bits < 32
        if self.coarse:
            self.directions = normalize(table[self.ids].sub_(table.mean(0)), dim=1)
            self.offset = traffic_mean(context)

    def recover(self, view: View) -> Tensor:
        received = view.embeddings.double()
        lengths = received.norm(dim=1)
        errors = self.sigmas * length_error(received, self.context.wire_dtype)
        return torch.stack([self.rank(*position) for position in zip(view.embeddings, lengths, errors, strict=True)])

    def rank(self, vector: Tensor, length: Tensor, error: Tensor) -> Tensor:
        """The guesses `[10]` for one vector `[width]`."""
        low, high = torch.searchsorted(self.lengths, torch.stack([length - error, length + error])).tolist()
        window = slice(max(low - GUESSES, 0), high + GUESSES)
        gaps = (self.lengths[window] - length).abs()
        scores = -gaps
        if self.coarse:
            cosines = self.directions[window] @ normalize(vector - self.offset, dim=0)
            scores = torch.where(gaps <= error, 2 + cosines.double(), scores)  # the 2 puts them before the rest
        return self.ids[window][scores.argsort(descending=True, stable=True)[:GUESSES]]

    def work(self) -> float:
        return 1.0

    def details(self) -> dict[str, Any]:
        return {"ranked_by": "centred cosine within the rounding error" if self.coarse else "length"}
