"""Probes for structure in a defense's vectors that an attack made for it could use, although none of ours may."""

from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.nn.functional import normalize

from .._internal.errors import NotApplicable, PluginError
from ..keys import Key, seeded_generator
from ..serving.wire import Wire

TEXT = (
    "Before the old ferry left port, seven tired cooks carried bread, green apples and two heavy barrels of water "
    "up its narrow wooden ramp while children sang."
)
TOKENS = 24
EQUAL = 0.3
"""Two vectors count as equal if they are this much nearer to each other than to any other token's."""

_known: WeakKeyDictionary[Wire, dict[str, float]] = WeakKeyDictionary()


def structure(wire: Wire) -> dict[str, float]:
    """Measure `repeats` and `isometry` of an embedding defense, each up to 1. It gives none if the defense refuses."""
    if wire not in _known:
        try:
            _known[wire] = _probe(wire)
        except (PluginError, NotApplicable):
            _known[wire] = {}
    return dict(_known[wire])


def _probe(wire: Wire) -> dict[str, float]:
    """The same tokens in two orders, under one secret and with fresh noise."""
    generator = seeded_generator("structure")
    ids = list(dict.fromkeys(wire.model.tokenizer.encode(TEXT)))[:TOKENS]
    if len(ids) < 4:
        return {}
    key, order = Key.draw(generator), torch.from_numpy(generator.permutation(len(ids)))
    first, second = wire.perturb([ids, [ids[place] for place in order]], [key, key.renewed(generator)])
    first, second, clean = first.double(), second[order.argsort()].double(), wire.model.embed(ids).double()
    return {
        "repeats": round(max(repeated(first, second), repeated(normalize(first), normalize(second))), 3),
        "isometry": round(max(alike(first, clean), alike(first - first.mean(0), clean - clean.mean(0))), 3),
    }


def repeated(first: Tensor, second: Tensor) -> float:
    """The share of rows that are equal in the two `[tokens, width]`, and unlike all other rows."""
    distances = torch.cdist(first, second, compute_mode="donot_use_mm_for_euclid_dist")
    to_itself = distances.diagonal().clone()
    return (to_itself < EQUAL * distances.fill_diagonal_(torch.inf).amin(1)).double().mean().item()


def alike(sent: Tensor, clean: Tensor) -> float:
    """The correlation between the cosines of all pairs of rows, in the one `[tokens, width]` and in the other."""
    rows, columns = torch.triu_indices(len(sent), len(sent), 1)
    cosines = [(units @ units.T)[rows, columns] for units in map(normalize, (sent, clean))]
    return torch.corrcoef(torch.stack(cosines))[0, 1].nan_to_num().item()
