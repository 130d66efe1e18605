"""Scores a clean text token by token, while the model reads the protected one."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from ..alignment import Rewrite
from ..model.served import Model
from ..model.tokenizer import Tokenizer, Tokens
from .channel import Message

LOGITS_AT_ONCE = 2**23


@dataclass
class Tree:
    """A trunk of protected tokens. Where a word was replaced, its clean tokens branch off, seen by no later token."""

    ids: list[int] = field(default_factory=list)
    parents: list[int] = field(default_factory=list)
    predictors: list[int] = field(default_factory=list)
    """For each clean token, the node whose output predicts it. -1 is the start of the text."""

    def grow(self, parent: int, ids: list[int]) -> list[int]:
        """Add a chain of nodes. Returns them, after their parent."""
        chain = [parent, *range(len(self.ids), len(self.ids) + len(ids))]
        self.ids += ids
        self.parents += chain[:-1]
        return chain


def build_tree(tokens: Tokens, rewrite: Rewrite, tokenizer: Tokenizer) -> Tree:
    tree, tip, sent_until = Tree(), -1, 0
    for group in _groups(tokens, rewrite):
        clean = tokens.ids[group.start : group.stop]
        start, end = tokens.spans[group.start][0], tokens.spans[group.stop - 1][1]
        new_start, new_end = rewrite.follow(start, end)
        changed = bool(rewrite.touching(start, end))
        inserted = tokenizer.encode(rewrite.text[sent_until:new_start]) if new_start > sent_until else []
        tip = tree.grow(tip, inserted)[-1]
        tree.predictors += tree.grow(tip, clean[:-1]) if changed else []
        chain = tree.grow(tip, tokenizer.encode(rewrite.text[new_start:new_end]) if changed else clean)
        tree.predictors += [] if changed else chain[:-1]
        tip, sent_until = chain[-1], max(sent_until, new_end)
    return tree


def _groups(tokens: Tokens, rewrite: Rewrite) -> list[range]:
    """Runs of tokens that share an edit or a character."""
    groups: list[range] = []
    reach = -1
    for place, (start, end) in enumerate(tokens.spans):
        groups.append(range(groups.pop().start if start < reach else place, place + 1))
        reach = max(reach, end, *(rewrite.edits[number].end for number in rewrite.touching(start, end)))
    return groups


def read_through(model: Model, message: Message, first: int) -> Tensor:
    """`[tokens - first]` log-probabilities of the clean tokens."""
    opening, inputs = model.tokenizer.prefix, {}
    if message.rewrite is None or not message.rewrite.edits:
        vectors = message.embeddings if message.rewrite is None else model.embed(message.tokens.ids)
        predictors, parents = list(range(-1, len(vectors) - 1)), None
    else:
        tree = build_tree(message.tokens, message.rewrite, model.tokenizer)
        vectors, predictors, parents = model.embed(tree.ids), tree.predictors, tree.parents
    wanted = torch.tensor(predictors[first:], dtype=torch.long)
    if not len(wanted):
        return torch.empty(0)
    if not opening and int(wanted.min()) < 0:  # something must come before a token, for the model to predict it
        opening = [model.tokenizer.hf.eos_token_id or 0]
    if parents is not None:
        lineage = [*range(-1, len(opening) - 1), *(parent + len(opening) for parent in parents)]
        inputs = _tree_inputs(lineage, model)
    network = model.network
    states = network.final_states(torch.cat([model.embed(opening), vectors])[None], **inputs)[0, wanted + len(opening)]
    targets, rows = torch.tensor(message.tokens.ids[first:]), max(1, LOGITS_AT_ONCE // len(model.tokenizer))
    scores = [
        network.logits(part).log_softmax(-1).gather(1, ids[:, None].to(part.device))[:, 0].cpu()
        for part, ids in zip(states.split(rows), targets.split(rows), strict=True)
    ]
    return torch.cat(scores)


def _tree_inputs(parents: list[int], model: Model) -> dict[str, Tensor]:
    """A mask that shows each node its ancestors, and its depth as its position."""
    visible = torch.eye(len(parents), dtype=torch.bool)
    for node, parent in enumerate(parents):
        if parent >= 0:
            visible[node] |= visible[parent]
    mask = torch.zeros(visible.shape, dtype=model.dtype).masked_fill(~visible, torch.finfo(model.dtype).min)
    # A rewrite can be longer than the context. Its last tokens then share the last position.
    positions = (visible.sum(dim=1) - 1).clamp(max=model.context_length - 1)
    return {"attention_mask": mask[None, None], "position_ids": positions[None]}
