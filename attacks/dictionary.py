"""The dictionary attack: run the defense on each candidate, and see whose output is most like what arrived."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor
from torch.nn.functional import normalize, one_hot, pad

from osnip_bench import AttackContext, IdentifyingAttack, Key, View

from ._shared.traffic import levelled

SLOW_SHARE, SLOW_SECRETS, SLOW_KEYS = 4, 16, 2
WINDOW, MARGIN = 96, 8
"""Vectors are compared at up to that many positions, from a few before the first in which the candidates differ."""
BUCKETS = 4093
Lineup = tuple[str, ...]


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
    ordered = torch.from_numpy(np.sort(unit.numpy()))  # many times faster than torch's sort
    yield from (near, unit, centred, near.sign(), unit.abs(), ordered, near.diff(dim=0))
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

    `received` is `[views, features]`, and `runs` `[keys, candidates, features]`. A candidate is expected to shift the
    reading as it does in the runs or, given `clean` `[candidates, features]`, as it does with no defense.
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
    scores = torch.stack([matches(*fold, gain) for fold in held_out]).double()
    leads = (scores.diagonal(dim1=1, dim2=2)[..., None] - scores)[:, ~torch.eye(count, dtype=torch.bool)]
    if leads.mean() <= 0:
        return torch.zeros(count)
    weight = leads.mean() / (leads.var() + 0.01 * leads.mean() ** 2)
    return weight * matches(received, *expected(total / keys), gain)


class Dictionary(IdentifyingAttack):
    """Run the defense on each candidate for a secret, and pick the one whose output is most like what arrived.

    It reconstructs nothing, so it sees through any encoding that needs no key.
    """

    result_version = 2
    kinds = ("embedding", "text", "resized", "states")

    secrets: PositiveInt = 600
    """The most secrets to try. A slow defense gets a quarter of them, from 1 to 16, and 2 keys."""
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
        return self.identify_batch([view], [candidates])[0]

    def identify_batch(self, views: Sequence[View], lineups: Sequence[Sequence[str]]) -> list[int]:
        rows: dict[Lineup, list[int]] = defaultdict(list)
        for row, lineup in enumerate(lineups):
            rows[tuple(lineup)].append(row)
        runs = self._run(list(rows), self.seeds[:2])
        picks: dict[int, int] = {}
        for lineup, (first, second) in runs.items():
            sent = list(map(_content, first))
            if sent == list(map(_content, second)):  # the defense is deterministic, so an exact match settles it
                contents = {row: _content(views[row]) for row in rows[lineup]}
                picks |= {row: sent.index(content) for row, content in contents.items() if content in sent}
        unsettled = {lineup: left for lineup in rows if (left := [row for row in rows[lineup] if row not in picks])}
        for lineup, more in self._run(list(unsettled), self.seeds[2:]).items():
            scores = self._scores([views[row] for row in unsettled[lineup]], lineup, runs[lineup] + more)
            picks |= zip(unsettled[lineup], scores.argmax(1).tolist(), strict=True)
        return [picks[row] for row in range(len(views))]

    def _run(self, lineups: Sequence[Lineup], seeds: Sequence[tuple[bytes, bytes]]) -> dict[Lineup, list[list[View]]]:
        """Run the defense on every candidate under every key, in one call, as a program waits after each call."""
        jobs = [(text, Key(*seed)) for lineup in lineups for seed in seeds for text in lineup]
        messages = self.context.defend([text for text, _ in jobs], [key for _, key in jobs]) if jobs else []
        views = map(View.of, messages)
        return {lineup: [[next(views) for _ in lineup] for _ in seeds] for lineup in lineups}

    def _scores(self, views: Sequence[View], lineup: Lineup, runs: Sequence[Sequence[View]]) -> Tensor:
        """Score how well each candidate explains each view: `[views, candidates]`."""
        ids = [tokens.ids for tokens in self.context.tokenizer.split_all(list(lineup))]
        read, table, is_text = self._reader(ids), self.context.table, self.context.kind == "text"
        clean = [View(table[row], row, text if is_text else None) for row, text in zip(ids, lineup, strict=True)]
        scores = torch.zeros(len(views), len(lineup), dtype=torch.float64)
        for received, undefended, *defended in zip(*(_read(some, read) for some in (views, clean, *runs)), strict=True):
            stacked = torch.stack(defended)
            scores += weigh(received, stacked, None) + weigh(received, stacked, undefended)
        return scores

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


def _content(view: View) -> str | bytes:
    return view.embeddings.numpy().tobytes() if view.text is None else view.text


def _window(ids: Sequence[Sequence[int]]) -> slice:
    first = next((place for place, column in enumerate(zip(*ids, strict=False)) if len(set(column)) > 1), 0)
    return slice(max(first - MARGIN, 0), max(first - MARGIN, 0) + WINDOW)


def _read(views: Sequence[View], read: Callable[[View], Iterator[Tensor]]) -> Iterator[Tensor]:
    """For each reading, `[views, features]`."""
    rows = [read(view) for view in views]
    return (torch.stack(reading).flatten(1) for reading in zip(*rows, strict=True))
