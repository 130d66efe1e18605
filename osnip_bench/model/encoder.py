"""A sentence encoder, whose vectors are close for texts that are close in meaning."""

import os
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from .._internal.errors import InputError

DEFAULT_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
WINDOW, OVERLAP = 128, 32
"""In tokens. Sentence encoders are trained on no longer texts."""
TOKENS_AT_ONCE = 1024
REMEMBERED = 50_000


def default_encoder() -> str:
    """Name the encoder that is used unless an option names another."""
    return os.environ.get("OSNIP_BENCH_ENCODER") or DEFAULT_ENCODER


def fetch_encoder(name: str, who: str) -> Any:
    """Return the encoder's `Model` with its files at hand, or raise an InputError that says `who` needs it."""
    from .served import Model

    try:
        model = Model(name, "cpu", "float32")
        model.files.require("tokenizer.json")
        model.files.fetch_weights()
    except InputError as error:
        raise InputError(
            f"{who} needs the sentence encoder {name}. {error} To get the default one, run `hf download "
            f"{DEFAULT_ENCODER} --include '*.json' --include model.safetensors` on a machine with a network. "
            "Elsewhere, set OSNIP_BENCH_ENCODER to a copy of its folder."
        ) from None
    return model


class Encoder:
    """Gives unit vectors by mean pooling. It runs on the CPU, and loads its weights when it first needs them."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._vectors: dict[str, np.ndarray] = {}
        self._public: list[list[str]] = []

    def expect(self, public: Iterable[str]) -> None:
        """Name texts that are no secret, so that their vectors are kept in the cache folder."""
        self._public.append(sorted(set(public)))

    def read(self, texts: Iterable[str]) -> dict[str, np.ndarray]:
        """Give each text's vectors `[windows, width]`. A long text is read in overlapping windows, and never cut."""
        wanted = set(texts)
        if len(self._vectors) > REMEMBERED:
            self._vectors = {}
        for public in [public for public in self._public if not wanted.isdisjoint(public)]:
            self._public.remove(public)
            self._vectors |= self._from_cache(public)
        self._vectors |= self._encoded(sorted(wanted - self._vectors.keys()))
        return {text: self._vectors[text] for text in wanted}

    def _from_cache(self, texts: Sequence[str]) -> dict[str, np.ndarray]:
        import torch

        from .._internal.tensor_files import cached_tensors

        def build() -> dict[str, torch.Tensor]:
            encoded = self._encoded(texts)
            sizes = torch.tensor([len(encoded[text]) for text in texts])
            return {"vectors": torch.from_numpy(np.concatenate([encoded[text] for text in texts])), "sizes": sizes}

        stored = cached_tensors("sentence-vectors", [self._model.revision, WINDOW, OVERLAP, texts], build)
        vectors = stored["vectors"].split(stored["sizes"].tolist())
        return {text: windows.numpy() for text, windows in zip(texts, vectors, strict=True)}

    @cached_property
    def _network(self) -> Any:
        return self._model.load("AutoModel")

    @cached_property
    def _tokenizer(self) -> Any:
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_file(str(self._model.files.require("tokenizer.json")))
        tokenizer.no_padding()
        tokenizer.no_truncation()
        return tokenizer

    def _windows(self, text: str) -> list[list[int]]:
        size = min(WINDOW, self._network.config.max_position_embeddings - 2) - 2
        first = self._tokenizer.encode(text, add_special_tokens=False)
        first.truncate(size, stride=min(OVERLAP, size // 4))
        return [self._tokenizer.post_process(window).ids for window in (first, *first.overflowing)]

    def _encoded(self, texts: Sequence[str]) -> dict[str, np.ndarray]:
        import torch

        windows = sorted(((ids, text) for text in texts for ids in self._windows(text)), key=lambda pair: -len(pair[0]))
        found: dict[str, list[np.ndarray]] = {text: [] for text in texts}
        start = 0
        while start < len(windows):
            batch = windows[start : start + max(1, TOKENS_AT_ONCE // len(windows[start][0]))]
            rows = [torch.tensor(ids) for ids, _ in batch]
            ids = torch.nn.utils.rnn.pad_sequence(rows, True, self._network.config.pad_token_id or 0)
            mask = torch.arange(ids.shape[1]) < torch.tensor([len(row) for row in rows])[:, None]
            with torch.no_grad():
                states = self._network(input_ids=ids, attention_mask=mask.long()).last_hidden_state
            vectors = torch.nn.functional.normalize((states * mask[..., None]).sum(1), dim=-1)
            if not vectors.isfinite().all():
                raise FloatingPointError("The encoder gave a vector that is not finite.")
            for (_, text), vector in zip(batch, vectors.numpy(), strict=True):
                found[text].append(vector)
            start += len(batch)
        return {text: np.stack(vectors) for text, vectors in found.items()}
