"""Zhang et al. 2020, "BERTScore: Evaluating Text Generation with BERT": F1, with no idf weights.

The bert-score package crashes on an empty text under transformers 5, so the tests alone use it.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from osnip_bench import InputError, Model

ARCHITECTURES = ("bert", "roberta", "xlm-roberta")


class BertScore:
    """Compares texts by the output of one layer of an encoder, whose weights load on first use."""

    def __init__(self, name: str, layer: int, device: str | torch.device = "cpu") -> None:
        self.model, self.layer = Model(name, device, "float32"), layer
        if (found := self.model.config.model_type) not in ARCHITECTURES:
            raise InputError(f"The scorer {name} is of type {found}. Give one of type {', '.join(ARCHITECTURES)}.")
        if not 1 <= layer <= self.model.layers:
            raise InputError(f"The scorer {name} has no layer {layer}. Give a layer from 1 to {self.model.layers}.")

    def f1(self, candidates: Sequence[str], reference: str) -> list[float]:
        """The score of each candidate. It is 0 if either text is empty. An over-long text keeps its beginning."""
        wanted = self._states(reference)
        scores = {candidate: _match(self._states(candidate), wanted) for candidate in set(candidates)}
        return [scores[candidate] for candidate in candidates]

    @cached_property
    def _encoder(self) -> Any:
        network = self.model.load("AutoModel")
        network.encoder.layer = network.encoder.layer[: self.layer]
        return network

    @torch.no_grad()
    def _states(self, text: str) -> Tensor | None:
        """Unit vectors `[tokens + 2, width]`, with the opening and the closing token. None for an empty text."""
        tokenizer = self.model.tokenizer
        # bert-score asks RoBERTa's tokenizer for a leading space, which transformers 5 ignores. This does the same.
        if not (ids := tokenizer.encode(text.strip())):
            return None
        unused = getattr(self._encoder.embeddings, "padding_idx", -1) + 1  # RoBERTa's positions start after this
        ids = [tokenizer.hf.cls_token_id, *ids[: self.model.context_length - unused - 2], tokenizer.hf.sep_token_id]
        states = self._encoder(input_ids=torch.tensor([ids], device=self.model.device)).last_hidden_state[0]
        return torch.nn.functional.normalize(states, dim=-1)


def _match(candidate: Tensor | None, reference: Tensor | None) -> float:
    """Each token takes its nearest in the other text. The opening and closing tokens can be taken, but take none."""
    if candidate is None or reference is None:
        return 0.0
    cosines = candidate @ reference.T
    precision, recall = cosines[1:-1].amax(dim=1).mean(), cosines[:, 1:-1].amax(dim=0).mean()
    return float(2 * precision * recall / (precision + recall))
