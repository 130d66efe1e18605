"""What attacks learn before they guess: from the received traffic, from public text, and by running the defense."""

from collections import Counter
from collections.abc import Iterator
from itertools import cycle

import numpy as np
import torch
from torch import Tensor

from osnip_bench import AttackContext, InputError, Message, Tokenizer


def levelled(context: AttackContext, vectors: Tensor) -> Tensor:
    """One prompt's `[positions, width]`, with a first state that is no longer than the others.

    With no BOS before it, it can be hundreds of times as long, and would decide every mean and every fit.
    """
    if context.layer is None or context.tokenizer.prefix or len(vectors) < 2:
        return vectors
    lengths = vectors.double().norm(dim=1)
    shrink = float((lengths[1:].median() / lengths[0]).nan_to_num(1).clamp(max=1))
    return torch.cat([vectors[:1] * shrink, vectors[1:]])


def traffic_mean(context: AttackContext) -> Tensor:
    """The mean `[width]` of all the received vectors, or zeros if there are none."""
    total, count = torch.zeros(context.table.shape[1], dtype=torch.float64), 0
    for view in context.traffic():
        total, count = total + levelled(context, view.embeddings).double().sum(0), count + len(view)
    return (total / max(count, 1)).float()


def public_counts(context: AttackContext) -> Tensor:
    """How often `[tokens]` each row of the table occurs in the public text."""
    ids = [token for tokens in context.tokenizer.split_all(context.public_text()) for token in tokens.ids]
    return torch.tensor(ids, dtype=torch.long).bincount(minlength=len(context.table))


PROMPT_TOKENS = 64
BATCH = 64


def public_prompts(context: AttackContext, tokens: int) -> Iterator[list[int]]:
    """Public texts as ids, cut to a prompt's size, `tokens` tokens in all. They repeat if there are too few."""
    texts = [text.ids for text in context.tokenizer.split_all(context.public_text()) if text.ids]
    if not texts:
        raise InputError("No text of --public-data has any tokens. Give the attacker other text.")
    for ids in cycle(texts):
        if not tokens:
            return
        prompt = ids[: min(PROMPT_TOKENS, tokens)]
        tokens -= len(prompt)
        yield prompt


def mixed(ids: list[int], extras: Iterator[int], share: float, generator: np.random.Generator) -> list[int]:
    """`ids`, each replaced with probability `share` by the next of `extras`."""
    draws = generator.random(len(ids))
    return [next(extras) if draw < share else token for token, draw in zip(ids, draws, strict=True)]


def vector_pairs(context: AttackContext, tokens: int, random_share: float) -> tuple[Tensor, Tensor]:
    """Token ids `[tokens]`, and what an embedding defense sent for them `[tokens, width]`, on the CPU."""
    extras = cycle(context.generator.permutation(len(context.table)).tolist())
    prompts = [mixed(ids, extras, random_share, context.generator) for ids in public_prompts(context, tokens)]
    sent = []
    for batch in (prompts[start : start + BATCH] for start in range(0, len(prompts), BATCH)):
        sent += context.perturb(batch, [context.new_key() for _ in batch])
    return torch.tensor([token for ids in prompts for token in ids]), torch.cat(
        [levelled(context, vectors) for vectors in sent]
    )


def word_tokens(tokenizer: Tokenizer) -> dict[int, str]:
    """The tokens that are a space and then letters, each with its letters."""
    opening = tokenizer.decode([0])  # decoded alone, a token could lose its leading space
    pieces = (tokenizer.decode([0, token]).removeprefix(opening) for token in range(len(tokenizer)))
    return {token: piece[1:] for token, piece in enumerate(pieces) if piece[:1] == " " and piece[1:].isalpha()}


def mixed_messages(context: AttackContext, tokens: int, random_share: float) -> Iterator[Message]:
    """What a defense of any kind sends for public texts in which that share of the tokens are random words."""
    tokenizer, generator = context.tokenizer, context.generator
    # Any other random token would fuse with its neighbour, or be half a character.
    words = list(word_tokens(tokenizer))
    extras = cycle(generator.permutation(words or len(tokenizer)).tolist())
    texts = [tokenizer.decode(mixed(ids, extras, random_share, generator)) for ids in public_prompts(context, tokens)]
    for batch in (texts[start : start + BATCH] for start in range(0, len(texts), BATCH)):
        yield from context.defend(batch, [context.new_key() for _ in batch])


def token_pairs(context: AttackContext, tokens: int, random_share: float) -> tuple[Counter[int], list[tuple[int, int]]]:
    """How often each token went into a text defense, and a pair (clean, received) for each token that came of it."""
    clean: Counter[int] = Counter()
    pairs = []
    for message in mixed_messages(context, tokens, random_share):
        assert message.received is not None
        clean.update(message.tokens.ids)
        for token, places in zip(message.tokens.ids, message.targets, strict=True):
            pairs += [(token, message.received.ids[place]) for place in places]
    return clean, pairs


def vector_sequences(context: AttackContext, count: int, length: int, random_share: float) -> tuple[Tensor, Tensor]:
    """As `vector_pairs`, in sequences of one length: ids `[count, length]`, and vectors `[count, length, width]`."""
    extras = cycle(context.generator.permutation(len(context.table)).tolist())
    stream = [token for ids in public_prompts(context, count * length) for token in ids]
    ids = torch.tensor(mixed(stream, extras, random_share, context.generator)).view(count, length)
    sent = [context.perturb(batch.tolist(), [context.new_key() for _ in batch]) for batch in ids.split(BATCH)]
    return ids, torch.stack([levelled(context, vectors) for batch in sent for vectors in batch])
