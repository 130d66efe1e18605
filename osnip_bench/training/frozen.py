"""The served model as a training sees it: losses through it, and figures on held-out text."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity

from ..model.served import Model

LOGITS_AT_ONCE = 2**25


def kl_loss(
    logits: Callable[[Tensor], Tensor], clean: Tensor, defended: Tensor, vocabulary: int, scale: float = 1.0
) -> Tensor:
    """From final states `[..., width]`: the mean of KL(clean ‖ defended) over the positions.

    A batch's logits would take gigabytes, so each chunk's gradient is taken at once and only that is kept.
    It passes the output layer multiplied by `scale`, so that float16 does not round it to zero.
    """
    clean, defended = clean.flatten(0, -2), defended.flatten(0, -2)
    rows = max(1, LOGITS_AT_ONCE // vocabulary)
    total, gradients = torch.zeros((), device=defended.device), []
    for target, states in zip(clean.split(rows), defended.detach().split(rows), strict=True):
        log_p = logits(target.detach()).log_softmax(-1)
        with torch.enable_grad():
            log_q = logits(states.requires_grad_()).log_softmax(-1)
            kl = (log_p.exp() * (log_p - log_q)).sum() / len(clean)
        gradients.append(torch.autograd.grad(kl * scale, states)[0].float() / scale)
        total += kl.detach().to(total.device)
    linear = (defended.float() * torch.cat(gradients)).sum()
    return total + (linear - linear.detach())


def state_loss(clean: Tensor, defended: Tensor) -> Tensor:
    """The mean relative squared error of hidden states `[..., width]`."""
    clean, defended = clean.float(), defended.float()
    return ((defended - clean).square().sum(-1) / clean.square().sum(-1).clamp(min=1e-12)).mean()


class FrozenModel:
    """`clean` and `sent` are `[count, tokens, width]`. The model reads `opening` before either, if there is one."""

    def __init__(self, model: Model, mixed_precision: str | None = None) -> None:
        self.network, self.mixed_precision = model.network, mixed_precision
        self.table = model.table.to(model.device)
        self.prefix = model.embed(model.tokenizer.prefix).to(model.device)

    def states(self, embeddings: Tensor, opening: Tensor | None = None, blocks: int | None = None) -> Tensor:
        """The states of the text's positions after that many `blocks`, or the final ones. A BOS stays as it is."""
        public = [self.prefix.expand(len(embeddings), -1, -1), *([] if opening is None else [opening])]
        inputs = torch.cat([*public, embeddings], dim=1)
        with self._precision():
            if blocks is None:
                states = self.network.final_states(inputs)
            else:
                states = self.network.states(inputs, min(blocks, len(self.network.blocks)))
        return states[:, -embeddings.shape[1] :]

    def logits(self, states: Tensor) -> Tensor:
        with self._precision():
            return self.network.logits(states)

    def distance(self, clean: Tensor, defended: Tensor, final: bool, scale: float = 1.0) -> Tensor:
        """Between two results of `states`: the KL of the predictions if they are `final`, else their relative error."""
        return kl_loss(self.logits, clean, defended, len(self.table), scale) if final else state_loss(clean, defended)

    def loss(self, clean: Tensor, sent: Tensor, opening: Tensor | None = None, blocks: int | None = None) -> Tensor:
        """KL(clean ‖ defended). With `blocks`, a cheaper stand-in: the relative error of the states after that many."""
        with torch.no_grad():
            target = self.states(clean, opening, blocks)
        return self.distance(target, self.states(sent, opening, blocks), final=blocks is None)

    def sequences_at_once(self, tokens: int) -> int:
        """How many sequences of that length `figures` should get."""
        return max(1, LOGITS_AT_ONCE // len(self.table) // tokens)

    def figures(self, ids: Tensor, z: Tensor, clean: Tensor, defended: Tensor) -> dict[str, Tensor]:
        """For the vectors `z` that stand for `ids`, and the final states of both: figures `[count, positions]`.

        `top1` and `top10` are the success of a Euclidean nearest-neighbour attack. Even one long sequence meets the
        vocabulary a few positions at a time.
        """
        figures = defaultdict(list)
        width = max(1, LOGITS_AT_ONCE // len(self.table) // len(ids))
        for start in range(0, ids.shape[1], width):
            at, following = slice(start, start + width), ids[:, start + 1 : start + width + 1, None]
            log_p, log_q = (self.logits(states[:, at]).log_softmax(-1) for states in (clean, defended))
            gap = log_p - log_q
            figures["kl"].append((log_p.exp() * gap).sum(-1))
            figures["ppl_ratio"].append(gap[:, : following.shape[1]].gather(-1, following.to(gap.device))[..., 0])
            figures["abs_cos"].append(cosine_similarity(self.table[ids[:, at]], z[:, at], dim=-1).abs())
            distances = torch.cdist(z[:, at].flatten(0, 1), self.table)
            nearer = (distances < distances.gather(1, ids[:, at].reshape(-1, 1))).sum(1).view(len(ids), -1)
            figures["top1"].append(nearer < 1)
            figures["top10"].append(nearer < 10)
        return {name: torch.cat(parts, dim=1) for name, parts in figures.items()}

    @staticmethod
    def means(parts: Sequence[dict[str, Tensor]]) -> dict[str, float]:
        """Several results of `figures`, as one number each."""
        means = {name: torch.cat([part[name].flatten() for part in parts]).float().mean().item() for name in parts[0]}
        return means | {"ppl_ratio": math.exp(means["ppl_ratio"])}

    def _precision(self) -> AbstractContextManager[object]:
        """For a model that was loaded in float32. Any other has the lower precision already."""
        if self.mixed_precision is None or self.network.dtype != torch.float32:
            return nullcontext()
        return torch.autocast(self.table.device.type, getattr(torch, self.mixed_precision))
