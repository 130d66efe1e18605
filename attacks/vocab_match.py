"""Layer-wise vocabulary matching (Thomas et al. 2025), the second attack of the OSNIP paper."""

import logging
import time
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any, Literal, Self

import torch
from pydantic import NonNegativeInt, model_validator

from osnip_bench import Attack, AttackContext, Flag, InputError, Metric, Recovery, View
from osnip_bench._unstable import seeded_generator

from ._shared.matching import SIZE, Match, Matcher, Shortlist
from ._shared.split_matching import SplitMatcher
from ._shared.states import Prefixes, require_shared_prefix, tokens_at_once

LAYERS = (1, 5, 10, 15, 20, 30, 39)
POSITIONS_AT_ONCE = 8192  # padding included; it bounds the stored keys and values
# For `work`, from the default model: one token through one block in searches of the table, and typical sizes.
BLOCK_WORK, VOCABULARY, PROMPT_LENGTH = 1 / 8, 49152, 20
AGREEMENT, LEAST_AUDITED = 0.95, 40
log = logging.getLogger(__name__)


class VocabMatch(Attack):
    """At each position, pick the token whose state at one layer is nearest to the state of what was received.

    The distance is L1, and each candidate follows the tokens picked so far. What is longer than the model's context,
    or its attention window, is matched in pieces of that length. On a split, it matches the states that arrive,
    whatever `layer` is.
    """

    result_version = 2
    access = "weights"
    kinds = ("embedding", "text", "resized", "states")
    batch_size = 64

    layer: int | None = None
    """The block whose output is matched, from 1. By default, each of 1, 5, 10, 15, 20, 30 and 39 that the model has."""
    search: Literal["fast", "exact"] = "fast"
    """fast verifies a shortlist. exact scans the whole vocabulary at each position."""
    audit: NonNegativeInt = 0
    """Check this many positions of each prompt against a full scan, and report the share that agree."""

    @model_validator(mode="after")
    def _audit_needs_fast(self) -> Self:
        if self.audit and self.search == "exact":
            raise ValueError("audit compares the fast search with the exact one. Drop audit or search=exact")
        return self

    def expand(self, layers: int) -> list[Self]:
        if self.layer is None:
            return [self.model_copy(update={"layer": layer}) for layer in LAYERS if layer <= layers]
        if not 1 <= self.layer <= layers:
            raise InputError(f"vocab-match:layer={self.layer} is refused: the model's layers are 1 to {layers}.")
        return [self]

    def setup(self, context: AttackContext) -> None:
        if self.layer is None:
            raise InputError("vocab-match has no layer. Give one, or set up each attack that `expand` returns.")
        model = context.model
        require_shared_prefix(model.network, context.layer or self.layer)
        window = getattr(model.network.config, "sliding_window", None) or model.context_length
        self.room = min(window, model.context_length) - len(context.tokenizer.prefix)
        self.matcher: Matcher | SplitMatcher
        if context.kind == "states":
            self.matcher = SplitMatcher(context, scan=self.search == "exact")
            return
        self.matcher = Matcher(context, self.layer, Shortlist(context, self.layer) if self.search == "fast" else None)
        if self.search == "exact" and context.kind != "text":  # the early exit settles all received text
            self._log_estimate(self.matcher)

    def recover_batch(self, views: Sequence[View]) -> Sequence[Recovery]:
        split = [view.embeddings.split(self.room) for view in views]
        pieces = [piece for parts in split for piece in parts]
        waiting = sorted(range(len(pieces)), key=lambda place: -len(pieces[place]))
        found: dict[int, Match] = {}
        while waiting:
            count = max(1, POSITIONS_AT_ONCE // len(pieces[waiting[0]]))
            group, waiting = waiting[:count], waiting[count:]
            sequences = [pieces[place] for place in group]
            # Drawn from the length alone, so that neither the batch nor the order of the prompts matters.
            audits = [seeded_generator("audit", len(sent)).permutation(len(sent)).tolist() for sent in sequences]
            found.update(zip(group, self.matcher.match(sequences, audits, self.audit), strict=True))
        matches = (found[place] for place in range(len(pieces)))
        # At layer 1, the tables hardly depend on the prefix, and the two searches agree.
        is_deep = self.search == "fast" and self.matcher.layer > 1
        return [_joined([next(matches) for _ in parts], is_deep) for parts in split]

    def result_flags(self, metrics: Mapping[str, Metric]) -> list[Flag]:
        audit, shortlisted = metrics.get("audit"), metrics.get("shortlisted")
        if audit and audit.value is not None and audit.value < AGREEMENT:
            cause = f"picked exact search's token at {audit.value:.0%} of {audit.n} audited positions"
        elif shortlisted and (shortlisted.value or 0) > 1 - AGREEMENT and not (audit and audit.n >= LEAST_AUDITED):
            cause = f"is not shown to pick exact search's token at {AGREEMENT:.0%} of the positions"
        else:
            return []
        advice = f"search=exact may recover more. audit=N measures the gap, which takes {LEAST_AUDITED} positions."
        return [Flag("shortlist", f"The fast search {cause}, so {advice}")]

    def prompts_at_once(self) -> int:
        return 1 if self.search == "exact" else self.batch_size

    @classmethod
    def trials(cls) -> list[Self]:
        return [cls(layer=1)]

    def setup_work(self) -> float:
        return 2 * VOCABULARY * BLOCK_WORK * (self.layer or 1)  # two tables, unless they are cached

    def work(self) -> float:
        scan = VOCABULARY * BLOCK_WORK * (self.layer or 1)
        if self.search == "exact":
            return scan
        # Three searches, and a shortlist that widening about doubles.
        return 3 + scan * (2 * SIZE / VOCABULARY + min(1, self.audit / PROMPT_LENGTH))

    def variant(self) -> str:
        matcher = getattr(self, "matcher", None)
        where = f" at the split's layer {matcher.layer}" if isinstance(matcher, SplitMatcher) else ""
        return f"{self.search} search{where}"

    def details(self) -> dict[str, Any]:
        if self.search == "exact":
            return {"search": "exact"}
        checked = f"up to {self.audit} searched positions of each prompt were" if self.audit else "no position was"
        return {"search": "fast", "audit": f"{checked} checked against a full scan"}

    def _log_estimate(self, matcher: Matcher) -> None:
        scans = 0
        for view in self.context.traffic():
            scans += sum(len(piece) - matcher.targets([piece]).settled[0] for piece in view.embeddings.split(self.room))
        if not scans:
            return
        ids = matcher.vocabulary[None, : 2 * tokens_at_once(matcher.network)]
        prefix = Prefixes(matcher.network, matcher.layer, [0])
        rows, target = torch.zeros_like(ids[0, :1]), self.context.table[:1].to(ids.device)
        for _ in range(2):  # the first pass warms the device up
            start = time.perf_counter()
            prefix.distances(rows, ids, target).cpu()
            seconds = (time.perf_counter() - start) * len(matcher.vocabulary) / ids.shape[1]
        log.info(
            "Exact search at layer %d takes about %s (h:mm:ss) for all %d positions. An interrupted run resumes.",
            *(matcher.layer, timedelta(seconds=round(scans * seconds)), scans),
        )


def _joined(matches: Sequence[Match], is_deep: bool) -> Recovery:
    agreed, audited = sum(match.agreed for match in matches), sum(match.audited for match in matches)
    ranked, exhausted = torch.cat([match.ranked for match in matches]), any(match.exhausted for match in matches)
    shares: dict[str, tuple[float, float]] = {"audit": (agreed, audited)} if audited else {}
    if is_deep:
        shares["shortlisted"] = sum(match.shortlisted for match in matches), len(ranked)
    return Recovery(ranked, shares, exhausted)
