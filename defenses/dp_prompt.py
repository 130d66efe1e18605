"""DP-Prompt (Utpala et al., 2023, "Locally Differentially Private Document Generation Using Zero Shot Prompting")."""

import inspect
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from osnip_bench import Context, Edit, Key, Model
from osnip_bench._unstable import runs

from ._shared.clipped_sampling import SENTENCE_BREAK, ClippedSampling, padded, require_type, shared_model

DEFAULT_MODEL = "google/flan-t5-base"
BEFORE, AFTER = "Document :", "\nParaphrase of the document :"
LONGEST = 512
"""The most tokens of an input, and so of its paraphrase."""
BATCH_TOKENS = 4096
"""The most input positions that are paraphrased together. Their keys and values take up to 600 MB in flan-t5-base."""
ENCODED_TOKENS = 512
"""The most positions in one pass of the encoder. Small passes have little padding."""


@dataclass
class Paraphrase:
    """One window's input, its own stream of noise, and the tokens that are written so far."""

    source: list[int]
    generator: np.random.Generator
    written: list[int] = field(default_factory=list)


class T5:
    """`special` marks the tokens that are never text, and `blank` those and the ones that print only white space."""

    def __init__(self, model: Model) -> None:
        require_type(model, "t5", DEFAULT_MODEL)
        self.tokenizer, self.device = model.tokenizer, model.device
        self.network = model.load("AutoModelForSeq2SeqLM")
        takes_cache = "cache" in inspect.signature(self.network.forward).parameters
        self._cache_keyword = "cache" if takes_cache else "past_key_values"  # transformers has renamed it
        hf, tokens = self.tokenizer.hf, range(len(self.tokenizer))
        self.end, self._unknown, self._pad = hf.eos_token_id, hf.unk_token_id, hf.pad_token_id
        self.opening: int = self._pad  # T5 begins its output with the padding token
        self.special = np.isin(tokens, hf.all_special_ids)
        self.blank = np.array([not self.text([token]) for token in tokens])
        self._before, self._after = self.tokenizer.encode(BEFORE), [*self.tokenizer.encode(AFTER), self.end]

    def text(self, ids: Sequence[int]) -> str:
        return self.tokenizer.decode(ids, skip_special=True).strip()

    def inputs(self, text: str) -> list[list[int]]:
        """Return the model's input for each window of a text. White space alone has none."""
        if not text.strip():
            return []
        tokens = self.tokenizer.split(text)
        # SentencePiece finds "</s>" in a user's text, too.
        ids = [self._unknown if self.special[token] else token for token in tokens.ids]
        room = LONGEST - len(self._before) - len(self._after)
        return [[*self._before, *ids[window], *self._after] for window in windows(text, tokens.spans, room)]

    def encode(self, sources: Sequence[Sequence[int]]) -> tuple[Tensor, Tensor]:
        """Return the encoder's states `[sources, longest, width]`, and which of their positions are real."""
        ids, is_real = padded(sources, self._pad, self.device)
        states = torch.zeros(*ids.shape, self.network.config.d_model, device=self.device)
        for rows in runs([len(source) for source in sources], ENCODED_TOKENS):
            part = rows, slice(max(map(len, sources[rows])))
            states[part] = self.network.encoder(input_ids=ids[part], attention_mask=is_real[part]).last_hidden_state
        return states, is_real

    def step(self, states: Tensor, is_real: Tensor, ids: list[list[int]], cache: Any = None) -> tuple[Tensor, Any]:
        """Read more output `[rows, new]`. Return the next logits `[rows, tokens]`, and the keys and values."""
        output = self.network(
            encoder_outputs=(states,),
            attention_mask=is_real,
            decoder_input_ids=torch.tensor(ids, device=self.device),
            use_cache=True,
            **{self._cache_keyword: cache},
        )
        return output.logits[:, -1, : len(self.blank)].cpu(), output[self._cache_keyword]

    def logits_alone(self, paraphrase: Paraphrase) -> Tensor:
        """Return the next logits `[tokens]`, with a rounding that no other input has a part in."""
        return self.step(*self.encode([paraphrase.source]), [[self.opening, *paraphrase.written]])[0][0]

    def barred(self, written: Sequence[int]) -> np.ndarray:
        """Mark the tokens that may not come next. An empty paraphrase would drop its window without a sign."""
        if not written:
            return self.special
        return self.blank & self.blank[written].all()


class DpPrompt(ClippedSampling):
    """Send a paraphrase, which a local language model draws token by token."""

    result_version = 1
    unit = "token"

    low: float = -19.2271
    """Logits are clipped from below at this value."""
    high: float = 7.4832
    """Logits are clipped from above at this value."""
    local_model: str = DEFAULT_MODEL
    """The T5 on the client, by Hub id or folder. The default clip was measured on the default one."""

    def setup(self, context: Context) -> None:
        self.t5 = shared_model(T5, self.local_model, context.device)

    def most_draws(self, text: str) -> int:
        return sum(map(len, self.t5.inputs(text)))

    def rewrite_batch(self, texts: Sequence[str], keys: Sequence[Key]) -> list[str | Sequence[Edit]]:
        return [
            " ".join(self.t5.text(window.written) for window in of_text) if text.strip() else text
            for text, of_text in zip(texts, self.paraphrase(texts, keys), strict=True)
        ]

    def paraphrase(self, texts: Sequence[str], keys: Sequence[Key]) -> list[list[Paraphrase]]:
        """Return the finished paraphrase of each window of each text."""
        parts = [
            [Paraphrase(source, np.random.default_rng(key.generator().integers(2**63, size=4))) for source in sources]
            for sources, key in zip(map(self.t5.inputs, texts), keys, strict=True)
        ]
        ordered = sorted((window for of_text in parts for window in of_text), key=lambda window: len(window.source))
        for rows in runs([len(window.source) for window in ordered], BATCH_TOKENS):
            self._write(ordered[rows])
        return parts

    def _write(self, batch: list[Paraphrase]) -> None:
        """Draw each paraphrase to its end. One that is finished leaves the batch."""
        t5 = self.t5
        states, is_real = t5.encode([window.source for window in batch])
        logits, cache = t5.step(states, is_real, [[t5.opening]] * len(batch))
        while True:
            for window, next_logits in zip(batch, logits, strict=True):
                alone = partial(t5.logits_alone, window)
                window.written.append(self.draw(next_logits, t5.barred(window.written), window.generator, alone))
            going = [
                row
                for row, window in enumerate(batch)
                if window.written[-1] != t5.end and len(window.written) < len(window.source)
            ]
            if not going:
                return
            if len(going) < len(batch):
                batch, states, is_real = [batch[row] for row in going], states[going], is_real[going]
                cache.batch_select_indices(torch.tensor(going, device=t5.device))
            logits, cache = t5.step(states, is_real, [window.written[-1:] for window in batch], cache)


def windows(text: str, spans: Sequence[tuple[int, int]], room: int) -> list[slice]:
    """Cut the tokens into runs of `room` at most: after a sentence in a run's second half, or else between words."""
    ends = [end for _, end in spans]
    after_sentences = {bisect_right(ends, found.end()) for found in SENTENCE_BREAK.finditer(text)}
    after_words = {token + 1 for token, end in enumerate(ends) if text[end : end + 1].isspace()}
    cut, start = [], 0
    while len(spans) - start > room:
        stops = range(start + room, start + room // 2, -1)
        stop = next((stop for allowed in (after_sentences, after_words) for stop in stops if stop in allowed), stops[0])
        cut.append(slice(start, stop))
        start = stop
    return [*cut, slice(start, len(spans))]
