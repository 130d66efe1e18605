"""The words that a text defense chooses from, their vectors, and the distances between them."""

import hashlib
import json
import re
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, lru_cache
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from osnip_bench import InputError, Model, cached_tensors, file_digest

DEFAULT_SOURCE = "openai-community/gpt2"
DEFAULT_SIZE = 11_000
MOST_WORDS = 30_000  # the table of distances then takes 3.6 GB
LARGEST = 1e15  # beyond this, squared distances can overflow float32


class Lexicon:
    """`words`, their `vectors` [words, width] in float32, and the `ids` from a word to its row."""

    def __init__(self, words: Sequence[str], vectors: np.ndarray) -> None:
        self.words, self.vectors = list(words), vectors
        self.ids = {word: number for number, word in enumerate(words)}

    def __len__(self) -> int:
        return len(self.words)

    @cached_property
    def distances(self) -> np.ndarray:
        """Euclidean, between all pairs: [words, words]."""
        tables = self.cached("distances", lambda: {"distances": pairwise_distances(torch.from_numpy(self.vectors))})
        return tables["distances"]

    def cached(self, name: str, build: Callable[[], Mapping[str, Tensor]], *options: object) -> dict[str, np.ndarray]:
        """Tables that follow from the vectors and `options`. They are kept on disk until the code changes."""
        content = hashlib.sha256(self.vectors.tobytes()).hexdigest()
        sources = [file_digest(Path(file)) for file in (__file__, build.__code__.co_filename)]
        tables = cached_tensors(f"lexicon-{name}", [content, self.vectors.shape, sources, options], build)
        return {key: table.numpy() for key, table in tables.items()}


def pairwise_distances(vectors: Tensor) -> Tensor:
    """[words, words] from [words, width], by one matrix product. Only a word's distance to itself is zero."""
    centred = vectors - vectors.mean(0)  # a large common part would cancel, and take the precision with it
    squares = centred.square().sum(1)
    table = (centred @ centred.T).mul_(-2).add_(squares).add_(squares[:, None])
    return table.clamp_(min=torch.finfo(table.dtype).tiny).sqrt_().fill_diagonal_(0)


def load_lexicon(path: Path | None) -> Lexicon:
    """The lexicon in a file, or the default one."""
    if path is None:
        return _default_lexicon()
    if not path.is_file():
        raise InputError(f"There is no lexicon file {path}.")
    return _read_lexicon(path, file_digest(path))


def lexicon_fingerprint(path: Path | None) -> str:
    """A file's hash, once the file is found sound; or the revision of the default lexicon's source."""
    if path is None:
        return f"{DEFAULT_SOURCE}@{Model(DEFAULT_SOURCE, device='cpu').revision}"
    load_lexicon(path)
    return file_digest(path)


def _default_lexicon() -> Lexicon:
    """GPT-2's first tokens that are a space and ASCII letters, with their input embeddings."""
    model = Model(DEFAULT_SOURCE, device="cpu")
    tokens = ((number, model.tokenizer.decode([number])) for number in range(len(model.tokenizer)))
    whole_words = ((number, token[1:]) for number, token in tokens if re.fullmatch(" [A-Za-z]+", token))
    ids, words = zip(*islice(whole_words, DEFAULT_SIZE), strict=True)
    return Lexicon(words, model.embed(ids).numpy())


@lru_cache(maxsize=1)
def _read_lexicon(path: Path, content: str) -> Lexicon:
    """Remembered by the hash of its `content`: such files reach hundreds of megabytes, and each cell checks its own."""

    def refused(fault: str) -> InputError:
        return InputError(f"The lexicon {path} {fault}. Give JSON from words to lists of finite numbers of one length.")

    try:
        entries = json.loads(path.read_bytes().strip() or b"{}")
    except (ValueError, RecursionError) as error:
        raise refused(f"is not JSON ({error})") from error
    if not isinstance(entries, dict):
        raise refused("is not a JSON object")
    if not entries:
        raise refused("is empty")
    if len(entries) > MOST_WORDS:
        raise InputError(f"The lexicon {path} has {len(entries):,} words. Give {MOST_WORDS:,} at most.")
    first = next(iter(entries.values()))
    for word, vector in entries.items():
        if not isinstance(vector, list) or not vector or not set(map(type, vector)) <= {int, float}:
            raise refused(f"has no list of numbers for {word!r}")
        if len(vector) != len(first):
            raise refused(f"is ragged: {word!r} has {len(vector)} numbers, and the first word has {len(first)}")
        if not all(abs(value) <= LARGEST for value in vector):
            raise refused(f"holds NaN, an infinity or a value beyond {LARGEST:g} for {word!r}")
    vectors = np.array(list(entries.values()), dtype=np.float32)
    if (vectors == vectors[0]).all():
        raise InputError(f"The lexicon {path} has only one distinct vector, so no word could change. Give more.")
    return Lexicon(list(entries), vectors)
