"""A learned inverse that reads each vector among its neighbours."""

from collections.abc import Sequence
from typing import Any, Self

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from osnip_bench import Attack, AttackContext, Index, View

from ._shared import GUESSES
from ._shared.regression import contrastive_loss, ridge
from ._shared.traffic import levelled, vector_sequences

LENGTH, BATCH, NEGATIVES = 32, 16, 512
LEARNING_RATE, PENALTY = 3e-3, 1e-3
HELD_OUT, CHECKS = 16, 10


class Corrector(nn.Module):
    """The ridge's estimate, plus a correction from a bidirectional GRU and from the two neighbours' estimates."""

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.reader = nn.GRU(width, hidden, batch_first=True, bidirectional=True)
        self.out = nn.Linear(2 * hidden, width, bias=False)
        self.taps = nn.Parameter(torch.zeros(2, 1, 1, 1))
        nn.init.zeros_(self.out.weight)

    def forward(self, estimates: Tensor) -> Tensor:
        """`[prompts, positions, width]` in and out."""
        padded = nn.functional.pad(estimates, (0, 0, 1, 1))
        # Adam moves each weight by about the same step, which is far too slow for a scalar.
        neighbours = (10 * self.taps * torch.stack([padded[:, :-2], padded[:, 2:]])).sum(0)
        return estimates + neighbours + self.out(self.reader(estimates)[0])


class SequenceInverter(Attack):
    """Correct a ridge regression with a small bidirectional network, and rank the vocabulary by cosine to the result.

    An inverter that reads one vector at a time flatters any defense whose output depends on the context. The weights
    that are kept are those that do best on held-out traffic, so a network that learns nothing leaves the ridge alone.
    """

    result_version = 1
    access = "defense"
    kinds = ("embedding", "states")
    batch_size = 512

    tokens: PositiveInt | None = None
    """The training budget (default: 65,536, or 8,192 if the defense is slow)."""
    random_share: float = Field(default=0.5, ge=0, le=1)
    """The share of the public text that is replaced by random tokens, so that rare ones occur."""
    hidden: PositiveInt = 192
    """The GRU's units in each direction."""
    steps: PositiveInt = 400
    """Training steps, of 512 tokens each."""

    def setup(self, context: AttackContext) -> None:
        self.budget = self.tokens or (8192 if context.slow else 65536)
        ids, sent = vector_sequences(context, max(1, self.budget // LENGTH) + HELD_OUT, LENGTH, self.random_share)
        self.offset, centre = sent.mean((0, 1)), context.table[ids.flatten()].mean(0)
        self.scale = float(sent.sub_(self.offset).std()) or 1.0
        spread = float(context.table.std())

        def rows(chosen: Tensor) -> Tensor:
            return (context.table[chosen] - centre) / spread

        self.linear = ridge(sent.div_(self.scale)[HELD_OUT:].flatten(0, 1), rows(ids[HELD_OUT:].flatten()), PENALTY)
        self.fit(sent @ self.linear, ids, rows)
        self.index = Index(context.table, "cosine", device=context.device, origin=centre)

    def fit(self, estimates: Tensor, ids: Tensor, rows: Any) -> None:
        """Train on `estimates` `[sequences, positions, width]` of the tokens `ids`. The first ones are held out."""
        generator, device, tokens = self.context.generator, self.context.device, len(self.context.table)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(int(generator.integers(2**32)))
            network = Corrector(estimates.shape[-1], self.hidden).to(device)

        def loss(batch: Tensor, negatives: Tensor) -> Tensor:
            found = network(estimates[batch].to(device)).flatten(0, 1)
            return contrastive_loss(found, ids[batch].flatten(), negatives, rows)

        held_out = torch.arange(HELD_OUT), torch.from_numpy(generator.integers(tokens, size=4 * NEGATIVES))
        optimizer, best = torch.optim.Adam(network.parameters()), torch.inf
        for step in range(self.steps + 1):
            if step % max(1, self.steps // CHECKS) == 0 or step == self.steps:
                with torch.no_grad():
                    if (value := float(loss(*held_out))) < best:
                        best, self.kept_step = value, step
                        weights = {name: weight.clone() for name, weight in network.state_dict().items()}
                if best < 0.01:  # nothing is left to learn
                    break
            batch = torch.from_numpy(generator.integers(HELD_OUT, len(ids), size=BATCH))
            with torch.enable_grad():
                loss(batch, torch.from_numpy(generator.integers(tokens, size=NEGATIVES))).backward()
            optimizer.param_groups[0]["lr"] = LEARNING_RATE * (1 - step / self.steps)
            optimizer.step()
            optimizer.zero_grad()
        network.load_state_dict(weights)
        self.network = network.cpu().requires_grad_(False)

    def recover_batch(self, views: Sequence[View]) -> Sequence[Tensor]:
        # Prompt by prompt, since a product's last bits depend on the size of its batch.
        received = [levelled(self.context, view.embeddings) for view in views]
        estimates = [self.network(((sent - self.offset) / self.scale @ self.linear)[None])[0] for sent in received]
        return self.index.search(torch.cat(estimates), GUESSES).split([len(view) for view in views])

    @classmethod
    def trials(cls) -> list[Self]:
        return [cls(tokens=16384, steps=80)]

    def strong(self) -> Self:
        return type(self)()

    def loads_model(self) -> bool:
        return False

    def setup_work(self) -> float:
        return 5_000.0 + 200.0 * self.steps

    def work(self) -> float:
        return 1.1

    def details(self) -> dict[str, Any]:
        return {"training_tokens": self.budget, "training_steps": self.steps, "kept_step": self.kept_step}
