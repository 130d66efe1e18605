"""A learned inverse of an embedding defense."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn.functional import gelu

from osnip_bench import Attack, AttackContext, Index, NotApplicable, View

from ._shared import GUESSES
from ._shared.alignments import FITTERS, after, aligned_search, corrected
from ._shared.known import Pairs, known_pairs
from ._shared.regression import contrastive_loss, ridge
from ._shared.traffic import levelled, mixed_messages, vector_pairs

BATCH, NEGATIVES = 512, 512
LEARNING_RATE = 3e-3


def mlp(inputs: Tensor, first: Tensor, bias: Tensor, second: Tensor) -> Tensor:
    """`[positions, width]` in and out."""
    return gelu(inputs @ first + bias) @ second


class Inverter(Attack):
    """Fit received vectors to their embeddings on public text, and rank the vocabulary by cosine to the estimate.

    By cosine about the mean, since a regression shrinks its estimates, and distance would favour the central tokens.
    A map that is fitted to the known prompts takes the regression's place if it clearly does better on them.
    """

    result_version = 1
    access = "defense"
    kinds = ("embedding", "resized", "states")
    batch_size = 512

    tokens: PositiveInt | None = None
    """The training budget (default: 32,768, or 8,192 if the defense reads the full prompt)."""
    random_share: float = Field(default=0.5, ge=0, le=1)
    """The share of the public text that is replaced by random tokens, so that rare ones occur."""
    penalty: PositiveFloat = 1e-3
    """The ridge penalty, over the variance of a received coordinate."""
    hidden: NonNegativeInt = 0
    """The width of an MLP that corrects the ridge's estimate, trained with a contrastive loss. 0 is none."""
    steps: PositiveInt = 150
    """The MLP's training steps, of 512 tokens each."""

    def setup(self, context: AttackContext) -> None:
        self.budget = self.tokens or (8192 if context.reads == "full" else 32768)
        ids, sent = self.own_pairs(context)
        # Both sides get a mean of 0 and a variance of 1, so that one penalty and learning rate suit every model.
        self.offset = sent.mean(0)
        self.scale = float(sent.sub_(self.offset).square().mean().sqrt()) or 1.0
        inputs, rows = sent.div_(self.scale), context.table - context.table[ids].mean(0)
        rows /= rows.std()
        self.linear = ridge(inputs, rows[ids], self.penalty)
        self.weights = self.fit_mlp(inputs, ids, rows) if self.hidden else []
        self.index = Index(rows, "cosine", device=context.device)
        self.aligned = None
        if known := known_pairs(context):
            fitters = FITTERS | {"a small correction of its own estimate": after(self.estimate, corrected)}
            self.aligned = aligned_search(context.table, known, self.search, context.device, fitters)

    def own_pairs(self, context: AttackContext) -> tuple[Tensor, Tensor]:
        """Token ids `[pairs]`, and the vectors `[pairs, width]` that stand for them in traffic of the attacker's."""
        if context.kind != "resized":
            return vector_pairs(context, self.budget, self.random_share)
        messages = []
        for message in mixed_messages(context, self.budget, self.random_share):
            if not message.is_aligned:
                raise NotApplicable("The defense does not say which vector stands for each token.")
            messages.append(message)
        if not (pairs := Pairs.of(context, messages)):
            raise NotApplicable("The defense says of each token that no vector stands for it.")
        return pairs.ids, pairs.sent

    def fit_mlp(self, inputs: Tensor, ids: Tensor, rows: Tensor) -> list[Tensor]:
        """The weights of `mlp`, on the CPU, from `inputs` [pairs, width], their `ids` [pairs] and the table's rows."""
        generator, device, width = self.context.generator, self.context.device, inputs.shape[1]
        first = torch.from_numpy(generator.standard_normal((width, self.hidden), dtype=np.float32)) / width**0.5
        weights = [first, torch.zeros(self.hidden), torch.zeros(self.hidden, width)]  # it starts as the ridge alone
        weights, linear = [weight.to(device).requires_grad_() for weight in weights], self.linear.to(device)
        optimizer = torch.optim.Adam(weights, LEARNING_RATE)
        for step in range(self.steps):
            batch = torch.from_numpy(generator.integers(len(ids), size=BATCH))
            negatives = torch.from_numpy(generator.integers(len(rows), size=NEGATIVES))
            x = inputs[batch].to(device)
            with torch.enable_grad():
                contrastive_loss(x @ linear + mlp(x, *weights), ids[batch], negatives, rows.__getitem__).backward()
            optimizer.param_groups[0]["lr"] = LEARNING_RATE * (1 - step / self.steps)
            optimizer.step()
            optimizer.zero_grad()
        return [weight.detach().cpu() for weight in weights]

    def estimate(self, received: Tensor) -> Tensor:
        """The centred embeddings behind `received`: `[positions, width]` in and out."""
        x = (received - self.offset) / self.scale
        return x @ self.linear + (mlp(x, *self.weights) if self.weights else 0)

    def search(self, received: Tensor) -> Tensor:
        return self.index.search(self.estimate(received), GUESSES)

    def recover_batch(self, views: Sequence[View]) -> Sequence[Tensor]:
        if self.aligned:
            return [self.aligned.search(levelled(self.context, view.embeddings)) for view in views]
        # Prompt by prompt, since a product's last bits depend on the size of its batch.
        estimates = torch.cat([self.estimate(levelled(self.context, view.embeddings)) for view in views])
        return self.index.search(estimates, GUESSES).split([len(view) for view in views])

    @classmethod
    def trials(cls) -> list[Self]:
        return [cls(), cls(hidden=512)]

    def strong(self) -> Self:
        return self.model_copy(update={"steps": 600}) if self.hidden else self

    def loads_model(self) -> bool:
        return False

    def setup_work(self) -> float:
        return 5_000.0 + 120.0 * self.steps * bool(self.hidden)

    def work(self) -> float:
        return 1.0

    def details(self) -> dict[str, Any]:
        own = {"training_tokens": self.budget, "training_steps": self.steps if self.hidden else 0}
        return own | (self.aligned.details() if self.aligned else {})
