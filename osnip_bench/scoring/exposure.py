"""What a defense did to a prompt, whatever the attack."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING

from ..alignment import Rewrite, Spans, matching_blocks, trimmed
from ..data.words import folded_words
from .recovery import Ratio, Truth

if TYPE_CHECKING:
    from torch import Tensor


LENGTH_TOLERANCE = 0.01


def exposure(truth: Truth, clean: Tensor | None = None) -> dict[str, Ratio]:
    """Measure how much of a prompt is sent unchanged. Vectors need `clean`, its embeddings as on the wire."""
    message = truth.message
    shares: dict[str, Ratio] = {}
    if message.rewrite is None:
        import torch

        assert clean is not None
        same = (message.embeddings == clean).all(dim=1).tolist()
        tokens = Spans(message.tokens.spans)
        kept = [all(same[place] for place in tokens.overlapping(*word)) for word in truth.words]
        sent, clean = message.embeddings.double(), clean.double()  # the squares of large finite values overflow float32
        lengths = clean.norm(dim=1)
        as_long = (sent.norm(dim=1) - lengths).abs() <= LENGTH_TOLERANCE * lengths
        shares["cosine"] = round(float(torch.cosine_similarity(sent, clean).sum()), 4), len(clean)
        shares["same_length"] = int(as_long.sum()), len(clean)
    else:
        same = [not message.rewrite.touching(*trimmed(truth.prompt.text, *span)) for span in message.tokens.spans]
        kept = _kept(truth, message.rewrite)
        shares["deleted"] = int(not message.rewrite.text.strip()), 1
        shares["rewritten"] = _rewritten(truth, message.rewrite)
        if truth.words:
            shares["rouge_l"] = round(rouge_l(truth.prompt.text, message.rewrite.text), 6), 1
    shares["untouched"] = sum(kept), len(kept)
    if same:
        shares["untouched_content"] = sum(same[place] for place in truth.content_tokens), len(truth.content_tokens)
    return shares


def _kept(truth: Truth, rewrite: Rewrite) -> list[bool]:
    """Tell for each word whether no edit touches it. An insertion touches the word that it falls within."""
    kept, words = [True] * len(truth.words), Spans(truth.words)
    for edit in rewrite.edits:
        for place in words.overlapping(edit.start, max(edit.end, edit.start + 1)):
            kept[place] = kept[place] and not rewrite.touching(*truth.words[place])
    return kept


def _rewritten(truth: Truth, rewrite: Rewrite) -> Ratio:
    """Count the unmarked content words that were changed or deleted. One that a placeholder displaced was neither."""
    sent, wanted = Counter(folded_words(rewrite.text)), Counter(truth.unmarked_words)
    return sum(max(0, count - sent.get(word, 0)) for word, count in wanted.items()), wanted.total()


def rouge_l(reference: str, candidate: str) -> float:
    """Return the F1 of the longest common subsequence of words. The rouge-score package drops all but ASCII."""
    numbers: dict[str, int] = {}
    a, b = ([numbers.setdefault(word, len(numbers)) for word in folded_words(text)] for text in (reference, candidate))
    return 2 * sum(block.size for block in matching_blocks(a, b)) / (len(a) + len(b)) if a and b else 0.0
