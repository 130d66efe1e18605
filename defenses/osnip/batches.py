"""What is drawn for each training sequence."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from .encryptor import KEY_SIZE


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
