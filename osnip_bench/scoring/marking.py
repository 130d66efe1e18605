"""A reconstruction for people to read, with its right and wrong parts told apart."""

from itertools import groupby

from ..data.languages import language_of
from ..data.words import fold, units
from ..model.tokenizer import Tokenizer
from .legible import visible
from .recovery import Reconstruction, Truth
from .secrets import HALF, WHOLE
from .variants import Variants


def marked_secrets(truth: Truth, found: Reconstruction) -> list[tuple[int, int, str, str]]:
    """List each secret's start and end in the prompt, its type, and `leaked`, `exposed` or `hidden`."""
    shares = [match.share for match in truth.seek(found.text)[: len(truth.prompt.secrets)]]
    return [
        (secret.start, secret.end, secret.type, "leaked" if out >= WHOLE else "exposed" if out >= HALF else "hidden")
        for secret, out in zip(truth.prompt.secrets, shares, strict=True)
    ]


def marked_pieces(truth: Truth, found: Reconstruction, tokenizer: Tokenizer | None) -> list[tuple[str, bool]]:
    """Cut a reconstruction into right and wrong runs: by token where the attack gave tokens, or else by word."""
    if tokenizer is not None and found.ranked is not None and truth.message.is_aligned:
        pairs = zip(truth.message.tokens.ids, truth.message.targets, strict=True)
        right = {place for token, places in pairs for place in places if found.ranked[place][0] == token}
        runs = groupby(range(len(found.ranked)), right.__contains__)
        return [(tokenizer.decode([found.ranked[place][0] for place in run]), is_right) for is_right, run in runs]
    known = {fold(truth.prompt.text[start:end]) for start, end in units(truth.prompt.text)}
    spans = units(found.text)
    new = {fold(found.text[start:end]) for start, end in spans} - known - set(truth.own_stop_words)
    by_reading = {visible(word): word for word in sorted(new)}
    variants = Variants(by_reading, language_of(truth.prompt.text))
    for start, end in truth.content_words:
        known.update(by_reading[word] for word in variants.of(fold(visible(truth.prompt.text[start:end]))))
    pieces, reached = [], 0
    for is_right, words in groupby(spans, lambda span: fold(found.text[span[0] : span[1]]) in known):
        end = list(words)[-1][1]
        pieces.append((found.text[reached:end], is_right))
        reached = end
    return pieces
