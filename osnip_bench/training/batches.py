"""Training text as sequences of one length, so that nothing is padded."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from .._internal.errors import InputError
from ..model.tokenizer import Tokenizer


@dataclass(frozen=True)
class Batch:
    """Sequences to protect, on the model's device."""

    ids: Tensor
    """`[count, tokens]`."""
    embeddings: Tensor
    """`[count, tokens, width]`."""
    noise: Tensor
    """Standard normal, in the shape of `embeddings`. It is the same however the batch is split."""
    opening: Tensor
    """`[count, 0 or more, width]`: public text that the model reads first, and the defense never sees."""

    @classmethod
    def draw(cls, ids: Tensor, table: Tensor, openings: float, generator: np.random.Generator) -> "Batch":
        """With the chance `openings`, up to the first quarter of `ids` becomes the opening.

        A module that never meets a clean opening comes to rely on a protected first token, and fails without one.
        """
        public = int(generator.integers(1, max(1, ids.shape[1] // 4), endpoint=True)) * (generator.random() < openings)
        ids = ids.to(table.device)
        embeddings = table[ids[:, public:]]
        noise = embeddings.new_tensor(generator.standard_normal(tuple(embeddings.shape), dtype=np.float32))
        return cls(ids[:, public:], embeddings, noise, table[ids[:, :public]])

    def __getitem__(self, rows: slice) -> "Batch":
        return Batch(self.ids[rows], self.embeddings[rows], self.noise[rows], self.opening[rows])


class Stream:
    """Texts end to end, with a blank line between them."""

    def __init__(self, texts: Sequence[str], tokenizer: Tokenizer, tokens: int) -> None:
        pieces = [piece.ids for piece in tokenizer.split_all([f"{text}\n\n" for text in texts])]
        self.ids = np.concatenate(pieces)
        self.starts = np.cumsum([0, *map(len, pieces[:-1])])
        self.tokens = tokens
        if len(self.ids) < tokens:
            raise InputError(
                f"A part of the training text has {len(self.ids)} tokens, fewer than one sequence of {tokens}. "
                "Give more text, or lower the option tokens."
            )

    def sample(self, count: int, generator: np.random.Generator) -> Tensor:
        """`[count, tokens]`. Half begin where a text does, as prompts do, and half anywhere."""
        starts = np.where(
            np.arange(count) < count / 2,
            generator.choice(self.starts, count),
            generator.integers(len(self.ids), size=count),
        )
        return torch.from_numpy(self.ids[(starts[:, None] + np.arange(self.tokens)) % len(self.ids)])


def with_random_tokens(ids: Tensor, share: float, vocabulary: int, generator: np.random.Generator) -> Tensor:
    replaced = torch.from_numpy(generator.random(tuple(ids.shape)) < share)
    return torch.where(replaced, torch.from_numpy(generator.integers(vocabulary, size=tuple(ids.shape))), ids)
