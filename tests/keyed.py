"""Defenses that rest on a long-lived secret alone, and the same disguises of a text sent as vectors."""

import base64
import codecs
import re
from functools import lru_cache
from string import ascii_lowercase, ascii_uppercase, digits

import numpy as np
import torch
from torch.nn.functional import normalize, pad

from osnip_bench import EmbeddingDefense, ResizingDefense, TextDefense


@lru_cache(4)
def _rotation(seed, width):
    return torch.linalg.qr(torch.from_numpy(np.random.default_rng(seed).normal(size=(width, width))))[0].float()


def _ids(embeddings, table):
    """The rows that the embeddings are, found by their first coordinates."""
    return torch.cdist(embeddings[:, :12], table[:, :12]).argmin(1)


def _noisy(vectors, share, key):
    return vectors + share * vectors.norm(dim=1, keepdim=True) * normalize(key.normal_like(vectors))


class SecretMap(EmbeddingDefense):
    how: str = "rotation"
    noise: float = 0.0

    def perturb(self, embeddings, key):
        draw, table, width = key.secret_generator(), self.context.table, embeddings.shape[1]
        if self.noise:
            embeddings = _noisy(embeddings, self.noise, key)

        def normal(*shape):
            return embeddings.new_tensor(draw.normal(size=shape))

        return {
            "rotation": lambda: embeddings @ _rotation(draw.integers(2**62), width),
            "directions": lambda: normalize(embeddings) @ _rotation(draw.integers(2**62), width),
            "permutation": lambda: embeddings[:, draw.permutation(width)],
            "linear": lambda: embeddings @ normal(width, width),
            "offset": lambda: embeddings + 20 * table.std() * normal(width),
            "pad": lambda: embeddings + 20 * table.std() * normal(*embeddings.shape),
            "tokens": lambda: table[draw.permutation(len(table))[_ids(embeddings, table).numpy()]],
        }[self.how]()


def _letters(text, draw):
    lower = "".join(draw.permutation(list(ascii_lowercase)))
    return text.translate(str.maketrans(ascii_lowercase + ascii_uppercase, lower + lower.upper()))


def _stream(text, draw):
    def shifted(found):
        first = ord("a" if found[0].islower() else "A")
        return chr((ord(found[0]) - first + draw.integers(26)) % 26 + first)

    return re.sub("[A-Za-z]", shifted, text)


def _words(text, draw):
    salt = draw.integers(2**62)

    def code(word):
        return "".join(np.random.default_rng([salt, *word[0].encode()]).choice(list(ascii_lowercase), 6))

    return re.sub(r"\w+", code, text)


DISGUISES = {
    "letters": _letters,
    "digits": lambda text, draw: text.translate(str.maketrans(digits, "".join(draw.permutation(list(digits))))),
    "stream": _stream,
    "xor": lambda text, draw: bytes(byte ^ draw.integers(128) for byte in text.encode()).hex(),
    "words": _words,
    "rot13": lambda text, draw: codecs.encode(text, "rot13"),
    "reversed": lambda text, draw: " ".join(word[::-1] for word in text.split(" ")),
    "base64": lambda text, draw: base64.b64encode(text.encode()).decode(),
    "keyboard": lambda text, draw: _letters(text, np.random.default_rng(0)),
    "leet": lambda text, draw: text.translate(str.maketrans("aeiost", "431057")),
}


def disguised(text, layers, key):
    draw = key.secret_generator()
    for layer in layers.split("+"):
        text = DISGUISES[layer](text, draw)
    return text


class Cipher(TextDefense):
    layers: str = "letters"

    def rewrite(self, text, key):
        return disguised(text, self.layers, key)


class AsVectors(ResizingDefense):
    """The embeddings of the disguised text."""

    layers: str = "rot13"
    noise: float = 0.0
    scale: float = 1.0

    def perturb(self, embeddings, key):
        table, tokenizer = self.context.table, self.context.tokenizer
        text = disguised(tokenizer.decode(_ids(embeddings, table).tolist()), self.layers, key)
        return self.scale * _noisy(table[tokenizer.encode(text)], self.noise, key)


class AsManyVectors(EmbeddingDefense):
    """The same, cut or padded to one vector for each token."""

    layers: str = "rot13"
    noise: float = 0.0
    scale: float = 1.0

    def perturb(self, embeddings, key):
        return pad(AsVectors.perturb(self, embeddings, key), (0, 0, 0, len(embeddings)))[: len(embeddings)]
