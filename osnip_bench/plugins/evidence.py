"""Evidence about each token, and the decoder that joins it with the language model's prior."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..data.words import STOP_WORDS, is_stop_word
from .attack import AttackContext, View

RANKS = 10
BEHIND = 10.0
"""In nats: a path that is this far behind the best is dropped."""
CERTAIN = 20.0
"""In nats: evidence with this lead needs no prior. It is above what a rare name costs the language model."""
REUSED = 16.0
"""In nats: the price of taking a source twice, which a path pays only in a dead end."""
WINDOW = 256
"""A longer prompt is decoded in pieces, which bounds the keys and values."""
STORED_TOKENS = 12_288
"""Paths times positions, of the pieces that advance together."""
WEIGHTS = (1.0, 0.5)
TRIAL_PROMPTS, TRIAL_TOKENS, TRIAL_WIDTH = 10, 28, 2


@dataclass(frozen=True)
class Evidence:
    """Evidence gives candidate tokens for each position, and the log p(received | token) of each.

    Both are `[positions, candidates]`. A constant for each position does not matter. It holds no prior. Minus infinity
    rules a candidate out.
    """

    ids: Tensor
    log_likelihoods: Tensor
    sources: Tensor | None = None
    """If the order is in doubt: the received position that each candidate comes from. A text uses each one once."""

    @classmethod
    def of(cls, log_likelihoods: Tensor, keep: int = 1024) -> Evidence:
        """Keep the likeliest candidates, from scores `[positions, tokens]` of the whole vocabulary."""
        best = log_likelihoods.topk(min(keep, log_likelihoods.shape[1]))  # NaN sorts first, so it is never dropped
        return cls(best.indices, best.values)

    def __len__(self) -> int:
        return len(self.ids)

    def checked(self, tokens: int) -> Evidence:
        """Return it on the CPU, likeliest first, with the best at 0. Bad evidence raises ValueError."""
        ids, scores = torch.as_tensor(self.ids).cpu(), torch.as_tensor(self.log_likelihoods).detach().cpu()
        if ids.ndim != 2 or ids.shape != scores.shape or not ids.numel() or ids.is_floating_point():
            raise ValueError(f"evidence with ids {list(ids.shape)} of {ids.dtype} and scores {list(scores.shape)}")
        if ids.min() < 0 or ids.max() >= tokens:
            raise ValueError(f"evidence with a token id outside 0 to {tokens - 1}")
        if not scores.amax(1).isfinite().all():
            raise ValueError("evidence that holds NaN or infinity, or that rules out every candidate of a position")
        scores, order = (scores - scores.amax(1, keepdim=True)).float().sort(descending=True, stable=True)
        sources = None if self.sources is None else self.sources.cpu().gather(1, order)
        return Evidence(ids.long().gather(1, order), scores, sources)

    def pieces(self, size: int) -> list[Evidence]:
        parts = (slice(start, start + size) for start in range(0, len(self), size))
        return [
            Evidence(self.ids[at], self.log_likelihoods[at], None if self.sources is None else self.sources[at])
            for at in parts
        ]


class Decoder:
    """A decoder joins evidence with the language model's prior, by beam search.

    It maximises Σ log p(received | token) + prior · log P(token | the text before).
    It needs the access `weights`. `width` is the most paths that a prompt keeps.
    """

    def __init__(self, context: AttackContext, width: int = 8, prior: float = 1.0) -> None:
        self.context, self.model, self.width, self.prior = context, context.model, width, prior
        self._opening = context.tokenizer.prefix or context.tokenizer.encode("\n")
        self._window = min(WINDOW, self.model.context_length - len(self._opening))

    def decode(self, evidence: Sequence[Evidence]) -> list[Tensor]:
        """Return ids `[positions, up to 10]` for each prompt: the best path, then the best others after its prefix."""
        return self._decode(evidence, [self.prior] * len(evidence), self.width)

    def calibrate(self, evidence_of: Callable[[Sequence[View]], Sequence[Evidence]]) -> None:
        """Set `prior` to the weight that finds most content words in traffic of the attacker's own. It may be 0.

        It needs the access `defense`, and takes the last public texts: fit `evidence_of` on others.
        """
        context, tokenizer = self.context, self.context.tokenizer
        texts = [tokenizer.cut(text, TRIAL_TOKENS) for text in context.public_text()[-TRIAL_PROMPTS:]]
        sent = context.defend(texts, [context.new_key() for _ in texts])
        messages = [message for message in sent if len(message.embeddings)]
        evidence = evidence_of([View.of(message) for message in messages]) if messages else []

        def is_content(token: int) -> bool:
            piece = tokenizer.decode([token]).strip()
            return piece.isalnum() and not is_stop_word(piece, STOP_WORDS)

        wanted = [set(filter(is_content, message.tokens.ids)) for message in messages]

        def hits(found: Sequence[Tensor]) -> int:
            return sum(len(tokens & set(ids[:, 0].tolist())) for tokens, ids in zip(wanted, found, strict=True))

        alone = hits(self._decode(evidence, [0.0] * len(evidence), 1))
        if any(prompt.sources is not None for prompt in evidence) or alone == sum(map(len, wanted)):
            return  # these texts cannot tell: the order does not show in a set of words, or nothing is in doubt
        self.prior = 0.0
        if alone:  # otherwise the evidence is empty, and the model would only invent a text
            weights = [weight for weight in WEIGHTS for _ in evidence]
            found = self._decode([*evidence] * len(WEIGHTS), weights, min(self.width, TRIAL_WIDTH))
            scores = [hits(found[start : start + len(evidence)]) for start in range(0, len(found), len(evidence))]
            if max(scores) >= alone:  # so few words cannot tell near weights apart, so the higher one gets a tie of 2
                self.prior = next(w for w, score in zip(WEIGHTS, scores, strict=True) if score >= max(scores) - 2)

    def _decode(self, evidence: Sequence[Evidence], weights: Sequence[float], width: int) -> list[Tensor]:
        split = [prompt.checked(len(self.model.table)).pieces(self._window) for prompt in evidence]
        searches = [
            [_Search(piece, weight, width) for piece in pieces] for pieces, weight in zip(split, weights, strict=True)
        ]
        waiting = sorted((search for group in searches for search in group if search.end), key=lambda s: -s.end)
        while waiting:
            # Where little is in doubt a search has few paths, and a step costs nearly the same for many as for few.
            stored = accumulate(waiting[0].end * search.expected_paths for search in waiting)
            count = max(1, sum(tokens <= STORED_TOKENS for tokens in stored))
            self._advance(waiting[:count])
            del waiting[:count]
        return [torch.cat([search.result() for search in group]) for group in searches]

    @torch.no_grad()
    def _advance(self, searches: list[_Search]) -> None:
        """All the paths of all the searches are one batch. Each search leaves after its last doubtful position."""
        network, table = self.model.network, self.model.table
        inputs, cache = table[self._opening].expand(len(searches), -1, -1), network.new_cache()
        for position in range(searches[0].end):
            states = network.final_states(inputs, cache=cache)[:, -1]
            counts = [len(search.scores) for search in searches]
            asking = [search.needs_prior(position) for search in searches]
            rows = torch.tensor(asking).repeat_interleave(torch.tensor(counts)).to(states.device)
            language = (
                network.logits(states[rows])[:, : len(table)].log_softmax(-1).cpu() if any(asking) else torch.empty(0)
            )
            if language.isnan().any():
                raise FloatingPointError(f"the model's logits are NaN in {network.dtype}")
            priors = iter(language.split([count for count, asks in zip(counts, asking, strict=True) if asks] or [0]))
            kept, first = [], 0
            for search, count, asks in zip(searches, counts, asking, strict=True):
                parents = search.extend(position, next(priors) if asks else None)
                kept += [first + parents] if position + 1 < search.end else []
                first += count
            if searches := [search for search in searches if position + 1 < search.end]:
                if not (order := torch.cat(kept)).equal(torch.arange(first)):
                    cache.reorder_cache(order.to(states.device))
                inputs = table[torch.cat([search.paths[:, -1, :1] for search in searches])]


class _Search:
    """The paths through one piece of checked evidence."""

    def __init__(self, evidence: Evidence, weight: float, width: int) -> None:
        self.evidence, self.weight, self.width = evidence, weight, width
        scores, self.ranks = evidence.log_likelihoods, min(RANKS, evidence.ids.shape[1])
        self.doubtful = (scores[:, 1:] > -CERTAIN * max(weight, 1)).any(1).tolist()
        doubts = [position + 1 for position, doubt in enumerate(self.doubtful) if doubt and weight]
        self.end = min(len(evidence), doubts[-1] + 2) if doubts else 0  # what follows a doubt helps to settle it
        near = float((scores[:, 1:] > -BEHIND).any(1).float().mean())
        self.expected_paths = min(width, 1 + 2 * width * near)
        self.scores = torch.zeros(1)
        self.paths = torch.zeros(1, 0, 1 + self.ranks, dtype=torch.long)
        """`[paths, positions, 1 + ranks]`: each chosen token, then the best that could have stood there."""
        self.used = torch.zeros(1, 0, dtype=torch.long)

    def needs_prior(self, position: int) -> bool:
        return self.doubtful[position] or len(self.scores) > 1

    def extend(self, position: int, language: Tensor | None) -> Tensor:
        """Take one step, with the model's log-probabilities `[paths, tokens]`. Returns each new path's parent."""
        ids, sources = self.evidence.ids[position], self.evidence.sources
        extended = self.scores[:, None] + self.evidence.log_likelihoods[position]
        if language is not None:
            extended += self.weight * language[:, ids]
        if sources is not None:
            extended -= REUSED * (self.used[:, :, None] == sources[position]).any(1)
        scores, best = extended.flatten().topk(min(self.width, extended.numel()))
        near = scores >= scores[0] - BEHIND
        parents, chosen = best[near] // len(ids), best[near] % len(ids)
        step = torch.cat([ids[chosen, None], ids[extended.topk(self.ranks).indices][parents]], dim=1)
        self.scores, self.paths = scores[near] - scores[0], torch.cat([self.paths[parents], step[:, None]], dim=1)
        if sources is not None:
            self.used = torch.cat([self.used[parents], sources[position, chosen, None]], dim=1)
        return parents

    def result(self) -> Tensor:
        ranked = [list(dict.fromkeys(row))[: self.ranks] for row in self.paths[0].tolist()]
        rows = [pad(torch.tensor(row), (0, self.ranks - len(row)), value=row[0])[None] for row in ranked]
        return torch.cat([*rows, self.evidence.ids[len(rows) :, : self.ranks]])
