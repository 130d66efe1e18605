"""The nearest-neighbour attack of the OSNIP paper."""

from collections.abc import Sequence
from typing import Any, Literal, Self

import torch
from pydantic import PositiveInt
from torch import Tensor

from osnip_bench import Attack, AttackContext, Index, InputError, View

from ._shared.columns import elected
from ._shared.states import wire_table
from ._shared.traffic import levelled, traffic_mean


class Knn(Attack):
    """Rank the vocabulary by distance to each received vector.

    The search is exact, since an approximate index would overstate privacy.
    On a split, the table holds each token's state.
    """

    result_version = 1
    kinds = ("embedding", "text", "resized", "states")
    batch_size = 512

    metric: Literal["l2", "cosine"] = "l2"
    """l2 or cosine."""
    center: bool = False
    """First subtract the mean of the traffic from what was received, and the table's mean from the table."""
    k: PositiveInt = 10
    """Guesses for each position. Top-5 and top-10 need that many. More than ten also give the rate at each k."""
    engine: Literal["auto", "faiss", "int8", "torch"] = "auto"
    """auto, faiss, int8 or torch. They give the same answers, and auto takes the fastest."""

    def setup(self, context: AttackContext) -> None:
        table = wire_table(context)
        if self.k > len(table):
            raise InputError(f"knn:k={self.k} is more than the model's {len(table)} tokens.")
        self.offset = traffic_mean(context) if self.center else torch.zeros(table.shape[1])
        self.index = Index(table, self.metric, self.engine, context.device, table.mean(0) if self.center else None)

    def recover_batch(self, views: Sequence[View]) -> Sequence[Tensor]:
        if not self.center and all(view.ids for view in views):  # a long text repeats few tokens
            ids, places = torch.tensor([token for view in views for token in view.ids or ()]).unique(
                return_inverse=True
            )
            return self.index.search(self.context.table[ids], self.k)[places].split([len(view) for view in views])
        received = torch.cat([levelled(self.context, view.embeddings) for view in views]).sub_(self.offset)
        return self.index.search(received, self.k).split([len(view) for view in views])

    @classmethod
    def trials(cls) -> list[Self]:
        return [cls(), cls(metric="cosine", center=True)]

    def work(self) -> float:
        return 1.0

    def details(self) -> dict[str, Any]:
        return {"engine": self.index.engine}


class KnnVote(Attack):
    """Read each copy of a prompt by its nearest rows, and merge the texts as `vote` does.

    It suits vectors that are deleted, masked or replaced, where the mean of the copies does not.
    """

    result_version = 1
    kinds = ("embedding", "resized")
    needs = "copies"

    def setup(self, context: AttackContext) -> None:
        self.index = Index(context.table[: len(context.tokenizer)], device=context.device)

    def recover(self, view: View) -> str:
        copies = view.copies
        nearest = self.index.search(torch.cat([copy.embeddings for copy in copies]), 1)[:, 0]
        tokens = [ids.tolist() for ids in nearest.split([len(copy) for copy in copies])]
        return self.context.tokenizer.decode([token for column in elected(tokens) for token in column.winners])

    def work(self) -> float:
        return 10.0  # one for each copy
