"""Maps that undo what one long-lived key does to vectors, fitted to the known prompts."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import normalize

from osnip_bench import Index

from . import GUESSES
from .known import Pairs, is_clear_gain
from .regression import ridge

Transform = Callable[[Tensor], Tensor]
FLAT = 1e-9
"""A direction that is this much weaker than the strongest is one that the pairs do not span."""


@dataclass(frozen=True)
class Alignment:
    """Brings received vectors, given their places, and rows of the table into one space, centred on the pairs."""

    received: Callable[[Tensor, Tensor], Tensor]
    rows: Transform


Fitter = Callable[[Tensor, Pairs], Alignment]
"""It takes the table `[tokens, width]` and the pairs."""


def _standardizer(vectors: Tensor) -> Transform:
    """To a mean of 0 and a variance of 1, in float64."""
    mean = vectors.double().mean(0)
    scale = float((vectors - mean).square().mean().sqrt()) or 1.0
    return lambda others: (others - mean) / scale


def _linear(solve: Callable[[Tensor, Tensor], tuple[Tensor, Tensor | None]], table: Tensor, pairs: Pairs) -> Alignment:
    """`solve` takes both sides standardized. It returns the map, and the basis of a subspace to compare in, if any."""
    standard, rows = _standardizer(pairs.sent), table[pairs.ids]
    matrix, basis = solve(standard(pairs.sent), _standardizer(rows)(rows))
    centre = rows.mean(0)
    return Alignment(
        lambda vectors, _: (standard(vectors) @ matrix.double()).float(),
        lambda rows: rows - centre if basis is None else (rows - centre) @ basis.float(),
    )


def procrustes(sent: Tensor, rows: Tensor) -> tuple[Tensor, Tensor | None]:
    """Find the orthogonal map from `sent` to `rows`, both `[pairs, width]`, by one SVD.

    It keeps angles, so it is right within the span of the pairs even if that is not the whole space. Least squares
    is not. The rest of the map is unknown, so both sides are then projected onto that span.
    """
    left, strengths, right = torch.linalg.svd(sent.T @ rows)
    rank = max(1, int((strengths > FLAT * strengths[0]).sum()))
    return (left @ right, None) if rank == len(strengths) else (left[:, :rank], right[:rank].T)


def _matching(sent: Tensor, rows: Tensor) -> tuple[Tensor, None]:
    """Pair the coordinates off by correlation. With so little to fit, it bears far more noise than a rotation."""
    from scipy.optimize import linear_sum_assignment

    correlations = normalize(sent, dim=0).T @ normalize(rows, dim=0)
    sources, targets = map(torch.from_numpy, linear_sum_assignment(correlations.abs().numpy(), maximize=True))
    gains = rows.norm(dim=0)[targets] / sent.norm(dim=0)[sources].clamp(min=FLAT)
    matrix = torch.zeros_like(correlations)
    matrix[sources, targets] = correlations[sources, targets].sign() * gains
    return matrix, None


def _correction(sent: Tensor, rows: Tensor) -> tuple[Tensor, None]:
    """A ridge regression that is drawn towards leaving the vectors as they are, and not towards 0."""
    gain = (sent * rows).mean()
    return gain * torch.eye(sent.shape[1]) + ridge(sent, rows - gain * sent, 1.0), None


def _by_place(table: Tensor, pairs: Pairs) -> Alignment:
    """Subtract each position's own offset. One that no known prompt reaches gets their mean."""
    rows, count = table[pairs.ids], int(pairs.places.max()) + 2
    errors, seen = pairs.sent.double() - rows, pairs.places.bincount(minlength=count)[:, None]
    sums = errors.new_zeros(count, errors.shape[1]).index_add_(0, pairs.places, errors)
    offsets, centre = torch.where(seen > 0, sums / seen, errors.mean(0)), rows.mean(0)
    return Alignment(
        lambda vectors, places: (vectors - offsets[places.clamp(max=count - 1)] - centre).float(),
        lambda rows: rows - centre,
    )


def after(first: Transform, fit: Fitter) -> Fitter:
    """Fit to what `first` makes of the received vectors."""

    def fitted(table: Tensor, pairs: Pairs) -> Alignment:
        inner = fit(table, replace(pairs, sent=first(pairs.sent)))
        return Alignment(lambda vectors, places: inner.received(first(vectors), places), inner.rows)

    return fitted


def _of_directions(table: Tensor, pairs: Pairs) -> Alignment:
    directions = replace(pairs, ids=torch.arange(len(pairs)))
    fit = after(lambda vectors: normalize(vectors.double()), partial(_linear, procrustes))
    inner = fit(normalize(table[pairs.ids]), directions)
    return Alignment(inner.received, lambda rows: inner.rows(normalize(rows)))


corrected = partial(_linear, _correction)
FITTERS: dict[str, Fitter] = {
    "a matching of the coordinates": partial(_linear, _matching),
    "a rotation": partial(_linear, procrustes),
    "a rotation at length 1": _of_directions,
    "an offset for each position": _by_place,
    "a small correction": corrected,
    "a linear map": partial(_linear, lambda sent, rows: (ridge(sent, rows, 1e-6), None)),
    "a smoothed linear map": partial(_linear, lambda sent, rows: (ridge(sent, rows, 1e-2), None)),
}
"""Each also takes off one offset. Of those that do equally well, the first is kept."""


def best_fitter(table: Tensor, pairs: Pairs, fitters: Mapping[str, Fitter] = FITTERS) -> tuple[str, Tensor]:
    """Name the fitter that finds most of the held-out tokens, and tell for each of those whether it was found."""
    fitted, judged = (pairs[part] for part in pairs.split())
    hits: dict[str, Tensor] = {}
    for name, fit in fitters.items():
        alignment = fit(table, fitted)
        estimates = normalize(alignment.received(judged.sent, judged.places).double()).float()
        scores = [estimates @ normalize(alignment.rows(rows)).T for rows in table.split(4096)]
        hits[name] = torch.cat(scores, dim=1).argmax(1) == judged.ids
        if hits[name].all():
            break
    return max(hits.items(), key=lambda found: int(found[1].sum()))


class AlignedSearch:
    """Ranks the rows of a table by cosine to received vectors, after an alignment that is fitted to all the pairs."""

    def __init__(self, name: str, alignment: Alignment, table: Tensor, device: torch.device) -> None:
        self.name, self.alignment = name, alignment
        self.index = Index(alignment.rows(table), "cosine", device=device)

    def search(self, vectors: Tensor, places: Tensor | None = None) -> Tensor:
        """Give the ids `[positions, 10]` for `vectors` [positions, width]. By default those are one whole prompt."""
        estimates = self.alignment.received(vectors, torch.arange(len(vectors)) if places is None else places)
        return self.index.search(normalize(estimates.double()).float(), GUESSES)

    def details(self) -> dict[str, str]:
        return {"method": f"Fit {self.name} to the known prompts, and take the nearest token.", "known": self.name}


def aligned_search(
    table: Tensor, pairs: Pairs, rival: Transform, device: torch.device, fitters: Mapping[str, Fitter] = FITTERS
) -> AlignedSearch | None:
    """Return the search after the best alignment, if that clearly beats `rival`, which ranks without known pairs."""
    judged = pairs[pairs.split()[1]]
    before = rival(judged.sent)[:, 0] == judged.ids
    if not is_clear_gain((~before).int()):
        return None
    name, hits = best_fitter(table, pairs, fitters)
    if not is_clear_gain(hits.int() - before.int()):
        return None
    return AlignedSearch(name, fitters[name](table, pairs), table, device)
