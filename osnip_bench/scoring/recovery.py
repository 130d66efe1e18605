"""How much of a prompt an attack's guesses recover, and what guessing blindly would."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch

from ..alignment import Span, Spans
from ..data.prompts import Prompt
from ..data.words import fold, folded_words, is_stop_word, words
from ..model.tokenizer import Tokenizer
from ..plugins.client import Message


@dataclass(frozen=True)
class Truth:
    prompt: Prompt
    message: Message
    stop_words: Collection[str]

    @cached_property
    def words(self) -> list[Span]:
        return words(self.prompt.text)

    @cached_property
    def content_words(self) -> list[Span]:
        return [(a, b) for a, b in self.words if not is_stop_word(self.prompt.text[a:b], self.stop_words)]

    @cached_property
    def content_tokens(self) -> list[int]:
        """The positions of the tokens that hold part of a content word."""
        content = Spans(self.content_words)
        return [place for place, span in enumerate(self.message.tokens.spans) if content.overlapping(*span)]


VERSION = 1
"""Part of every record's id. Raise it with any change that moves a score."""
RANKS = (1, 5, 10)
RATES = ("top1", "top5", "top10", "content", "leaked", "secret", "prompt")

Share = tuple[float, float]


@dataclass(frozen=True)
class Reconstruction:
    """An attack's answer, checked."""

    text: str
    """The first guesses, decoded."""
    ranked: list[list[int]] | None
    """The guesses for each received position, or None if the attack gave a text."""


def read_guesses(guesses: Any, positions: int, tokenizer: Tokenizer) -> Reconstruction:
    """Raises ValueError with what is wrong. A bad answer must never be scored as a failed attack."""
    if isinstance(guesses, str):
        guesses = guesses.encode(errors="replace").decode()
        # Cut at twice the length, so that listing the dictionary gains nothing.
        return Reconstruction(tokenizer.cut(guesses, 2 * positions), None)
    try:
        ids = torch.as_tensor(guesses)
    except (TypeError, ValueError, RuntimeError):
        raise ValueError(f"a {type(guesses).__name__} that is neither a text nor a table of token ids") from None
    ids = ids[:, None] if ids.ndim == 1 else ids
    if ids.ndim != 2 or len(ids) != positions or not ids.numel():
        raise ValueError(f"guesses of shape {list(ids.shape)} for {positions} positions")
    if ids.is_floating_point() or ids.dtype == torch.bool:
        raise ValueError(f"guesses of type {ids.dtype}, not token ids")
    lowest, highest = int(ids.min()), int(ids.max())
    if lowest < 0 or highest >= len(tokenizer):
        raise ValueError(f"the token id {lowest if lowest < 0 else highest}, outside 0 to {len(tokenizer) - 1}")
    ranked = ids[:, : max(RANKS)].tolist()
    return Reconstruction(tokenizer.decode([row[0] for row in ranked]), ranked)


def hits(truth: Truth, ranked: list[list[int]], k: int) -> list[bool]:
    """For each original token, whether it is among the first `k` guesses at a position that stands for it."""
    pairs = zip(truth.message.tokens.ids, truth.message.targets, strict=True)
    return [any(token in ranked[place][:k] for place in places) for token, places in pairs]


def score(truth: Truth, found: Reconstruction) -> dict[str, Share]:
    """Each rate as (recovered, of how many). One that the guesses cannot give is left out."""
    text, shares, whole = truth.prompt.text, {}, False
    if found.ranked is not None:
        depth = len(found.ranked[0]) if found.ranked else max(RANKS)
        by_rank = {k: hits(truth, found.ranked, k) for k in RANKS if k <= depth}
        shares = {f"top{k}": (float(sum(right)), float(len(right))) for k, right in by_rank.items()}
        shares["content"] = sum(by_rank[1][place] for place in truth.content_tokens), len(truth.content_tokens)
        whole = all(by_rank[1])

    wanted = Counter(fold(text[start:end]) for start, end in truth.content_words)
    shares["leaked"] = (wanted & Counter(folded_words(found.text))).total(), wanted.total()
    haystack = _squashed(found.text)
    for secret in truth.prompt.secrets:
        present = _squashed(text[secret.start : secret.end]) in haystack
        for name in ("secret", f"secret/{secret.type}"):
            part, count = shares.get(name, (0, 0))
            shares[name] = part + present, count + 1
    shares["prompt"] = int(whole or _squashed(text) in haystack), 1
    return shares


def _squashed(text: str) -> str:
    return "".join(fold(text).split())


def guessing_floor(prompts: Sequence[Prompt], tokenizer: Tokenizer, stop_words: Collection[str]) -> dict[str, float]:
    """The rates of guessing, at every position, the most frequent tokens of these very prompts."""
    counts = Counter(token for prompt in prompts for token in tokenizer.encode(prompt.text))
    guesses = (sorted(counts, key=lambda token: (-counts[token], token)) * max(RANKS))[: max(RANKS)]
    parts, wholes = dict.fromkeys(RATES, 0.0), dict.fromkeys(RATES, 0.0)
    for prompt in prompts:
        tokens = tokenizer.split(prompt.text)
        found = Reconstruction(tokenizer.decode(guesses[:1] * len(tokens)), [guesses] * len(tokens))
        for name, (part, whole) in score(Truth(prompt, Message(tokens, torch.empty(0)), stop_words), found).items():
            if name in RATES:
                parts[name] += part
                wholes[name] += whole
    return {name: parts[name] / wholes[name] for name in RATES if wholes[name]}
