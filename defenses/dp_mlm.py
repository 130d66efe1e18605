"""DP-MLM (Meisenbacher et al., 2024, "DP-MLM: Differentially Private Text Rewriting Using Masked Language Models")."""

from bisect import bisect_left, bisect_right
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np
import regex
import torch
from torch import Tensor

from osnip_bench import Context, Edit, Key, Model
from osnip_bench._unstable import runs

from ._shared.clipped_sampling import SENTENCE_BREAK, ClippedSampling, padded, require_type, shared_model
from ._shared.word_by_word import is_stop_word

DEFAULT_MODEL = "FacebookAI/roberta-base"
BATCH_TOKENS = 1024
"""The most positions in one pass. On a CPU, larger ones are slower."""
WORDS_AT_ONCE = 256
"""So many are sorted into passes together, so that memory does not grow with the text."""
REMEMBERED_STATES = 16_384
"""At most 120 MB for roberta-base. A sweep over budgets, or a text that is sent again, meets the same inputs."""
# An English ending such as 's, a run of letters and digits, or a sign that is no punctuation, such as an emoji.
WORD = regex.compile(r"(?<=\p{L})['’](?:s|t|re|ve|m|ll|d)\b|[\p{L}\p{M}\p{N}]+|[^\s\p{P}!-~]")


class Masked(NamedTuple):
    """The model's input for one draw, and where its mask stands."""

    ids: tuple[int, ...]
    position: int


class Roberta:
    """`spellings` gives each token as a word, and `barred` marks those that are none."""

    def __init__(self, model: Model) -> None:
        require_type(model, "roberta", DEFAULT_MODEL)
        self.tokenizer, self.device = model.tokenizer, model.device
        self.network = model.load("AutoModelForMaskedLM")
        tokens = range(len(self.tokenizer))
        self.spellings = [self.tokenizer.decode([token], skip_special=True).strip() for token in tokens]
        self.barred = np.array([not word or "\ufffd" in word or not word.isprintable() for word in self.spellings])
        hf = self.tokenizer.hf
        self._start, self._end, self._mask = hf.cls_token_id, hf.sep_token_id, hf.mask_token_id
        self._pad: int = model.config.pad_token_id
        # Positions are counted from the padding's id on, and the two copies have four special tokens around them.
        self.window: int = (model.context_length - self._pad - 1 - 4) // 2
        self.remembered: OrderedDict[Masked, Tensor] = OrderedDict()

    def masked(self, sentence: Sequence[int], first: int, stop: int) -> Masked:
        """Put the sentence before its copy with one mask for `[first:stop]`. Of a long one, a window around that."""
        stop = min(stop, first + self.window)
        start = max(0, min((first + stop - self.window) // 2, len(sentence) - self.window))
        before, word, after = sentence[start:first], sentence[first:stop], sentence[stop : start + self.window]
        head = (self._start, *before, *word, *after, self._end, self._end, *before)
        return Masked((*head, self._mask, *after, self._end), len(head))

    def logits(self, inputs: Sequence[Masked]) -> Tensor:
        """Return the logits at each mask: `[inputs, tokens]`."""
        states = {masked: self.remembered[masked] for masked in inputs if masked in self.remembered}
        new = sorted(set(inputs) - states.keys(), key=lambda masked: (len(masked.ids), masked))
        for rows in runs([len(masked.ids) for masked in new], BATCH_TOKENS):
            states.update(zip(new[rows], self._final_states(new[rows]), strict=True))
        self.remembered.update(states)
        while len(self.remembered) > REMEMBERED_STATES:
            self.remembered.popitem(last=False)
        return self._head(torch.stack([states[masked] for masked in inputs]))

    def logits_alone(self, masked: Masked) -> Tensor:
        """Return the logits `[tokens]` at one mask, with a rounding that no other input has a part in."""
        return self._head(self._final_states([masked]))[0]

    def _head(self, states: Tensor) -> Tensor:
        return self.network.lm_head(states)[:, : len(self.spellings)].cpu()

    def _final_states(self, inputs: Sequence[Masked]) -> Tensor:
        """Return the last block's output at each mask: `[inputs, width]`."""
        ids, is_real = padded([masked.ids for masked in inputs], self._pad, self.device)
        bias = torch.where(is_real, 0.0, -torch.inf)[:, None, None]
        *blocks, last = self.network.roberta.encoder.layer
        hidden = self.network.roberta.embeddings(input_ids=ids)
        for block in blocks:
            hidden = block(hidden, bias)
        # Nothing mixes positions after the last attention, so the others can stop there.
        attended = last.attention(hidden, bias)[0]
        return last.feed_forward_chunk(attended[range(len(inputs)), [masked.position for masked in inputs]])


class DpMlm(ClippedSampling):
    """Replace each word by one that a masked language model draws, after it has read the clean sentence."""

    result_version = 1
    unit = "word"

    low: float = -3.2093
    """Logits are clipped from below at this value."""
    high: float = 16.3048
    """Logits are clipped from above at this value."""
    local_model: str = DEFAULT_MODEL
    """The RoBERTa on the client, by Hub id or folder. The default clip was measured on the default one."""

    def setup(self, context: Context) -> None:
        self.roberta = shared_model(Roberta, self.local_model, context.device)

    def forget(self) -> None:
        self.roberta.remembered.clear()

    def most_draws(self, text: str) -> int:
        return len(drawn_words(text))

    def rewrite_batch(self, texts: Sequence[str], keys: Sequence[Key]) -> list[str | Sequence[Edit]]:
        roberta = self.roberta
        edits: list[list[Edit]] = [[] for _ in texts]
        words = ((row, *word) for row, text in enumerate(texts) for word in self.inputs(text))
        while batch := list(islice(words, WORDS_AT_ONCE)):
            logits = roberta.logits([masked for *_, masked in batch])
            for (row, start, end, masked), at_mask in zip(batch, logits, strict=True):
                token = self.draw(at_mask, roberta.barred, keys[row].generator(), partial(roberta.logits_alone, masked))
                edits[row].append(Edit(start, end, with_capitals(roberta.spellings[token], texts[row][start:end])))
        return list(edits)

    def inputs(self, text: str) -> Iterator[tuple[int, int, Masked]]:
        """Yield the span of each word that is drawn, and what the model reads for it."""
        breaks = [0, *(found.end() for found in SENTENCE_BREAK.finditer(text)), len(text)]
        for opening, closing in pairwise(breaks):
            sentence = " " + text[opening:closing].strip()  # RoBERTa knows a word by the space before it
            shift = closing - len(text[opening:closing].lstrip()) - 1
            tokens = self.roberta.tokenizer.split(sentence)
            starts, ends = [start for start, _ in tokens.spans], [end for _, end in tokens.spans]
            for start, end in drawn_words(sentence):
                first = bisect_right(ends, start - 1 if sentence[start - 1] == " " else start)  # with its space
                masked = self.roberta.masked(tokens.ids, first, bisect_left(starts, end))
                yield start + shift, end + shift, masked


def drawn_words(text: str) -> list[tuple[int, int]]:
    """Return the span of all that is neither a stop word, nor punctuation, nor white space."""
    return [found.span() for found in WORD.finditer(text) if not is_stop_word(found[0])]


def with_capitals(word: str, original: str) -> str:
    """Write `word` in capitals, with a first capital or with none, as `original` is."""
    if original.isupper() and len(original) > 1:
        return word.upper()
    return word.capitalize() if original[0].isupper() else word.lower()
