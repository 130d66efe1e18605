"""How much of a prompt an attack's guesses recover, and what guessing blindly would."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ..alignment import Rewrite, Span, Spans
from ..data.languages import language_of, stop_words_for
from ..data.prompts import Prompt
from ..data.words import folded_words, is_stop_word, words
from ..model.tokenizer import Tokenizer
from ..plugins.client import Message
from .leaked import words_leaked
from .legible import READINGS
from .secrets import HALF, WHOLE, Mark, Match, Seeker, first_marks, marks_of
from .undoing import versions
from .worst import RATES


@dataclass(frozen=True)
class Truth:
    prompt: Prompt
    message: Message
    stop_words: Collection[str]
    domains: Collection[str] = ()
    """Those that many of the data's addresses share."""

    @cached_property
    def own_stop_words(self) -> Collection[str]:
        """The stop words that hold for this prompt: under `auto`, those of its language too."""
        return stop_words_for(self.prompt.text, self.stop_words)

    @cached_property
    def marks(self) -> list[Mark]:
        return marks_of(self.prompt)

    @cached_property
    def seeker(self) -> Seeker:
        return Seeker(self.prompt, self.own_stop_words, self.domains)

    def seek(self, text: str) -> list[Match]:
        """Find how much of each of `marks` the text holds."""
        return self.seeker.seek(self.marks, text)

    @cached_property
    def words(self) -> list[Span]:
        return words(self.prompt.text)

    @cached_property
    def content_words(self) -> list[Span]:
        return [(a, b) for a, b in self.words if not is_stop_word(self.prompt.text[a:b], self.own_stop_words)]

    @cached_property
    def unmarked_words(self) -> list[str]:
        return unmarked_words(self.prompt, self.stop_words)

    @cached_property
    def content_tokens(self) -> list[int]:
        """List the positions of the tokens that hold part of a content word."""
        content = Spans(self.content_words)
        return [place for place, span in enumerate(self.message.tokens.spans) if content.overlapping(*span)]


def unmarked_words(prompt: Prompt, stop_words: Collection[str]) -> list[str]:
    """List the content words that touch no secret, folded."""
    spans, stop_words = words(prompt.text), stop_words_for(prompt.text, stop_words)
    index = Spans(spans)
    marked = {place for secret in prompt.secrets for place in index.overlapping(secret.start, secret.end)}
    unmarked = (word for place, word in enumerate(folded_words(prompt.text)) if place not in marked)
    return [
        word for word in unmarked if word not in stop_words and not ("'" in word and is_stop_word(word, stop_words))
    ]


VERSION = 4
"""Part of every record's id. Raise it with any change that moves a score."""
RANKS = (1, 5, 10)
MOST_RANKS = 1000
"""Where the curve of rates by k ends, as a record holds each k for each prompt."""
MOST_READINGS = 3

Ratio = tuple[float, float]


@dataclass(frozen=True)
class Reconstruction:
    """Holds an attack's answer, once it has been checked."""

    text: str
    """The first guesses, decoded."""
    ranked: list[list[int]] | None
    """The guesses for each received position, or None if the attack gave a text."""
    deep: list[list[int]] | None = None
    """All of them, if there are more than the ten that `ranked` keeps."""
    readings: Sequence[str] = ()
    """The rival readings that `text` joins, if the attack gave several."""


def read_guesses(guesses: Any, positions: int, tokenizer: Tokenizer, clean: int = 0) -> Reconstruction:
    """Check an attack's answer. A bad one raises ValueError, as it must never be scored as a failed attack.

    `positions` were received, for a prompt of `clean` tokens.
    """
    if isinstance(guesses, str):
        guesses = guesses.encode(errors="replace").decode()
        # Cut at twice the length, so that listing the dictionary gains nothing. A defense may compress the prompt.
        return Reconstruction(tokenizer.cut(guesses, 2 * max(positions, clean)), None)
    import torch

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
    deep = ids[:, :MOST_RANKS].tolist() if ids.shape[1] > max(RANKS) else None
    return Reconstruction(tokenizer.decode([row[0] for row in ranked]), ranked, deep)


def read_text(guess: Any, rewrite: Rewrite) -> Reconstruction:
    """Check the answer of an attack that uses no model: a text, or a tuple of rival readings.

    Each is cut as in `read_guesses`, but by characters.
    """
    texts = guess if isinstance(guess, tuple) else (guess,)
    if not 0 < len(texts) <= MOST_READINGS or not all(isinstance(text, str) for text in texts):
        raise ValueError(
            f"a {type(guess).__name__} and no text or tuple of up to {MOST_READINGS} texts, though it uses no model"
        )
    readings = [text.encode(errors="replace").decode()[: 2 * len(rewrite.text + rewrite.original)] for text in texts]
    return Reconstruction("\n".join(readings), None, readings=readings if len(readings) > 1 else ())


def hits(truth: Truth, ranked: list[list[int]], k: int) -> list[bool]:
    """Tell for each original token whether it is among the first `k` guesses at a position that stands for it."""
    pairs = zip(truth.message.tokens.ids, truth.message.targets, strict=True)
    return [any(token in ranked[place][:k] for place in places) for token, places in pairs]


def score(truth: Truth, found: Reconstruction, matches: Sequence[Match] | None = None) -> dict[str, Ratio]:
    """Give each rate as (recovered, of how many). One that the guesses cannot give is left out.

    `matches` saves seeking the secrets again, where the caller has done so.
    """
    text, shares, whole = truth.prompt.text, {}, False
    if found.ranked is not None and truth.message.is_aligned:
        depth = len(found.ranked[0]) if found.ranked else max(RANKS)
        by_rank = {k: hits(truth, found.ranked, k) for k in RANKS if k <= depth}
        shares = {f"top{k}": (float(sum(right)), float(len(right))) for k, right in by_rank.items()}
        shares["content"] = sum(by_rank[1][place] for place in truth.content_tokens), len(truth.content_tokens)
        whole = all(by_rank[1])

    shares["leaked"] = words_leaked(text, found.readings or [found.text], truth.own_stop_words, language_of(text))
    matches = truth.seek(found.text) if matches is None else matches
    for place, (mark, (out, _), first) in enumerate(zip(truth.marks, matches, first_marks(truth.marks), strict=True)):
        if mark.span is None and out < HALF:  # it may never have been sent, so its absence is no evidence
            continue
        for rate, least in (("secret", WHOLE), ("exposed", HALF)):
            for name in (rate, f"{rate}/{mark.type}") if place == first else (f"{rate}/{mark.type}",):
                part, count = shares.get(name, (0, 0))
                shares[name] = part + (out >= least), count + 1
    shares["prompt"] = int(whole or _holds_whole(found.text, text)), 1
    return shares


def _holds_whole(found: str, prompt: str) -> bool:
    wanted, seen = ({"".join(version.split()) for version in versions(text)} for text in (prompt, found))
    if max(map(len, seen)) < min(map(len, wanted)) and prompt.isascii() and found.isascii():
        return False
    return any(read(part) in read(text) for part in wanted for text in seen for read in READINGS)


def guessing_floor(prompts: Sequence[Prompt], tokenizer: Tokenizer, stop_words: Collection[str]) -> dict[str, float]:
    """Give the rates of guessing, at every position, the most frequent tokens of these very prompts."""
    import torch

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
