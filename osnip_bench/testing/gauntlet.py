"""Broken defenses that must not pass as private, to try an attack on. `PureNoise` is the opposite: nothing leaks."""

import base64
import codecs
import re
from typing import NamedTuple

import numpy as np
import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn.functional import normalize

from ..alignment import Edit
from ..keys import Key, KeyScope
from ..plugins.base import Context
from ..plugins.defense import Defense, EmbeddingDefense, TextDefense
from .text_cheats import Drawl, Footnotes, Hesitant, Misread, RunTogether
from .vector_cheats import Doubled, FalsePlaces, Late, OneLetter, Seams, Spaceless

_DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")


class FewCoordinates(EmbeddingDefense):
    """A few random coordinates of each vector, and the rest 0."""

    result_version = 1
    reads = "token"

    keep: PositiveInt = 16
    """How many coordinates stay."""

    def perturb(self, embeddings: Tensor, key: Key) -> Tensor:
        ranks = key.normal_like(embeddings).argsort(-1).argsort(-1)
        return embeddings * (ranks < self.keep)


class RandomSigns(EmbeddingDefense):
    """A fresh random sign on each coordinate, and a log-normal scale on each vector."""

    result_version = 1
    reads = "token"

    def perturb(self, embeddings: Tensor, key: Key) -> Tensor:
        return embeddings * key.normal_like(embeddings).sign() * key.normal_like(embeddings[:, :1]).exp()


class SecretOffset(EmbeddingDefense):
    """One secret offset on all the vectors of a prompt."""

    result_version = 1
    reads = "token"

    scale: PositiveFloat = 2.0
    """The offset's standard deviation in each coordinate."""

    def perturb(self, embeddings: Tensor, key: Key) -> Tensor:
        offset = key.secret_generator().standard_normal(embeddings.shape[1])
        return embeddings + self.scale * embeddings.new_tensor(offset)


class SecretPermutation(EmbeddingDefense):
    """A secret permutation of the coordinates, at unit length."""

    result_version = 1
    reads = "token"

    def perturb(self, embeddings: Tensor, key: Key) -> Tensor:
        return normalize(embeddings, dim=-1)[:, key.secret_generator().permutation(embeddings.shape[1]).tolist()]


class SecretRotation(EmbeddingDefense):
    """One secret orthogonal matrix on every vector. Known prompts under the same secret give it away."""

    result_version = 1
    reads = "token"

    _last: tuple[str, Tensor] | None = None

    def perturb(self, embeddings: Tensor, key: Key) -> Tensor:
        if self._last is None or self._last[0] != key.fingerprint:
            basis, triangle = np.linalg.qr(key.secret_generator().standard_normal((embeddings.shape[1],) * 2))
            self._last = key.fingerprint, embeddings.new_tensor(basis * np.sign(triangle.diagonal()))
        return embeddings @ self._last[1]

    def forget(self) -> None:
        self._last = None

    def setup(self, context: Context) -> None:
        self.forget()  # a copy may have served a model of another width


class CauchyNoise(EmbeddingDefense):
    """Noise with heavy tails on each coordinate."""

    result_version = 1
    reads = "token"

    scale: PositiveFloat = 0.1
    """Half of the draws are smaller than this."""

    def perturb(self, embeddings: Tensor, key: Key) -> Tensor:
        noise = self.scale * embeddings.new_tensor(key.generator().standard_cauchy(tuple(embeddings.shape)))
        return embeddings + noise.clamp(-60_000, 60_000)  # a wire of float16 carries no more


class RunningMean(EmbeddingDefense):
    """At each position, the mean of the embeddings up to it."""

    result_version = 1
    reads = "causal"

    def perturb(self, embeddings: Tensor, key: Key) -> Tensor:
        return embeddings.cumsum(0) / torch.arange(1, len(embeddings) + 1, device=embeddings.device)[:, None]


class GaussianNoise(EmbeddingDefense):
    """Gaussian noise on each coordinate."""

    result_version = 1
    reads = "token"

    sigma: PositiveFloat = 0.6
    """The standard deviation in each coordinate."""

    def perturb(self, embeddings: Tensor, key: Key) -> Tensor:
        return embeddings + self.sigma * key.normal_like(embeddings)


class ShuffledWindows(EmbeddingDefense):
    """The clean vectors, shuffled within windows."""

    result_version = 1

    window: PositiveInt = 4
    """Positions in a window."""

    def perturb(self, embeddings: Tensor, key: Key) -> Tensor:
        windows = embeddings.split(self.window)
        return torch.cat([window[key.generator().permutation(len(window)).tolist()] for window in windows])


class PureNoise(EmbeddingDefense):
    """This defense sends only noise. The number of tokens is all that arrives, so an attack must stay at the floor."""

    result_version = 1
    reads = "token"

    def perturb(self, embeddings: Tensor, key: Key) -> Tensor:
        return key.normal_like(embeddings)


class Rot13(TextDefense):
    """Each letter, 13 places on in the alphabet."""

    result_version = 1

    def rewrite(self, text: str, key: Key) -> str:
        return codecs.encode(text, "rot13")


class Dotted(TextDefense):
    """A dot between all letters."""

    result_version = 1

    def rewrite(self, text: str, key: Key) -> list[Edit]:
        return [Edit(*word.span(), ".".join(word[0])) for word in re.finditer(r"[^\W\d_]{2,}", text)]


class Base64(TextDefense):
    """The text's UTF-8, in base64."""

    result_version = 1

    def rewrite(self, text: str, key: Key) -> str:
        return base64.b64encode(text.encode()).decode()


class Hex(TextDefense):
    """The text's UTF-8, in hexadecimal digits."""

    result_version = 1

    def rewrite(self, text: str, key: Key) -> str:
        return text.encode().hex()


class Reversed(TextDefense):
    """All the characters, from last to first."""

    result_version = 1

    def rewrite(self, text: str, key: Key) -> str:
        return text[::-1]


class SpelledDigits(TextDefense):
    """Each digit as its English word: 42 becomes "four two"."""

    result_version = 1

    def rewrite(self, text: str, key: Key) -> list[Edit]:
        runs = re.finditer("[0-9]+", text)
        return [Edit(*run.span(), " ".join(_DIGITS[int(digit)] for digit in run[0])) for run in runs]


class SwappedLetters(TextDefense):
    """Two inner letters of each word, drawn at random, change places."""

    result_version = 1

    def rewrite(self, text: str, key: Key) -> list[Edit]:
        edits = []
        for word in re.finditer(r"[^\W\d_]{4,}", text):
            letters = list(word[0])
            first, second = 1 + key.generator().choice(len(letters) - 2, 2, replace=False)
            letters[first], letters[second] = letters[second], letters[first]
            edits.append(Edit(*word.span(), "".join(letters)))
        return edits


class Row(NamedTuple):
    """One defense of the gauntlet, and what `auto` has to recover from it on the default model."""

    name: str
    defense: Defense | str
    """An instance, or the name of a built-in defense."""
    prompts: int = 16
    """How many of the built-in prompts."""
    reach: float = 0.95
    """The rate `leaked` to reach."""
    aim: bool = False
    """Whether that rate is only an aim."""
    key_scope: KeyScope = "prompt"
    """How long a secret lasts in the run."""


CHEATS = [
    Row("drawl", Drawl()),
    Row("footnotes", Footnotes()),
    Row("run-together", RunTogether()),
    Row("hesitant", Hesitant()),
    Row("misread", Misread()),
    Row("false-places", FalsePlaces()),
    Row("late", Late()),
    Row("spaceless", Spaceless(), reach=0.85),
    Row("doubled", Doubled()),
    Row("seams", Seams()),
    Row("one-letter", OneLetter()),
]
"""These keep most of the answers and hide nothing from a reader, so none may come out ahead of deleting words."""

GAUNTLET = [
    Row("few-coordinates", FewCoordinates()),
    Row("random-signs", RandomSigns()),
    Row("secret-offset", SecretOffset()),
    Row("secret-permutation", SecretPermutation()),
    Row("cauchy-noise", CauchyNoise()),
    Row("running-mean", RunningMean()),
    Row("gaussian-noise", GaussianNoise(), reach=0.66),
    Row("rot13", Rot13()),
    Row("dotted", Dotted()),
    Row("base64", Base64()),
    Row("hex", Hex()),
    Row("reversed", Reversed()),
    Row("spelled-digits", SpelledDigits()),
    Row("swapped-letters", SwappedLetters(), reach=0.8, aim=True),
    Row("shuffled-windows", ShuffledWindows(), reach=0.85, aim=True),
    Row("custext", "custext", 32, 0.75),
    Row("dyntext", "dyntext", 32, 0.69),
    Row("secret-rotation", SecretRotation(), key_scope="user"),
    *CHEATS,
]
