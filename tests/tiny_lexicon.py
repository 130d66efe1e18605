"""A lexicon of 200 words with random vectors, built on the spot."""

import json
import re
from itertools import product
from pathlib import Path

import numpy as np
from tiny import SENTENCES

SIZE, WIDTH = 200, 8


def build(path):
    """Write the words of `tiny.SENTENCES`, then invented ones, as JSON from word to vector. Return `path`."""
    real = re.findall("[A-Za-z]+", " ".join(SENTENCES))
    invented = ("".join(letters) for letters in product("bdgkz", "aeiou", "lmnrv", "ao"))
    words = list(dict.fromkeys([*real, *invented]))[:SIZE]
    vectors = np.random.default_rng(0).standard_normal((SIZE, WIDTH)).round(4)
    Path(path).write_text(json.dumps(dict(zip(words, vectors.tolist(), strict=True))))
    return path
