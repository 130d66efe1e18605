"""Training text as sequences of one length, so that nothing is padded."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from osnip_bench import InputError, Tokenizer

from .encryptor import KEY_SIZE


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


def draw_public(shape: Sequence[int], share: float, generator: np.random.Generator) -> Tensor:
    """Which positions `[count, tokens]` go unprotected: up to the first third, in that share of the sequences.

    An encryptor that never meets a clean opening comes to rely on an encrypted first token, and fails without one.
    """
    count, tokens = shape
    lengths = generator.integers(1, max(1, tokens // 3), size=count, endpoint=True) * (generator.random(count) < share)
    return torch.from_numpy(np.arange(tokens) < lengths[:, None])


def draw_keys(count: int, generator: np.random.Generator) -> Tensor:
    """Two keys for each sequence: `[2, count, KEY_SIZE]`."""
    return torch.from_numpy(generator.standard_normal((2, count, KEY_SIZE), dtype=np.float32))
