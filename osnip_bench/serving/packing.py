"""Scores many sequences in few passes. What several of them begin with runs once, and nothing is padded."""

from collections import OrderedDict, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from .._internal.errors import InputError
from ..model.network import Network
from ..model.served import Model
from ..model.trees import Layers, keys_and_values, run_tree, tree_depth
from .reading import LOGITS_AT_ONCE, Tree

CPU_TOKENS, GPU_TOKENS = 512, 2048
"""Tokens in one pass. Attention costs the square of it."""
SHORTEST_STORED = 32
"""A shorter opening costs less to repeat in each pass than a pass of its own does."""
STORED_BYTES = 2**28

_openings: WeakKeyDictionary[Network, OrderedDict[tuple[int, ...], Layers]] = WeakKeyDictionary()


@dataclass(frozen=True)
class Path:
    """One sequence, whose last outputs predict `targets`."""

    rows: tuple[int, ...]
    """Its inputs: a row of the embedding table or, past the table's end, a row of the vectors that were sent."""
    targets: tuple[int, ...]
    public: int = 0
    """How many of the first rows are public tokens, whose keys and values may be kept for later calls."""


@torch.no_grad()
def score_paths(model: Model, sent: Tensor, families: Sequence[Sequence[Path]]) -> dict[Path, tuple[float, bool]]:
    """Each path's log-likelihood, and whether its targets are the likeliest tokens.

    `sent` is `[rows, width]`. The paths of a family begin alike, and stay in one pass.
    """
    if not any(families):
        return {}
    network, reach = model.network, tree_depth(model.network)
    packed: dict[tuple[int, ...], list[Sequence[Path]]] = defaultdict(list)
    plain: dict[tuple[int, ...], list[Path]] = defaultdict(list)
    for family in filter(None, families):
        if max(len(path.rows) for path in family) < reach:
            stored = min(min(path.public, len(path.rows) - len(path.targets)) for path in family)
            packed[family[0].rows[:stored] if stored >= SHORTEST_STORED else ()].append(family)
        else:
            for path in family:
                plain[path.rows].append(path)
    scores: dict[Path, tuple[float, bool]] = {}
    with network.varying_shapes():
        for rows, paths in plain.items():
            states = network.final_states(_vectors(model, sent, rows)[None])[0]
            scores |= _read(network, states, {path: range(len(rows)) for path in paths})
        for opening, members in packed.items():
            layers = _stored(model, opening) if opening else {}
            for tree, nodes in _packs(
                members, len(opening), CPU_TOKENS if network.device.type == "cpu" else GPU_TOKENS
            ):
                states = run_tree(network, _vectors(model, sent, tree.ids), tree.parents, layers, len(opening))
                scores |= _read(network, states, nodes)
    return scores


def _packs(
    families: Sequence[Sequence[Path]], skip: int, size: int
) -> Iterator[tuple[Tree, dict[Path, Sequence[int]]]]:
    """Trees of about `size` nodes, with the nodes of each path after its first `skip` rows."""
    tree, nodes = Tree(), dict[Path, Sequence[int]]()
    for family in families:
        needed = len(family[0].rows) - skip + sum(len(path.targets) - 1 for path in family[1:])
        if nodes and len(tree.ids) + needed > size:
            yield tree, nodes
            tree, nodes = Tree(), {}
        for path in family:
            nodes[path] = tree.grow(-1, list(path.rows[skip:]))[1:]
    yield tree, nodes


def _vectors(model: Model, sent: Tensor, rows: Sequence[int]) -> Tensor:
    places, tokens = torch.tensor(rows), len(model.table)
    private = places >= tokens
    vectors = model.embed(places.masked_fill(private, 0))
    vectors[private] = sent[places[private] - tokens]
    return vectors


def _stored(model: Model, ids: tuple[int, ...]) -> Layers:
    """The keys and values of a public opening. The most recent ones are kept, up to `STORED_BYTES`."""
    kept = _openings.setdefault(model.network, OrderedDict())
    if ids not in kept:
        kept[ids] = keys_and_values(model.network, model.embed(ids))
    kept.move_to_end(ids)
    sizes = [sum(keys.nbytes + values.nbytes for keys, values in layers.values()) for layers in kept.values()]
    while len(kept) > 1 and sum(sizes[-len(kept) :]) > STORED_BYTES:
        kept.popitem(last=False)
    return kept[ids]


def _read(network: Network, states: Tensor, nodes: dict[Path, Sequence[int]]) -> dict[Path, tuple[float, bool]]:
    """Scores from `[nodes, width]` states. Logits are computed once for each node that predicts a target."""
    predictors = [node for path, chain in nodes.items() for node in chain[-len(path.targets) :]]
    targets = torch.tensor([token for path in nodes for token in path.targets], device=states.device)
    wanted, places = torch.tensor(predictors, device=states.device).unique(return_inverse=True)
    chances = torch.empty(len(targets), dtype=torch.float32, device=states.device)
    likeliest = torch.empty_like(targets)
    step = max(1, LOGITS_AT_ONCE // network.config.vocab_size)
    for start in range(0, len(wanted), step):
        logits = network.logits(states[wanted[start : start + step]])
        here = (places >= start) & (places < start + step)
        chances[here] = logits.log_softmax(-1)[places[here] - start, targets[here]]
        likeliest[here] = logits.max(-1).indices[places[here] - start]
    if not chances.isfinite().all():
        raise InputError(
            f"The model {network.name} gives NaN or infinite logits in {network.dtype} on what was sent. "
            "Try --dtype float32, or a defense that sends smaller values."
        )
    lengths = [len(path.targets) for path in nodes]
    parts = zip(nodes, chances.cpu().double().split(lengths), (likeliest == targets).cpu().split(lengths), strict=True)
    return {path: (float(part.sum()), bool(hits.all())) for path, part, hits in parts}
