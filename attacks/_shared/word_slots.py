"""Evidence about words, laid out as the decoder's tokens, and the way back from its tokens to words."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from osnip_bench import Evidence, Tokenizer

from . import GUESSES


@dataclass(frozen=True)
class Candidates:
    """What one word may have been. The decoder sees each candidate's first token, so these are distinct."""

    spellings: dict[int, list[int]]
    """From the first token to all of them, likeliest first."""
    log_likelihoods: Tensor


@dataclass(frozen=True)
class Slot:
    """One position for the decoder: a token that passed in the clear, or all the tokens of a word in doubt."""

    received: list[int]
    candidates: Candidates


def clear_slot(token: int) -> Slot:
    return Slot([token], Candidates({token: [token]}, torch.zeros(1)))


def without_gaps(slots: Sequence[Slot], tokenizer: Tokenizer) -> list[Slot]:
    """The spaces that a deleted word left join the next slot: they would mislead the language model."""
    kept: list[Slot] = []
    for slot in slots:
        after_gap = kept and set(tokenizer.decode(kept[-1].received)) == {" "}
        joins = after_gap and tokenizer.decode(slot.received).startswith(" ")
        kept.append(Slot(kept.pop().received + slot.received, slot.candidates) if joins else slot)
    return kept


def evidence_of(slots: Sequence[Slot]) -> Evidence:
    most = max(len(slot.candidates.spellings) for slot in slots)
    ids, scores = torch.zeros(len(slots), most, dtype=torch.long), torch.full((len(slots), most), -torch.inf)
    for row, slot in enumerate(slots):
        tokens = list(slot.candidates.spellings)
        ids[row] = torch.tensor(tokens + tokens[:1] * (most - len(tokens)))
        scores[row, : len(tokens)] = slot.candidates.log_likelihoods
    return Evidence(ids, scores)


def text_of(slots: Sequence[Slot], ranked: Tensor, tokenizer: Tokenizer) -> str:
    chosen = zip(slots, ranked[:, 0].tolist(), strict=True)
    return tokenizer.decode([token for slot, first in chosen for token in slot.candidates.spellings[first]])


def guesses_of(slots: Sequence[Slot], ranked: Tensor, tokenizer: Tokenizer) -> Tensor | str:
    """Ranked ids for each received position, or a text if some word does not fit the positions of its replacement.

    Spaces fill up the positions before a shorter word.
    """
    space, rows = tokenizer.encode(" "), []
    for slot, firsts in zip(slots, ranked.tolist(), strict=True):
        best = slot.candidates.spellings[firsts[0]]
        spare = len(slot.received) - len(best)
        if spare < 0 or (spare and not (len(space) == 1 and tokenizer.decode(best).startswith(" "))):
            return text_of(slots, ranked, tokenizer)
        rows += [space * GUESSES] * spare + [(firsts * GUESSES)[:GUESSES]] + [[token] * GUESSES for token in best[1:]]
    return torch.tensor(rows)
