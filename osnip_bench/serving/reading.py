"""Scores a clean text token by token, while the model reads the protected one."""

from bisect import bisect_right
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from itertools import pairwise

import torch
from torch import Tensor

from ..alignment import Rewrite, Span
from ..model.network import Network
from ..model.served import Model
from ..model.tokenizer import Tokenizer, Tokens
from ..model.trees import tree_depth, tree_inputs
from ..plugins.client import Message

LOGITS_AT_ONCE = 2**23


@dataclass
class Tree:
    """A trunk of the tokens that the server gets. Clean tokens that differ branch off, seen by no later word."""

    ids: list[int] = field(default_factory=list)
    parents: list[int] = field(default_factory=list)
    predictors: list[int] = field(default_factory=list)
    """For each clean token, the node whose output predicts it. -1 is the start of the text."""
    _children: dict[tuple[int, int], int] = field(default_factory=dict)

    def grow(self, parent: int, ids: list[int]) -> list[int]:
        """Follow a chain of tokens, adding the nodes that it lacks. Returns its nodes, after their parent."""
        chain = [parent]
        for token in ids:
            if (chain[-1], token) not in self._children:
                self._children[chain[-1], token] = len(self.ids)
                self.ids.append(token)
                self.parents.append(chain[-1])
            chain.append(self._children[chain[-1], token])
        return chain


def build_tree(tokens: Tokens, rewrite: Rewrite, tokenizer: Tokenizer) -> Tree:
    tree, received = Tree(), tokenizer.split(rewrite.text)
    trunk = tree.grow(-1, received.ids)
    spans, sent = _without_gaps(tokens.spans), _without_gaps(received.spans)
    ends = [0, *(end for _, end in sent)]
    for group in _groups(spans, rewrite):
        before, _ = rewrite.follow(spans[group.start][0], spans[group.stop - 1][1])
        whole = bisect_right(ends, before) - 1
        while 0 < whole < len(sent) and sent[whole][0] < ends[whole]:  # never stop inside a character
            whole -= 1
        # A sent token that reaches into this word would give it away, so only its earlier characters are read.
        rest = rewrite.text[ends[whole] : before]
        tip = tree.grow(trunk[whole], (tokenizer.continuing if whole else tokenizer).encode(rest) if rest else [])[-1]
        tree.predictors += tree.grow(tip, tokens.ids[group.start : group.stop - 1])
    return tree


def _without_gaps(spans: list[Span]) -> list[Span]:
    """Some tokenizers leave a token's leading space out of its span."""
    return [(min(start, reached), end) for (_, reached), (start, end) in pairwise([(0, 0), *spans])]


def _groups(spans: list[Span], rewrite: Rewrite) -> list[range]:
    """Runs of tokens that share an edit or a character."""
    groups: list[range] = []
    reach = -1
    for place, (start, end) in enumerate(spans):
        groups.append(range(groups.pop().start if start < reach else place, place + 1))
        reach = max(reach, end, *(rewrite.edits[number].end for number in rewrite.touching(start, end)))
    return groups


def read_through(model: Model, message: Message, first: int) -> Tensor:
    """`[tokens - first]` log-probabilities of the clean tokens."""
    opening = model.tokenizer.prefix
    if message.rewrite is None or not message.rewrite.edits:
        vectors = message.embeddings if message.rewrite is None else model.embed(message.tokens.ids)
        predictors, parents = list(range(-1, len(vectors) - 1)), None
    else:
        tree = build_tree(message.tokens, message.rewrite, model.tokenizer)
        vectors, predictors, parents = model.embed(tree.ids), tree.predictors, tree.parents
    wanted = torch.tensor(predictors[first:], dtype=torch.long)
    if not len(wanted):
        return torch.empty(0)
    if int(wanted.min()) < 0:
        opening = model.tokenizer.opening
    network, vectors = model.network, torch.cat([model.embed(opening), vectors])
    if parents is None:
        states = network.final_states(vectors[None])[0]
    else:
        lineage = [*range(-1, len(opening) - 1), *(parent + len(opening) for parent in parents)]
        inputs = tree_inputs(lineage, model.dtype)
        # A rewrite can be longer than the context. Its last tokens then share the last position.
        positions = inputs["position_ids"].clamp_(max=model.context_length - 1)
        if positions.max() < tree_depth(network):
            states = network.final_states(vectors[None], **inputs)[0]
        else:
            states = _walk(network, vectors, lineage, positions)
    states = states[wanted + len(opening)]
    targets, rows = torch.tensor(message.tokens.ids[first:]), max(1, LOGITS_AT_ONCE // len(model.tokenizer))
    scores = [
        network.logits(part).log_softmax(-1).gather(1, ids[:, None].to(part.device))[:, 0].cpu()
        for part, ids in zip(states.split(rows), targets.split(rows), strict=True)
    ]
    return torch.cat(scores)


def _walk(network: Network, vectors: Tensor, parents: Sequence[int], positions: Tensor) -> Tensor:
    """`[nodes, width]` final states, a node at a time, for a model that a tree's mask does not bind."""
    children: dict[int, list[int]] = {node: [] for node in range(-1, len(parents))}
    for node, parent in enumerate(parents):
        children[parent].append(node)
    states: dict[int, Tensor] = {}
    waiting = [(node, network.new_cache()) for node in children[-1]]
    with network.varying_shapes():
        while waiting:  # the trunk is each node's first child and goes last, so few copies are held at once
            node, cache = waiting.pop()
            found = network.final_states(vectors[None, [node]], position_ids=positions[:, [node]], cache=cache)
            states[node] = found[0, 0]
            waiting += [(child, deepcopy(cache) if rank else cache) for rank, child in enumerate(children[node])]
    return torch.stack([states[node] for node in range(len(parents))])
