"""Ways to read the received vectors, each of which undoes a family of disguises."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from .._shared.alignments import Alignment

Transform = Callable[[Tensor], Tensor]
REACH = 4
"""How many neighbours on each side a vector may be mixed with."""
WINDOW = 512


@dataclass(frozen=True)
class Reading:
    """What is done to one prompt's vectors `[positions, width]`, and to the rows of the table."""

    name: str
    words: str
    received: Transform
    rows: Transform

    def then(self, other: "Reading") -> "Reading":
        name, words = (
            joint.join(filter(None, parts))
            for joint, parts in (("+", (self.name, other.name)), (", then ", (self.words, other.words)))
        )
        return Reading(name, words, lambda z: other.received(self.received(z)), lambda e: other.rows(self.rows(e)))


def same(vectors: Tensor) -> Tensor:
    return vectors


def unit(vectors: Tensor) -> Tensor:
    return normalize(vectors, dim=-1)


def _on_both(name: str, words: str, transform: Transform) -> Reading:
    return Reading(name, words, transform, transform)


def _sorted(vectors: Tensor) -> Tensor:
    return torch.from_numpy(np.sort(vectors.numpy(), axis=-1))  # several times quicker than torch's


PLAIN = _on_both("", "", same)
OF_VECTORS = (
    PLAIN,
    _on_both("unit", "scaled to length 1", unit),
    _on_both("sorted", "with its coordinates sorted", lambda z: _sorted(unit(z))),
    _on_both("sizes", "with the sizes of its coordinates sorted", lambda z: _sorted(unit(z).abs())),
    _on_both("spectrum", "by the sizes of its Fourier coefficients", lambda z: torch.fft.rfft(unit(z)).abs()),
    _on_both("standard", "less the mean of its coordinates", lambda z: unit(z - z.mean(-1, keepdim=True))),
)
"""Those that treat each vector alone."""


def of_prompts(clean: Tensor, sent: Tensor, public_mean: Tensor) -> Iterator[Reading]:
    """Those that use a prompt's other vectors, fitted to pairs `[prompts, positions, width]`."""
    yield PLAIN
    yield Reading("centred", "less the prompt's mean", lambda z: z - z.mean(0), lambda e: e - public_mean)
    loudest = float(clean.square().sum(-1).mean())
    yield Reading("deflated", "less the prompt's strongest directions", partial(deflated, energy=loudest), same)
    backward, forward = fit_taps(sent, clean), fit_taps(clean, sent)
    yield Reading("taps", "as a weighted sum with its neighbours", lambda z: apply_taps(backward, z), same)
    yield Reading("unmixed", "solved from its mixture with its neighbours", lambda z: unmixed(forward, z), same)


def of_alignment(name: str, alignment: Alignment) -> Reading:
    """The reading after an alignment of that name, which may be none, for a scorer that the known prompts fit."""
    words = f"after {name} that the known prompts give" if name else "as in the known prompts"
    return Reading(
        "aligned" if name else "", words, lambda z: alignment.received(z, torch.arange(len(z))), alignment.rows
    )


def deflated(received: Tensor, energy: float) -> Tensor:
    """Without the directions, a third of all at most, that hold more of each vector than an embedding's `energy`."""
    _, strengths, directions = torch.linalg.svd(received, full_matrices=False)
    loud = directions[: min(int((strengths.square() > energy * len(received)).sum()), len(received) // 3)]
    return received - received @ loud.T @ loud


def _neighbours(vectors: Tensor) -> Tensor:
    """`[..., positions, width]` to `[..., positions, width, 2 · REACH + 1]`, with zeros beyond the ends."""
    return pad(vectors, (0, 0, REACH, REACH)).unfold(-2, 2 * REACH + 1, 1)


def fit_taps(inputs: Tensor, targets: Tensor) -> Tensor:
    """For each position, the scalars `[positions, taps]` whose sum over neighbouring `inputs` is nearest `targets`."""
    taps = []
    for near, wanted in zip(_neighbours(inputs).unbind(1), targets.unbind(1), strict=True):
        x = near.flatten(0, 1).double()
        gram = x.T @ x
        ridge = (1e-9 * gram.trace() + 1e-30) * torch.eye(len(gram))
        taps.append(torch.linalg.solve(gram + ridge, x.T @ wanted.flatten().double()))
    return torch.stack(taps[: -REACH or None])  # the last ones lacked neighbours that a longer prompt has


def extended(taps: Tensor, positions: int) -> Tensor:
    """The taps of that many positions. Those beyond the fitted ones follow their line, or their mean if it is flat."""
    known = torch.arange(len(taps) // 4, len(taps))
    middle, mean = known.double().mean(), taps[known].mean(0)
    slope = (known - middle) @ (taps[known] - mean) / (known - middle).square().sum()
    noise = (taps[known] - mean - (known - middle)[:, None] * slope).std(0)
    slope = slope.where(slope.abs() * len(known) > 4 * noise, 0)
    return torch.cat([taps, mean + (torch.arange(len(taps), max(positions, len(taps)))[:, None] - middle) * slope])[
        :positions
    ]


def apply_taps(taps: Tensor, received: Tensor) -> Tensor:
    return torch.einsum("pwt,pt->pw", _neighbours(received.double()), extended(taps, len(received))).float()


def unmixed(taps: Tensor, received: Tensor) -> Tensor:
    """The vectors whose mixture by `taps` is nearest `received`, with a ridge as large as a 16-bit wire's rounding."""
    count, weights = len(received), extended(taps, len(received))
    if count > WINDOW:
        return torch.cat([unmixed(taps, piece) for piece in received.split(WINDOW)])
    mixing = torch.zeros(count, count + 2 * REACH, dtype=torch.float64)
    mixing.scatter_(1, torch.arange(count)[:, None] + torch.arange(2 * REACH + 1), weights)
    mixing = mixing[:, REACH:-REACH]
    gram = mixing.T @ mixing
    ridge = (2**-14 * gram.diagonal().mean() + 1e-30) * torch.eye(count)
    return torch.linalg.solve(gram + ridge, mixing.T @ received.double()).float()


class Order:
    """Where a defense that reorders its vectors sends each position: log P(received j | clean i) in a prompt of n."""

    PERIODS = (0, 1, 2, 3, 4, 5, 6, 7, 8, 16)
    """The move j - i may depend on i modulo one of these. 0 stands for moves counted from the prompt's other end."""

    def __init__(self, places: Tensor) -> None:
        """`places` `[prompts, positions]` is where each clean position went."""
        self.length = places.shape[1]
        fitted, held_out = places[::2], places[1::2]

        def fit(period: int, seen: Tensor) -> Tensor:
            kinds = self._kinds(period, self.length)
            size = 2 * self.length * max(period, 1)
            hits = kinds.gather(1, seen.T).flatten().bincount(minlength=size)
            return ((hits + 1e-3) / (len(seen) * kinds.flatten().bincount(minlength=size) + 1)).log()

        def fitness(period: int) -> float:
            return float(
                fit(period, fitted)[self._kinds(period, self.length)].log_softmax(1).gather(1, held_out.T).sum()
            )

        self.period = max(self.PERIODS, key=fitness)
        self.table = fit(self.period, places)

    def log_chances(self, count: int) -> Tensor:
        """`[clean, received]` for a prompt of `count` positions."""
        return self.table[self._kinds(self.period, count)].log_softmax(1)

    def _kinds(self, period: int, count: int) -> Tensor:
        i, j = torch.arange(count)[:, None], torch.arange(count)
        move = (j - i if period else i + j + 1 - count).clamp(1 - self.length, self.length - 1) + self.length
        return move * period + i % period if period else move


def find_places(clean: Tensor, sent: Tensor) -> Tensor | None:
    """Where each clean position `[prompts, positions]` went, if the vectors clearly arrive in another order."""
    from scipy.optimize import linear_sum_assignment

    clean, sent = (unit(side - side.mean(1, keepdim=True)) for side in (clean, sent))
    similarity = clean @ sent.mT
    nearness = -1e-4 * (torch.arange(clean.shape[1])[:, None] - torch.arange(clean.shape[1])).abs()  # for equal tokens
    places = torch.from_numpy(
        np.stack([linear_sum_assignment(matrix + nearness, maximize=True)[1] for matrix in similarity])
    )
    matched, in_place = similarity.gather(2, places[..., None]).mean(), similarity.diagonal(dim1=1, dim2=2).mean()
    # Matching finds some likeness in anything: as much as it finds in another prompt's vectors.
    others = clean @ sent.roll(1, 0).mT
    return places if matched > 1.1 * in_place.clamp(min=0) + 0.02 and matched > 1.5 * others.amax(2).mean() else None
