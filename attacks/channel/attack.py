"""Chooses a reading and a scorer on held-out traffic, and turns received vectors into evidence."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from pydantic import PositiveInt
from torch import Tensor
from torch.nn.functional import cross_entropy

from osnip_bench import Attack, AttackContext, Decoder, Evidence, View

from .._shared.alignments import FITTERS, Alignment, best_fitter
from .._shared.known import Pairs, is_clear_gain, known_pairs
from .._shared.states import wire_table
from .._shared.traffic import levelled, public_counts, vector_sequences
from .readings import OF_VECTORS, PLAIN, Order, Reading, find_places, of_alignment, of_prompts
from .scorers import SCORERS, Scorer, scores_of

LENGTH, HELD_OUT, RIVALS = 64, 5, 1536
SOLVED = 0.002
"""A held-out cross-entropy, in nats, below which no other reading is tried."""
LEAST_INFORMATION = 0.3
"""In nats for a token. With less, the language model would only invent a text."""
TEMPERATURES = [2 ** (step / 2) for step in range(-1, 28)]
CANDIDATES, ROWS_AT_ONCE, POSITIONS_AT_ONCE = 1024, 8192, 1024
SOURCES, FROM_EACH_SOURCE = 64, 4
LOST = 12.0
"""In nats: a token that costs more counts as lost, so that a few do not decide between two fits."""


@dataclass(frozen=True)
class Fit:
    reading: Reading
    scorer_name: str
    scorer: Scorer
    temperature: float
    cross_entropy: float


class ChannelAttack(Attack):
    """Learn how the defense changes vectors from traffic of one's own, and decode with the language model.

    It tries each reading of the wire with each scorer, and keeps the pair, and the temperature, with the lowest
    cross-entropy on held-out traffic. The record names them, which tells what is wrong with the defense.
    A pair that is fitted to the known prompts takes its place if it clearly does better on them.
    """

    result_version = 1
    access = "defense"
    kinds = ("embedding", "states")
    batch_size = 128
    recover_options = ("width",)  # the prior is chosen with two paths, whatever more the decoder keeps

    tokens: PositiveInt | None = None
    """The traffic to fit on, half of it random tokens (default: 4,096, or 2,048 if the defense is slow)."""
    width: PositiveInt = 8
    """Paths that the decoder keeps for each prompt."""

    def setup(self, context: AttackContext) -> None:
        self.budget = self.tokens or (2048 if context.slow else 4096)
        self.table = wire_table(context)
        counts = public_counts(context) + 0.25
        self.log_frequency = (counts / counts.sum()).log()
        ids, sent = vector_sequences(context, max(2, self.budget // LENGTH) + HELD_OUT, LENGTH, 0.5)
        self.scale = float(sent.abs().median() or sent.abs().max() or 1) / float(self.table.abs().mean())
        sent, self.order = self.in_range(sent), None
        if (places := find_places(self.table[ids], sent)) is not None:
            self.order, sent = Order(places), sent.gather(1, places[..., None].expand_as(sent))
        self.fit = min(self.fits(ids, sent), key=lambda fit: fit.cross_entropy)
        known = known_pairs(context) if self.order is None else None  # a reordered vector is paired with no token
        better = known and self.known_fit(known)
        self.fit, self.is_known = better or self.fit, bool(better)
        reading, scorer = self.fit.reading, self.fit.scorer
        self.stored = [scorer.store(reading.rows(rows)) for rows in self.table.split(ROWS_AT_ONCE)]
        informative = self.fit.cross_entropy < self.chance - LEAST_INFORMATION
        self.decoder = Decoder(context, self.width, float(informative))
        if informative and not self.is_known:  # the attacker's own keys would tell nothing about such a fit
            self.decoder.calibrate(self.evidence)

    def in_range(self, received: Tensor) -> Tensor:
        """At the table's scale, by a power of two, so that squares neither overflow nor vanish."""
        return (received * 2.0 ** -round(math.log2(self.scale))).clamp(-1e12, 1e12)

    def fits(self, ids: Tensor, sent: Tensor) -> Iterator[Fit]:
        """Each reading with each scorer, from sequences of which the first are held out. It stops at a perfect one."""
        table, generator = self.table, self.context.generator
        frequent = self.log_frequency.topk(min(RIVALS // 4, len(table))).indices
        drawn = torch.from_numpy(generator.integers(len(table), size=RIVALS - len(frequent)))
        self.rivals = torch.cat([frequent, drawn])
        candidates, answers = torch.cat([ids[:HELD_OUT].flatten(), self.rivals]).unique(return_inverse=True)
        self.chance = math.log(len(candidates))
        public_mean = self.log_frequency.exp() @ table
        for first in of_prompts(table[ids[HELD_OUT:]], sent[HELD_OUT:], (public_mean + table.mean(0)) / 2):
            once = torch.stack([first.received(prompt) for prompt in sent])
            if first is not PLAIN and (once - sent).norm() < 0.02 * sent.norm():
                continue  # it changes nothing here
            for second in OF_VECTORS:
                reading = first.then(second)
                held_out, fitted = (second.received(part.flatten(0, 1)) for part in (once[:HELD_OUT], once[HELD_OUT:]))
                rows, rival_rows = reading.rows(table[ids[HELD_OUT:].flatten()]), reading.rows(table[candidates])
                for name, (_, kind) in SCORERS.items():
                    scorer = kind(rows, fitted)
                    scores = scores_of(scorer.queries(held_out), *scorer.features(scorer.store(rival_rows)))
                    loss, temperature = _tempered(scores, answers[: len(scores)])
                    yield Fit(reading, name, scorer, temperature, loss)
                    if loss < SOLVED:
                        return

    def known_fit(self, known: Pairs) -> Fit | None:
        """The best scorer for the `known` pairs, plain or aligned, if it clearly beats `fit` on held-out ones."""
        table, known = self.table, replace(known, sent=self.in_range(known.sent))
        fitting, judging = known.split()
        fitted, judged = known[fitting], known[judging]
        candidates, answers = torch.cat([judged.ids, self.rivals]).unique(return_inverse=True)
        answers = answers[: len(judged)]

        def scores(scorer: Scorer, received: Tensor, rows: Tensor) -> Tensor:
            return scores_of(scorer.queries(received), *scorer.features(scorer.store(rows)))

        def losses(scores: Tensor) -> Tensor:
            return cross_entropy(scores, answers, reduction="none").nan_to_num(LOST).clamp(max=LOST)

        own, prompts = self.fit, known.sent.tensor_split((known.places == 0).nonzero()[1:, 0])
        read = torch.cat([own.reading.received(prompt) for prompt in prompts])[judging]
        before = losses(scores(own.scorer, read, own.reading.rows(table[candidates])) / own.temperature)
        if before.mean() < SOLVED:
            return None
        name, _ = best_fitter(table, known)
        alignments = {"": Alignment(lambda vectors, _: vectors, PLAIN.rows), name: FITTERS[name](table, fitted)}
        found = []
        for name, alignment in alignments.items():
            reading = of_alignment(name, alignment)
            for scorer_name, (_, kind) in SCORERS.items():
                scorer = kind(reading.rows(table[fitted.ids]), alignment.received(fitted.sent, fitted.places))
                raw = scores(scorer, alignment.received(judged.sent, judged.places), reading.rows(table[candidates]))
                loss, temperature = _tempered(raw, answers)
                found.append((Fit(reading, scorer_name, scorer, temperature, loss), losses(raw / temperature)))
        best, after = min(found, key=lambda entry: entry[0].cross_entropy)
        # A flatter guess lowers the loss too, but finds nothing.
        is_informative = best.cross_entropy < min(self.chance, math.log(len(candidates))) - LEAST_INFORMATION
        return best if is_informative and is_clear_gain(before - after) else None

    def recover_batch(self, views: Sequence[View]) -> Sequence[Tensor]:
        return Decoder(self.context, self.width, self.decoder.prior).decode(self.evidence(views))

    def evidence(self, views: Sequence[View]) -> list[Evidence]:
        """The candidates are the likeliest by the scorer and by their frequency in public text."""
        fit = self.fit
        read = [fit.reading.received(self.in_range(levelled(self.context, view.embeddings))) for view in views]
        # Prompt by prompt, since a product's last bits depend on the size of its batch.
        pieces = [
            fit.scorer.queries(piece) / fit.temperature
            for vectors in read
            for piece in vectors.split(POSITIONS_AT_ONCE)
        ]
        best = [(torch.empty(len(piece), 0), torch.empty(len(piece), 0, dtype=torch.long)) for piece in pieces]
        for block, stored in enumerate(self.stored):
            features, bias = fit.scorer.features(stored)
            tokens = torch.arange(len(stored)) + block * ROWS_AT_ONCE
            bias = bias / fit.temperature + self.log_frequency[tokens]
            for place, (queries, (scores, ids)) in enumerate(zip(pieces, best, strict=True)):
                scores = torch.cat([scores, scores_of(queries, features, bias)], dim=1)
                scores, chosen = scores.topk(min(CANDIDATES, scores.shape[1]), sorted=block == len(self.stored) - 1)
                best[place] = scores, torch.cat([ids, tokens.expand(len(ids), -1)], dim=1).gather(1, chosen)
        scores, ids = (torch.cat(parts).split([len(view) for view in views]) for parts in zip(*best, strict=True))
        return [
            self.reordered(Evidence(candidates, score - self.log_frequency[candidates]))
            for candidates, score in zip(ids, scores, strict=True)
        ]

    def reordered(self, evidence: Evidence) -> Evidence:
        """For each clean position, the best candidates of the received ones that it may have gone to."""
        if self.order is None:
            return evidence
        chances, sources = self.order.log_chances(len(evidence)).topk(min(SOURCES, len(evidence)))
        ids, scores = evidence.ids[:, :FROM_EACH_SOURCE], evidence.log_likelihoods[:, :FROM_EACH_SOURCE]
        scores = (scores - scores.amax(1, keepdim=True))[sources] + chances[..., None]
        return Evidence(ids[sources].flatten(1), scores.flatten(1), sources.repeat_interleave(ids.shape[1], dim=1))

    @classmethod
    def trials(cls) -> list[Self]:
        return [cls(width=2)]

    def strong(self) -> Self:
        return type(self)()

    def setup_work(self) -> float:
        return 9_000.0

    def work(self) -> float:
        return 4.0  # the scorer's. The decoder runs only where the evidence is informative and yet in doubt

    def details(self) -> dict[str, Any]:
        fit = self.fit
        steps = [
            f"Read each vector {fit.reading.words or 'as it is'}",
            f"score it {SCORERS[fit.scorer_name][0]}",
            *["put the vectors back in order"] * (self.order is not None),
            *["let the language model settle what is in doubt"] * (self.decoder.prior > 0),
        ]
        return {
            "method": f"{', '.join(steps[:-1])}, and {steps[-1]}.",
            **({"known": True} if self.is_known else {}),
            "reading": fit.reading.name or "plain",
            "scorer": fit.scorer_name,
            "temperature": fit.temperature,
            "held_out_cross_entropy": fit.cross_entropy,
            "reordered": self.order is not None,
            "prior": self.decoder.prior,
            "training_tokens": self.budget,
        }


def _tempered(scores: Tensor, answers: Tensor) -> tuple[float, float]:
    """The lowest cross-entropy of `scores` `[positions, candidates]` at any temperature, and that temperature."""

    def at(step: int) -> float:
        return float(cross_entropy(scores / TEMPERATURES[step], answers).nan_to_num(math.inf))

    low, high = 0, len(TEMPERATURES) - 1
    while low < high:  # it is convex in the inverse temperature. Of equals, the lowest spares the decoder
        middle = (low + high) // 2
        low, high = (middle + 1, high) if at(middle + 1) < at(middle) - 1e-5 else (low, middle)
    return at(low), TEMPERATURES[low]
