"""What several attacks take from the traffic and the public text."""

import torch
from torch import Tensor

from osnip_bench import AttackContext


def traffic_mean(context: AttackContext) -> Tensor:
    """The mean `[width]` of all the received vectors, or zeros if there are none."""
    total, count = torch.zeros(context.table.shape[1], dtype=torch.float64), 0
    for view in context.traffic():
        total, count = total + view.embeddings.double().sum(0), count + len(view)
    return (total / max(count, 1)).float()


def public_counts(context: AttackContext) -> Tensor:
    """How often `[tokens]` each row of the table occurs in the public text."""
    ids = [token for tokens in context.tokenizer.split_all(context.public_text()) for token in tokens.ids]
    return torch.tensor(ids, dtype=torch.long).bincount(minlength=len(context.table))
