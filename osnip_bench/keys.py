"""Keys: the only source of a defense's randomness."""

from __future__ import annotations

import hashlib
import os
from typing import TYPE_CHECKING, Literal

import numpy as np

from ._internal.errors import InputError
from ._internal.storage import digest

if TYPE_CHECKING:
    from torch import Tensor

KeyScope = Literal["prompt", "user"]


def seeded_generator(*parts: object) -> np.random.Generator:
    """A generator seeded with all 256 bits of the hash of `parts`. It draws the same on every machine."""
    return np.random.default_rng(int(digest(*parts), 16))


class Key:
    """A long-lived secret, and a stream of fresh noise.

    `Key(secret)` keeps the secret of an earlier key and starts new noise. Give `nonce` only to repeat an experiment.
    """

    def __init__(self, secret: bytes, nonce: bytes | None = None) -> None:
        if not isinstance(secret, bytes) or len(secret) < 16:
            raise InputError("A key's secret must be at least 16 bytes. Key.random() makes one.")
        self._secret = secret
        self._secret_was_read = False
        self._noise = seeded_generator("noise", secret.hex(), (os.urandom(32) if nonce is None else nonce).hex())
        self._start = _position(self._noise)

    @classmethod
    def random(cls) -> Key:
        """A key for real use, from the operating system's randomness."""
        return cls(os.urandom(32))

    @classmethod
    def derive(cls, seed: int, number: int = 0, content: str = "", scope: KeyScope = "prompt") -> Key:
        """The key of one prompt in a benchmark. It follows from the seed, so it protects nothing."""
        secret = digest("secret", seed, number, content if scope == "prompt" else None)
        return cls(bytes.fromhex(secret), bytes.fromhex(digest("nonce", seed, number, content)))

    @classmethod
    def draw(cls, generator: np.random.Generator) -> Key:
        """A key from a generator: an attacker's own, or one to train with."""
        return cls(generator.bytes(32), generator.bytes(32))

    def renewed(self, generator: np.random.Generator) -> Key:
        """The same secret, with other noise."""
        self._secret_was_read = True
        return Key(self._secret, generator.bytes(32))

    @property
    def fingerprint(self) -> str:
        """Equal for keys with one secret, and no way back to it."""
        self._secret_was_read = True
        return hashlib.sha256(b"fingerprint" + self._secret).hexdigest()

    def generator(self) -> np.random.Generator:
        """This prompt's noise. It is one stream: a second draw never repeats the first."""
        return self._noise

    def secret_generator(self) -> np.random.Generator:
        """Draws that follow from the secret alone. Each call starts them from the beginning."""
        self._secret_was_read = True
        return seeded_generator("secret", self._secret.hex())

    def normal_like(self, tensor: Tensor) -> Tensor:
        """Fresh standard normal noise, with the shape, precision and device of `tensor`."""
        return tensor.new_tensor(self.generator().standard_normal(tuple(tensor.shape), dtype=np.float32))

    def __repr__(self) -> str:
        return "Key(<hidden>)"


def parts_read(key: Key) -> set[str]:
    """Name the parts of a key that anything has drawn from: its `secret`, its `noise`, both or neither."""
    read = {"secret": key._secret_was_read, "noise": _position(key._noise) != key._start}
    return {part for part, was_read in read.items() if was_read}


def _position(generator: np.random.Generator) -> object:
    """Tell how far a generator has got. Holding it is no draw, as the harness does that to repeat a failed call."""
    bits = generator.bit_generator
    return bits.state, getattr(bits.seed_seq, "n_children_spawned", 0)
