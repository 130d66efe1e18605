"""What an attack scores without looking."""

from collections import Counter
from collections.abc import Collection, Sequence

import torch

from ..data.prompts import Prompt
from ..model.tokenizer import Tokenizer
from ..serving.channel import Message
from .recovery import RANKS, RATES, Reconstruction, score
from .truth import Truth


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
