"""A BERT on the client: what it predicts at a masked position, and how far apart its tokens lie."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache

import torch
from torch import Tensor

from osnip_bench import InputError, Model

BATCH_TOKENS, BATCH_COPIES = 2048, 32
"""Limits on one batch of masked copies, so that memory does not grow with the text."""
REMEMBERED_BATCHES = 2048
"""At most 200 MB of final states for bert-base. A sweep over budgets meets the same batches again."""


class MaskedModel:
    """`candidates` are the ids that may stand in a text, and `spellings` gives the token of each id."""

    def __init__(self, model: Model) -> None:
        if model.config.model_type != "bert":
            raise InputError(
                f"The local model {model.name} is of type {model.config.model_type}. "
                "Give a BERT, such as google-bert/bert-base-uncased."
            )
        self.tokenizer, self.device = model.tokenizer, model.device
        self.network = model.load("AutoModelForMaskedLM")
        hf = self.tokenizer.hf
        self.spellings: list[str] = hf.convert_ids_to_tokens(list(range(len(self.tokenizer))))
        special = set(hf.all_special_ids)
        self.candidates = [
            token
            for token, spelling in enumerate(self.spellings)
            if token not in special and not re.fullmatch(r"\[unused\d+\]", spelling)
        ]
        self.longest: int = model.context_length - 2  # [CLS] and [SEP] take a position each
        self._cls, self._mask, self._sep = hf.cls_token_id, hf.mask_token_id, hf.sep_token_id
        self._columns = torch.tensor(self.candidates, device=self.device)
        self._table: Tensor = self.network.get_input_embeddings().weight
        self._squares = self._table.square().sum(dim=1)
        self.final_states = lru_cache(REMEMBERED_BATCHES)(self._final_states)

    def masked_copy(self, ids: Sequence[int], position: int, window: int) -> tuple[int, ...]:
        """BERT's input for one position: a mask there, amid `window` tokens at most, itself included."""
        width = min(window, self.longest, len(ids))
        start = min(max(position - width // 2, 0), len(ids) - width)
        return (self._cls, *ids[start:position], self._mask, *ids[position + 1 : start + width], self._sep)

    def scores(self, ids: Sequence[int], positions: Sequence[int], window: int) -> Iterator[tuple[Tensor, Tensor]]:
        """For each position: the logits with it masked, and the distances from its token. Both are `[candidates]`.

        A batch holds copies of one text alone. They need no padding, and their rounding depends on no other prompt.
        """
        size = max(1, min(BATCH_COPIES, BATCH_TOKENS // max(1, min(window, self.longest, len(ids)))))
        for first in range(0, len(positions), size):
            batch = positions[first : first + size]
            states = self.final_states(tuple(self.masked_copy(ids, position, window) for position in batch))
            logits = self.network.cls(states)[:, self._columns]
            if not logits.isfinite().all():
                raise InputError("The local model gave NaN or infinite logits. Its weights are damaged: fetch them.")
            yield from zip(logits.cpu(), self._distances([ids[position] for position in batch]).cpu(), strict=True)

    def _final_states(self, copies: tuple[tuple[int, ...], ...]) -> Tensor:
        """The last block's output at each copy's mask: `[copies, width]`."""
        ids = torch.tensor(copies, device=self.device)
        *blocks, last = self.network.bert.encoder.layer
        hidden = self.network.bert.embeddings(input_ids=ids)
        for block in blocks:
            hidden = block(hidden)
        # Nothing mixes positions after the last attention, so the others can stop there.
        return last.feed_forward_chunk(last.attention(hidden)[0][ids == self._mask])

    def _distances(self, tokens: list[int]) -> Tensor:
        """Euclidean distances between input embeddings: `[tokens, candidates]`. `cdist` would copy the table."""
        squares = self._squares[tokens, None] + self._squares - 2 * self._table[tokens] @ self._table.T
        squares[range(len(tokens)), tokens] = 0  # the root would magnify the rounding here
        return squares[:, self._columns].clamp(min=0).sqrt()


def shared_masked_model(name: str, device: torch.device) -> MaskedModel:
    """One loaded model for all the defenses of a sweep."""
    return _load(name, Model(name, device, "float32").revision, device)


@lru_cache(maxsize=1)
def _load(name: str, revision: str, device: torch.device) -> MaskedModel:
    """`revision` only keys the cache: a folder's contents may change."""
    return MaskedModel(Model(name, device, "float32"))
