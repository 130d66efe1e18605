"""The dictionary attack: run the defense on each candidate, and see whose output is most like what arrived."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor
from torch.nn.functional import normalize, one_hot, pad

from osnip_bench import AttackContext, IdentifyingAttack, Key, View

from ._shared.traffic import levelled

SLOW_SHARE, SLOW_SECRETS, SLOW_KEYS = 12, 16, 2
WINDOW, MARGIN = 96, 8
"""Vectors are compared at up to that many positions, from a few before the first in which the candidates differ."""
BUCKETS = 4093


def text_readings(view: View) -> Iterator[Tensor]:
    """Lengths, hashed counts of runs of characters, and the sum of the embeddings, which near words share."""
    codes = np.frombuffer((view.text or "").encode("utf-32-le"), dtype=np.uint32).astype(np.int64)
    for length in (len(codes), len(view)):
        yield torch.tensor([float(length)])
        yield one_hot(torch.tensor(length % 64), 64).float()
    runs = codes
    for size in range(1, 5):
        yield torch.from_numpy(np.bincount(runs % BUCKETS, minlength=BUCKETS)).float()
        runs = (runs[:-1] * 1_000_003 + codes[size:]) % (2**31 - 1)
    yield view.embeddings.sum(0)
    yield normalize(view.embeddings).sum(0)


def vector_readings(vectors: Tensor, window: slice) -> Iterator[Tensor]:
    """Each survives another kind of disguise: scales, offsets, heavy tails, signs, permutations, rotations, order."""
    near, centred = vectors[window], normalize(vectors[window] - vectors.mean(0))
    unit = normalize(near)
    yield from (near, unit, centred, near.sign(), unit.abs(), unit.sort().values, near.diff(dim=0))
    yield from (near.norm(dim=1), unit @ unit.T, centred @ centred.T)
    yield from (vectors.sum(0), vectors.norm(dim=1).sort().values)


def resized_readings(vectors: Tensor, rows: Tensor, centre: Tensor) -> Iterator[Tensor]:
    """For any number of `vectors`: that number, how near they come to each of the `rows`, and the first ones."""
    yield torch.tensor([float(len(vectors))])
    yield one_hot(torch.tensor(len(vectors) % 64), 64).float()
    padded = pad(vectors, (0, 0, 0, WINDOW))
    yield (normalize(padded - centre) @ normalize(rows - centre).T).amax(0)
    yield from (vectors.sum(0), normalize(vectors).sum(0), padded[:WINDOW], normalize(padded[:WINDOW]))


def matches(queries: Tensor, centre: Tensor, shifts: Tensor, gain: float) -> Tensor:
    """`[queries, candidates]`: scaled Gaussian log-likelihoods, if a candidate's mean is centre + gain · shift."""
    return (queries - centre) @ shifts.T - gain / 2 * shifts.square().sum(1)


def weigh(received: Tensor, runs: Tensor, clean: Tensor | None) -> Tensor:
    """What one reading says for each candidate, in proportion to how well it tells the attacker's own runs apart.

    `received` is `[features]`, and `runs` `[keys, candidates, features]`. A candidate is expected to shift the reading
    as it does in the runs or, given `clean` `[candidates, features]`, as it does with no defense.
    """
    keys, count, _ = runs.shape

    def expected(mean: Tensor) -> tuple[Tensor, Tensor]:
        return mean.mean(0), mean - mean.mean(0) if clean is None else clean - clean.mean(0)

    total = runs.sum(0)
    held_out = [(run, *expected((total - run) / (keys - 1))) for run in runs]
    agreement = sum(float(((run - run.mean(0)) * shifts).sum()) for run, _, shifts in held_out)
    if agreement <= 0:
        return torch.zeros(count)
    gain = agreement / sum(float(shifts.square().sum()) for *_, shifts in held_out)
    scores = torch.stack([matches(*each, gain) for each in held_out]).double()
    leads = (scores.diagonal(dim1=1, dim2=2)[..., None] - scores)[:, ~torch.eye(count, dtype=torch.bool)]
    if leads.mean() <= 0:
        return torch.zeros(count)
    weight = leads.mean() / (leads.var() + 0.01 * leads.mean() ** 2)
    return weight * matches(received[None], *expected(total / keys), gain)[0]


class Dictionary(IdentifyingAttack):
    """Run the defense on each candidate for a secret, and pick the one whose output is most like what arrived.

    It reconstructs nothing, so it sees through any encoding that needs no key. Lengths count as evidence.
    """

    result_version = 1
    kinds = ("embedding", "text", "resized", "states")

    secrets: PositiveInt = 600
    """The most secrets to try. A slow defense gets a twelfth of them, from 1 to 16, and 2 keys."""
    keys: int = Field(6, ge=2)
    """How many times the defense runs on each candidate."""

    def setup(self, context: AttackContext) -> None:
        self.centre = context.table.mean(0)
        count = SLOW_KEYS if context.slow else self.keys
        # All candidates meet the same keys, so that the noise on the text they share cancels.
        self.seeds = [(context.generator.bytes(32), context.generator.bytes(32)) for _ in range(count)]

    def sample_size(self) -> int:
        return min(max(self.secrets // SLOW_SHARE, 1), SLOW_SECRETS) if self.context.slow else self.secrets

    def identify(self, view: View, candidates: Sequence[str]) -> int:
        ids = [tokens.ids for tokens in self.context.tokenizer.split_all(list(candidates))]
        one_each = self.context.kind in ("embedding", "states")
        possible = [place for place, own in enumerate(ids) if not one_each or len(own) == len(view)]
        if len(possible) < 2:
            return possible[0] if possible else 0
        texts, ids = [candidates[place] for place in possible], [ids[place] for place in possible]
        read = self._reader(ids)
        runs, sent = [], []
        for seed in self.seeds:
            views = [View.of(message) for message in self.context.defend(texts, [Key(*seed) for _ in texts])]
            sent.append([each.text for each in views])
            if view.text is not None and len(sent) == 2 and sent[0] == sent[1] and view.text in sent[0]:
                return possible[sent[0].index(view.text)]
            runs.append(_read(views, read))
        table, is_text = self.context.table, view.text is not None
        clean = [View(table[own], own, text if is_text else None) for own, text in zip(ids, texts, strict=True)]
        scores = torch.zeros(len(texts), dtype=torch.float64)
        for received, undefended, *own in zip(_read([view], read), _read(clean, read), *runs, strict=True):
            stacked = torch.stack(own)
            scores += weigh(received[0], stacked, None) + weigh(received[0], stacked, undefended)
        return possible[int(scores.argmax())]

    def _reader(self, ids: Sequence[Sequence[int]]) -> Callable[[View], Iterator[Tensor]]:
        context, window = self.context, _window(ids)
        if context.kind == "text":
            return text_readings
        if context.kind == "resized":
            telling = set[int]().union(*ids) - set(ids[0]).intersection(*ids)
            rows = context.table[sorted(telling or ids[0])]
            return lambda view: resized_readings(view.embeddings, rows, self.centre)
        return lambda view: vector_readings(levelled(context, view.embeddings), window)

    @classmethod
    def trials(cls) -> list[Self]:
        return [cls(secrets=48, keys=4)]

    def details(self) -> dict[str, Any]:
        return {"secrets": self.sample_size(), "keys": len(self.seeds)}


def _window(ids: Sequence[Sequence[int]]) -> slice:
    first = next((place for place, column in enumerate(zip(*ids, strict=False)) if len(set(column)) > 1), 0)
    return slice(max(first - MARGIN, 0), max(first - MARGIN, 0) + WINDOW)


def _read(views: Sequence[View], read: Callable[[View], Iterator[Tensor]]) -> list[Tensor]:
    """For each reading, `[views, features]`."""
    rows = [read(view) for view in views]
    return [torch.stack(reading).flatten(1) for reading in zip(*rows, strict=True)]
